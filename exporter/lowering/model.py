"""A whole ONNX model from a graph, or from one node of it."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import onnx
import torch

import symbolic
from exporter import opsets
from exporter.errors import UnsupportedError
from exporter.ir.graph import Arg, Block, Graph, Node, RealArg, Value, map_args
from exporter.ir.operators import invoke, tensors_of
from exporter.lowering.constants import fold_constants
from exporter.lowering.exposure import Analysis
from exporter.lowering.objections import refused
from exporter.lowering.protos import Serializer
from exporter.lowering.pruning import drop_needless_copies, drop_unread
from exporter.lowering.scans import use_scan_outputs
from exporter.lowering.translate import Translator, placeholder
from exporter.onnx_file.metadata import CONSUMER
from shape_inference import Expr
from shape_inference.torch_private import OpOverload
from symbolic.values import Subgraph

_MOST_PLACES = 3


@dataclasses.dataclass
class Lowered:
    """An ONNX model. `proto` is complete but for the large initializers, which `weights` holds by name."""

    proto: onnx.ModelProto
    weights: dict[str, torch.Tensor]
    notes: list[str]


def lower(graph: Graph, output_names: Sequence[str], *, opset: int, dialect: symbolic.Dialect) -> Lowered:
    """The model for a graph. One error lists all the operators that cannot be written."""
    g = opsets.builder_for(opset, dialect)
    translator = Translator(g, Analysis(graph))
    params = [placeholder(param) for param in graph.block.params]
    results = translator.graph(graph.block, params)
    if translator.refusals:
        raise UnsupportedError(_describe(translator.refusals))
    serializer = Serializer(opset, dialect.names_inner_sizes)
    built = Subgraph(params, g.nodes, results)
    for rewrite in dialect.rewrites:
        rewrite(g, built)
    use_scan_outputs(built)
    drop_unread(built)
    drop_needless_copies(built)
    fold_constants(built)
    if refusals := refused(built, dialect, translator.sources):
        raise UnsupportedError(_describe(refusals))
    if isinstance(g, opsets.OlderBuilder) and (reason := g.refusal_of_sequences(built)):
        with_lists = [node for node in graph.block.walk() if node.blocks and any(x.is_list for x in node.outputs)]
        raise UnsupportedError(_describe([(node, str(reason)) for node in with_lists]))
    proto = serializer.model(built, output_names)
    onnx.helper.set_model_props(proto, _metadata(graph) | {CONSUMER: dialect.kernels.consumer})
    return Lowered(proto, serializer.weights, list(dict.fromkeys(g.notes)))


def lower_node(
    node: Node, real_args: tuple[RealArg, ...], *, opset: int, dialect: symbolic.Dialect
) -> tuple[Lowered, dict[str, torch.Tensor]]:
    """One operator as a model of its own, with the tensors to feed it."""
    params: list[Value] = []
    feeds: dict[str, torch.Tensor] = {}
    reals = iter(_real_leaves(node.args, real_args))

    def as_input(leaf: Value | Expr) -> Arg:
        real = next(reals)
        if isinstance(leaf, Expr):
            return real
        if leaf.constant is not None:
            return leaf
        params.append(Value(leaf.dtype, tuple(real.shape), name=f"input_{len(params)}"))
        feeds[params[-1].name] = real
        return params[-1]

    op, args = cast(OpOverload, node.op), map_args(node.args, as_input)
    outputs = tuple(Value(real.dtype, tuple(real.shape)) for real in tensors_of(invoke(op, op, real_args)))
    block = Block(params, [Node(node.op, args, outputs, node.origin)], list(outputs))
    names = [f"output_{i}" for i in range(len(outputs))]
    return lower(Graph(block), names, opset=opset, dialect=dialect), feeds


def _real_leaves(args: tuple[Arg, ...], reals: Iterable[Any]) -> Iterable[Any]:
    for arg, real in zip(args, reals):
        if isinstance(arg, Value | Expr):
            yield real
        elif type(arg) is tuple:
            yield from _real_leaves(arg, real)


def _describe(refusals: list[tuple[Node, str]]) -> str:
    places: dict[str, dict[str, None]] = {}
    for node, reason in refusals:
        places.setdefault(f"{node.op}: {reason}", {})[f"{node.origin.file}:{node.origin.line}"] = None
    lines = ["These operators cannot be exported:"]
    for what, where in places.items():
        lines += [f"  {what}", *(f"    at {place}" for place in list(where)[:_MOST_PLACES])]
    return "\n".join([*lines, "Write those lines with other operators, or register a symbolic function for each."])


def _metadata(graph: Graph) -> dict[str, str]:
    ports = (*graph.block.params, *graph.block.results)
    sizes = [size for port in ports for size in port.shape or () if isinstance(size, Expr)]
    bounds = {str(size): [size.lower, size.upper if math.isfinite(size.upper) else None] for size in sizes}
    conditions = [
        {"text": text, "where": str(origin), "outcome": outcome, "detail": detail}
        for text, origin, outcome, detail in graph.conditions
    ]
    return {"onnx_exporter.bounds": json.dumps(bounds), "onnx_exporter.conditions": json.dumps(conditions)}
