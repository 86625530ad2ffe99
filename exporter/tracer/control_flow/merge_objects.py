"""Walks two versions of some Python state side by side, combining the tensors and numbers in which they differ."""

from __future__ import annotations

import collections
import copy
import types
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import torch

from exporter.errors import UnsupportedError
from exporter.python import holders, objects
from exporter.python.holders import ABSENT, Frozen, Holder
from exporter.tracer.core.context import current
from exporter.tracer.core.retrace import Site
from exporter.tracer.core.slots import OnConflict
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.holder import TensorHolder
from exporter.tracer.proxies.sequences import ListCopy, SymbolicList
from exporter.tracer.proxies.tensor import TracedTensor
from shape_inference import algebra

Combine = Callable[[Any, Any], object]
_PLAIN = (str, bytes, bool, complex, range, frozenset, set, torch.dtype, torch.device, types.MethodType)
_TRANSPARENT: tuple[type | None, ...] = (
    None,
    list,
    dict,
    collections.OrderedDict,
    collections.defaultdict,
    types.SimpleNamespace,
)
"""The compiled base classes of objects whose items and attributes are all there is to them."""


class Conflict(UnsupportedError):
    """The two versions differ in a way that no graph can express."""

    def __init__(self, why: str, grown: bool = False) -> None:
        super().__init__(why)
        self.grown = grown
        """Whether they are lists of different lengths."""


class Copying(NamedTuple):
    """Lets a shared list be merged as a `ListCopy`, unless its id is among those that the sides have `changed`."""

    site: Site
    changed: Container[int]


def is_leaf(x: object) -> bool:
    return isinstance(x, torch.Tensor | int | float)


def holder_in(x: object) -> Holder | None:
    """Where a container keeps its items, if it can be written."""
    if isinstance(x, list | dict | collections.deque) and not isinstance(x, SymbolicList):
        return x
    return None if is_leaf(x) or isinstance(x, TensorHolder) or not hasattr(x, "__dict__") else vars(x)


class ObjectMerger:
    """Builds one version of some objects out of two.

    `combine` gets each pair of leaves, one of which may be `ABSENT`. `is_shared` objects must not be copied.
    With `share_leaves`, a pair that stands in several places is combined once. `on_conflict` is called if the model
    later tells a merged object from its versions.
    """

    def __init__(
        self,
        combine: Combine,
        is_shared: Callable[[object], bool],
        on_conflict: OnConflict | None,
        share_leaves: bool,
        copying: Copying | None = None,
    ) -> None:
        self._copying = copying
        self._on_conflict = on_conflict
        self._combine = combine
        self._is_shared = is_shared
        self._share_leaves = share_leaves
        self._done: dict[tuple[int, int], tuple[object, object, object]] = {}
        self._partners: dict[tuple[int, int], int] = {}

    def contents(self, holder: object, a: Any, b: Any) -> Any:
        """The contents to give a holder that has `a` in one version and `b` in the other."""
        if isinstance(a, Frozen):
            if a != b:
                raise Conflict(f"the state of {a.what} differs")
            return a
        if type(holder) is types.CellType and (a[0] is ABSENT) != (b[0] is ABSENT) and _may_be_tested(holder):
            raise Conflict("a variable is not always bound")
        if isinstance(a, dict):
            if any(map(_varies, (*a, *b))):
                raise Conflict("a dict has a key that varies")
            if list(a) != list(b):
                raise Conflict(f"the keys or attributes {sorted(map(str, a.keys() ^ b.keys()))} are not always there")
            return {key: self.objects(a[key], b[key]) for key in a}
        if isinstance(a, set):
            return self.objects(a, b)
        if len(a) != len(b):
            raise Conflict(f"a {type(holder).__name__} has {len(a)} or {len(b)} items", type(holder) in (list, tuple))
        return [self.objects(x, y) for x, y in zip(a, b)]

    def objects(self, a: object, b: object) -> object:
        if a is b:
            return a
        if is_leaf(a) or is_leaf(b):
            if not self._share_leaves:
                return self._leaves(a, b)
        elif a is not ABSENT and b is not ABSENT and _kind(a) is not _kind(b):
            raise _differ(a, b)
        key = (id(a), id(b))
        if key not in self._done:
            merged = (self._leaves if is_leaf(a) or is_leaf(b) else self._structures)(a, b)
            self._done[key] = merged, a, b
            if self._on_conflict and not is_leaf(merged) and merged is not a and merged is not b:
                for each in (merged, a, b):
                    current().copies.note_remade(each, self._on_conflict)
        return self._done[key][0]

    def _leaves(self, a: object, b: object) -> object:
        if a is ABSENT or b is ABSENT:
            present = b if a is ABSENT else a
            if isinstance(present, torch.Tensor):
                return _with_attributes(self._combine(a, b), present)
            return present if type(present) is bool else self._combine(a, b)
        if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
            if not holders.same(vars(a), vars(b)):
                raise Conflict("a tensor has other attributes on each side")
            if (_is_of_subclass(a) or _is_of_subclass(b)) and type(a) is not type(b):
                raise Conflict("a tensor has another class on each side")
            return _watching_attributes(_with_attributes(self._combine(a, b), a), a, b)
        if not is_leaf(a) or not is_leaf(b) or numbers.eager_type(a) is not numbers.eager_type(b):
            raise _differ(a, b)
        if not numbers.is_symbolic(a) and not numbers.is_symbolic(b) and repr(a) == repr(b):
            return a
        return self._combine(a, b)

    def _structures(self, a: Any, b: Any) -> object:
        model = b if a is ABSENT else a
        one_sided = a is ABSENT or b is ABSENT

        def pair(get: Callable[[Any], Any]) -> tuple[Any, Any]:
            if not one_sided:
                return get(a), get(b)
            present = get(model)
            absent = dict.fromkeys(present, ABSENT) if isinstance(present, dict) else [ABSENT] * len(present)
            return (absent, present) if a is ABSENT else (present, absent)

        if isinstance(model, TensorHolder):
            return type(model)(self.contents(model, *pair(lambda each: [each.tensor]))[0])
        if not one_sided and (copied := self._list_copy(a, b)) is not None:
            return copied
        if isinstance(model, tuple):
            items = self.contents(model, *pair(list))
            return type(model)._make(items) if hasattr(model, "_make") else type(model)(items)
        if isinstance(model, slice):
            return slice(*self.contents(model, *pair(lambda s: [s.start, s.stop, s.step])))
        has_attributes = not callable(model) and (hasattr(model, "__dict__") or bool(objects.slots(type(model))))
        if (
            isinstance(model, _PLAIN)
            or self._is_shared(a)
            or self._is_shared(b)
            or objects.compiled_base(type(model)) not in _TRANSPARENT
            or not (has_attributes or isinstance(model, list | dict))
        ):
            if one_sided or (isinstance(model, _PLAIN) and a == b):
                return model
            raise _differ(a, b)
        for side, (own, partner) in enumerate(((a, b), (b, a))):
            if own is not ABSENT and self._partners.setdefault((side, id(own)), id(partner)) != id(partner):
                raise Conflict(f"two names refer to one {type(model).__name__} on one side only")
        is_rebuilt = isinstance(model, dict) and type(model) is not collections.defaultdict
        merged = model.__new__(type(model)) if is_rebuilt else copy.copy(model)
        if merged is model:  # there is only one of it, as of an enum's member, so it must not be written
            if one_sided:
                return model
            raise _differ(a, b)
        self._done[id(a), id(b)] = merged, a, b
        if isinstance(model, list | dict) and not isinstance(model, SymbolicList):
            holders.fill(merged, self.contents(model, *pair(holders.contents)))
        if has_attributes:
            objects.set_attributes(merged, self.contents(model, *pair(objects.attributes)))
        if (holder := holder_in(merged)) is not None:
            current().copies.pass_on(holder, holder_in(a), holder_in(b))
        return merged

    def _list_copy(self, a: Any, b: Any) -> ListCopy | None:
        """Of two lists of which one is such a copy, or is shared."""
        copies = [each for each in (a, b) if type(each) is ListCopy]
        shared = [each for each in (a, b) if type(each) is list and self._is_shared(each)]
        if not copies and not shared:
            return None
        if shared and (self._copying is None or any(id(each) in self._copying.changed for each in shared)):
            raise _differ(a, b)
        originals = [(each, tuple(each)) for each in (a, b) if type(each) is list]
        first, second = (each.items if type(each) is ListCopy else each for each in (a, b))
        if len(first) != len(second):
            raise _differ(a, b)
        items = list(map(self.objects, first, second))
        sources = [*(pair for each in copies for pair in each.sources), *originals]
        return ListCopy(items, sources, copies[0].place if self._copying is None else self._copying.site)


def _may_be_tested(variable: types.CellType) -> bool:
    """Whether the model may catch the error that reading it raises while it is unbound."""
    ctx = current()
    return id(variable) in ctx.conditions.tested_variables or ctx.catching.has_clause_for(UnboundLocalError)


def _varies(key: object) -> bool:
    """Whether it holds a number that only the path which stored it knew, and which so has no hash here."""
    if isinstance(key, tuple):
        return any(map(_varies, key))
    if not numbers.is_symbolic(key):
        return False
    lower, upper = current().recorder.facts.bounds(algebra.to_int(numbers.expression(key)))
    return lower != upper


def _kind(x: object) -> type:
    return list if type(x) is ListCopy else type(x)


def _is_of_subclass(x: torch.Tensor) -> bool:
    return x.__class__ not in (torch.Tensor, torch.nn.Parameter)


def _with_attributes(merged: object, source: torch.Tensor) -> object:
    if isinstance(merged, torch.Tensor) and merged is not source:
        if _is_of_subclass(source):
            if not isinstance(source, TracedTensor) or not isinstance(merged, TracedTensor):
                raise Conflict(f"a tensor is a {source.__class__.__name__} that the model holds")
            merged.become(type(source))
        vars(merged).update(vars(source))
    return merged


def _watching_attributes(merged: object, *sources: torch.Tensor) -> object:
    """An attribute that is later set on one of them may be meant for the others too."""
    if type(merged) is TracedTensor and (twin := merged.slot.twin) and all(merged is not each for each in sources):
        for each in (merged, *sources):
            current().copies.watch(vars(each), twin.on_conflict)
    return merged


def _describe(x: object) -> str:
    if isinstance(x, torch.Tensor):
        return "a tensor"
    name = x.__class__.__name__
    return repr(x) if type(x) in (bool, str, type(None)) else f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"


def _differ(a: object, b: object) -> Conflict:
    first, second = _describe(a), _describe(b)
    if first == second:
        return Conflict(f"a variable holds another {first.rpartition(' ')[2]} on each side")
    return Conflict(f"a value is {first} or {second}")
