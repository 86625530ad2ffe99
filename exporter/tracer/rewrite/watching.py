"""Watches the model's functions: as they start, as they handle errors, and where a proxy could mislead a type test.

A call of `type` or `isinstance` gets our version on the spot, which costs no further trace. For the other tests, a
function in which one may meet a proxy is rewritten.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FrameType

from exporter.errors import UnsupportedError
from exporter.python import frames, stepping, type_tests
from exporter.python.interruptions import Interruptions
from exporter.python.stepping import Skip, Stops
from exporter.python.type_tests import UNKNOWN, Test
from exporter.tracer.control_flow.regions import retrace_if_rejected
from exporter.tracer.core import failures
from exporter.tracer.core.context import Context, active
from exporter.tracer.proxies import numbers, sequences
from exporter.tracer.rewrite import identity, list_slots, varying_calls
from exporter.tracer.rewrite.replacements import callee

OnStart = Callable[[Context, FrameType], None]
"""Is told before each function of the model first runs."""


class _Type:
    """Our `type`. Another thread may load it too, and use it as a class."""

    __call__ = staticmethod(callee(type))

    def __instancecheck__(self, x: object) -> bool:
        return isinstance(x, type)


_TYPE_TESTS = frozenset({"isinstance", "hasattr", "is_tensor"})
_SHADOWS = {"type": _Type(), "isinstance": callee(isinstance), "id": callee(id)}


class Watcher:
    """The `Stepper` for all the traces of one export."""

    _ctx: Context

    def __init__(self, on_start: OnStart) -> None:
        self._on_start, self._interruptions = on_start, Interruptions()
        self._tests: dict[int, tuple[CodeType, dict[int, Test], Stops]] = {}
        self._shadowed: tuple[dict[str, object], str] | None = None

    @contextlib.contextmanager
    def watching(self, ctx: Context) -> Iterator[None]:
        self._ctx = ctx
        if ctx.plan.watches_type_tests or ctx.session.surroundings.diverts_draws:
            self._tests.clear()
        try:
            with self._interruptions.watched(), stepping.stepping(self):
                yield
        finally:
            self._unshadow()

    def choose(self, frame: FrameType) -> Stops | Skip:
        code, ctx = frame.f_code, self._ctx
        if (known := self._tests.get(id(code))) is not None:
            return known[2]
        if frames.role_of(frame) is not frames.Role.MODEL:
            return Skip.MODULE
        if active.context is None or self._interruptions.is_running(ctx.recorder.root_frame):
            return Skip.CALL
        is_watched = code.co_flags & inspect.CO_OPTIMIZED and id(code) not in ctx.session.lines.recompiled
        tests = type_tests.type_tests(code, frame.f_globals) if is_watched else {}
        self._tests[id(code)] = code, tests, (stops := Stops(tests, bool(code.co_exceptiontable)))
        self._on_start(ctx, frame)
        if is_watched:
            self._see_calls(frame, code)
        return stops

    def _see_calls(self, frame: FrameType, code: CodeType) -> None:
        """Has a function rewritten if it makes calls that only rewritten code shows."""
        ctx = self._ctx
        if varying_calls.are_named_in(code, frame.f_globals):
            if self._mark(frame):
                ctx.retracer.later("a function may read the clock, or take random numbers from the system")
            else:
                ctx.session.surroundings.note("may read the clock", ctx.origin)
        elif ctx.plan.watches_type_tests and not _TYPE_TESTS.isdisjoint(code.co_names) and self._mark(frame):
            ctx.retracer.later("a function may ask whether a number is a tensor")
        if (
            ctx.session.surroundings.diverts_draws
            and varying_calls.may_draw(code, frame.f_globals)
            and self._mark(frame)
        ):
            ctx.retracer.later("a function may draw from a global generator")
        if list_slots.are_named_in(code, frame.f_globals) and self._mark(frame):
            ctx.retracer.later("a function may look inside a list whose length varies")
        if "import_module" in code.co_names or {"sys", "modules"}.issubset(code.co_names):
            ctx.session.surroundings.note("looks up a module", ctx.origin)

    def _mark(self, frame: FrameType) -> bool:
        ctx = self._ctx
        return ctx.session.lines.mark(
            ctx.recorder.root_frame, outwards=False, is_dry_run=ctx.retracer.is_dry_run, start=frame
        )

    def see_error(self, error: BaseException) -> None:
        """The model must not take the rejection of a proxy for an error of its own."""
        ctx = self._ctx
        if failures.may_be_rejection(error) and not ctx.catching.is_probing:
            retrace_if_rejected(ctx, error)

    def visit(self, frame: FrameType, offset: int) -> None:
        self._unshadow()
        match self._tests[id(frame.f_code)][1][offset]:
            case Test.CALL:
                self._shadow(frame.f_globals, type_tests.loaded_name(frame.f_code, offset))
            case Test.TYPE_AS_VALUE if type_tests.is_passed_on(frame, offset):
                self._rewrite(frame, is_certain=False)
            case Test.CLASS_PATTERN if sequences.live_non_lists:
                self._rewrite(frame, is_certain=False)
            case Test.INDIRECT:
                self._rewrite(frame, is_certain=False)
            case Test.IDENTITY_OF_FLAG if numbers.live_truths:
                self._visit_identity(frame, offset)
            case Test.IDENTITY:
                self._visit_identity(frame, offset)

    def _visit_identity(self, frame: FrameType, offset: int) -> None:
        operands = type_tests.identity_operands(frame, offset)
        known = [x for x in operands if x is not UNKNOWN]
        kinds = set(map(numbers.eager_type, known))
        has_proxy = any(map(numbers.is_symbolic, known))
        if self._ctx.has_list_copies and known and all(isinstance(x, list) for x in known):
            self._rewrite(frame, is_certain=False)
        if known and all(identity.may_have_twin(self._ctx, x) for x in known) and len({*map(id, operands)}) > 1:
            self._rewrite(frame, is_certain=False)
        if kinds == {bool} and not numbers.live_truths:
            return
        if kinds in ({bool}, {int}, set()) and (has_proxy or len(known) < len(operands)):
            self._rewrite(frame, is_certain=has_proxy, may_refuse=bool(known))

    def _shadow(self, namespace: dict[str, object], name: str) -> None:
        """Hides a builtin behind a global for the one instruction that loads it."""
        if name not in namespace:
            self._shadowed, namespace[name] = (namespace, name), _SHADOWS[name]

    def _unshadow(self) -> None:
        if self._shadowed is not None:
            namespace, name = self._shadowed
            self._shadowed = None
            namespace.pop(name, None)

    def _rewrite(self, frame: FrameType, *, is_certain: bool, may_refuse: bool = True) -> None:
        ctx, retracer = self._ctx, self._ctx.retracer
        if self._mark(frame):
            (retracer.now if is_certain else retracer.later)("`is`, `match` or `type` may be asked about a proxy")
        elif may_refuse and not retracer.is_dry_run:
            ctx.session.refusal = UnsupportedError(
                f"{ctx.origin} may use `is`, `match` or `type` on a value that depends on the inputs, in code whose "
                "source cannot be read. Put the function in a file, and import it again after editing that."
            )
