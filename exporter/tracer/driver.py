"""Traces a model until a trace finds no reason for another, and gives that trace's graph."""

from __future__ import annotations

import collections
import contextlib
import logging
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import NamedTuple

import torch

from exporter.errors import ExportError, InternalError, UnsupportedError
from exporter.ir.equality import is_same_graph
from exporter.ir.graph import Block, Graph, Node, Value, input_bindings
from exporter.ir.liveness import without_repeats
from exporter.python import frames
from exporter.python.names import Names
from exporter.python.preserve import is_only_thread, preserved, python_random_kept, torch_random_kept, uninterrupted
from exporter.python.snapshot import Snapshot
from exporter.python.untraced import untraced
from exporter.tracer import state_check
from exporter.tracer.aliasing import views
from exporter.tracer.control_flow import iteration
from exporter.tracer.control_flow.regions import Region
from exporter.tracer.core import failures
from exporter.tracer.core.context import Context, Session
from exporter.tracer.core.marked_lines import MarkedLines
from exporter.tracer.core.recorder import Recorder
from exporter.tracer.core.retrace import Endless, Plan, Retrace, Retracer
from exporter.tracer.core.skip_compute import ComputeSkipper
from exporter.tracer.core.slots import Content, Slot
from exporter.tracer.core.surroundings import OTHER_SETTINGS, Setting
from exporter.tracer.dispatch.routing import Router
from exporter.tracer.modes import intercepting
from exporter.tracer.patches import patched
from exporter.tracer.proxies.convert import read, to_slot, to_tensor
from exporter.tracer.proxies.tables import stand_in_for_caches
from exporter.tracer.rewrite.patcher import Patcher
from exporter.tracer.rewrite.varying_calls import CLOCKS
from exporter.tracer.rewrite.watching import Watcher
from shape_inference import Expr, Shape, Symbol, algebra, symbols
from shape_inference.layouts import real_order

FlatCall = Callable[..., Sequence[torch.Tensor | float]]

MOST_TRACES = 200
_LINES_SHOWN = 5

logger = logging.getLogger("exporter")


class Input(NamedTuple):
    """An input of the graph. A `shape` of None is an unknown rank."""

    name: str
    example: torch.Tensor
    shape: Shape | None


class ModelIndexError(ExportError, IndexError):
    """The model indexed out of range."""


def trace(
    call: FlatCall,
    inputs: Sequence[Input],
    model: object,
    snapshot: Snapshot,
    *,
    needs_rank: Callable[[Node], bool],
    report: Callable[[str], None],
) -> Graph:
    """The graph of `call(*tensors)`, which gives a flat list of tensors and numbers and may be run many times.

    Whatever `snapshot` covers is put back afterwards, and the modules and tensors of `model` lend their names.
    `needs_rank` tells whether a node with an operand of unknown rank could not be lowered, and `report` is told how far
    a long trace has got.
    """
    driver = _Driver(call, inputs, model, snapshot, needs_rank, report)
    try:
        return driver.graph()
    except ExportError:
        raise
    except Exception as error:
        raise driver.explain(error) from error


class _Driver:
    def __init__(
        self,
        call: FlatCall,
        inputs: Sequence[Input],
        model: object,
        snapshot: Snapshot,
        needs_rank: Callable[[Node], bool],
        report: Callable[[str], None],
    ) -> None:
        self.call, self.inputs, self.snapshot = call, inputs, snapshot
        owner = getattr(model, "__self__", model)
        if not isinstance(owner, torch.nn.Module) or not is_only_thread():  # other threads' functions start unseen
            snapshot.follow_all()
        self.names = Names([owner] if isinstance(owner, torch.nn.Module) else self.snapshot.modules())
        self.plan = Plan({axis for each in inputs for size in each.shape or () for axis in symbols(size)})
        self.retracer = Retracer()
        skipper = ComputeSkipper(self.retracer)
        self.session = Session(
            self.plan, self.retracer, MarkedLines(), skipper, self.names.tensors, needs_rank, self.snapshot, report
        )
        self.watcher = Watcher(state_check.follow)
        self.keeps_tensors = False

    def graph(self) -> Graph:
        try:
            with self.snapshot.restoring(state_check.note_refusal), patched() as patches:
                patcher = Patcher(self.session.lines, patches.install)
                patches.wrap(threading.Thread.start, state_check.start_thread)
                graph = self._repeatable(self._settled(patcher), patcher)
                if self.keeps_tensors:
                    self._look_for_carried_state()
                state_check.warn_unless_restored(self.snapshot)
                return graph
        finally:
            self.session.is_tracing = False

    def _settled(self, patcher: Patcher) -> Graph:
        history = self.retracer.history
        for _ in range(MOST_TRACES):
            known = len(history)
            if (graph := self._try_trace()) is not None:
                return graph
            for reason in dict.fromkeys(history[known:]):
                logger.info("Tracing again because of %s", reason)
            patcher.rewrite_marked()
            if self.snapshot.has_new_iterators:
                self.snapshot.stand_in_for_iterators(state_check.note_refusal)
        reasons = "".join(f"\n  {reason}" for reason, _ in collections.Counter(history).most_common(_LINES_SHOWN))
        raise UnsupportedError(
            f"The model still takes new turns after {MOST_TRACES} traces, most often because of:{reasons}\n"
            "Export its parts one by one."
        )

    def _repeatable(self, graph: Graph, patcher: Patcher) -> Graph:
        """What no snapshot holds would be frozen, so the graph must not depend on it."""
        surroundings = self.session.surroundings
        for what in self.snapshot.hidden:
            surroundings.note(f"holds {what}")
        if any(map(self.snapshot.holds, CLOCKS)):
            surroundings.note("holds a clock")
        for setting in OTHER_SETTINGS if surroundings.use else ():
            surroundings.setting, known = setting, len(self.retracer.history)
            other = self._settled(patcher)
            if is_same_graph(graph, other):
                continue
            if len(self.retracer.history) > known or setting is OTHER_SETTINGS[0]:
                surroundings.setting = Setting()  # a trace that adds to the plan names its symbols otherwise
                graph = self._settled(patcher)
            if not is_same_graph(graph, other):
                raise UnsupportedError(
                    f"The model does not repeat itself: it {surroundings.use}, and two traces of it differ. A file "
                    "would freeze one of them. Pass such values as inputs, or draw random numbers with torch."
                )
        return graph

    def _try_trace(self) -> Graph | None:
        try:
            graph = self._trace()
        except Retrace:
            return None
        except Endless:
            counts = self.retracer.replays.most_common(_LINES_SHOWN)
            lines = "".join(f"\n  {line}, {count:,} times" for line, count in counts)
            raise UnsupportedError(
                f"The model's paths keep multiplying. These conditions were traced both ways most often:{lines}\n"
                "Fix the axes that they depend on, bound them with Dim(min=, max=), or export the parts one by one."
            ) from None
        except Exception as error:
            if self.retracer.is_dry_run and not isinstance(error, InternalError):
                return None
            raise
        return None if self.retracer.is_dry_run else graph

    @contextlib.contextmanager
    def _tracing(self, caller: FrameType, is_dry_run: bool = False) -> Iterator[tuple[Context, list[Value]]]:
        """A new context, and the parameters of its graph."""
        params = []
        sizes: dict[Expr, float] = {}
        pinned = {axis: size for axis, (size, _) in self.plan.pinned_axes.items()}
        for name, example, shape in self.inputs:
            if shape is None:
                rank = Symbol(f"{name}_rank")
                params.append(Value(example.dtype, None, name=name, rank=rank))
                sizes[rank] = example.dim()
            else:
                params.append(
                    Value(example.dtype, tuple(algebra.substitute(size, pinned) for size in shape), name=name)
                )
                sizes |= {size: real for size, real in zip(shape, example.shape) if isinstance(size, Symbol)}
        recorder = Recorder(sizes, self.names.modules, caller)
        self.retracer.begin(recorder.origin, is_dry_run=is_dry_run)
        self.session.skipper.has_skipped = False
        ctx = Context(self.session, recorder, Router, iteration)
        with intercepting(ctx), self.watcher.watching(ctx):
            yield ctx, params

    def _call_model(self, ctx: Context, params: list[Value]) -> list[torch.Tensor]:
        outputs = self.call(*(untraced(_input, ctx, param, each.example) for param, each in zip(params, self.inputs)))
        ctx.sentinels.require_redeemed()
        ctx.copies.require_unchanged()
        if self.session.refusal:
            raise self.session.refusal
        return [x if isinstance(x, torch.Tensor) else torch.tensor(x) for x in outputs]

    def _kept(self, ctx: Context) -> list[state_check.Kept]:
        return untraced(state_check.kept_tensors, ctx, self.snapshot, self.names.holders)

    def _trace(self) -> Graph:
        with self._tracing(sys._getframe()) as (ctx, params):

            def from_the_start() -> list[torch.Tensor]:
                with self._restoring(ctx):
                    outputs = self._call_model(ctx, params)
                    self.keeps_tensors |= bool(self._kept(ctx))
                    return outputs

            try:
                outputs = Region(ctx, None, from_the_start, final=True).run()
            except Exception as error:
                ctx.catching.has_left_model(error)
                raise
            results = [untraced(read, ctx, x).value for x in outputs]
        block = without_repeats(Block(params, ctx.recorder.nodes, results, input_bindings(params)))
        conditions = [*(condition for _, condition in self.plan.pinned_axes.values()), *ctx.conditions.log]
        witnesses = {tuple(witness.items()): witness for witness in ctx.conditions.witnesses}
        retraces = list(dict.fromkeys(self.retracer.history))
        return Graph(block, list(dict.fromkeys(conditions)), list(witnesses.values()), retraces)

    @contextlib.contextmanager
    def _restoring(self, ctx: Context) -> Iterator[None]:
        state_check.require_restored(self.snapshot)
        try:
            with torch_random_kept(lambda: self.session.has_drawn), python_random_kept(self._note_draws):
                self.session.surroundings.enter()
                stand_in_for_caches(ctx)
                yield
        finally:
            with uninterrupted():
                self.snapshot.restore()

    def _note_draws(self) -> None:
        self.session.surroundings.note("draws from Python's or NumPy's global generator")

    def _look_for_carried_state(self) -> None:
        with self._tracing(sys._getframe(), is_dry_run=True) as (ctx, params):
            self.session.skipper.require_real_values("the model keeps tensors")

            def call() -> list[Slot]:
                return [to_slot(ctx, x) for x in ctx.interception.resume(lambda: self._call_model(ctx, params))]

            def twice() -> None:
                with self._restoring(ctx):
                    examples = [each.example for each in self.inputs]
                    untraced(state_check.refuse_carried_state, ctx, params, examples, call, lambda: self._kept(ctx))

            # A second call that fails shows nothing about the first, which is all that is exported.
            with contextlib.suppress(RuntimeError, ValueError, AssertionError, IndexError, TypeError, Retrace, Endless):
                Region(ctx, None, twice, final=True).run()

    def explain(self, error: Exception) -> ExportError:
        """The error to report for one that ended the trace. Running the model eagerly tells whether it is its own."""
        if failures.is_bug(error):
            return failures.as_internal_error(error)
        place = frames.origin_of_error(error)
        what = f"{type(error).__name__} at {place.file}:{place.line}{f': {error}' if str(error) else '.'}"
        if self._fails_eagerly():
            return (ModelIndexError if isinstance(error, IndexError) else ExportError)(f"The model raised {what}")
        if failures.is_raised_by_us(error):
            return failures.as_internal_error(error)
        return UnsupportedError(f"The model runs in PyTorch, but while it was traced it raised {what}")

    def _fails_eagerly(self) -> bool:
        with preserved(self.snapshot), torch.no_grad():
            try:
                self.call(*(each.example.clone() for each in self.inputs))
            except (Exception, SystemExit):
                return True
        return False


def _input(ctx: Context, param: Value, example: torch.Tensor) -> torch.Tensor:
    real = example.detach().resolve_conj()
    in_memory_order = real.permute(real_order(real.stride()))
    if not in_memory_order.is_contiguous():  # it has gaps or overlaps, which no file's input has
        real = real.contiguous()
    return to_tensor(ctx, Slot(Content(param, real), views.fresh_layout(param, real, [], False)))
