"""Everything that one trace keeps, and the trace that is running in this thread."""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import numpy
import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Node, Origin
from exporter.python import frames
from exporter.python.snapshot import Snapshot
from exporter.python.untraced import untraced
from exporter.tracer.core.catching import Catching
from exporter.tracer.core.conditions import Conditions
from exporter.tracer.core.copies import Copies
from exporter.tracer.core.failures import Failures, as_internal_error, is_bug
from exporter.tracer.core.interception import Interception
from exporter.tracer.core.marked_lines import MarkedLines
from exporter.tracer.core.recorder import Recorder
from exporter.tracer.core.retrace import Plan, Retracer
from exporter.tracer.core.sentinels import Sentinels
from exporter.tracer.core.skip_compute import ComputeSkipper
from exporter.tracer.core.slots import Memory, Operators, Slot
from exporter.tracer.core.surroundings import Surroundings
from shape_inference import Expr, Size, Truth

Result = TypeVar("Result")

OPERATORS_PER_REPORT = 5_000
MOST_NODES_OFF_THE_EXAMPLE = 300_000


@dataclasses.dataclass(eq=False)
class Session:
    """What all the traces of one export share. Proxies hold it, which tells them from those of an earlier export."""

    plan: Plan
    retracer: Retracer
    lines: MarkedLines
    skipper: ComputeSkipper
    tensor_names: dict[int, str]
    """The names of the model's own tensors, by id."""
    needs_rank: Callable[[Node], bool]
    """Whether a node cannot be lowered while the rank of an operand is unknown."""
    snapshot: Snapshot
    """All that the model can reach, as it was before the export."""
    report: Callable[[str], None]
    """Is told how far a long trace has got."""
    operators: int = 0
    """The calls of operators so far."""
    surroundings: Surroundings = dataclasses.field(default_factory=Surroundings)
    is_tracing: bool = True
    has_drawn: bool = False
    """Whether the model has drawn from PyTorch's generators or set them."""
    refusal: UnsupportedError | None = None
    """Raised in another thread, where it may have gone unheard."""


class Iteration(Protocol):
    """The loops and branches that a proxy needs to act as a list. `control_flow.iteration` is one."""

    def for_each(self, items: Iterable[object], visit: Callable[[Any], None]) -> None: ...

    def concatenate(self, *parts: Iterable[object], eager_type: type = list) -> Sequence[object]: ...

    def extended(self, target: Iterable[object], items: Iterable[object]) -> Sequence[object]: ...

    def subscript(self, container: Sequence[object], index: int) -> object: ...

    def repeat(self, item: object, count: Size) -> Sequence[object]: ...


class Autograd(Protocol):
    """What the core asks of `exporter.gradients`, in a trace of a model that differentiates."""

    def require_no_history(self, x: torch.Tensor) -> None:
        """Called for a tensor whose value goes where autograd cannot follow, such as into an `If` or a `Loop`."""

    def takes_general_path(self) -> bool:
        """Whether PyTorch gets its default for a question that it asks only to find a special case."""

    def expect(self, condition: Truth) -> bool:
        """What that general path then relies on."""


class Context:
    """The parts of one trace. Each layer works on the parts that it needs.

    Tracing is recursive, since a write through a view is itself made of operators. Lower layers reach the higher ones
    through `ops` and `iteration` only.
    """

    def __init__(
        self, session: Session, recorder: Recorder, ops: Callable[[Context], Operators], iteration: Iteration
    ) -> None:
        self.session, self.plan, self.retracer = session, session.plan, session.retracer
        self.recorder = recorder
        self.ops = ops(self)
        self.iteration = iteration
        self.memory = Memory(recorder, self.ops)
        self.interception = Interception()
        self.failures = Failures()
        self.catching = Catching(recorder.root_frame, self.plan, self.retracer)
        self.conditions = Conditions(
            recorder, self.plan, self.retracer, session.lines, session.skipper, self.catching, self.failures
        )
        self.sentinels = Sentinels(self.plan, self.retracer)
        self.captured: dict[int, tuple[torch.Tensor, Any]] = {}
        """The model's own tensors by id, each with the proxy that stands for it."""
        self.captured_by_storage: dict[int, list[Slot]] = {}
        self.copies = Copies()
        self.has_list_copies = False
        self.has_loose_extreme = False
        """Whether a `min` or `max` has given a tensor where Python may give an int."""
        self.autograd: Autograd | None = None
        self.has_enabled_grad = self.has_complex = False
        self.is_seeded = False
        """Whether the model has set PyTorch's global generator to a known state."""
        self.unseeded_states: list[torch.Tensor] = []
        """The states of that generator which the model has saved while it was not."""
        self.autocast: str | None = None
        """The device for which the model has turned autocast on."""
        self.text_reads: list[Expr] | None = None
        """While an f-string is being built, the numbers that go into it."""
        self.lent_arrays: list[tuple[weakref.ref[numpy.ndarray], Hashable]] = []
        """The plain arrays that the model has got of constants, each with the place that asked."""
        self.array_lines: set[Hashable] = set()
        """The lines at which NumPy got sizes, and gave a proxy."""
        self.text_lines: set[Hashable] = set()
        """The lines whose f-strings gave a proxy."""

    @property
    def origin(self) -> Origin:
        return self.recorder.origin()

    @property
    def is_hypothetical(self) -> bool:
        """Whether the code that is running would not run for the example."""
        return not self.recorder.on_example or self.catching.is_probing

    def count_operator(self) -> None:
        """Reports now and then. The trace is put aside meanwhile, so that the listener is not taken for the model."""
        self.session.operators += 1
        if self.session.operators % OPERATORS_PER_REPORT == 0:
            active.context = None
            try:
                self.session.report(f"{self.session.operators:,} operators, at {self.origin}")
            finally:
                active.context = self
            if not self.recorder.on_example and len(self.recorder.nodes) > MOST_NODES_OFF_THE_EXAMPLE:
                self.failures.throw(UnsupportedError(f"a loop around {self.origin} does not seem to end"))

    def take_over(self, error: Exception) -> None:
        """Called by code that is about to deal with an error of the traced code. Raises those that it must let pass."""
        if self.catching.is_probing:
            raise error
        if is_bug(error):
            self.failures.throw(as_internal_error(error))
        self.failures.forget(error)

    @property
    def line(self) -> Hashable:
        """A key for the running line of the model."""
        return frames.running_line(self.recorder.root_frame)


class _Active(threading.local):
    context: Context | None = None


active = _Active()


def current() -> Context:
    assert active.context is not None
    return active.context


def handle(handler: Callable[..., Result], /, *args: object, **kwargs: object) -> Result:
    """The way from the model into the tracer: calls `handler(context, *args, **kwargs)` with tracing off."""
    ctx = current()
    try:
        return untraced(handler, ctx, *args, **kwargs)
    except Exception as error:
        ctx.failures.note(error)
        raise
