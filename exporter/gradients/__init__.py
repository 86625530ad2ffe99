"""Traces models that differentiate: PyTorch's autograd and `torch.func` run on the traced tensors.

The tracer sits below autograd. Once a model shows that it differentiates, it is traced again under two more modes,
which let autograd record its operators. The backward pass is then traced as any other code.
"""

from exporter.gradients.activation import followed

__all__ = ["followed"]
