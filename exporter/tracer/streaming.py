"""Find tensors through which a model passes information from one call to the next, which no file can do unasked."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Block, Graph, Value, input_bindings
from exporter.ir.interpret import run
from exporter.ir.liveness import prune, reads
from exporter.python import snapshot as state
from exporter.python.preserve import random_state_kept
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


def _is_only_renormalised(value: Value) -> bool:
    """An embedding with `max_norm` shortens rows of its table in place, which changes no later look-up."""
    while value.node is not None and value.node.op is torch.ops.aten.embedding_renorm.default:
        value = value.node.args[0]
        if value.constant is not None:
            return True
    return False


def refuse_carried_state(
    tracer: Tracer,
    params: list[Value],
    examples: list[torch.Tensor],
    call: Callable[[], list[Slot]],
    kept: Callable[[], list[Kept]],
) -> None:
    """Call the model twice. State is carried if the second call reads it, and it holds input data or moves on again."""
    call()
    first = [(name, slot, tracer.memory.read(slot)) for name, slot in kept()]
    opaque = [Value(content.value.dtype, tuple(content.real.shape)) for _, _, content in first]
    for value, (_, slot, content) in zip(opaque, first):
        tracer.memory.put(slot, Content(value, content.real, slot.held.seen))
    known = set(tracer.recorder.definers)
    outputs = [tracer.memory.read(slot).value for slot in call()]
    asked = sources(tracer, tracer.recorder.definers.keys() - known)
    second = {name: tracer.memory.read(slot).value for name, slot in kept()}
    reals = [content.real for _, _, content in first]

    def outputs_with(held: list[torch.Tensor]) -> list[torch.Tensor]:
        block = Block([*params, *opaque], tracer.recorder.nodes, outputs, input_bindings(params))
        with random_state_kept():
            return run(Graph(prune(block)), [*examples, *held])

    def is_read(position: int) -> bool:
        """A scratch buffer that is overwritten piece by piece is an input of the graph, but changes nothing."""
        if opaque[position] in asked or opaque[position] not in sources(tracer, outputs):
            return opaque[position] in asked
        real = reals[position]
        other = [*reals[:position], ~real if real.dtype == torch.bool else real + 1, *reals[position + 1 :]]
        try:
            return not all(map(torch.equal, outputs_with(reals), outputs_with(other)))
        except (RuntimeError, IndexError):
            return True

    def moves_on(name: str, value: Value) -> bool:
        return second.get(name, value) not in opaque and value in sources(tracer, [second[name]])

    carried = [
        name
        for position, (name, _, content) in enumerate(first)
        if (moves_on(name, opaque[position]) or not sources(tracer, [content.value]).isdisjoint(params))
        and not _is_only_renormalised(content.value)
        and is_read(position)
    ]
    if carried:
        names = list(dict.fromkeys(carried))
        raise UnsupportedError(
            f"The model keeps {', '.join(names)} from one call to the next, which an ONNX file cannot do. "
            f"Pass state={names!r} to make each an input and an output, or reset them at the start of forward."
        )
