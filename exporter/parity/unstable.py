"""An input for which rounding decides the result, so that the file is far from PyTorch through no fault of its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch

from exporter.ir.graph import Control, Graph, Node, leaves
from exporter.ir.operators import tensors_of
from exporter.parity.compare import GROSS, scale_of
from exporter.parity.functions import FACTORISING, name_of
from exporter.parity.locate import replay
from exporter.parity.reference import Setting, Tensors
from exporter.parity.report import Difference, Fault
from exporter.parity.rounding import COARSE, Shake, Shaken
from exporter.python.eager_mode import Args
from symbolic.complex_pairs import as_stored

STRAY_SHARE = 1e-3
"""The share of an output's elements that may be far off, as the pixels on the edge of a mask are."""
_LINES_SHOWN = 3


def is_other_answer(found: Difference, want: torch.Tensor, got: torch.Tensor) -> bool:
    """Whether the file's output is far from PyTorch's, other than in stray elements or in the order of its rows."""
    if found.ok or found.problem:
        return not found.ok
    want, got = (as_stored(each.detach().cpu()).double() for each in (want, got))
    limit = max(GROSS, 10 * found.tolerance)
    margin = (want.abs().nan_to_num(0, 0) + scale_of(want)) * limit
    if _is_far(want, got, margin).sum() <= STRAY_SHARE * want.numel():
        return False
    ways = ((batch, axis) for axis in range(want.dim()) for batch in range(axis + 1))
    return not any(all(map(_has_same_rows, *(_tables(x, *way) for x in (want, got, margin)))) for way in ways)


def is_placeholder(tensors: Tensors) -> bool:
    """Whether each tensor is all one value, as `torch.zeros` is: it is full of ties, and nobody wants its result."""
    return all(bool((each == each.reshape(-1)[:1]).all()) for each in tensors if each.layout == torch.strided)


def has_arbitrary_signs(graph: Graph) -> bool:
    """Whether the model takes vectors from `svd` or `eigh`. Other signs are as right, and come with any example."""
    return any(not isinstance(node.op, Control) and name_of(node.op) in FACTORISING for node in graph.block.walk())


def describe(graph: Graph, tensors: Tensors, settings: Sequence[Setting], difference: Difference, label: str) -> Fault:
    """Says what is wrong, and at which lines a choice turns when the graph is run with other rounding errors."""
    plain = _choices(graph, tensors, settings)
    turned: set[Node] = set()
    for seed in (0, 1):
        shaken = _choices(graph, tensors, [*settings, functools.partial(Shaken, Shake(COARSE, seed))])
        turned |= {node for node, made in plain.items() if shaken.get(node, made) != made}
    nodes = [node for node in plain if node in turned]
    places = list(dict.fromkeys(f"{node.op} at {node.origin}" for node in nodes))[:_LINES_SHOWN]
    cause = f"There is a tie or a near tie in {', and in '.join(places)}." if places else "The model magnifies them."
    message = f"For {label}, {difference}. Rounding errors decide that result, in PyTorch too. {cause}"
    return Fault("model", message, str(nodes[0].op), nodes[0].origin) if nodes else Fault("model", message)


def _is_far(want: torch.Tensor, got: torch.Tensor, margin: torch.Tensor) -> torch.Tensor:
    return ~(((want - got).abs() <= margin) | (want == got) | (want.isnan() & got.isnan()))


def _tables(x: torch.Tensor, batch: int, axis: int) -> torch.Tensor:
    """A table for each place along the first `batch` axes, with a row for each place along `axis`."""
    return x.movedim(axis, batch).reshape(math.prod(x.shape[:batch]), x.shape[axis], -1)


def _has_same_rows(want: torch.Tensor, got: torch.Tensor, margin: torch.Tensor) -> bool:
    moved = _is_far(want, got, margin).any(1)
    left = got[moved]
    for row, within in zip(want[moved], margin[moved]):
        distance = (left - row).abs().nan_to_num(0).sum(1).masked_fill(_is_far(row, left, within).any(1), math.inf)
        if distance[nearest := int(distance.argmin())].isinf():
            return False
        left = torch.cat([left[:nearest], left[nearest + 1 :]])
    return True


def _choices(graph: Graph, tensors: Tensors, settings: Sequence[Setting]) -> dict[Node, list[int]]:
    """For each operator that makes integers or truth values of floats, a hash of those that are used, run by run."""
    block = graph.block
    used = {*block.results, *(value for node in block.walk() for value in leaves(node.args))}
    used |= {value for node in block.walk() for inner in node.blocks for value in inner.results}
    found: dict[Node, list[int]] = {}

    def observe(node: Node, args: Args, outputs: Tensors) -> None:
        if any(each.is_floating_point() for each in tensors_of(args)):
            for value, output in zip(node.outputs, outputs):
                if value in used and not (output.is_floating_point() or output.is_complex()):
                    found.setdefault(node, []).append(hash(output.cpu().numpy().tobytes()))

    replay(graph, tensors, observe, settings)
    return found
