"""Symbolics written for the legacy exporter: `g.op("Relu", x)`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NoReturn

import torch

from exporter.hooks.graph import CONSTANT, LIST, Attribute, Block, Graph, Value
from exporter.hooks.hook import Args, Operand, Written, map_leaves
from exporter.torchscript.boundary import DTYPES
from shape_inference import torch_private
from symbolic import ONNX_TYPES
from symbolic.scalars import KIND_DTYPES

if TYPE_CHECKING:
    from onnxscript import OnnxFunction

_ARITHMETIC = "Add Concat Conv ConvTranspose Div Gemm MatMul Max Min Mod Mul Pow Sub"
_COMPARISONS = "Equal Greater GreaterOrEqual Less LessOrEqual"
_FIRST_PROMOTED = {f"onnx::{op}": 0 for op in f"{_ARITHMETIC} {_COMPARISONS}".split()} | {"onnx::Where": 1}
"""Symbolics count on these operators' inputs, from this place on, being cast to one dtype."""
_CONVERSIONS: dict[str, Callable[..., object]] = {
    "i": int,
    "f": float,
    "s": lambda text: text if isinstance(text, bytes) else str(text),
    "t": torch.as_tensor,
    "ty": lambda kind: kind,
}


def write_method(symbolic: Callable[..., object], args: Args, opset: int) -> Written:
    """For `Function.symbolic`, which gets values for tensors and everything else as it is."""
    graph = Graph(opset)
    values = [map_leaves(lambda leaf: graph.operand(leaf) if isinstance(leaf, Operand) else leaf, x) for x in args]
    return _written(graph, symbolic, values)


def write_operator(symbolic: Callable[..., object], args: Args, opset: int) -> Written:
    """For a registered symbolic, which gets a value for every argument."""
    graph = Graph(opset)
    return _written(graph, symbolic, [_value_of(graph.block, arg) for arg in args])


def _written(graph: Graph, symbolic: Callable[..., object], args: Sequence[object]) -> Written:
    with torch_private.opset_for_symbolic_helpers(graph.opsets[""]):
        return graph.written(symbolic(GraphContext(graph.block, graph.opsets[""]), *args))


def _value_of(block: Block, arg: object) -> Value:
    if isinstance(arg, Operand):
        return block.graph.operand(arg)
    if isinstance(arg, torch.dtype):
        return _value_of(block, DTYPES.index(arg))
    if isinstance(arg, int | float):
        return block.constant(torch.tensor(arg, dtype=KIND_DTYPES[type(arg)]))
    if isinstance(arg, str):
        return block.add(CONSTANT, [], {"value": Attribute("s", arg)}).output()
    if not isinstance(arg, list | tuple):  # None, and what ONNX has no use for, such as a device
        return block.none()
    if all(isinstance(item, int | float) for item in arg):
        return block.constant(torch.tensor(arg, dtype=KIND_DTYPES[type(arg[0]) if arg else int]))
    items = [_value_of(block, item) for item in arg]
    if any(isinstance(item, Operand) and item.size for item in arg):
        return block.vector(items)
    return block.add(LIST, items, {}).output().setType(torch.ListType.ofTensors())


@dataclasses.dataclass
class GraphContext:
    """The `g` of a symbolic. PyTorch's helpers get one for an inner block by `dataclasses.replace`."""

    block: Block
    opset: int

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"`g.{name}` belongs to the legacy exporter. Here `g` has op, onnxscript_op and opset.")

    def op(self, name: str, /, *inputs: object, outputs: int = 1, **keywords: object) -> Value | tuple[Value, ...]:
        """Adds a node. Each keyword is an attribute's name and the suffix of its type, as in `axis_i`."""
        kind = name if "::" in name else f"onnx::{name}"
        values = [self._input(name, x) for x in inputs]
        if (first := _FIRST_PROMOTED.get(kind)) is not None:
            values[first:] = self._promoted(values[first:])
        attributes = dict(_attribute(key, value) for key, value in keywords.items() if value is not None)
        node = self.block.add(kind, values, attributes, outputs)
        return node.output() if outputs == 1 else tuple(node.outputs())

    def onnxscript_op(self, function: OnnxFunction, *inputs: object, outputs: int = 1, **keywords: object) -> object:
        """Adds a call of a function that is written in ONNX Script."""
        from exporter.hooks.translations import define  # imports ONNX Script

        return self.op(define(self.block.graph, function), *inputs, outputs=outputs, **keywords)

    def at(self, operator: str, *inputs: object, **keywords: object) -> NoReturn:
        raise ValueError(f"aten::{operator} is an operator of PyTorch's own, which no ONNX runtime has")

    aten_op = at

    def _input(self, op: str, x: object) -> Value:
        """A size is a tensor to the legacy exporter even where it is fixed, and a plain number here."""
        if isinstance(x, Value):
            return x
        if x is None:
            return self.block.none()
        if not isinstance(x, int | float | torch.Tensor):
            raise TypeError(f"{op} was given {type(x).__name__} as an input, in place of a value or a tensor")
        tensor = torch.as_tensor(x)
        return self.block.constant(tensor.reshape(()) if tensor.numel() == 1 else tensor)

    def _promoted(self, values: Sequence[Value]) -> list[Value]:
        """In the dtype that PyTorch would compute in. A constant with no axes counts as a Python number."""
        known = [(value, value.dtype) for value in values if value.dtype is not None]
        numbers = [dtype for value, dtype in known if _is_number(value)]
        tensors = [dtype for value, dtype in known if not _is_number(value)]
        if not tensors or (any(d.is_floating_point for d in numbers) and not any(d.is_floating_point for d in tensors)):
            tensors += [torch.float32 if dtype == torch.float64 else dtype for dtype in numbers]
        elif set(tensors) == {torch.bool}:
            tensors += numbers
        if not tensors:
            return list(values)
        common = functools.reduce(torch.promote_types, tensors)
        return [value if value.dtype in (None, common) else self._cast(value, common) for value in values]

    def _cast(self, value: Value, dtype: torch.dtype) -> Value:
        if value.constant is not None:
            return self.block.constant(value.constant.to(dtype))
        return self.block.add("onnx::Cast", [value], {"to": Attribute("i", ONNX_TYPES[dtype])}).output()


def _is_number(value: Value) -> bool:
    return value.constant is not None and value.constant.dim() == 0


def _attribute(keyword: str, value: object) -> tuple[str, Attribute]:
    name, _, kind = keyword.rpartition("_")
    if not name or kind not in _CONVERSIONS:
        raise ValueError(f"the attribute `{keyword}` must end in its type: _i, _f, _s or _t")
    convert = _CONVERSIONS[kind]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | torch.Tensor):
        return name, Attribute(f"{kind}s", [*map(convert, value)])
    return name, Attribute(kind, convert(value))
