"""Which tensors share memory, so that a write to one becomes new values for all.

No real tensor is ever written. A write gives its target a new value and scatters it into the tensor that the target
views; other views notice that their base has moved on when they are next read.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn, Protocol

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Real, Value
from exporter.tracer.core.recorder import Recorder
from shape_inference import Truth, layouts
from shape_inference.strides import Layout
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten
clock = itertools.count()
"""Orders the making of slots and checkpoints."""
DENSE = Layout(())
"""Stands for the contiguous layout of whatever shape, which is seldom needed in full."""

OnConflict = Callable[[], NoReturn]


class Content(NamedTuple):
    """What a slot holds: a value of the graph, and the real tensor (or list of them) that it is on this path."""

    value: Value
    real: Any
    base_value: Value | None = None
    """For a view, the value that its base had when this was derived."""
    stale: OnConflict | None = None
    """Set when memory that may or may not be this tensor's was written; called if the tensor is read again."""


class Link(NamedTuple):
    """How a tensor views another: `view(base)` derives it, and `scatter(base, new view)` gives the new base."""

    base: Slot
    view: Callable[[Slot], Slot]
    scatter: Callable[[Slot, Slot], Slot]
    condition: Truth | None = True
    """When it really is a view rather than a copy; None if that cannot be told."""


class Twin(NamedTuple):
    """Marks a tensor that may be the same object as another proxy, and says what to do if that comes to matter."""

    on_conflict: OnConflict
    is_view: bool = False
    """Whether the two view the same memory on every path. Otherwise they are possible aliases."""


class Slot:
    """The mutable cell behind a traced tensor: its current content, its strides, and the tensor that it views."""

    __slots__ = ("__weakref__", "born", "content", "layout", "link", "may_alias", "twin")

    def __init__(self, content: Content, layout: Layout | None = DENSE, link: Link | None = None) -> None:
        self.content = content
        self.layout = layout
        self.link = link
        self.born = next(clock)
        self.may_alias: weakref.WeakKeyDictionary[Slot, OnConflict] | None = None
        """The slots that share this one's memory on some paths only, and what to do if a write makes that matter."""
        self.twin: Twin | None = None

    @property
    def value(self) -> Value:
        """As of the last read; `Memory.read` brings it up to date."""
        return self.content.value

    @property
    def base_value(self) -> Value | None:
        return None if self.link is None else self.link.base.content.value

    @property
    def is_surely_view(self) -> bool:
        return self.link is not None and self.link.condition is True

    def owners(self) -> Iterator[Slot]:
        """The slots whose memory this one may be using."""
        slot = self
        while slot.link is not None:
            if slot.link.condition is not True:
                yield slot
            slot = slot.link.base
        yield slot

    def possible_aliases(self) -> list[Slot]:
        return list(self.may_alias or ())


class SlotHolder(Protocol):
    """A traced tensor, which `x.data = y` and `x.unsqueeze_(0)` give another slot."""

    slot: Slot


class Operators(Protocol):
    """Traces operators on slots and expressions. `dispatch` implements it."""

    def call(self, op: OpOverload, *args: object) -> Slot:
        """An operator with one result, which is routed as the model's own calls are."""

    def call_many(self, op: OpOverload, *args: object) -> tuple[Slot | tuple[Slot, ...], ...]:
        """The same for any number of results."""

    def record(self, op: OpOverload, *args: object) -> Slot:
        """A node for exactly this operator, whose result aliases nothing."""


def add_may_alias(slot: Slot, others: Iterable[Slot], on_conflict: OnConflict) -> None:
    """Notes that `slot` shares memory with `others`, and with what those may alias, on some paths only."""
    for owner in [owner for other in others for owner in other.owners()]:
        for alias in (owner, *owner.possible_aliases()):
            add_alias_pair(slot, alias, on_conflict)


def add_alias_pair(first: Slot, second: Slot, on_conflict: OnConflict) -> bool:
    """Notes that two slots may alias each other. True if that was not known."""
    if first is second or second in (first.may_alias or ()):
        return False
    for a, b in ((first, second), (second, first)):
        if a.may_alias is None:
            a.may_alias = weakref.WeakKeyDictionary()
        a.may_alias[b] = on_conflict
    return True


class Journal:
    """An undo log: what the slots and tensors that are older than it held when it began."""

    def __init__(self) -> None:
        self.born = self.path_began = next(clock)
        self.contents: dict[Slot, Content] = {}
        self.rebound: dict[int, tuple[SlotHolder, Slot]] = {}

    def note_write(self, slot: Slot, old: Content) -> None:
        """A write may also make an alias stale that an earlier path has made, and which that path still needs."""
        if slot.born < (self.path_began if slot.content.stale else self.born):
            self.contents.setdefault(slot, old)

    def note_rebinding(self, tensor: SlotHolder, old: Slot) -> None:
        if old.born < self.born:
            self.rebound.setdefault(id(tensor), (tensor, old))


class Memory:
    """Reads and writes slots, keeping views and their bases in step."""

    def __init__(self, recorder: Recorder, ops: Operators) -> None:
        self._recorder, self._ops = recorder, ops
        self.journals: list[Journal] = []
        self.loop_reads: list[dict[Value, Real]] = []
        """For each loop being traced, the real tensors that its body has read."""
        self.has_writes = False
        self.numpy_backed: weakref.WeakKeyDictionary[Slot, torch.Tensor] = weakref.WeakKeyDictionary()
        """Constants that share memory with a NumPy array, which may be written behind our back."""
        self.before_write: weakref.WeakKeyDictionary[Slot, list[Callable[[], None]]] = weakref.WeakKeyDictionary()
        """For slots whose memory is also seen from outside the trace, what to call before they may be written."""

    def put(self, slot: Slot, content: Content) -> None:
        """Changes what a slot holds, so that a replay can undo it."""
        self.has_writes = True
        old, slot.content = slot.content, content
        if self.journals:
            self.journals[-1].note_write(slot, old)

    def rebind(self, tensor: SlotHolder, slot: Slot) -> None:
        """Changes which slot a tensor has, so that a replay can undo it."""
        self.has_writes = True
        if self.journals:
            self.journals[-1].note_rebinding(tensor, tensor.slot)
        tensor.slot = slot

    def read(self, slot: Slot) -> Content:
        """The slot's current value, with a real tensor of the sizes that it has on this path."""
        recorder = self._recorder
        if (self.has_writes or self.numpy_backed) and slot.link is not None:
            self._refresh(slot, slot.link)
        if self.numpy_backed and slot in self.numpy_backed:
            self._follow_array(slot)
        content = slot.content
        value = content.value
        if content.stale:
            content.stale()
        if value.node is not None and value.node not in recorder.visible:
            content = self._from_other_path(content)
        for reads in self.loop_reads:
            reads.setdefault(value, content.real)
        if not recorder.on_example:
            content = content._replace(real=recorder.fitted(content.value, content.real))
        if value.shape is None and not value.is_list:
            lower, upper = recorder.facts.bounds(value.rank)
            if lower == upper == content.real.dim():
                content = content._replace(value=recorder.ranked(value, content.real, int(lower)))
                for reads in self.loop_reads:
                    reads.setdefault(content.value, content.real)
        return content

    def _from_other_path(self, content: Content) -> Content:
        if self._recorder.is_constant(content.value):
            return Content(self._recorder.constant(content.real, content.value), content.real)
        raise UnsupportedError(
            f"{self._recorder.origin()} uses a tensor that was computed on another path and kept where it cannot be "
            "reset, such as an lru_cache or a library's global. Keep it in an attribute of the module instead."
        )

    def _follow_array(self, slot: Slot) -> None:
        array = self.numpy_backed[slot]
        if not torch.equal(array, slot.content.real):
            real = array.clone()
            slot.content = Content(self._recorder.constant(real), real)
            self.has_writes = True

    def _refresh(self, slot: Slot, link: Link) -> None:
        base = self.read(link.base)
        if link.base.value is slot.content.base_value:
            return
        if link.condition is None:
            self._refuse_unknown_alias()
        if_view = link.view(self.copy_of(link.base, base))
        fresh = self._either(link.condition, if_view, Slot(slot.content._replace(base_value=None)))
        self.put(slot, self.read(fresh)._replace(base_value=link.base.value))

    def _either(self, is_view: Truth, if_view: Slot, if_copy: Slot) -> Slot:
        known = self._recorder.facts.settle(is_view)
        if known is not None:
            return if_view if known else if_copy
        test = self._ops.call(aten.scalar_tensor.default, is_view, torch.bool, None, if_view.content.real.device)
        return self._ops.call(aten.where.self, test, if_view, if_copy)

    def copy_of(self, slot: Slot, content: Content | None = None) -> Slot:
        """A slot with the same value and layout that later writes do not reach."""
        value, real, *_ = content or self.read(slot)
        return Slot(Content(value, real), slot.layout)

    def make_aliases_stale(self, slot: Slot) -> None:
        for alias, on_conflict in list((slot.may_alias or {}).items()):
            self.put(alias, alias.content._replace(stale=on_conflict))

    def write(self, slot: Slot, source: Slot) -> None:
        """`slot.copy_(source)`, for a source of the same type."""
        value, real, *_ = self.read(source)
        old, link = slot.content.real, slot.link
        both_contiguous = real.is_contiguous() and old.is_contiguous()
        if real.stride() != old.stride() and real.shape == old.shape and not both_contiguous:
            real = torch.empty_like(old).copy_(real)
        for written in (slot, *slot.possible_aliases()) if self.before_write else ():
            for listener in self.before_write.get(written, ()):
                listener()
        self.numpy_backed.pop(slot, None)
        self.make_aliases_stale(slot)
        if link is not None:
            if link.condition is None:
                for owner in link.base.owners():
                    self.put(owner, owner.content._replace(stale=self._refuse_unknown_alias))
                slot.link = None
            else:
                base = self.copy_of(link.base)
                self.write(
                    link.base, self._either(link.condition, link.scatter(base, Slot(Content(value, real))), base)
                )
        self.put(slot, Content(value, real, slot.base_value))

    def _refuse_unknown_alias(self) -> NoReturn:
        raise UnsupportedError(
            f"{self._recorder.origin()} reads a tensor after a write to another that may share its memory, depending "
            "on strides that are not known. Call .clone() before the write, or .view() in place of .reshape()."
        )


def layout_of(slot: Slot) -> Layout | None:
    """A slot's strides in full, or None if they are not known."""
    shape = slot.value.shape
    if shape is None:
        return None
    return layouts.dense(shape) if slot.layout is DENSE else slot.layout


def real_layout(real: torch.Tensor) -> Layout:
    """The layout of a tensor whose sizes are constants."""
    if real.is_contiguous() and not real.storage_offset():
        return DENSE
    return Layout(real.stride(), int(real.storage_offset()))
