"""Facts about the running Python program: its frames, its bytecode and the state of its objects."""
