"""Replays the IR in PyTorch and runs each operator's ONNX on PyTorch's own inputs to it."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from exporter.errors import ExportError
from exporter.ir import interpret
from exporter.ir.graph import Graph, Node
from exporter.ir.operators import invoke, signature, tensors_of
from exporter.lowering import lower_node
from exporter.parity.compare import compare, compare_all
from exporter.parity.reference import FINE, ORDERING, Shake, explains
from exporter.parity.report import Difference, NodeError
from exporter.runtime import Session
from exporter.saving import serialize
from exporter.tracer import preserved

ROUNDS_PER_NODE = 4
REDRAWS = 16


class Build(NamedTuple):
    """The stages that a file of ours came from."""

    traced: Graph
    graph: Graph
    opset: int
    target: str


def replay(
    graph: Graph, tensors: Sequence[torch.Tensor], observe: interpret.Observer | None = None
) -> list[torch.Tensor] | None:
    """None if it fails."""
    with preserved(), torch.no_grad():
        try:
            return list(interpret.run(graph, [tensor.clone() for tensor in tensors], observe))
        except (ExportError, RuntimeError, IndexError, ValueError, ZeroDivisionError):
            return None


def measure_nodes(build: Build, tensors: Sequence[torch.Tensor], provider: str = "cpu") -> list[NodeError]:
    """In the order in which they run; for a node in a loop, the worst of its first rounds."""
    errors: dict[Node, NodeError] = {}
    rounds: collections.Counter[Node] = collections.Counter()

    def observe(node: Node, args: tuple[Any, ...], outputs: list[torch.Tensor]) -> None:
        rounds[node] += 1
        if rounds[node] <= ROUNDS_PER_NODE and "empty" not in str(node.op):
            found = measure(node, args, outputs, build, provider)
            errors[node] = max(errors.get(node, found), found, key=lambda e: (e.status == "fault", e.error or 0))

    replay(build.graph, tensors, observe)
    return list(errors.values())


def measure(node: Node, args: tuple[Any, ...], want: list[torch.Tensor], build: Build, provider: str) -> NodeError:
    op = str(node.op)
    try:
        lowered, feeds = lower_node(node, args, opset=build.opset, target=build.target)
        got = Session(serialize(lowered.proto, lowered.weights), provider, optimize=False, brief=True).run(feeds)
    except ExportError as error:
        return NodeError(op, node.origin, math.inf, str(error), "fault")
    differences = compare_all([f"result {index}" for index in range(len(want))], want, got)
    error = max((each.error for each in differences), default=0.0)
    wrong = [each for each in differences if not each.ok]
    if not wrong:
        return NodeError(op, node.origin, error)
    if not any(each.problem for each in wrong):
        if is_random(node, args, want):
            return NodeError(op, node.origin, None, "draws random numbers", "random")
        if is_tie(node, args, want, got):
            return NodeError(op, node.origin, None, "orders equal values differently", "tie")
        if is_unstable(node, args, differences, want, got):
            return NodeError(op, node.origin, error, "magnifies rounding", "unstable")
    return NodeError(op, node.origin, error, str(wrong[0]), "fault")


def rerun(node: Node, args: tuple[Any, ...]) -> list[torch.Tensor]:
    return tensors_of(invoke(node.op, node.op, args))


def is_random(node: Node, args: tuple[Any, ...], want: list[torch.Tensor]) -> bool:
    """Attention and LSTM bear the same tag for their dropout, so the tag is not enough."""
    if torch.Tag.nondeterministic_seeded not in getattr(node.op, "tags", ()):
        return False
    again = (rerun(node, args) for _ in range(REDRAWS))
    return any(not compare("", first, second).ok for outputs in again for first, second in zip(want, outputs))


def is_tie(node: Node, args: tuple[Any, ...], want: list[torch.Tensor], got: list[torch.Tensor]) -> bool:
    """Whether the indices differ, yet point at the same values."""
    named = dict(zip(signature(node.op).names, args))
    if not ORDERING.fullmatch(str(node.op).split(".")[1]) or named.get("stable"):
        return False
    source, dim = args[0].cpu(), named["dim"]
    first, second = (
        each.cpu() if each.dim() == source.dim() else each.cpu().unsqueeze(dim) for each in (want[-1], got[-1])
    )
    if not bool(((second >= 0) & (second < source.shape[dim])).all()):
        return False
    pairs = [*zip(want[:-1], got[:-1]), (source.gather(dim, first), source.gather(dim, second))]
    return all(compare("", *pair, tolerance=0).ok for pair in pairs)


def is_unstable(
    node: Node, args: tuple[Any, ...], differences: list[Difference], want: list[torch.Tensor], got: list[torch.Tensor]
) -> bool:
    wrong = {index for index, each in enumerate(differences) if not each.ok}
    for seed in range(2):
        try:
            shaken = rerun(node, Shake(FINE, seed)(args, summed=False))
        except RuntimeError:
            return False
        wrong -= {i for i in wrong if explains(differences[i], want[i], got[i], shaken[i])}
    return not wrong
