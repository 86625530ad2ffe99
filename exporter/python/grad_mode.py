"""Whether a model that differentiates turns grad mode on by itself, or leaves that to its caller."""

from __future__ import annotations

_FOR_WANT_OF_A_GRAPH = ("require grad", "requires_grad=False", "not have been used in the graph")


def lacks_grad_mode(error: BaseException) -> bool:
    """Whether autograd raised this because nothing was recorded, as under `torch.no_grad()`."""
    return any(text in str(error) for text in _FOR_WANT_OF_A_GRAPH)
