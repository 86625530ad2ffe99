"""Traces the subclasses of `Tensor` that work through `__torch_function__`, as torchvision's and MONAI's do.

Importing it is enough. Their own code is traced as the model's is, on proxies that claim their class.
"""

from exporter.subclasses import proxies

__all__ = ["proxies"]
