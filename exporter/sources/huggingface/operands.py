"""Which of some tensors a call computes with."""

from __future__ import annotations

from collections.abc import Callable

from exporter.parity.reference import Args, FunctionMode, Kwargs
from exporter.sources.huggingface.examples import Inputs


def read_by(call: Callable[[], object], tensors: Inputs) -> list[str]:
    """The names of those that reach PyTorch. Their values do not matter, so a mask of ones counts too."""
    with _Operands() as operands:
        call()
    return [name for name, tensor in tensors.items() if id(tensor) in operands.ids]


class _Operands(FunctionMode):
    """Collects the identities of what PyTorch is called with."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def call(self, function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
        for each in (*args, *kwargs.values()):
            self.ids.update(map(id, each if isinstance(each, list | tuple) else [each]))
        return function(*args, **kwargs)
