"""The state of one trace: its nodes, its tensors' memory, its conditions, and the reasons to trace again."""
