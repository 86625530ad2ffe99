"""Rotary embeddings as tables with a row for each position, which `GroupQueryAttention` applies itself."""

from __future__ import annotations

from typing import NamedTuple, cast

import torch

from exporter.ir.graph import Control, Node, Value, leaves
from exporter.ir.interpret import Interpreter
from exporter.passes import operators
from exporter.passes.rewriter import Rewriter, name_of
from exporter.targets.genai.padding import unpadded
from shape_inference import Symbol

_LARGEST = 2**20
"""In elements. A model with longer tables is too large to gain by them."""
_DEPTH_STEP = 16
_MOVING = ("_to_copy", "cat", "expand", "narrow", "reshape", "slice", "unsqueeze")


class Rotation(NamedTuple):
    """A query and a key before they are turned."""

    query: Value
    key: Value
    tables: tuple[Value, ...] = ()
    """Cosines and sines, or nothing if the two have been turned already."""
    interleaved: bool = False


def unrotated(r: Rewriter, query: Value, key: Value) -> Rotation:
    """Both are (batch, length, heads * depth)."""
    if all(r.producer(x) and r.operator(x) is operators.rotary for x in (query, key)):
        (_, plain_query, cos, sin, _, interleaved), (_, plain_key, *others) = r.producer(query), r.producer(key)
        if others[:2] == [cos, sin] and others[3] == interleaved and 2 * cos.sizes[2] % _DEPTH_STEP == 0:
            tables = r.once(("tables", cos, sin), lambda: (_tabulated(cos, "cos"), _tabulated(sin, "sin")))
            if tables[0] and tables[1]:
                return Rotation(plain_query, plain_key, (tables[0], tables[1]), interleaved)
    return Rotation(query, key)


def _tabulated(x: Value, name: str) -> Value | None:
    """`x` at every position of the context, if each of its rows depends on that row's position alone."""
    steps: list[Node] = []
    start = _origin(x, x.sizes[:2], steps)
    if start is None or (context := cast(int, start.args[2])) * cast(int, x.sizes[2]) > _LARGEST:
        return None
    batch, length = cast(tuple[Symbol, Symbol], start.operand(0).sizes)
    tensors: dict[Value, torch.Tensor | tuple[torch.Tensor, ...]] = {start.outputs[1]: torch.arange(context)[None]}
    interpreter = Interpreter(tensors, {batch: 1, length: context})
    for node in steps:
        tensors.update(zip(node.outputs, interpreter.node(node)))
    return Value.of(cast(torch.Tensor, tensors[x])[0].detach().contiguous(), f"rotary.{name}")


def _origin(x: Value, rows: tuple[object, ...], steps: list[Node]) -> Node | None:
    """The `unpadded` node from whose positions alone `x` is computed, by the `steps` that are added."""
    node = x.node
    if node is None or isinstance(node.op, Control) or node.binds or x.shape is None:
        return None
    if node.op is unpadded:
        return node if x is node.outputs[1] else None
    long = tuple(size for size in x.shape if size != 1)
    is_by_position = long[:2] == rows and len(long) <= 3 and all(isinstance(size, int) for size in long[2:])
    if not is_by_position or not (name_of(node.op) in _MOVING or torch.Tag.pointwise in node.op.tags):
        return None
    if name_of(node.op) not in _MOVING and not all(isinstance(leaf, Value) for leaf in leaves(node.args)):
        return None  # arithmetic with a size
    sources = {leaf for leaf in leaves(node.args) if isinstance(leaf, Value) and leaf.constant is None}
    origins = {_origin(source, rows, steps) for source in sources}
    steps.append(node)
    return origins.pop() if len(origins) == 1 else None
