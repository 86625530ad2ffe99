"""Merge the two sides of a decision: what they share is kept once, and the rest becomes an `If`."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import torch

from exporter.ir.graph import Block, Condition, Control, Node, Value
from exporter.ir.liveness import has_check
from exporter.python.snapshot import ABSENT, Changes
from exporter.tracer import numbers
from exporter.tracer.memory import DENSE, Content, Slot, entangle
from exporter.tracer.pairing import Conflict, Pairing
from exporter.tracer.recorder import type_key
from shape_inference import Expr, Unranked, algebra, bounds, kind_of, layouts, symbols
from shape_inference.intervals import hull
from shape_inference.strides import Layout

if TYPE_CHECKING:
    from exporter.tracer.checkpoint import Side
    from exporter.tracer.regions import Decision, Region


def merge_sides(region: Region, decision: Decision, taken: Side, other: Side) -> Side:
    return _Merge(region, decision, (taken, other)).side()


@dataclasses.dataclass
class _Pair:
    """Two tensors or numbers that become one."""

    items: tuple[Any, Any]
    slots: list[Slot] = dataclasses.field(default_factory=list)
    contents: list[Content] = dataclasses.field(default_factory=list)
    merged: Any = None


class _Merge:
    def __init__(self, region: Region, decision: Decision, sides: tuple[Side, Side]) -> None:
        self.region, self.decision, self.sides = region, decision, sides
        self.tracer = region.tracer
        self.pairs: dict[tuple[int, int], _Pair] = {}
        self.own = set(sides[0].nodes) ^ set(sides[1].nodes)

    def side(self) -> Side:
        taken, other = self.sides
        self._python_state(self._collect)
        written = self._written()
        pending = [pair for pair in (*self.pairs.values(), *written) if pair.merged is None]
        for index, side in enumerate(self.sides):
            with self.region.visiting(side):
                for pair in pending:
                    self._read(pair, index)
        self.own = set(taken.nodes) ^ set(other.nodes)
        writes = {holder: held for side in self.sides for holder, held in side.writes.items() if _is_stale(held)}
        shared = [node for node in taken.nodes if node not in self.own]
        merged = dataclasses.replace(taken, nodes=shared, facts=self.decision.facts, writes=writes)
        merged.draws = max(taken.draws, other.draws)
        with self.region.visiting(merged):
            self._settle(pending, written)
        merged.result, merged.changes = self._python_state(lambda a, b: self.pairs[id(a), id(b)].merged)
        return merged

    def _python_state(self, combine: Any) -> tuple[Any, Changes]:
        snapshot, (taken, other) = self.region.snapshot, self.sides
        pairing = Pairing(combine, snapshot.__contains__, share_leaves=True)
        changes: Changes = {}
        for key, (holder, _) in (taken.changes | other.changes).items():
            versions = [side.changes[key][1] if key in side.changes else snapshot.before(holder) for side in self.sides]
            changes[key] = holder, pairing.contents(holder, *versions)
        return pairing.objects(taken.result, other.result), changes

    def _collect(self, a: Any, b: Any) -> Any:
        pair = self.pairs[id(a), id(b)] = _Pair((a, b))
        if type(a) is bool and type(b) is bool and not self.region.final:
            # A stand-in would fail `flag is True`, so the code that reads the flag is explored as well.
            raise Conflict("a flag is True or False")
        if not isinstance(a, torch.Tensor) and not isinstance(b, torch.Tensor):
            choice = self._either(*(numbers.expression(y if x is ABSENT else x) for x, y in ((a, b), (b, a))))
            pair.merged = None if choice is None else numbers.wrap(choice)
        return b if a is ABSENT else a

    def _written(self) -> list[_Pair]:
        holders = sorted(self.sides[0].writes | self.sides[1].writes, key=lambda holder: getattr(holder, "born", 0))
        if not all(isinstance(holder, Slot) for holder in holders):
            raise Conflict("a tensor is reshaped in place")
        stale = {holder for side in self.sides for holder, held in side.writes.items() if _is_stale(held)}
        owners = [slot for slot in holders if slot.link is None or slot.link.condition is not True]
        return [_Pair((slot, slot)) for slot in owners if stale.isdisjoint(slot.owners())]

    def _either(self, a: Any, b: Any) -> Any:
        """One expression for `a` on the taken side and `b` on the other, if both can be computed on either."""
        usable = [self.own.isdisjoint(self.tracer.recorder.definers.get(s) for s in symbols(x)) for x in (a, b)]
        if kind_of(a) is int and kind_of(b) is int:
            for x, ok, opposite in zip((a, b), usable, reversed(self.sides)):
                if ok and opposite.facts.bounds(algebra.sub(a, b)) == (0, 0):
                    return x
        return algebra.where(self.decision.holds, a, b) if all(usable) else None

    def _read(self, pair: _Pair, index: int) -> None:
        item, partner = pair.items[index], pair.items[1 - index]
        slot = self.tracer.filler(partner) if item is ABSENT else self.tracer.slot(item)
        pair.slots.append(slot)
        pair.contents.append(self.tracer.memory.read(slot))
        if index and len(dtypes := {content.value.dtype for content in pair.contents}) > 1:
            raise Conflict(f"a tensor is {' or '.join(sorted(map(str, dtypes)))}")

    def _shape(self, a: Value, b: Value) -> Any:
        def either(x: Any, y: Any) -> Any:
            size = self._either(x, y)
            return hull(bounds(x), bounds(y)) if size is None else size

        if a.is_list:
            return common_list(a, b, lambda size: self._either(size, size) is not None)
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return Unranked(either(a.rank, b.rank))
        return tuple(map(either, a.shape, b.shape))

    def _settle(self, pending: list[_Pair], written: list[_Pair]) -> None:
        recorder, memory, decision = self.tracer.recorder, self.tracer.memory, self.decision
        versions = [(pair.contents[0].value, pair.contents[1].value) for pair in pending]
        reals = {
            pair: content.real
            for pair, (content, _) in zip(versions, (p.contents for p in pending))
            if pair[0] is not pair[1]
        }
        nodes = [[node for node in side.nodes if node in self.own] for side in self.sides]
        outputs: dict[tuple[Value, Value], Value] = {}
        needed = bool(reals) or any(has_check(node) for own in nodes for node in own)
        if needed:
            blocks = [Block([], own, [pair[index] for pair in reals]) for index, own in enumerate(nodes)]
            then, otherwise = blocks if decision.truth else blocks[::-1]
            types = [(a.dtype, self._shape(a, b)) for a, b in reals]
            contents = (tuple(block.nodes + block.results) for block in (then, otherwise))
            key = (Control.IF, decision.condition, *contents, *(type_key(shape) for _, shape in types))

            def make() -> Node:
                node = recorder.typed(Control.IF, (decision.condition,), types, (then, otherwise))
                node.origin = decision.origin
                return node

            outputs = dict(zip(reals, recorder.add(recorder.find(key, make), list(reals.values())).outputs))
        self.tracer.conditions.log.append(
            Condition(str(decision.condition), decision.origin, "branch" if needed else "merged")
        )
        results: list[tuple[_Pair, Slot]] = []
        for pair, version in zip(pending, versions):
            content = Content(outputs.get(version, version[0]), pair.contents[0].real)
            present = next(item for item in pair.items if item is not ABSENT)
            if isinstance(present, Slot):
                memory.put(present, content._replace(seen=present.link and present.link.base.held.value))
            elif isinstance(present, torch.Tensor):
                results.append((pair, Slot(content, self._layout(content.value, *pair.slots))))
                pair.merged = self.tracer.tensor(results[-1][1])
            else:
                pair.merged = numbers.wrap(self.tracer.item(Slot(content)))
        for pair, slot in results if self.region.site else ():
            entangle(slot, pair.slots, self.region.on_conflict)

    def _layout(self, merged: Value, a: Slot, b: Slot) -> Layout | None:
        if a.layout is DENSE and b.layout is DENSE:
            return DENSE
        first, second = map(self.tracer.memory.layout, (a, b))
        if first is None or second is None or len(first.strides) != len(second.strides):
            return None
        *strides, offset = map(self._either, (*first.strides, first.offset), (*second.strides, second.offset))
        if offset is not None and None not in strides:
            return Layout(tuple(strides), offset)
        order = layouts.axis_order(first.strides)
        alike = all(own == layouts.dense(x.held.value.shape, order) for own, x in ((first, a), (second, b)))
        return layouts.dense(merged.shape, order) if alike else None


def _is_stale(held: Any) -> bool:
    return isinstance(held, Content) and held.stale is not None


def common_list(a: Value, b: Value, is_usable: Any) -> Value:
    """The type of a list that holds elements of both."""
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Value(a.dtype, None, is_list=True)
    shape: Any = tuple(
        x if x == y and (not isinstance(x, Expr) or is_usable(x)) else None for x, y in zip(a.shape, b.shape)
    )
    return Value(a.dtype, shape, is_list=True)
