"""One file for each target, which defines `TARGET`. The file `a_b.py` is the target "a-b"."""
