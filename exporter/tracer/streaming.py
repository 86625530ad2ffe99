"""Find tensors through which a model passes information from one call to the next, which no file can do unasked."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from exporter.errors import UnsupportedError
from exporter.ir.graph import Value
from exporter.ir.liveness import reads
from exporter.tracer import state
from exporter.tracer.memory import Content, Slot
from shape_inference import Symbol

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer


class Kept(NamedTuple):
    name: str
    slot: Slot


def kept_tensors(tracer: Tracer, snapshot: state.Snapshot, names: dict[int, str], owners: dict[int, str]) -> list[Kept]:
    """The tensors of the model that the call just made has written or replaced."""
    written = tracer.memory.journals[0].undo
    found = [
        Kept(names[key], x.held)
        for key, (_, x) in tracer.lifted.items()
        if key in names and (x.held in written or x in written)
    ]
    for holder, new in snapshot.changes().values():
        before = snapshot.before(holder)
        for key, item in new.items() if isinstance(new, dict) else enumerate(new):
            if id(holder) in owners and not any(
                item is old for old in (before.values() if isinstance(before, dict) else before)
            ):
                name = f"{owners[id(holder)]}.{key}".lstrip(".")
                found += [
                    Kept(name, tracer.slot(tensor)) for tensor in state.Snapshot(item).tensors if tensor not in snapshot
                ]
    return [each for each in found if not each.slot.held.stale and not each.slot.held.value.is_list]


def sources(tracer: Tracer, values: Iterable[Value | Symbol]) -> set[Value | Symbol]:
    """Everything whose elements these depend on. Depending on a size does not count."""
    pending, seen = list(values), set()
    while pending:
        item = pending.pop()
        if item not in seen:
            seen.add(item)
            node = item.node if isinstance(item, Value) else tracer.recorder.definers.get(item)
            if node is not None and (isinstance(item, Value) or (item, 0, "item") in node.binds):
                pending += reads(node)
    return seen


def refuse_carried_state(
    tracer: Tracer, params: list[Value], call: Callable[[], list[Slot]], kept: Callable[[], list[Kept]]
) -> None:
    """Call the model twice. State is carried if the second call reads it, and it holds input data or moves on again."""
    call()
    first = [(name, slot, tracer.memory.read(slot)) for name, slot in kept()]
    opaque = [Value(content.value.dtype, tuple(content.real.shape)) for _, _, content in first]
    for value, (_, slot, content) in zip(opaque, first):
        tracer.memory.put(slot, Content(value, content.real, slot.held.seen))
    known = set(tracer.recorder.definers)
    outputs = [tracer.memory.read(slot).value for slot in call()]
    used = sources(tracer, [*outputs, *(tracer.recorder.definers.keys() - known)])
    second = {name: tracer.memory.read(slot).value for name, slot in kept()}
    carried = [
        name
        for value, (name, _, content) in zip(opaque, first)
        if value in used
        and (
            not sources(tracer, [content.value]).isdisjoint(params)
            or (second.get(name, value) not in opaque and value in sources(tracer, [second[name]]))
        )
    ]
    if carried:
        names = list(dict.fromkeys(carried))
        raise UnsupportedError(
            f"The model keeps {', '.join(names)} from one call to the next, which an ONNX file cannot do. "
            f"Pass state={names!r} to make each an input and an output, or reset them at the start of forward."
        )
