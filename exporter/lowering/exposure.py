"""The analysis that says where a plain operator will do, and where its exact form is needed.

Each question is a search of the graph from one node: backwards for a source of NaN or infinity, forwards for a reader
that magnifies a small error. A graph that asks none pays nothing.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, Literal, TypeVar

import torch

from exporter.ir.graph import Arg, Control, Graph, Node, Op, Value, leaves
from exporter.lowering import roles
from shape_inference import Expr, bounds
from symbolic.exposure import Exposure

Place = TypeVar("Place", bound=Hashable)
Step = Iterable[Place] | Literal[True]
"""The places to look at next, or True for a find."""

_LARGEST_FACTOR = 1e3
"""A larger factor, or a threshold below its inverse, brings an error of 1e-7 into view."""


def holds_non_finite(tensors: Iterable[torch.Tensor]) -> bool:
    return any(x.is_floating_point() and not x.detach().float().isfinite().all() for x in tensors)


class _Search(Generic[Place]):
    """Whether steps from a place lead to a find. What is learnt serves later searches."""

    def __init__(self, step: Callable[[Place], Step[Place]]) -> None:
        self._step = step
        self._known: dict[Place, bool] = {}

    def finds(self, start: Place) -> bool:
        seen, waiting = {start}, [start]
        while waiting:
            place = waiting.pop()
            if self._known.get(place) is False:
                continue
            following = self._known.get(place) or self._step(place)
            if following is True:
                self._known[start] = True
                return True
            fresh = [each for each in following if each not in seen]
            seen.update(fresh)
            waiting += fresh
        self._known.update(dict.fromkeys(seen, False))
        return False


class Analysis:
    """The exposure of each node of one graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._backwards = _Search(self._towards_sources)
        self._forwards = _Search(self._towards_readers)

    def at(self, node: Node) -> Exposure:
        return _NodeExposure(self, node)

    def may_be_non_finite(self, x: Value) -> bool:
        return self._backwards.finds((x, True))

    def is_magnified(self, x: Value) -> bool:
        return self._forwards.finds(x)

    @functools.cached_property
    def _flow(self) -> _Flow:
        return _Flow(self._graph)

    def _towards_sources(self, place: tuple[Value, bool]) -> Step[tuple[Value, bool]]:
        """The flag says whether the caller's NaN still counts, which it does until a weight layer is crossed."""
        x, fed_counts = place
        if not _is_inexact(x):
            return ()
        if x.constant is not None:
            return _is_extreme(x.constant) or ()
        if x in self._flow.sources:
            return [(source, fed_counts) for source in self._flow.sources[x]]
        node = self._flow.producers.get(x)
        if node is None:
            return fed_counts or ()
        name, args = _name(node.op), node.args
        if name in roles.ATTENTION:
            args = (*args[:3], *args[4:])
        if not self._keeps_finite(node) or any(_is_extreme_number(arg, x.dtype) for arg in args):
            return True
        operands = [leaf for leaf in leaves(args) if isinstance(leaf, Value)]
        if name == "embedding" or _is_weight_layer(node):
            fed_counts = fed_counts and self._flow.expects_non_finite
            operands = [each for each in operands if each.constant is None or each.constant.dim() < 2]
        return [(operand, fed_counts) for operand in operands]

    def _keeps_finite(self, node: Node) -> bool:
        name, args = _name(node.op), node.args
        match name:
            case "div":
                return self._is_positive(args[1]) or _number(args[1]) not in (None, 0)
            case "reciprocal" | "rsqrt" | "log":
                return self._is_positive(args[0])
            case "sqrt":
                return self._is_positive(args[0], or_zero=True)
            case "pow":
                return _number(args[1]) in (1, 2, 3, 4)
            case "_to_copy":
                return node.outputs[0].dtype != torch.float16 or not _is_inexact(node.operand(0))
        return name in _KEEPING_FINITE

    def _is_positive(self, x: Arg, or_zero: bool = False, depth: int = 8) -> bool:
        """Whether the last few operators show `x` to be above 0, as `variance + eps` is."""
        if isinstance(x, Value) and x.constant is not None:
            return not x.dtype.is_complex and bool((x.constant >= 0 if or_zero else x.constant > 0).all())
        if isinstance(x, int | float | Expr):
            return bounds(x)[0] >= 0 if or_zero else bounds(x)[0] > 0
        if not isinstance(x, Value) or x not in self._flow.producers or not depth:
            return False
        node = self._flow.producers[x]
        holds = functools.partial(self._is_positive, or_zero=or_zero, depth=depth - 1)
        match (_name(node.op), *node.args):
            case ("add", a, b, 1):
                return holds(a, or_zero=True) and holds(b, or_zero=True) and (holds(a) or holds(b))
            case ("clamp" | "clamp_min", _, low) | ("clamp", _, low, None):
                return holds(low)
            case ("pow", _, 2):
                return or_zero
            case ("mul", a, b):
                return or_zero and (a is b or (holds(a) and holds(b)))
            case ("sum", a, *_):
                return or_zero and holds(a)
            case (name, a, *_) if name in roles.SIGN_KEEPING:
                return holds(a)
        return or_zero and _name(node.op) in roles.NEVER_NEGATIVE

    def _towards_readers(self, x: Value) -> Step[Value]:
        following = list(self._flow.destinations[x])
        for node in self._flow.readers[x]:
            if _absorbs_error(node):
                continue
            if not _carries_error(node, x):
                return True
            following += node.outputs
        return following


@dataclasses.dataclass
class _NodeExposure(Exposure):
    analysis: Analysis
    node: Node

    def meets_non_finite(self) -> bool:
        return any(self.analysis.may_be_non_finite(x) for x in leaves(self.node.args) if isinstance(x, Value))

    def is_magnified(self) -> bool:
        return any(map(self.analysis.is_magnified, self.node.outputs))


class _Flow:
    """Who makes and who reads each value. `sources` and `destinations` lead through branches, loops and lists."""

    def __init__(self, graph: Graph) -> None:
        self.producers: dict[Value, Node] = {}
        self.readers: dict[Value, list[Node]] = collections.defaultdict(list)
        self.sources: dict[Value, list[Value]] = collections.defaultdict(list)
        self.destinations: dict[Value, list[Value]] = collections.defaultdict(list)
        self.expects_non_finite = graph.has_non_finite_example
        for node in graph.block.walk():
            if isinstance(node.op, Control):
                for source, destination in _passed_on(node):
                    self.sources[destination].append(source)
                    self.destinations[source].append(destination)
            else:
                self.producers.update(dict.fromkeys(node.outputs, node))
                self.expects_non_finite |= _is_test(node)
            if node.op is Control.READ or not isinstance(node.op, Control):
                for leaf in leaves(node.args):
                    if isinstance(leaf, Value):
                        self.readers[leaf].append(node)


def _passed_on(node: Node) -> Iterator[tuple[Value, Value]]:
    if node.op is Control.IF:
        for side in node.blocks:
            yield from zip(side.results, node.outputs)
    elif node.op is Control.LOOP:
        (body,) = node.blocks
        initial = [x for x in leaves(node.args[2:]) if isinstance(x, Value)]
        yield from zip(initial, body.params[1:])
        yield from zip(body.results[1:], body.params[1:])
        yield from zip(body.params[1:], node.outputs)
    else:
        yield from ((x, output) for x in leaves(node.args) if isinstance(x, Value) for output in node.outputs)


_KEEPING_FINITE = (
    roles.WEIGHT_LAYERS | roles.PRODUCTS | roles.NORMS | roles.ATTENTION | roles.LINEAR | roles.FLAT | roles.STEPPED
)
_KNOWN_NAMESPACES = ("aten", "onnx_exporter", "torchvision", "transformers")
_ABSORBING = roles.NORMS | roles.ATTENTION | roles.FLAT | roles.TESTS | {"exp"}


@functools.cache
def _name(op: Op) -> str:
    """`aten.mean.dim` is "mean". An operator of the user's is never taken for one that is listed."""
    namespace, _, rest = str(op).partition(".")
    return rest.partition(".")[0] if namespace in _KNOWN_NAMESPACES else ""


def _is_inexact(x: Value) -> bool:
    return x.dtype.is_floating_point or x.dtype.is_complex


def _number(x: Arg) -> float | None:
    if isinstance(x, Value) and x.constant is not None and x.constant.numel() == 1:
        x = x.constant.item()
    return x if isinstance(x, int | float) else None


def _is_extreme(constant: torch.Tensor) -> bool:
    """Two masks of the lowest finite number add up to -inf, so that number counts too."""
    if constant.dtype.itemsize == 1:  # PyTorch hardly computes in 8-bit floats
        constant = constant.float()
    return not bool((constant.detach().abs() < torch.finfo(constant.dtype).max / 2).all())


def _is_extreme_number(arg: Arg, dtype: torch.dtype) -> bool:
    if isinstance(arg, Expr):
        return any(symbol.kind is float for symbol in arg.symbols)
    return isinstance(arg, float) and not abs(arg) < torch.finfo(dtype).max / 2


def _is_weight_layer(node: Node) -> bool:
    name = _name(node.op)
    has_weight = any(isinstance(x, Value) and x.constant is not None for x in leaves(node.args[1:]))
    return has_weight and (name in roles.WEIGHT_LAYERS or name in roles.PRODUCTS)


def _is_test(node: Node) -> bool:
    """Whether the model looks for NaN or infinity here."""
    name = _name(node.op)
    if name in ("eq", "ne"):
        a, b = node.args
        return a is b or math.isinf(_number(b) or 0)
    return name in roles.TESTS


def _absorbs_error(node: Node) -> bool:
    name = _name(node.op)
    if name in roles.COMPARISONS:
        return abs(_number(node.args[1]) or 0) >= 1 / _LARGEST_FACTOR
    return name in _ABSORBING or _is_weight_layer(node)


def _carries_error(node: Node, x: Value) -> bool:
    """Whether the error of `x` is passed on at about its own size."""
    name = _name(node.op)
    if not all(map(_is_inexact, node.outputs)):
        return False
    match name:
        case "div":
            divisor = _number(node.args[1])
            return node.args[1] is not x and (divisor is None or abs(divisor) >= 1 / _LARGEST_FACTOR)
        case "mul":
            return all(abs(_number(arg) or 0) <= _LARGEST_FACTOR for arg in node.args)
        case "pow":
            return (_number(node.args[1]) or 0) >= 1
    return name in roles.LINEAR or name in roles.PRODUCTS or name in roles.WEIGHT_LAYERS
