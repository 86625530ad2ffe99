"""Which of some tensors a call computes with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from torch.overrides import TorchFunctionMode

from exporter.sources.huggingface.examples import Inputs


def read_by(call: Callable[[], object], tensors: Inputs) -> list[str]:
    """The names of those that reach PyTorch. Their values do not matter, so a mask of ones counts too."""
    with _Operands() as operands:
        call()
    return [name for name, tensor in tensors.items() if id(tensor) in operands.ids]


class _Operands(TorchFunctionMode):
    """Collects the identities of what PyTorch is called with."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        for each in (*args, *(kwargs or {}).values()):
            self.ids.update(map(id, each if isinstance(each, list | tuple) else [each]))
        return func(*args, **(kwargs or {}))
