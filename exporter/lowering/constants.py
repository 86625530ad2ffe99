"""Work on constants that symbolic functions leave behind, done once at the export instead of by each consumer."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable
from typing import cast

import numpy
import torch
from torch import Tensor

from symbolic.values import TORCH_TYPES, OnnxNode, Subgraph, Wire

_ALLOWANCE = 16384
"""The bytes by which one fold may grow the file: the positions along a long axis."""
_LARGEST = 2**26
"""In bytes. A larger result would be a copy of a weight, held until the file is written."""


def fold_constants(graph: Subgraph) -> None:
    """Turns each node whose inputs are constants into a constant, unless the file would grow."""
    graphs = list(graph.walk())
    uses = collections.Counter(wire for each in graphs for node in each.nodes for wire in node.inputs)
    _take_apart(graphs, uses)
    _fold_in(graph, uses)


def _take_apart(graphs: list[Subgraph], uses: collections.Counter[Wire | None]) -> None:
    """A stack of weights that is read only item by item becomes those items. They are views, however large."""
    readers: dict[Wire, dict[int, OnnxNode]] = {}
    for node in (node for each in graphs for node in each.nodes if node.op == "Gather" and not node.domain):
        stack, index = cast(list[Wire], node.inputs)
        is_item = index.constant is not None and index.constant.dim() == 0 and not node.attributes.get("axis")
        if is_item and stack.constant is not None and stack.constant.nbytes > _ALLOWANCE:
            readers.setdefault(stack, {})[int(cast(Tensor, index.constant))] = node
    taken: set[OnnxNode] = set()
    for stack, nodes in readers.items():
        whole = cast(Tensor, stack.constant)
        if len(nodes) == uses[stack] and all(0 <= place < len(whole) for place in nodes):
            taken.update(nodes.values())
            for place, node in nodes.items():
                (item,) = node.outputs
                item.constant, item.name = whole.select(0, place), stack.name and f"{stack.name}.{place}"
    for each in graphs:
        each.nodes[:] = [node for node in each.nodes if node not in taken]


def _fold_in(graph: Subgraph, uses: collections.Counter[Wire | None]) -> None:
    kept = []
    for node in graph.nodes:
        for inner in node.subgraphs():
            _fold_in(inner, uses)
        result = _folded(node, uses)
        if result is None:
            kept.append(node)
        else:
            named = (wire.name for wire in node.inputs if wire is not None and wire.name)
            node.outputs[0].constant, node.outputs[0].name = result, next(named, "")
    graph.nodes[:] = kept


def _folded(node: OnnxNode, uses: collections.Counter[Wire | None]) -> Tensor | None:
    """A node with a name of its own is a check, and one with metadata a hook's. Those have to stay."""
    if node.op not in _MEANINGS or node.domain or node.name or node.metadata:
        return None
    operands = [wire.constant for wire in node.inputs if wire is not None and wire.constant is not None]
    if len(operands) < len(node.inputs) or any(x.nbytes > _LARGEST or x.dtype not in _DTYPES for x in operands):
        return None
    freed = sum(x.nbytes for x, wire in zip(operands, node.inputs) if uses[wire] == 1)
    if node.op == "Transpose" and operands[0].nbytes > _ALLOWANCE:
        return None  # the serializer does that without a copy
    try:
        if _largest_size(node.op, operands) > _ALLOWANCE + freed:
            return None
        result = _MEANINGS[node.op](*(x.cpu() for x in operands), **node.attributes)
    except (RuntimeError, IndexError):
        return None  # it fails at run time too, if its branch is ever taken
    return result if result.nbytes <= _ALLOWANCE + freed and result.dtype in _DTYPES else None


def _largest_size(op: str, operands: list[Tensor]) -> int:
    """The number of elements in a result that may be far larger than the operands, or else 0."""
    if op == "Range":
        return len(range(*map(int, operands))) if not operands[0].is_floating_point() else _LARGEST
    if op == "Tile":
        return operands[0].numel() * math.prod(operands[1].tolist())
    if op == "MatMul":
        return operands[0].numel() * operands[1].numel() // max(operands[0].shape[-1], 1) ** 2
    if op == "Gather":
        return operands[1].numel()
    return math.prod(numpy.broadcast_shapes(*(x.shape for x in operands))) if op in _ELEMENTWISE else 0


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return a / b
    return torch.div(a, b, rounding_mode="trunc")


def _reshape(x: Tensor, target: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[i] if size == 0 and not allowzero else size for i, size in enumerate(target.tolist())])


def _unsqueeze(x: Tensor, axes: Tensor | list[int]) -> Tensor:
    return functools.reduce(torch.unsqueeze, sorted(int(axis) % (x.dim() + len(axes)) for axis in axes), x)


def _gather(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return x[(slice(None),) * (axis % max(x.dim(), 1)) + (index.long(),)]


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist())):
        axis, step = i if axes is None else int(axes[i]), 1 if steps is None else int(steps[i])
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step], dtype=torch.int64))
    return x


def _reduced(
    reduce: Callable[..., Tensor], x: Tensor, axes: Tensor | list[int] | None = None, keepdims: int = 1
) -> Tensor:
    chosen = list(range(x.dim())) if axes is None else [int(axis) for axis in axes]
    return reduce(x, chosen, bool(keepdims)).to(x.dtype)


_DTYPES = (torch.bool, torch.uint8, torch.int32, torch.int64, torch.float16, torch.float32, torch.float64)
_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "And": torch.logical_and,
    "Ceil": torch.ceil,
    "Div": _quotient,
    "Equal": torch.eq,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Log": torch.log,
    "Max": lambda *operands: functools.reduce(torch.maximum, operands),
    "Min": lambda *operands: functools.reduce(torch.minimum, operands),
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Or": torch.logical_or,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Where": torch.where,
}
_MEANINGS: dict[str, Callable[..., Tensor]] = _ELEMENTWISE | {
    "Cast": lambda x, to: x.to(TORCH_TYPES[to]),
    "Clip": lambda x, low=None, high=None: x.clamp(low, high),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Expand": lambda x, target: x.expand(numpy.broadcast_shapes(x.shape, target.tolist())),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Gather": _gather,
    "MatMul": torch.matmul,
    "Range": lambda *bounds: torch.tensor(range(*map(int, bounds)), dtype=bounds[0].dtype),
    "ReduceMax": functools.partial(_reduced, torch.amax),
    "ReduceMin": functools.partial(_reduced, torch.amin),
    "ReduceSum": functools.partial(_reduced, torch.sum),
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Squeeze": lambda x, axes: x.squeeze(list(map(int, axes))),
    "Tile": lambda x, repeats: x.repeat(repeats.tolist()),
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
}
