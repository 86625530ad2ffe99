"""What a builder knows of the consumer that it writes for.

An op rule states what the ONNX specification needs. Where some consumer gets that wrong, the rule keeps the piece in
a `@replaceable` function, and a `@workaround` gives another spelling of it. A dialect lists those that it uses.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Concatenate, NamedTuple, ParamSpec, TypeVar, cast

from shape_inference.registry import Rule
from symbolic.kernels import Kernels
from symbolic.values import OnnxNode, Subgraph

if TYPE_CHECKING:
    from symbolic.builder import Builder

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Workaround(NamedTuple):
    """A fault of some consumer, with the spelling that avoids it. The spelling's docstring tells the fault."""

    replaces: Callable[..., object] | str
    """A `replaceable` function, or the name of an ONNX operator."""
    spelling: Callable[..., object]


def workaround(replaces: Callable[..., object] | str) -> Callable[[Callable[..., object]], Workaround]:
    """Makes a workaround of `spelling(plain, g, *arguments)`, where `plain(g, *arguments)` is what it replaces.

    That is a `replaceable` function, or, given a name such as "Cos", every `g.Cos(...)` with its inputs and keywords.
    """
    return functools.partial(Workaround, replaces)


@dataclasses.dataclass(frozen=True, eq=False)
class Dialect:
    """The ONNX that one consumer takes. The default is the specification itself."""

    kernels: Kernels = dataclasses.field(default_factory=Kernels)
    workarounds: tuple[Workaround, ...] = ()
    """Of several for one thing, each is the `plain` of the one before it."""
    rules: Mapping[str, Rule] = dataclasses.field(default_factory=dict)
    """Symbolic functions that come before the general ones. See `registry.rule_table`."""
    names_inner_sizes: bool = True
    """Whether a size that varies has a name inside the graph, and not only on its inputs and outputs."""
    rewrites: tuple[Callable[[Builder, Subgraph], None], ...] = ()
    """Changes to the whole graph, in place, once every operator has been written."""
    objections: tuple[Callable[[OnnxNode], str | None], ...] = ()
    """Each says why the consumer cannot take a node that is left then, in words that follow the consumer's name."""

    @functools.cached_property
    def _spellings(self) -> dict[object, list[Callable[..., object]]]:
        spellings: dict[object, list[Callable[..., object]]] = {}
        for each in reversed(self.workarounds):
            spellings.setdefault(each.replaces, []).append(each.spelling)
        return spellings

    def spelling(self, of: object, plain: Callable[..., Result]) -> Callable[..., Result]:
        """`plain` inside the workarounds for it."""
        for spelling in self._spellings.get(of, ()):
            plain = cast(Callable[..., Result], functools.partial(spelling, plain))
        return plain


STANDARD = Dialect()


def replaceable(
    plain: Callable[Concatenate[Builder, Arguments], Result],
) -> Callable[Concatenate[Builder, Arguments], Result]:
    """Marks `function(g, ...)` as the plain spelling of something that a dialect may spell otherwise."""

    @functools.wraps(plain)
    def spelled(g: Builder, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return g.dialect.spelling(spelled, plain)(g, *args, **kwargs)

    return spelled
