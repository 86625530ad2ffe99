"""Replays the IR in PyTorch, comparing each operator with its ONNX on the very same inputs."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch

from exporter.errors import ExportError, InternalError, UnsupportedError, internal_errors
from exporter.ir import interpret
from exporter.ir.graph import Control, Graph, Mapped, Node, Real, Value
from exporter.ir.operators import invoke, is_draw, signature, tensors_of
from exporter.lowering import Lowered, lower, lower_node
from exporter.onnx_file.saving import staged
from exporter.parity import functions
from exporter.parity.compare import compare, compare_all
from exporter.parity.levels import Rounding
from exporter.parity.reference import Setting, Tensors
from exporter.parity.report import Difference, NodeError
from exporter.parity.rounding import FINE, Shake, explains
from exporter.python.eager_mode import Args
from exporter.python.preserve import preserved
from exporter.runtime import RunError, Session
from exporter.targets.target import Target
from shape_inference.torch_private import OpOverload
from symbolic.complex_pairs import from_stored

ROUNDS_PER_NODE = 4
REPLAY_ERRORS = (ExportError, RuntimeError, IndexError, ValueError, ZeroDivisionError)
"""What PyTorch's operators, a check in the graph and its arithmetic on sizes raise for an input that they refuse."""


class Build(NamedTuple):
    """The stages that a file of ours came from."""

    traced: Graph
    graph: Graph
    opset: int
    target: Target


def replay(
    graph: Graph,
    tensors: Sequence[torch.Tensor],
    observe: interpret.Observer | None = None,
    settings: Sequence[Setting] = (),
) -> Tensors | None:
    """The graph's outputs when PyTorch runs it, or None if it refuses the input."""
    with preserved(), torch.no_grad(), contextlib.ExitStack() as stack:
        for setting in settings:
            stack.enter_context(setting())
        try:
            return list(interpret.run(graph, [tensor.clone() for tensor in tensors], observe))
        except InternalError:
            raise
        except REPLAY_ERRORS:
            return None


def run(lowered: Lowered, feeds: dict[str, torch.Tensor], provider: str) -> Tensors:
    with staged(lowered.proto, lowered.weights, None) as draft:
        return Session(draft.model, provider, optimize=False, brief=True).run(feeds)


def measure_nodes(build: Build, tensors: Sequence[torch.Tensor], provider: str = "cpu") -> list[NodeError]:
    """Each operator's error, in the order in which they run; in a loop, the worst of its first rounds."""
    errors: dict[Node, NodeError] = {}
    rounds: collections.Counter[Node] = collections.Counter()

    def observe(node: Node, args: Args, outputs: Tensors) -> None:
        rounds[node] += 1
        if rounds[node] <= ROUNDS_PER_NODE and is_defined(node):
            with internal_errors("measuring an operator"):
                found = measure(node, args, outputs, build, provider)
            errors[node] = max(errors.get(node, found), found, key=lambda e: (e.status == "fault", e.error or 0))

    replay(build.graph, tensors, observe)
    return list(errors.values())


def measure(node: Node, args: Args, want: Tensors, build: Build, provider: str) -> NodeError:
    """Lowers one operator on its own and runs it on PyTorch's own arguments."""
    reals = cast("tuple[Mapped[Real], ...]", args)
    try:
        lowered, feeds = lower_node(node, reals, opset=build.opset, dialect=build.target.dialect)
        got = run(lowered, feeds, provider)
    except (UnsupportedError, RunError) as error:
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
    except (UnsupportedError, RunError):
        return None
    with preserved(), torch.no_grad():
        try:
            follower.block(block, tensors)
        except InternalError:
            raise
        except REPLAY_ERRORS:
            return [error for error in follower.errors if error.status == "fault"] or None
    return follower.errors


class Follower(interpret.Interpreter):
    """An interpreter that goes on from the file's result after each node, so that no difference is carried along."""

    def __init__(self, results: dict[Value, torch.Tensor]) -> None:
        super().__init__({}, {}, self.remember)
        self.results = results
        self.args: Args = ()
        self.errors: list[NodeError] = []

    def remember(self, node: Node, args: Args, outputs: Tensors) -> None:
        self.args = args

    def node(self, node: Node) -> Sequence[Real]:
        outputs = list(super().node(node))
        places = [index for index, value in enumerate(node.outputs) if value in self.results]
        want = [cast(torch.Tensor, outputs[index]) for index in places]
        got = [self.results.pop(node.outputs[index]) for index in places]
        with internal_errors("measuring an operator"):
            if got and is_defined(node):
                self.errors.append(assess(node, self.args, want, got))
            for index, ours, theirs in zip(places, want, got):
                if compare("", ours, theirs).error:
                    outputs[index] = from_stored(theirs, node.outputs[index].dtype).to(ours.device)
        return outputs


def is_defined(node: Node) -> bool:
    return isinstance(node.op, Control) or functions.name_of(node.op) not in functions.UNINITIALISED


def assess(node: Node, args: Args, want: Tensors, got: Tensors) -> NodeError:
    """Says of one node's results whether they match, differ for a harmless reason, or are at fault."""
    op = node.op
    name = op.value if isinstance(op, Control) else str(op)
    differences = compare_all([f"result {index}" for index in range(len(want))], want, got)
    error = max((each.error for each in differences), default=0.0)
    wrong = [each for each in differences if not each.ok]
    if not wrong:
        return NodeError(name, node.origin, error)
    if not isinstance(op, Control) and not any(each.problem for each in wrong):
        if is_draw(op, args):
            return NodeError(name, node.origin, None, "draws random numbers", "random")
        if (rounding := Rounding.of(op, args)) is not None and rounding.allows(got[0], near=2**-10):
            return NodeError(name, node.origin, None, "rounds a midpoint to the other level", "unstable")
        if is_tie(op, args, want, got):
            return NodeError(name, node.origin, None, "orders equal values differently", "tie")
        if is_other_basis(op, want, got):
            return NodeError(name, node.origin, None, "chooses other signs for its vectors", "tie")
        if is_unstable(op, args, differences, want, got):
            return NodeError(name, node.origin, error, "magnifies rounding", "unstable")
    return NodeError(name, node.origin, error, str(wrong[0]), "fault")


def is_tie(op: OpOverload, args: Args, want: Tensors, got: Tensors) -> bool:
    """Whether the indices differ, yet point at the same values."""
    named = dict(zip(signature(op).names, args))
    if functions.name_of(op) not in functions.SELECTING or named.get("stable") or "dim" not in named:
        return False
    source, dim = cast(torch.Tensor, args[0]).cpu(), cast(int, named["dim"])
    if source.dim() == 0:
        return False
    first, second = (
        each.cpu() if each.dim() == source.dim() else each.cpu().unsqueeze(dim) for each in (want[-1], got[-1])
    )
    if not bool(((second >= 0) & (second < source.shape[dim])).all()):
        return False
    pairs = [*zip(want[:-1], got[:-1]), (source.gather(dim, first), source.gather(dim, second))]
    return all(compare("", *pair, tolerance=0).ok for pair in pairs)


def is_other_basis(op: OpOverload, want: Tensors, got: Tensors) -> bool:
    """Whether the vectors of `svd` or `eigh` differ, yet make up the same matrix with the same values."""

    def meaning(results: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
        left, values, right = results if len(results) == 3 else (results[1], results[0], results[1].mT)
        kept = values.shape[-1]
        return values, left[..., :kept] * values.unsqueeze(-2) @ right[..., :kept, :]

    has_vectors = functions.name_of(op) in functions.FACTORISING and all(map(torch.numel, want))
    return has_vectors and all(compare("", *pair).ok for pair in zip(meaning(want), meaning(got)))


def is_unstable(op: OpOverload, args: Args, differences: list[Difference], want: Tensors, got: Tensors) -> bool:
    """Whether rounding errors in the arguments move PyTorch's results as far as the file's are off."""
    wrong = {index for index, each in enumerate(differences) if not each.ok}
    for seed in range(2):
        shaken_args = Shake(FINE, seed)(args, summed=False)
        try:
            shaken = tensors_of(invoke(op, op, shaken_args))
        except RuntimeError:  # such as a matrix that is no longer positive definite
            return False
        wrong -= {i for i in wrong if explains(differences[i], want[i], got[i], shaken[i])}
    return not wrong
