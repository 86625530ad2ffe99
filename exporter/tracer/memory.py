"""Which tensors share memory, so that a write to one becomes new values for all.

No real tensor is ever written. A write gives its target a new value and scatters it into the tensor that the target
views; other views notice that their base has moved on when they are next read.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Value
from shape_inference import Truth, layouts
from shape_inference.strides import Layout

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer

clock = itertools.count()
DENSE = Layout(())
"""Stands for the contiguous layout of whatever shape, which is seldom needed in full."""


class Content(NamedTuple):
    value: Value
    real: Any
    seen: Value | None = None
    """For a view, the value that its base had when this was derived."""
    stale: Callable[[], NoReturn] | None = None
    """Set when memory that may or may not be this tensor's was written; called if the tensor is read again."""


class Link(NamedTuple):
    """How a tensor views another. Both functions take and give slots: `view(base)`, `scatter(base, new view)`."""

    base: Slot
    view: Callable[[Slot], Slot]
    scatter: Callable[[Slot, Slot], Slot]
    condition: Truth | None = True
    """When it really is a view rather than a copy; None if that cannot be told."""


class Slot:
    """What a traced tensor currently is."""

    __slots__ = ("__weakref__", "born", "held", "layout", "link", "rivals")

    def __init__(self, held: Content, layout: Layout | None = DENSE, link: Link | None = None) -> None:
        self.held = held
        self.layout = layout
        self.link = link
        self.born = next(clock)
        self.rivals: weakref.WeakKeyDictionary[Slot, Callable[[], NoReturn]] | None = None

    def owners(self) -> Iterator[Slot]:
        """The slots whose memory this one may be using."""
        slot = self
        while slot.link is not None:
            if slot.link.condition is not True:
                yield slot
            slot = slot.link.base
        yield slot


def entangle(slot: Slot, others: list[Slot], on_conflict: Callable[[], NoReturn]) -> None:
    """Note that `slot` shares memory with `others` on some paths only."""
    for owner in [owner for other in others for owner in other.owners()]:
        for rival in (owner, *(owner.rivals or ())):
            make_rivals(slot, rival, on_conflict)


def make_rivals(first: Slot, second: Slot, on_conflict: Callable[[], NoReturn]) -> bool:
    """Returns whether that is news."""
    if first is second or second in (first.rivals or ()):
        return False
    for a, b in ((first, second), (second, first)):
        a.rivals = weakref.WeakKeyDictionary() if a.rivals is None else a.rivals
        a.rivals[b] = on_conflict
    return True


class Journal(NamedTuple):
    """What the holders that are older than a region held when it began."""

    born: int
    undo: dict[Any, Any]


class Memory:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._recorder = tracer.recorder
        self.journals: list[Journal] = []
        self.captures: list[dict[Value, Any]] = []
        """For each loop being traced, the real tensors that its body has read."""
        self.written = False
        self.watched: weakref.WeakKeyDictionary[Slot, torch.Tensor] = weakref.WeakKeyDictionary()
        """Constants that share memory with a NumPy array, which may be written behind our back."""

    def put(self, holder: Any, held: Any) -> None:
        """Change what a slot holds, or which slot a tensor holds, so that a replay can undo it."""
        self.written = True
        born = holder.born if isinstance(holder, Slot) else holder.held.born
        if self.journals and born < self.journals[-1].born:
            self.journals[-1].undo.setdefault(holder, holder.held)
        holder.held = held

    def read(self, slot: Slot) -> Content:
        """The slot's current value, with a real tensor of the sizes that it has on this path."""
        recorder = self._recorder
        if self.written and slot.link is not None:
            self._refresh(slot, slot.link)
        if self.watched and slot in self.watched:
            self._follow_array(slot)
        content = slot.held
        value = content.value
        if content.stale:
            content.stale()
        if value.node is not None and value.node not in recorder.visible:
            content = self._adopt(content)
        for captured in self.captures:
            captured.setdefault(value, content.real)
        if not recorder.genuine:
            content = content._replace(real=recorder.fitted(content.value, content.real))
        if value.shape is None and not value.is_list:
            lower, upper = recorder.facts.bounds(value.rank)
            if lower == upper == content.real.dim():
                content = content._replace(value=recorder.ranked(value, content.real, int(lower)))
                for captured in self.captures:
                    captured.setdefault(content.value, content.real)
        return content

    def _adopt(self, content: Content) -> Content:
        if self._recorder.is_fixed(content.value):
            return Content(self._recorder.constant(content.real, content.value), content.real)
        raise UnsupportedError(
            f"{self._recorder.origin()} uses a tensor that was computed on another path and kept where it cannot be "
            "reset, such as an lru_cache or a library's global. Keep it in an attribute of the module instead."
        )

    def _follow_array(self, slot: Slot) -> None:
        array = self.watched[slot]
        if not torch.equal(array, slot.held.real):
            real = array.clone()
            slot.held = Content(self._recorder.constant(real), real)
            self.written = True

    def _refresh(self, slot: Slot, link: Link) -> None:
        base = self.read(link.base)
        if link.base.held.value is slot.held.seen:
            return
        if link.condition is None:
            self._refuse_unknown_alias()
        fresh = self._either(link, link.view(self.copy_of(link.base, base)), Slot(slot.held._replace(seen=None)))
        self.put(slot, self.read(fresh)._replace(seen=link.base.held.value))

    def _either(self, link: Link, if_view: Slot, if_copy: Slot) -> Slot:
        known = self._recorder.facts.settle(link.condition)  # type: ignore[arg-type]
        if known is not None:
            return if_view if known else if_copy
        call = self._tracer.call
        test = call(torch.ops.aten.scalar_tensor.default, link.condition, torch.bool, None, if_view.held.real.device)
        return call(torch.ops.aten.where.self, test, if_view, if_copy)

    def copy_of(self, slot: Slot, content: Content | None = None) -> Slot:
        """A slot with the same value and layout that later writes do not reach."""
        value, real, *_ = content or self.read(slot)
        return Slot(Content(value, real), slot.layout)

    def write(self, slot: Slot, source: Slot) -> None:
        value, real, *_ = self.read(source)
        old, link = slot.held.real, slot.link
        if (
            real.stride() != old.stride()
            and real.shape == old.shape
            and not (real.is_contiguous() and old.is_contiguous())
        ):
            real = torch.empty_like(old).copy_(real)
        self.watched.pop(slot, None)
        for rival, on_conflict in list((slot.rivals or {}).items()):
            self.put(rival, rival.held._replace(stale=on_conflict))
        if link is not None and link.condition is None:
            for owner in link.base.owners():
                self.put(owner, owner.held._replace(stale=self._refuse_unknown_alias))
            slot.link = link = None
        elif link is not None:
            base = self.copy_of(link.base)
            self.write(link.base, self._either(link, link.scatter(base, Slot(Content(value, real))), base))
        self.put(slot, Content(value, real, link and link.base.held.value))

    def _refuse_unknown_alias(self) -> NoReturn:
        raise UnsupportedError(
            f"{self._recorder.origin()} reads a tensor after a write to another that may share its memory, depending "
            "on strides that are not known. Call .clone() before the write, or .view() in place of .reshape()."
        )

    def layout(self, slot: Slot) -> Layout | None:
        shape = slot.held.value.shape
        return None if shape is None else layouts.dense(shape) if slot.layout is DENSE else slot.layout
