"""Follows NumPy's calls on traced values and sizes onto PyTorch's operators. Importing it is enough.

NumPy itself runs each call on the real values, and so gives the errors and the dtypes. An implementation in PyTorch
then computes the same for the graph.
"""

from exporter.numpy_bridge import arranging, creating, entrances, reducing, ufuncs
from exporter.numpy_bridge.entrances import followed

__all__ = ["arranging", "creating", "followed", "reducing", "ufuncs"]

entrances.open_all()
