"""Which calls have a substitute, and which one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from exporter.quantized import subclasses, tensor_functions
from exporter.quantized.tensor import Quantized, lifted
from exporter.quantized.tracing import refuse
from exporter.tracer.dispatch.substitutes import Function

Substitute = TypeVar("Substitute", bound=Function)

_NAMESPACES = ("quantized", "quantized_decomposed")
_OPERATOR_TYPES = (type(torch.ops.aten.add), type(torch.ops.aten.add.Tensor))
_BY_NAME: dict[str, Function] = {}
_BY_FUNCTION: dict[Function, Function] = {}


def substitute(names: str, namespace: str = "aten") -> Callable[[Substitute], Substitute]:
    """Registers a function with the arguments of these operators. An ATen operator is also `torch.<name>`."""

    def register(function: Substitute) -> Substitute:
        def call(_: Function, /, *args: object, **kwargs: object) -> object:
            return function(*map(lifted, args), **kwargs)

        for name in names.split():
            _BY_NAME[f"{namespace}.{name}"] = call
            if namespace == "aten":
                homes = [home for home in (torch, torch.Tensor) if hasattr(home, name)]
                _BY_FUNCTION.update((getattr(home, name), call) for home in homes)
        return function

    return register


def find(function: Function, types: Sequence[type]) -> Function | None:
    if isinstance(function, _OPERATOR_TYPES):
        namespace, name, *_ = str(function).split(".")
        found = _BY_NAME.get(f"{namespace}.{name}") or (_uncovered if namespace in _NAMESPACES else None)
    else:
        found = _BY_FUNCTION.get(function)
    if found is not None or not types:
        return found
    return tensor_functions.call if Quantized in types else subclasses.find(function, types)


def _uncovered(function: Function, /, *args: object, **kwargs: object) -> object:
    refuse(str(function) if isinstance(function, _OPERATOR_TYPES) else function.__name__)


_BY_FUNCTION.update(
    (getattr(torch, name), _uncovered) for name in dir(torch) if name.startswith(("quantize", "fbgemm_"))
)
