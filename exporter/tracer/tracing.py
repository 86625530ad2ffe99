"""Run a model until a run has nothing more to teach, and give that run's graph."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import torch

from exporter.errors import ExportError, UnsupportedError
from exporter.ir.graph import Block, Graph, Value, input_bindings
from exporter.ir.liveness import without_repeats
from exporter.python import frames
from exporter.python import snapshot as state
from exporter.python.preserve import random_state_kept
from exporter.tracer import higher_order, streaming, views
from exporter.tracer.lessons import Lessons
from exporter.tracer.memory import Content, Slot
from exporter.tracer.recorder import Recorder
from exporter.tracer.regions import Region
from exporter.tracer.rewriting import rewrite
from exporter.tracer.session import Restart, active
from exporter.tracer.tracer import Token, Tracer
from shape_inference import Shape, Symbol, algebra, symbols, torch_private

MOST_RUNS = 200
_one_at_a_time = threading.RLock()


class Input(NamedTuple):
    """A `shape` of None is an unknown rank."""

    name: str
    example: torch.Tensor
    shape: Shape | None


class ModelIndexError(ExportError, IndexError):
    """The model indexed out of range."""


def trace(call: Callable[..., Sequence[Any]], inputs: Sequence[Input], model: Any, *, opset: int = 20) -> Graph:
    """The graph of `call(*tensors)`, which gives a flat list of tensors and numbers and may be run many times.

    Whatever `model` can reach is put back afterwards, and its modules and tensors lend their names.
    """
    with _one_at_a_time, higher_order.as_plain_python(), _announced(), torch_private.uncompiled():
        job = _Job(call, inputs, model, opset)
        try:
            return job.graph()
        except ExportError:
            raise
        except Exception as error:
            if any(isinstance(module, torch.jit.ScriptModule) for module in job.snapshot.modules()):
                raise UnsupportedError(
                    f"The model holds a TorchScript module, and tracing it failed ({error}). "
                    "Put the module that it was scripted from in its place."
                ) from error
            kind = ModelIndexError if isinstance(error, IndexError) else ExportError
            place = frames.origin_of_error(error)
            raise kind(f"The model raised {type(error).__name__} at {place.file}:{place.line}: {error}") from error
        finally:
            job.token.is_tracing = False
            job.lessons.undo()
            job.snapshot.restore()


def _ask_constant() -> bool:
    ask: Any = "<question>"
    return bool(ask())


@contextlib.contextmanager
def _announced() -> Iterator[None]:
    """Make `torch.compiler.is_exporting()` and `is_compiling()` true in this thread, however they were imported."""
    code = _ask_constant.__code__
    constants = tuple((lambda: active.tracer) if c == "<question>" else c for c in code.co_consts)
    before = {function: function.__code__ for function in (torch.compiler.is_exporting, torch.compiler.is_compiling)}
    try:
        for function in before:
            function.__code__ = code.replace(co_consts=constants)
        yield
    finally:
        for function, original in before.items():
            function.__code__ = original


class _Job:
    def __init__(self, call: Callable[..., Sequence[Any]], inputs: Sequence[Input], model: Any, opset: int) -> None:
        self.call, self.inputs, self.opset = call, inputs, opset
        self.token = Token()
        self.snapshot = state.Snapshot(model)
        self.lessons = Lessons(
            (axis for each in inputs for size in each.shape or () for axis in symbols(size)), rewrite
        )
        self.paths: dict[int, str] = {}
        self.names: dict[int, str] = {}
        self.owners: dict[int, str] = {}
        self.keeps_tensors = False
        owner = getattr(model, "__self__", model)
        for root in [owner] if isinstance(owner, torch.nn.Module) else self.snapshot.modules():
            self._name_parts(root)

    def _name_parts(self, root: torch.nn.Module) -> None:
        for path, module in root.named_modules():
            self.paths.setdefault(id(module), path)
            for table in (*torch_private.tables(module), vars(module)):
                self.owners.setdefault(id(table), path)
                for key, item in table.items():
                    if isinstance(item, torch.Tensor):
                        self.names.setdefault(id(item), f"{path}.{key}".lstrip("."))
                    elif type(item) in (list, dict):
                        self.owners.setdefault(id(item), f"{path}.{key}")

    def graph(self) -> Graph:
        for _ in range(MOST_RUNS):
            try:
                graph = self._run()
            except Restart:
                graph = None
            except Exception:
                if not self.lessons.scouting:
                    raise
                graph = None
            if graph is not None and not self.lessons.scouting:
                if self.keeps_tensors:
                    self._look_for_carried_state()
                return graph
            self.lessons.apply()
        raise UnsupportedError(
            f"The model still takes new turns after {MOST_RUNS} traces. Export its parts one by one."
        )

    @contextlib.contextmanager
    def _tracer(self, caller: FrameType) -> Iterator[tuple[Tracer, list[Value]]]:
        params, sizes = [], {}
        fixed = {axis: size for axis, (size, _) in self.lessons.fixed_axes.items()}
        for name, example, shape in self.inputs:
            if shape is None:
                params.append(Value(example.dtype, None, name=name, rank=Symbol(f"{name}_rank")))
                sizes[params[-1].rank] = example.dim()
            else:
                params.append(Value(example.dtype, tuple(algebra.substitute(size, fixed) for size in shape), name=name))
                sizes |= {size: real for size, real in zip(shape, example.shape) if isinstance(size, Symbol)}
        tracer = Tracer(Recorder(sizes, self.paths, caller), self.lessons, self.token, self.names, self.opset)
        with tracer.intercepting():
            yield tracer, params

    def _call_model(self, tracer: Tracer, params: list[Value]) -> list[Any]:
        def given(_: Tracer, param: Value, example: torch.Tensor) -> torch.Tensor:
            real = example.detach().resolve_conj()
            real = real if real.permute(views.real_order(real)).is_contiguous() else real.contiguous()
            return tracer.tensor(Slot(Content(param, real), views.fresh_layout(param, real, [], False)))

        outputs = self.call(*(tracer.handle(given, param, each.example) for param, each in zip(params, self.inputs)))
        tracer.require_stand_ins_used()
        if self.token.refusal:
            raise self.token.refusal
        return [x if isinstance(x, torch.Tensor) else torch.tensor(x) for x in outputs]

    def _kept(self, tracer: Tracer) -> list[streaming.Kept]:
        return tracer.handle(streaming.kept_tensors, self.snapshot, self.names, self.owners)

    def _run(self) -> Graph:
        with self._tracer(sys._getframe()) as (tracer, params):

            def from_the_start() -> list[Any]:
                with self._undisturbed():
                    outputs = self._call_model(tracer, params)
                    self.keeps_tensors |= bool(self._kept(tracer))
                    return outputs

            outputs = Region(tracer, None, from_the_start, final=True).run()
            results = tracer.handle(lambda _: [tracer.memory.read(tracer.slot(x)).value for x in outputs])
        block = without_repeats(Block(params, tracer.recorder.nodes, results, input_bindings(params)))
        conditions = [*(condition for _, condition in self.lessons.fixed_axes.values()), *tracer.conditions.log]
        witnesses = {tuple(witness.items()): witness for witness in tracer.conditions.witnesses}
        return Graph(block, list(dict.fromkeys(conditions)), list(witnesses.values()))

    @contextlib.contextmanager
    def _undisturbed(self) -> Iterator[None]:
        try:
            with random_state_kept():
                yield
        finally:
            self.snapshot.restore()

    def _look_for_carried_state(self) -> None:
        self.lessons.scouting, self.lessons.shortcuts.taken = True, False
        self.lessons.shortcuts.need_real_values()
        with self._tracer(sys._getframe()) as (tracer, params):

            def call() -> list[Slot]:
                return [tracer.slot(x) for x in tracer.resume(lambda: self._call_model(tracer, params))]

            def twice() -> None:
                with self._undisturbed():
                    examples = [each.example for each in self.inputs]
                    tracer.handle(streaming.refuse_carried_state, params, examples, call, lambda: self._kept(tracer))

            # A second call that fails shows nothing about the first, which is all that is exported.
            with contextlib.suppress(RuntimeError, ValueError, AssertionError, IndexError, TypeError, Restart):
                Region(tracer, None, twice, final=True).run()
