"""PyTorch's operators and functions, turned into nodes."""
