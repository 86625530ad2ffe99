"""Merges the two sides of a decision: what they share is kept once, and the rest becomes an `If`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from exporter.ir.graph import Block, Condition, Control, Node, Value
from exporter.ir.liveness import has_check
from exporter.python.holders import ABSENT, Changes
from exporter.tracer.control_flow.checkpoint import Checkpoint, Decision, Side
from exporter.tracer.control_flow.merge_objects import Combine, Conflict, Copying, ObjectMerger
from exporter.tracer.core import twins, values
from exporter.tracer.core.recorder import LooseShape, LooseSize, type_key
from exporter.tracer.core.slots import DENSE, Content, OnConflict, Slot, layout_of
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.convert import placeholder_like, to_slot, to_tensor
from shape_inference import Expr, Number, Size, Unranked, algebra, bounds, kind_of, layouts, symbols
from shape_inference.intervals import hull
from shape_inference.strides import Layout

Versions = tuple[Value, Value]


def merge_sides(
    checkpoint: Checkpoint,
    decision: Decision,
    sides: tuple[Side, Side],
    merges_flags: bool,
    on_conflict: OnConflict | None,
) -> Side:
    """One side for both, the taken one first. Raises `Conflict` if no graph can hold their difference.

    `on_conflict` is called if a later write needs the aliasing that a merged tensor had on one side.
    """
    return _Merge(checkpoint, decision, sides, merges_flags, on_conflict).side()


@dataclasses.dataclass
class _Phi:
    """Two tensors, numbers or versions of a slot, one from each side, that become one."""

    items: tuple[Any, Any]
    slots: list[Slot] = dataclasses.field(default_factory=list)
    contents: list[Content] = dataclasses.field(default_factory=list)
    merged: object = None

    @property
    def versions(self) -> Versions:
        return self.contents[0].value, self.contents[1].value


class _Merge:
    def __init__(
        self,
        checkpoint: Checkpoint,
        decision: Decision,
        sides: tuple[Side, Side],
        merges_flags: bool,
        on_conflict: OnConflict | None,
    ) -> None:
        self.checkpoint, self.ctx, self.decision, self.sides = checkpoint, checkpoint.ctx, decision, sides
        self.merges_flags, self.on_conflict = merges_flags, on_conflict
        self.phis: dict[tuple[int, int], _Phi] = {}
        self.one_sided = set(sides[0].nodes) ^ set(sides[1].nodes)

    def side(self) -> Side:
        taken, other = self.sides
        if taken.switches != other.switches:
            raise Conflict("one side switches grad mode or autocast")
        self._merge_objects(self._collect)
        pending = [phi for phi in (*self.phis.values(), *self._written_slots()) if phi.merged is None]
        for index, side in enumerate(self.sides):
            with self.checkpoint.visiting(side):
                for phi in pending:
                    self._read(phi, index)
        self.one_sided = set(taken.nodes) ^ set(other.nodes)
        merged = dataclasses.replace(
            taken,
            nodes=[node for node in taken.nodes if node not in self.one_sided],
            facts=self.decision.facts,
            writes=self._stale_writes(),
            draws=max(taken.draws, other.draws),
        )
        with self.checkpoint.visiting(merged):
            self._define(pending, self._emit_if(pending))
        merged.result, merged.changes = self._merge_objects(lambda a, b: self.phis[id(a), id(b)].merged)
        return merged

    def _merge_objects(self, combine: Combine) -> tuple[object, Changes]:
        """The result and the changed Python state, with `combine` of each pair of leaves that differ."""
        snapshot, (taken, other) = self.checkpoint.snapshot, self.sides
        site = ("copy", self.decision.origin)
        may_copy = self.on_conflict is not None and site not in self.ctx.plan.plain_lines
        copying = Copying(site, (taken.changes | other.changes).keys()) if may_copy else None
        merger = ObjectMerger(combine, snapshot.__contains__, self.on_conflict, share_leaves=True, copying=copying)
        changes: Changes = {}
        for key, (holder, _) in (taken.changes | other.changes).items():
            versions = [side.changes[key][1] if key in side.changes else snapshot.before(holder) for side in self.sides]
            changes[key] = holder, merger.contents(holder, *versions)
        return merger.objects(taken.result, other.result), changes

    def _collect(self, a: object, b: object) -> object:
        phi = self.phis[id(a), id(b)] = _Phi((a, b))
        if type(a) is bool and type(b) is bool and not self.merges_flags:
            # Flags mostly choose between operators, so the code that reads one is explored as well.
            raise Conflict("a flag is True or False")
        first, second = (b if a is ABSENT else a), (a if b is ABSENT else b)
        if not isinstance(first, torch.Tensor):
            phi.merged = numbers.wrap_like(first, self._either(numbers.expression(first), numbers.expression(second)))
        return first

    def _stale_writes(self) -> dict[Slot, Content]:
        return {slot: content for side in self.sides for slot, content in side.writes.items() if content.stale}

    def _written_slots(self) -> list[_Phi]:
        if any(side.rebound for side in self.sides):
            raise Conflict("a tensor is reshaped in place")
        written = sorted(self.sides[0].writes | self.sides[1].writes, key=lambda slot: slot.born)
        stale = self._stale_writes().keys()
        return [_Phi((slot, slot)) for slot in written if not slot.is_surely_view and stale.isdisjoint(slot.owners())]

    def _is_computable(self, x: Number) -> bool:
        """Whether `x` needs no node that only one side has."""
        return self.one_sided.isdisjoint(self.ctx.recorder.definers.get(symbol) for symbol in symbols(x))

    def _either(self, a: Number, b: Number) -> Any:
        """One expression for `a` on the taken side and `b` on the other, or None if that needs an `If`."""
        if kind_of(a) is int and kind_of(b) is int:
            for x, opposite in zip((a, b), reversed(self.sides)):
                if self._is_computable(x) and opposite.facts.bounds(algebra.sub(a, b)) == (0, 0):
                    return x
        return algebra.where(self.decision.holds, a, b) if self._is_computable(a) and self._is_computable(b) else None

    def _read(self, phi: _Phi, index: int) -> None:
        item, partner = phi.items[index], phi.items[1 - index]
        slot = placeholder_like(self.ctx, partner) if item is ABSENT else to_slot(self.ctx, item)
        phi.slots.append(slot)
        phi.contents.append(self.ctx.memory.read(slot))
        if len(dtypes := {content.value.dtype for content in phi.contents}) > 1:
            raise Conflict(f"a tensor is {' or '.join(sorted(map(str, dtypes)))}")

    def _shape(self, a: Value, b: Value) -> LooseShape:
        def either(x: Size, y: Size) -> LooseSize:
            size = self._either(x, y)
            return hull(bounds(x), bounds(y)) if size is None else size

        if a.is_list:
            return common_list_type(a, b, self._is_computable)
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return Unranked(either(a.rank, b.rank))
        return tuple(map(either, a.shape, b.shape))

    def _emit_if(self, pending: list[_Phi]) -> dict[Versions, Value]:
        """Adds the `If`, unless the sides turn out the same. Gives its output for each pair of values."""
        recorder, decision = self.ctx.recorder, self.decision
        reals = {phi.versions: phi.contents[0].real for phi in pending if phi.versions[0] is not phi.versions[1]}
        nodes = [[node for node in side.nodes if node in self.one_sided] for side in self.sides]
        is_needed = bool(reals) or any(has_check(node) for own in nodes for node in own)
        outcome = Condition(str(decision.condition), decision.origin, "branch" if is_needed else "merged")
        self.ctx.conditions.log.append(outcome)
        if not is_needed:
            return {}
        blocks = [Block([], own, [versions[index] for versions in reals]) for index, own in enumerate(nodes)]
        then, otherwise = blocks if decision.truth else blocks[::-1]
        types = [(a.dtype, self._shape(a, b)) for a, b in reals]
        contents = [(*block.nodes, *block.results) for block in (then, otherwise)]
        key = (Control.IF, decision.condition, *contents, *(type_key(shape) for _, shape in types))

        def make() -> Node:
            node = recorder.typed(Control.IF, (decision.condition,), types, (then, otherwise))
            node.origin = decision.origin
            return node

        node = recorder.add(recorder.find(key, make), list(reals.values()))
        if self.on_conflict is not None and any(_is_loose(shape) for _, shape in types):
            for holds in (decision.holds, decision.turned().holds):
                self.ctx.conditions.loose_merges[holds] = node, self.on_conflict
        return dict(zip(reals, node.outputs))

    def _define(self, pending: list[_Phi], outputs: dict[Versions, Value]) -> None:
        ctx = self.ctx
        tensors: list[tuple[Slot, list[Slot]]] = []
        for phi in pending:
            content = Content(outputs.get(phi.versions, phi.versions[0]), phi.contents[0].real)
            present = next(item for item in phi.items if item is not ABSENT)
            if isinstance(present, Slot):
                ctx.memory.put(present, content._replace(base_value=present.base_value))
            elif isinstance(present, torch.Tensor):
                slot = Slot(content, self._layout(content.value, *phi.slots))
                tensors.append((slot, phi.slots))
                phi.merged = to_tensor(ctx, slot)
            else:
                phi.merged = numbers.wrap_like(present, values.item(ctx, Slot(content)))
        if self.on_conflict is not None:
            for slot, sources in tensors:
                twins.add_twins(slot, sources, self.on_conflict)

    def _layout(self, merged: Value, a: Slot, b: Slot) -> Layout | None:
        if a.layout is DENSE and b.layout is DENSE:
            return DENSE
        first, second = layout_of(a), layout_of(b)
        if first is None or second is None or len(first.strides) != len(second.strides):
            return None
        *strides, offset = map(self._either, (*first.strides, first.offset), (*second.strides, second.offset))
        if offset is not None and None not in strides:
            return Layout(tuple(strides), offset)
        order = layouts.axis_order(first.strides)
        alike = all(own == layouts.dense(x.value.shape or (), order) for own, x in ((first, a), (second, b)))
        return layouts.dense(merged.shape or (), order) if alike else None


def _is_loose(shape: LooseShape) -> bool:
    return isinstance(shape, Unranked) or (isinstance(shape, tuple) and any(type(size) is tuple for size in shape))


def common_list_type(a: Value, b: Value, is_usable: Callable[[Expr], bool]) -> Value:
    """The type of a list that holds elements of both. It keeps the sizes that are equal and usable."""
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Value(a.dtype, None, is_list=True)
    shape: Any = tuple(
        x if x == y and (not isinstance(x, Expr) or is_usable(x)) else None for x, y in zip(a.shape, b.shape)
    )
    return Value(a.dtype, shape, is_list=True)
