"""What the model sees in place of tensors, numbers, lists and text."""
