"""Replays the IR in PyTorch, comparing each operator with its ONNX on the very same inputs."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from exporter.errors import ExportError
from exporter.ir import interpret
from exporter.ir.graph import Control, Graph, Node, Value
from exporter.ir.operators import invoke, signature, tensors_of
from exporter.lowering import Lowered, lower, lower_node
from exporter.onnx_file.saving import staged
from exporter.parity.compare import compare, compare_all
from exporter.parity.report import Difference, NodeError
from exporter.parity.rounding import FINE, ORDERING, Shake, explains
from exporter.python.preserve import preserved
from exporter.runtime import Session
from exporter.targets.target import Target
from symbolic.complex_pairs import from_stored

ROUNDS_PER_NODE = 4
REDRAWS = 16
REPLAY_ERRORS = (ExportError, RuntimeError, IndexError, ValueError, ZeroDivisionError)


class Build(NamedTuple):
    """The stages that a file of ours came from."""

    traced: Graph
    graph: Graph
    opset: int
    target: Target


def replay(
    graph: Graph, tensors: Sequence[torch.Tensor], observe: interpret.Observer | None = None
) -> list[torch.Tensor] | None:
    """None if it fails."""
    with preserved(), torch.no_grad():
        try:
            return list(interpret.run(graph, [tensor.clone() for tensor in tensors], observe))
        except REPLAY_ERRORS:
            return None


def run(lowered: Lowered, feeds: dict[str, torch.Tensor], provider: str) -> list[torch.Tensor]:
    with staged(lowered.proto, lowered.weights, None) as draft:
        return Session(draft.model, provider, optimize=False, brief=True).run(feeds)


def measure_nodes(build: Build, tensors: Sequence[torch.Tensor], provider: str = "cpu") -> list[NodeError]:
    """In the order in which they run; for a node in a loop, the worst of its first rounds."""
    errors: dict[Node, NodeError] = {}
    rounds: collections.Counter[Node] = collections.Counter()

    def observe(node: Node, args: tuple[Any, ...], outputs: list[torch.Tensor]) -> None:
        rounds[node] += 1
        if rounds[node] <= ROUNDS_PER_NODE and is_defined(node):
            found = measure(node, args, outputs, build, provider)
            errors[node] = max(errors.get(node, found), found, key=lambda e: (e.status == "fault", e.error or 0))

    replay(build.graph, tensors, observe)
    return list(errors.values())


def measure(node: Node, args: tuple[Any, ...], want: list[torch.Tensor], build: Build, provider: str) -> NodeError:
    try:
        lowered, feeds = lower_node(node, args, opset=build.opset, dialect=build.target.dialect)
        got = run(lowered, feeds, provider)
    except ExportError as error:
        return NodeError(str(node.op), node.origin, math.inf, str(error), "fault")
    return assess(node, args, want, got)


def follow(build: Build, tensors: Sequence[torch.Tensor], provider: str) -> list[NodeError] | None:
    """Like `measure_nodes`, but for the nodes as they stand in the file, with its dynamic sizes and its own values.

    It holds every intermediate result at once, and a branch or a loop counts as one node. None if the file fails.
    """
    block = build.graph.block
    values = [value for node in block.nodes for value in node.outputs if not value.is_list]
    opened = dataclasses.replace(build.graph, block=dataclasses.replace(block, results=values))
    feeds = {param.name: tensor for param, tensor in zip(block.params, tensors)}
    try:
        lowered = lower(
            opened, [f"opened:{i}" for i in range(len(values))], opset=build.opset, dialect=build.target.dialect
        )
        follower = Follower(dict(zip(values, run(lowered, feeds, provider))))
    except ExportError:
        return None
    with preserved(), torch.no_grad():
        try:
            follower.block(block, tensors)
        except REPLAY_ERRORS:
            return [error for error in follower.errors if error.status == "fault"] or None
    return follower.errors


class Follower(interpret.Interpreter):
    """Goes on from the file's result after each node, so that no difference is carried to the next."""

    def __init__(self, results: dict[Value, torch.Tensor]) -> None:
        super().__init__({}, {}, self.remember)
        self.results = results
        self.args: tuple[Any, ...] = ()
        self.errors: list[NodeError] = []

    def remember(self, node: Node, args: tuple[Any, ...], outputs: list[torch.Tensor]) -> None:
        self.args = args

    def node(self, node: Node) -> list[Any]:
        outputs = super().node(node)
        places = [index for index, value in enumerate(node.outputs) if value in self.results]
        got = [self.results.pop(node.outputs[index]) for index in places]
        if got and is_defined(node):
            self.errors.append(assess(node, self.args, [outputs[index] for index in places], got))
        for index, tensor in zip(places, got):
            if compare("", outputs[index], tensor).error:
                restored = from_stored(tensor, node.outputs[index].dtype)
                outputs[index] = restored.to(outputs[index].device)
        return outputs


def is_defined(node: Node) -> bool:
    """`empty` and its relatives may hold anything."""
    return "empty" not in str(node.op)


def assess(node: Node, args: tuple[Any, ...], want: list[torch.Tensor], got: list[torch.Tensor]) -> NodeError:
    op = node.op.value if isinstance(node.op, Control) else str(node.op)
    differences = compare_all([f"result {index}" for index in range(len(want))], want, got)
    error = max((each.error for each in differences), default=0.0)
    wrong = [each for each in differences if not each.ok]
    if not wrong:
        return NodeError(op, node.origin, error)
    if not isinstance(node.op, Control) and not any(each.problem for each in wrong):
        if is_random(node, args, want):
            return NodeError(op, node.origin, None, "draws random numbers", "random")
        if is_tie(node, args, want, got):
            return NodeError(op, node.origin, None, "orders equal values differently", "tie")
        if is_other_basis(node, want, got):
            return NodeError(op, node.origin, None, "chooses other signs for its vectors", "tie")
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
    name = str(node.op).split(".")[1]
    if not (ORDERING.fullmatch(name) or name in ("mode", "median", "nanmedian")) or named.get("stable"):
        return False
    source, dim = args[0].cpu(), named["dim"]
    first, second = (
        each.cpu() if each.dim() == source.dim() else each.cpu().unsqueeze(dim) for each in (want[-1], got[-1])
    )
    if not bool(((second >= 0) & (second < source.shape[dim])).all()):
        return False
    pairs = [*zip(want[:-1], got[:-1]), (source.gather(dim, first), source.gather(dim, second))]
    return all(compare("", *pair, tolerance=0).ok for pair in pairs)


def is_other_basis(node: Node, want: list[torch.Tensor], got: list[torch.Tensor]) -> bool:
    """Whether the vectors of `svd` or `eigh` differ, yet make up the same matrix with the same values."""

    def meaning(results: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        left, values, right = results if len(results) == 3 else (results[1], results[0], results[1].mT)
        kept = values.shape[-1]
        return values, left[..., :kept] * values.unsqueeze(-2) @ right[..., :kept, :]

    has_vectors = str(node.op).split(".")[1].endswith(("linalg_svd", "linalg_eigh")) and all(map(torch.numel, want))
    return has_vectors and all(compare("", *pair).ok for pair in zip(meaning(want), meaning(got)))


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
