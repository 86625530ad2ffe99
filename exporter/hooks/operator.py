"""The operator that holds a fragment in the IR: its kernel, its shape rule and its symbolic function."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import NamedTuple, cast

import onnx
import torch

import symbolic
from exporter.hooks.fragment import RESULT, Fragment, at_opset, opsets_of, type_of, typed
from exporter.ir.graph import Node
from exporter.ir.operators import VERBATIM
from exporter.onnx_file.tensors import from_proto
from exporter.opsets import OlderBuilder
from shape_inference import Size, Unranked, shape_rule
from shape_inference.registry import InferredShape
from shape_inference.torch_private import OpOverload
from symbolic.values import OnnxNode, Subgraph, Wire

UNKNOWN = -1
"""Stands for a size or a rank that is read at run time."""

_SCHEMA = "(Tensor[] operands, str fragment, int[] ranks, SymInt[] sizes) -> Tensor[]"
_library = torch.library.Library(VERBATIM, "FRAGMENT")
_fragments: weakref.WeakValueDictionary[str, Fragment] = weakref.WeakValueDictionary()
_numbers = itertools.count(1)


def _compute(operands: list[torch.Tensor], key: str, ranks: list[int], sizes: list[int]) -> list[torch.Tensor]:
    return _fragments[key].compute(operands)


def _define(name: str, *tags: torch.Tag) -> OpOverload:
    _library.define(name + _SCHEMA, tags=tags)
    _library.impl(name, _compute, "CompositeExplicitAutograd")
    return getattr(getattr(torch.ops, VERBATIM), name).default


HOOK = _define("hook")
RANDOM_HOOK = _define("random_hook", torch.Tag.nondeterministic_seeded)


class Held(NamedTuple):
    """A fragment with the key by which a node names it, which holds for as long as this is kept."""

    fragment: Fragment
    key: str

    @classmethod
    def of(cls, fragment: Fragment) -> Held:
        key = f"{fragment.hook} #{next(_numbers)}"
        _fragments[key] = fragment
        return cls(fragment, key)


def fragment_of(node: Node) -> Fragment | None:
    return named(str(node.args[1])) if node.op in (HOOK, RANDOM_HOOK) else None


def named(key: str) -> Fragment:
    return _fragments[key]


@shape_rule(HOOK, RANDOM_HOOK)
def _shapes(operands: object, key: str, ranks: Sequence[int], sizes: Sequence[Size]) -> list[InferredShape]:
    remaining = (None if size == UNKNOWN else size for size in sizes)
    return [Unranked() if rank == UNKNOWN else tuple(itertools.islice(remaining, rank)) for rank in ranks]


@symbolic.symbolic(HOOK, RANDOM_HOOK)
def emit(g: symbolic.Builder, operands: Sequence[symbolic.Value], key: str) -> list[symbolic.Value]:
    """The fragment's nodes, exactly as the hook gave them."""
    fragment, opset = named(key), g.file_opset if isinstance(g, OlderBuilder) else g.opset
    try:
        model = typed(at_opset(fragment.model, opset))
    except (RuntimeError, onnx.defs.SchemaError) as error:
        own = opsets_of(fragment.model)[""]
        raise symbolic.Unsupported(f"{fragment.hook} gave nodes of opset {own} that {opset} lacks") from error
    values = {info.name: operand for info, operand in zip(model.graph.input, operands)}
    results = _emit_graph(g, model.graph, values)
    return [symbolic.Value(result.wire, wanted.dtype) for result, wanted in zip(results, g.expected)]


def _emit_graph(g: symbolic.Builder, graph: onnx.GraphProto, outer: dict[str, symbolic.Value]) -> list[symbolic.Value]:
    values = outer | {each.name: g.const(from_proto(each)) for each in graph.initializer}
    types = {info.name: info for info in (*graph.value_info, *graph.output)}
    for node in graph.node:
        inputs = [values[name] if name else None for name in node.input]
        attributes = {each.name: _attribute(g, each, values) for each in node.attribute}
        if node.op_type == "Transpose" and (source := values[node.input[0]]).constant is not None:
            attributes.setdefault("perm", list(reversed(range(source.rank))))  # it is stored transposed
        if node.op_type == "Identity" and node.output[0].startswith(RESULT):
            values[node.output[0]] = values[node.input[0]]
        elif node.op_type == "Constant" and isinstance(tensor := attributes.get("value"), torch.Tensor):
            values[node.output[0]] = g.const(tensor)
        else:
            # The plain builder's method, as the node is already of the file's opset and must take no step down.
            wires = symbolic.Builder.emit(g, node.op_type, inputs, attributes, len(node.output), node.domain)
            if node.metadata_props:
                cast(OnnxNode, wires[0].node).metadata = {each.key: each.value for each in node.metadata_props}
            for name, wire in zip(node.output, wires):
                wire.is_optional = not name
                values[name] = _value(wire, types.get(name, onnx.ValueInfoProto()))
    return [values[info.name] for info in graph.output]


def _value(wire: Wire, info: onnx.ValueInfoProto) -> symbolic.Value:
    """Only the ports of a subgraph are written with this dtype, and ONNX infers those."""
    is_list = info.type.HasField("sequence_type")
    element = onnx.ValueInfoProto(type=info.type.sequence_type.elem_type) if is_list else info
    return symbolic.Value(wire, type_of(element).dtype or torch.float32, None, is_list)


def _attribute(g: symbolic.Builder, attribute: onnx.AttributeProto, values: dict[str, symbolic.Value]) -> object:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto) and value.data_type in symbolic.TORCH_TYPES:
        return from_proto(value)
    return _subgraph(g, value, values) if isinstance(value, onnx.GraphProto) else value


def _subgraph(g: symbolic.Builder, graph: onnx.GraphProto, outer: dict[str, symbolic.Value]) -> Subgraph:
    params = {info.name: _value(Wire(), info) for info in graph.input}
    for info in graph.input:
        if type_of(info).shape == ():  # ONNX Runtime needs the rank of a loop's round and condition
            params[info.name].shape = ()
    return g.subgraph(list(params.values()), lambda *_: _emit_graph(g, graph, outer | params))
