"""The functions of a `custom_translation_table`, which are written in ONNX Script."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy
import onnx
import onnx.inliner
import onnx_ir as ir
import onnxscript
import onnxscript.evaluator
import torch
from onnxscript.values import OnnxFunction, Op

from exporter.hooks.fragment import form_of
from exporter.hooks.graph import LIST, Attribute, Graph, Value
from exporter.hooks.hook import Args, Operand, Written, leaves_of, map_leaves
from exporter.onnx_file.tensors import from_proto
from symbolic import ONNX_TYPES

Keywords = Mapping[str, object]

_ATTRIBUTES: dict[ir.AttributeType, tuple[str, Callable[..., object]]] = {
    ir.AttributeType.INT: ("i", int),
    ir.AttributeType.INTS: ("is", lambda items: [*map(int, items)]),
    ir.AttributeType.FLOAT: ("f", float),
    ir.AttributeType.FLOATS: ("fs", lambda items: [*map(float, items)]),
    ir.AttributeType.STRING: ("s", str),
    ir.AttributeType.STRINGS: ("ss", list),
    ir.AttributeType.TENSOR: ("t", lambda tensor: from_proto(ir.serde.serialize_tensor(ir.tensor(tensor)))),
}


def write(function: Callable[..., object], keywords: tuple[str, ...], args: Args, opset: int) -> Written:
    """The last of `args` are passed by these keywords."""
    if not hasattr(onnxscript.evaluator.Evaluator, "eval_op"):
        raise ImportError(f"translations need onnxscript 0.6 or later, and {onnxscript.__version__} is installed")
    evaluator = _Evaluator(opset)

    def value_of(arg: object) -> object:
        if isinstance(arg, Operand):
            return _Tensor(evaluator, evaluator.graph.operand(arg))
        return ONNX_TYPES[arg] if isinstance(arg, torch.dtype) else arg

    values = [map_leaves(value_of, arg) for arg in args]
    count = len(values) - len(keywords)
    with onnxscript.evaluator.default_as(evaluator):
        returned = function(*values[:count], **dict(zip(keywords, values[count:])))
    return evaluator.graph.written(map_leaves(lambda x: x.value if isinstance(x, _Tensor) else x, returned))


def define(graph: Graph, function: OnnxFunction) -> str:
    """Adds a function to the graph. Returns the kind of a node that calls it."""
    proto = function.to_function_proto()
    if called := [each.to_function_proto() for each in function.function_ir.get_called_functions().values()]:
        # ONNX converts a function to another opset only if it calls no other.
        library = onnx.ModelProto(functions=[proto, *called], opset_import=proto.opset_import)
        (proto,) = onnx.inliner.inline_selected_functions(library, [(f.domain, f.name) for f in called]).functions
    graph.functions[proto.domain, proto.name] = proto
    graph.opsets[proto.domain] = function.opset.version
    return f"{function.opset.domain}::{function.name}"


def _binary(op: str, is_reflected: bool = False) -> Callable[[_Tensor, object], _Tensor]:
    return lambda x, other: x.apply(op, other, x) if is_reflected else x.apply(op, x, other)


class _Tensor:
    """What a translation gets for a tensor: a value with ONNX Script's operators, `dtype`, `shape` and `rank`."""

    def __init__(self, evaluator: _Evaluator, value: Value) -> None:
        self._evaluator, self.value = evaluator, value

    @property
    def dtype(self) -> ir.DataType | None:
        return None if self.value.dtype is None else ir.DataType(ONNX_TYPES[self.value.dtype])

    @property
    def shape(self) -> ir.Shape | None:
        kind = self.value.type()
        sizes = self._evaluator.graph.shape_of(kind) if isinstance(kind, torch.TensorType) else None
        return None if sizes is None else ir.Shape(sizes)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    def apply(self, op: str, *inputs: object, **attributes: object) -> _Tensor:
        return getattr(onnxscript.values.Opset("", self._evaluator.graph.opsets[""]), op)(*inputs, **attributes)

    def __bool__(self) -> bool:
        raise TypeError("it branches on a tensor's value, which only a function with @onnxscript.script() can")

    def __neg__(self) -> _Tensor:
        return self.apply("Neg", self)

    def __mod__(self, other: object) -> _Tensor:
        return self.apply("Mod", self, other, fmod=int(self.dtype is not None and self.dtype.is_floating_point()))

    def __ne__(self, other: object) -> _Tensor:  # type: ignore[override]
        return self.apply("Not", self == other)

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __matmul__, __pow__, __and__, __or__ = map(_binary, ("MatMul", "Pow", "And", "Or"))
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    __eq__ = _binary("Equal")  # type: ignore[assignment]
    __hash__ = object.__hash__


class _Evaluator:
    """Adds a node to the graph for each call of an operator or a scripted function."""

    def __init__(self, opset: int) -> None:
        self.graph, self._wanted = Graph(opset), opset
        self._used: set[tuple[str, int]] = set()

    def eval_op(self, op: Op, args: Sequence[object], kwargs: Keywords) -> object:
        if op.op_schema is None:
            raise ValueError(f"{op.name} has no schema. Call it in a function with @onnxscript.script()")
        if op.opset.domain:
            self.graph.opsets[op.opset.domain] = op.opset.version
        else:
            self._used.add((op.name, op.op_schema.since_version))
            self.graph.opsets[""] = _common_opset(self._used, self._wanted)
        return self._add(f"{op.opset.domain or 'onnx'}::{op.name}", op, args, kwargs)

    def eval_function(self, function: OnnxFunction, args: Sequence[object], kwargs: Keywords) -> object:
        return self._add(define(self.graph, function), function, args, kwargs)

    def _add(self, kind: str, op: Op, args: Sequence[object], kwargs: Keywords) -> object:
        given = _bound(op, args, kwargs)
        inputs = [(param, x) for param, x in given if isinstance(param, ir.schemas.Parameter)]
        peers = {
            param.type_constraint.name: leaf.value
            for param, x in inputs
            for leaf in leaves_of(x)
            if isinstance(leaf, _Tensor)
        }
        values = [self._input(param, x, peers.get(param.type_constraint.name)) for param, x in inputs]
        attributes = {
            param.name: _attribute(param, x)
            for param, x in given
            if isinstance(param, ir.schemas.AttributeParameter) and x is not None
        }
        node = self.graph.block.add(kind, values, attributes, _output_count(op, values, attributes))
        results = [_Tensor(self, value) for value in node.outputs()]
        return results[0] if len(results) == 1 else results

    def _input(self, param: ir.schemas.Parameter, x: object, peer: Value | None) -> Value:
        """A number takes the dtype of `peer`, the tensor whose type it must have."""
        block = self.graph.block
        if x is None:
            return block.none()
        if isinstance(x, _Tensor):
            return x.value
        if isinstance(x, list | tuple) and any(isinstance(item, _Tensor) for item in x):
            items = [self._input(param, item, peer) for item in x]
            takes_list = any(isinstance(each, ir.SequenceType) for each in param.type_constraint.allowed_types)
            is_sizes = all(_Tensor(self, item).rank == 0 for item in items)
            return block.add(LIST, items, {}).output() if takes_list and not is_sizes else block.vector(items)
        exact = torch.as_tensor(numpy.asarray(x, numpy.int64 if isinstance(x, list | tuple) and not x else None))
        if peer is None:
            is_python_float = exact.is_floating_point() and not isinstance(x, numpy.ndarray)
            return block.constant(exact.float() if is_python_float else exact)
        if peer.dtype is None:
            return block.add("onnx::CastLike", [block.constant(exact), peer], {}).output()
        return block.constant(exact.to(peer.dtype))


def _bound(op: Op, args: Sequence[object], kwargs: Keywords) -> list[tuple[object, object]]:
    """Each parameter of the signature with its argument, or None. A variadic one is there once for each."""
    params, remaining = cast(ir.schemas.OpSignature, op.op_signature).params, list(args)
    if unknown := kwargs.keys() - {param.name for param in params}:
        raise TypeError(f"{op.name} has no parameter `{min(unknown)}`")
    pairs: list[tuple[object, object]] = []
    for param in params:
        if isinstance(param, ir.schemas.Parameter) and param.variadic:
            pairs += [(param, arg) for arg in remaining]
            remaining = []
        else:
            pairs.append((param, remaining.pop(0) if remaining else kwargs.get(param.name)))
    if remaining:
        raise TypeError(f"{op.name} takes {len(params)} arguments, and was given {len(args)}")
    return pairs


def _attribute(param: ir.schemas.AttributeParameter, value: object) -> Attribute:
    if param.type not in _ATTRIBUTES:
        raise TypeError(f"the attribute `{param.name}` can only be given in a function with @onnxscript.script()")
    kind, convert = _ATTRIBUTES[param.type]
    return Attribute(kind, convert(value))


def _output_count(op: Op, inputs: Sequence[Value], attributes: Mapping[str, Attribute]) -> int:
    if isinstance(op, OnnxFunction):
        return len(op.to_function_proto().output)
    given = {name: each.value for name, each in attributes.items()}
    if op.name == "BatchNormalization" and not given.get("training_mode"):
        return 1
    if op.name != "Split":
        return len(cast(onnx.defs.OpSchema, op.op_schema).outputs)
    if "num_outputs" in given:
        return cast(int, given["num_outputs"])
    sizes = given.get("split", inputs[-1].constant)
    if sizes is None:
        raise ValueError("Split needs `num_outputs`, or its sizes as a list of numbers")
    return len(cast(Sequence[int], sizes))


def _common_opset(used: set[tuple[str, int]], wanted: int) -> int:
    """The opset nearest to the wanted one that spells each of the operators as the version beside it does."""
    for opset in sorted(range(1, onnx.defs.onnx_opset_version() + 1), key=lambda opset: abs(opset - wanted)):
        if all(onnx.defs.has(op, opset) and form_of(op, opset) == form_of(op, since) for op, since in used):
            return opset
    raise ValueError("it mixes the operators of several opsets")
