"""A hook, whichever API it was written for, and the arguments that it is given."""

from __future__ import annotations

import contextlib
import random
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy
import onnx
import torch

from exporter.onnx_file.tensors import to_proto
from symbolic import ONNX_TYPES

Args = tuple[object, ...]
Dim = int | str | None
"""A size in a fragment: fixed, dynamic and named, or unknown."""


class Operand:
    """Stands for a tensor among a hook's arguments, or for a number that varies."""

    def __init__(self, position: int, dtype: torch.dtype, shape: tuple[Dim, ...]) -> None:
        self.name, self.dtype, self.shape = f"operand_{position}", dtype, shape
        self.constant: torch.Tensor | None = None
        """Its values, where the hook may rely on them."""
        self.size: str | None = None
        """For a number, its name as a size."""

    def declared(self) -> onnx.ValueInfoProto:
        return onnx.helper.make_tensor_value_info(self.name, ONNX_TYPES[self.dtype], self.shape)

    def initializer(self) -> onnx.TensorProto:
        assert self.constant is not None
        return to_proto(self.constant, self.name)


class Written(NamedTuple):
    """The ONNX that a hook gave for one call. Its nodes read the operands by their names."""

    nodes: list[onnx.NodeProto]
    results: list[str]
    opsets: dict[str, int]
    """The versions that the hook stated, by domain."""
    types: list[onnx.ValueInfoProto]
    """What the hook said about the results of nodes that ONNX does not define."""
    functions: list[onnx.FunctionProto]


class Hook(NamedTuple):
    """`write(args, opset)` gives the ONNX for arguments with operands in them. `eager(*args)` is what PyTorch does."""

    name: str
    write: Callable[[Args, int], Written]
    eager: Callable[..., object]


def map_leaves(change: Callable[[object], object], value: object) -> object:
    """`change` applied to whatever is no list or tuple. A named tuple stays one."""
    if not isinstance(value, list | tuple):
        return change(value)
    items = [map_leaves(change, item) for item in value]
    if hasattr(value, "_make"):
        return value._make(items)
    return items if isinstance(value, list) else tuple(items)


def leaves_of(value: object) -> list[object]:
    found: list[object] = []
    map_leaves(found.append, value)
    return found


class _Running(threading.local):
    is_placeholder = False
    """Whether a hook's own eager code is running, in which further hooks do nothing."""


running = _Running()


@contextlib.contextmanager
def as_placeholder() -> Iterator[None]:
    """For a hook's eager code. Placeholders often return random numbers, so each call draws the same."""
    outer, running.is_placeholder = running.is_placeholder, True
    states = random.getstate(), numpy.random.get_state(legacy=False), torch.default_generator.get_state()
    try:
        yield
    finally:
        running.is_placeholder = outer
        random.setstate(states[0])
        numpy.random.set_state(states[1])
        torch.default_generator.set_state(states[2])
