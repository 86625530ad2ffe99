"""Python's branches and loops, turned into `If` and `Loop` nodes."""
