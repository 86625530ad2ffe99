"""Text that holds symbolic numbers, which are pinned only if it is used for more than a message."""

from __future__ import annotations

import operator
import re
import threading
from collections.abc import Callable, Collection
from typing import Any

from exporter.tracer.core.context import Context, active, current
from exporter.tracer.core.messages import is_for_caught_error, is_for_message
from exporter.tracer.proxies.operations import pin
from exporter.tracer.proxies.sym_node import refuse_other_threads
from shape_inference import Expr, algebra

_MOST_KEYS = 64
"""Each is a path, of which a region may have no more."""


def read_as_text(x: Expr) -> float:
    """The number to write for `x`."""
    ctx = current()
    if ctx.text_reads is not None:
        ctx.text_reads.append(x)
    elif not is_for_message(ctx.recorder.root_frame, ctx.catching, is_text=True):
        return _one_of_the_keys(ctx, x) if x.kind is int and ctx.line in ctx.plan.text_ranges else pin(x, "text")
    elif is_for_caught_error(ctx.recorder.root_frame, ctx.catching):
        return ctx.session.surroundings.number_in_error(ctx.conditions.example(x), ctx.origin)
    return ctx.conditions.example(x)


def _one_of_the_keys(ctx: Context, x: Expr) -> float:
    keys = ctx.plan.text_ranges[ctx.line]
    if ctx.recorder.on_example and ctx.conditions.example(x) not in keys:  # it is for other text on that line
        return pin(x, "text")
    ctx.conditions.check(algebra.all_of(algebra.le(keys[0], x), algebra.le(x, keys[-1])), "no key has another number")
    return ctx.conditions.choose(x, keys[0], keys[-1])


def f_string(build: Callable[[], str]) -> str | Text:
    """The value of an f-string."""
    ctx = active.context
    if ctx is None or ctx.text_reads is not None or ctx.line in ctx.plan.plain_lines:
        return build()
    reads = ctx.text_reads = []
    try:
        string = build()
    finally:
        ctx.text_reads = None
    if not reads:
        return string
    ctx.text_lines.add(ctx.line)
    return Text(string, reads)


class Text:
    """A string that was written with the example's numbers. It is no `str`, so compiled code cannot read it unseen."""

    __class__ = property(lambda self: str)

    def __init__(self, string: str, reads: list[Expr]) -> None:
        self.shown, self._context = string, current()
        self._numbers = {x: self._context.recorder.number(x) for x in reads}
        self._thread, self._line = threading.get_ident(), self._context.line

    def expect_among(self, keys: Collection[object]) -> None:
        """If it holds one integer, has its line traced again with each number that stands in these keys."""
        ctx, (number, *others) = self._context, self._numbers.values()
        found = {int(digits) for key in keys if type(key) is str for digits in re.findall(r"\d+", key)}
        is_numbered = (
            not others and type(number) is int and number in found and 0 < max(found) - min(found) < _MOST_KEYS
        )
        if is_numbered and active.context is ctx and self.shown in keys:
            ctx.plan.text_ranges[self._line] = range(min(found), max(found) + 1)
            ctx.plan.plain_lines.add(self._line)
            ctx.retracer.now("text that holds a number is a key")

    def __hash__(self) -> int:
        """Once the line that asks is rewritten, it shows which dict that is for."""
        ctx = self._context
        if active.context is ctx and ctx.session.lines.mark(
            ctx.recorder.root_frame, outwards=False, is_dry_run=ctx.retracer.is_dry_run
        ):
            ctx.retracer.later("text that holds a number may be a key")
        return hash(self.plain())

    def plain(self) -> str:
        ctx = self._context
        refuse_other_threads(ctx.session, self._thread)
        if active.context is ctx and any(repr(pin(x, "text")) != repr(shown) for x, shown in self._numbers.items()):
            ctx.plan.plain_lines |= ctx.text_lines
            ctx.retracer.now("text that holds a size is read where the size is another")
        return self.shown

    def __str__(self) -> str:
        ctx = self._context
        refuse_other_threads(ctx.session, self._thread)
        if active.context is ctx and ctx.text_reads is not None:
            ctx.text_reads += self._numbers
        elif active.context is ctx and not is_for_message(ctx.recorder.root_frame, ctx.catching, is_text=True):
            return self.plain()
        return self.shown

    def __repr__(self) -> str:
        return repr(str(self))

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __add__(self, other: str) -> str | Text:
        return f_string(lambda: str(self) + str(other))

    def __radd__(self, other: str) -> str | Text:
        return f_string(lambda: str(other) + str(self))

    def __getattr__(self, name: str) -> object:
        return getattr(self.plain(), name)


def _on_plain_text(operation: Callable[..., object]) -> Callable[..., object]:
    return lambda *operands: operation(*(x.plain() if type(x) is Text else x for x in operands))


_OPERATIONS: dict[str, Any] = {"len": len, "iter": iter, "int": int, "float": float, "fspath": str}
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "contains", "getitem", "mod", "mul"):
    _OPERATIONS[_name] = getattr(operator, _name)
for _name, _operation in _OPERATIONS.items():
    setattr(Text, f"__{_name}__", _on_plain_text(_operation))
