"""Finds tensors through which a model passes information from one call to the next, which no file can do unasked."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import FrameType
from typing import NamedTuple

import numpy
import torch

from exporter.errors import ExportWarning, UnsupportedError
from exporter.ir.graph import Block, Graph, Value, input_bindings
from exporter.ir.interpret import run
from exporter.ir.liveness import prune, reads
from exporter.python.compiled_state import Array
from exporter.python.preserve import random_state_kept
from exporter.python.snapshot import Snapshot
from exporter.tracer.core.context import Context, active, current
from exporter.tracer.core.shared_arrays import shares_memory
from exporter.tracer.core.slots import Content, Slot
from exporter.tracer.proxies.convert import to_slot
from shape_inference import Symbol


class Kept(NamedTuple):
    """A tensor that a call leaves in the model."""

    name: str
    slot: Slot


def note_refusal(error: UnsupportedError) -> None:
    """Keeps the model from swallowing it."""
    if active.context is not None:
        active.context.failures.note(error)


def follow(ctx: Context, frame: FrameType | None) -> None:
    """Called before a function of the model first runs, or with None before any may run unseen."""
    snapshot = ctx.session.snapshot
    watched_fields = snapshot.watches_fields
    if frame is None:
        snapshot.follow_all()
    else:
        snapshot.follow(frame.f_code, frame.f_globals)
    if snapshot.has_new_iterators:
        ctx.retracer.now("the model names an iterator, which needs a stand-in")
    if snapshot.watches_fields and not watched_fields:
        ctx.retracer.now("the model may give an object another class or `__dict__`")


def start_thread(original: Callable[[threading.Thread], None], thread: threading.Thread) -> None:
    """The functions that another thread runs start unseen."""
    follow(current(), None)
    original(thread)


def require_restored(snapshot: Snapshot) -> None:
    """Each run of the model has to be the first call of a fresh one."""
    if snapshot.stuck:
        raise UnsupportedError(
            f"The model changes {snapshot.stuck[0]} that outlives the call and cannot be put back, but the export has "
            "to run it again from the start. Make that object inside forward."
        )


def warn_unless_restored(snapshot: Snapshot) -> None:
    if snapshot.stuck:
        warnings.warn(
            f"The model changes {snapshot.stuck[0]} that cannot be put back, so the export has left it as one call "
            "would. Make that object inside forward.",
            ExportWarning,
            stacklevel=2,
        )


def _refuse_tensors_over(ctx: Context, array: numpy.ndarray) -> None:
    """A tensor of the model is one constant in the file, whenever it is read."""
    for key, (tensor, _) in ctx.captured.items():
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu and shares_memory(tensor, array):
            raise UnsupportedError(
                f"The model writes to {ctx.session.tensor_names.get(key, 'one of its tensors')} through a NumPy "
                "array that shares its memory. Make the tensor with torch.tensor(array), and write to that."
            )


def kept_tensors(ctx: Context, before: Snapshot, holder_paths: Mapping[int, str]) -> list[Kept]:
    """The tensors of the model that the call just made has written or replaced."""
    journal, names = ctx.memory.journals[0], ctx.session.tensor_names
    found = [
        Kept(names[key], proxy.slot)
        for key, (_, proxy) in ctx.captured.items()
        if key in names and (proxy.slot in journal.contents or id(proxy) in journal.rebound)
    ]
    for holder, new in before.changes().values():
        if isinstance(holder, Array):
            _refuse_tensors_over(ctx, holder.owner)
        if id(holder) not in holder_paths or not isinstance(new, dict | list):
            continue
        old = before.before(holder)
        old_items = {id(item) for item in (old.values() if isinstance(old, dict) else old)}
        for key, item in new.items() if isinstance(new, dict) else enumerate(new):
            if id(item) not in old_items:
                name = f"{holder_paths[id(holder)]}.{key}".lstrip(".")
                found += [Kept(name, to_slot(ctx, x)) for x in Snapshot(item).tensors if x not in before]
    return [each for each in found if not each.slot.content.stale and not each.slot.value.is_list]


def _sources(ctx: Context, values: Iterable[Value | Symbol]) -> set[Value | Symbol]:
    """Everything whose elements these depend on. Depending on a size does not count."""
    pending, seen = list(values), set()
    while pending:
        item = pending.pop()
        if item not in seen:
            seen.add(item)
            node = item.node if isinstance(item, Value) else ctx.recorder.definers.get(item)
            if node is not None and (isinstance(item, Value) or (item, 0, "item") in node.binds):
                pending += reads(node)
    return seen


def _is_close(a: torch.Tensor, b: torch.Tensor, is_direct: bool) -> bool:
    """Equal up to rounding: that of a few operations if `is_direct`, and otherwise that of a whole model."""
    if a.shape != b.shape or a.dtype != b.dtype or not a.is_floating_point() or not a.numel():
        return a.dtype == b.dtype and torch.equal(a, b)
    precision = torch.finfo(a.dtype).eps
    if is_direct:
        return torch.allclose(a, b, rtol=4 * precision, atol=0)
    return torch.allclose(a, b, rtol=0, atol=precision**0.5 * float(a.abs().max()))


def _only_renormalises(after: Value, before: Value) -> bool:
    """An embedding with `max_norm` adds 1e-7 to each norm, so a second call may move its short rows beyond rounding."""
    while after.node is not None and after.node.op is torch.ops.aten.embedding_renorm.default:
        after = after.node.operand(0)
    return after is before


def _unlike(example: torch.Tensor) -> torch.Tensor:
    """Another input. Integers may be indices, of which 0 is always valid."""
    if example.dtype == torch.bool:
        return ~example
    return example / 2 - 1 if example.is_floating_point() else torch.zeros_like(example)


def refuse_carried_state(
    ctx: Context,
    params: list[Value],
    examples: list[torch.Tensor],
    call: Callable[[], list[Slot]],
    kept: Callable[[], list[Kept]],
) -> None:
    """Calls the model twice. State is carried if the second call reads it, and it holds input data or moves on."""
    call()
    first = [(name, slot, ctx.memory.read(slot)) for name, slot in kept()]
    opaque = [Value(content.value.dtype, tuple(content.real.shape)) for _, _, content in first]
    for value, (_, slot, content) in zip(opaque, first):
        ctx.memory.put(slot, Content(value, content.real, slot.content.base_value))
    known = set(ctx.recorder.definers)
    outputs = [ctx.memory.read(slot).value for slot in call()]
    asked = _sources(ctx, ctx.recorder.definers.keys() - known)
    second = {name: ctx.memory.read(slot).value for name, slot in kept()}
    reals = [content.real for _, _, content in first]

    def evaluate(results: list[Value], inputs: list[torch.Tensor], held: list[torch.Tensor]) -> list[torch.Tensor]:
        block = Block([*params, *opaque], ctx.recorder.nodes, results, input_bindings(params))
        with random_state_kept(lambda: ctx.session.has_drawn):
            return run(Graph(prune(block)), [*inputs, *held])

    def outputs_with(held: list[torch.Tensor]) -> list[torch.Tensor]:
        return evaluate(outputs, examples, held)

    def is_constraint(position: int, name: str) -> bool:
        """A weight that is clipped or renormalised: doing so again changes nothing, and it recalls no earlier input."""
        if opaque[position] in asked and not _sources(ctx, [first[position][2].value]).isdisjoint(params):
            return False
        others = [_unlike(example) for example in examples]
        try:
            after = second.get(name, opaque[position])
            (again,) = evaluate([after], examples, reals)
            if not _only_renormalises(after, opaque[position]) and not _is_close(
                reals[position], again, is_direct=True
            ):
                return False
            after_others = evaluate([content.value for _, _, content in first], others, reals)
            for inputs, own, foreign in ((examples, reals, after_others), (others, after_others, reals)):
                mixed = [*own[:position], foreign[position], *own[position + 1 :]]
                pairs = zip(evaluate(outputs, inputs, own), evaluate(outputs, inputs, mixed))
                if not all(_is_close(a, b, is_direct=False) for a, b in pairs):
                    return False
        except (RuntimeError, IndexError):
            return False
        return True

    def is_read(position: int) -> bool:
        """A scratch buffer that is overwritten piece by piece is an input of the graph, but changes nothing."""
        if opaque[position] in asked or opaque[position] not in _sources(ctx, outputs):
            return opaque[position] in asked
        real = reals[position]
        other = [*reals[:position], ~real if real.dtype == torch.bool else real + 1, *reals[position + 1 :]]
        try:
            return not all(map(torch.equal, outputs_with(reals), outputs_with(other)))
        except (RuntimeError, IndexError):
            return True

    def moves_on(name: str, value: Value) -> bool:
        return second.get(name, value) not in opaque and value in _sources(ctx, [second[name]])

    carried = [
        name
        for position, (name, _, content) in enumerate(first)
        if (moves_on(name, opaque[position]) or not _sources(ctx, [content.value]).isdisjoint(params))
        and is_read(position)
        and not is_constraint(position, name)
    ]
    if carried:
        names = list(dict.fromkeys(carried))
        raise UnsupportedError(
            f"The model keeps {', '.join(names)} from one call to the next, which an ONNX file cannot do. "
            f"Pass state={names!r} to make each an input and an output, or reset them at the start of forward."
        )
