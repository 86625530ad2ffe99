"""Where only some rows of a result are wanted, as a decoder's last position is, the others are not computed."""

from __future__ import annotations

import collections

import torch

from exporter.ir.graph import Block, Control, Node, Value, leaves, map_args
from exporter.ir.liveness import prune, reads
from exporter.passes.rewriter import aten, name_of
from shape_inference import Expr

_ROW_AXIS = 1


def select_rows_early(block: Block) -> Block:
    """gather(f(x), 1, index.expand(...)) -> f(gather(x, ...)), for all of `f` that treats each row by itself.

    `x` is (batch, length, width), and `index` (batch, 1, 1).
    """
    for node in block.nodes:
        if (index := _row_index(node)) and node in block.nodes:
            block = _selected_early(block, node, index)
    return block


def _row_index(node: Node) -> Value | None:
    if node.op is not aten.gather.default or node.args[1] != _ROW_AXIS or node.operand(0).rank != 3:
        return None
    (batch, _, width), spread = node.operand(0).sizes, node.operand(2)
    if spread.node is None or spread.node.op is not aten.expand.default or spread.shape != (batch, 1, width):
        return None
    index = spread.node.operand(0)
    return index if index.shape == (batch, 1, 1) else None


def _selected_early(block: Block, selection: Node, index: Value) -> Block:
    source, moved = selection.operand(0), _feeding_only(block, selection)
    if not moved:
        return block
    nodes = [node for node in block.nodes if node not in moved]
    rows: dict[Value, Value] = {}
    early: list[Node] = []

    def one_row(x: Value) -> Value:
        rows[x] = selection.outputs[0] if x is source else Value(x.dtype, (x.sizes[0], 1, x.sizes[2]))
        return rows[x]

    def selected(leaf: Value | Expr) -> Value | Expr:
        if not isinstance(leaf, Value) or not _has_rows_of(leaf, source):
            return leaf
        if leaf not in rows:
            spread = Value(index.dtype, one_row(leaf).shape)
            early.append(Node(aten.expand.default, (index, spread.sizes, False), (spread,), selection.origin))
            early.append(Node(selection.op, (leaf, _ROW_AXIS, spread, False), (rows[leaf],), selection.origin))
        return rows[leaf]

    for node in filter(moved.__contains__, block.nodes):
        args = map_args(node.args, selected)
        early.append(Node(node.op, args, tuple(map(one_row, node.outputs)), node.origin))
    place = nodes.index(selection)
    return prune(Block(block.params, [*nodes[:place], *early, *nodes[place + 1 :]], block.results, block.binds))


def _feeding_only(block: Block, selection: Node) -> set[Node]:
    """The nodes that work row by row, and whose results reach nothing but the selection."""
    readers: dict[object, set[Node | None]] = collections.defaultdict(set, {each: {None} for each in block.results})
    for node in block.nodes:
        for value in reads(node):
            readers[value].add(node)
    found = {selection}
    for node in reversed(block.nodes):
        if all(readers[each] <= found for each in node.outputs) and _is_by_row(node, selection.operand(0)):
            found.add(node)
    return found - {selection}


def _has_rows_of(x: Value, other: Value) -> bool:
    return x.shape is not None and len(x.shape) == 3 and x.shape[:2] == other.sizes[:2]


def _is_by_row(node: Node, source: Value) -> bool:
    if isinstance(node.op, Control) or node.binds or not all(_has_rows_of(each, source) for each in node.outputs):
        return False
    match name_of(node.op), node.args:
        case ("linear", (_, *parameters)) | ("layer_norm" | "rms_norm", (_, (_,), *parameters)):
            return not any(isinstance(each, Value) and each.rank == 3 for each in parameters)
        case ("slice" | "narrow", (_, 2 | -1, *_)):
            return True
    tensors = [leaf for leaf in leaves(node.args) if isinstance(leaf, Value)]
    return torch.Tag.pointwise in node.op.tags and all(_has_rows_of(x, source) or x.rank in (0, 1) for x in tensors)
