"""Dicts with a size for a key. No hash fits a size that varies, so it is compared with each key in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any, NoReturn

from exporter.python import holders
from exporter.python.holders import ABSENT
from exporter.tracer.core.context import Context, active, current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.text import Text
from shape_inference import Truth, algebra

Entry = tuple[object, object]
_METHODS = ("get", "setdefault")
_MOST_CANDIDATES = 12
"""Each key that a size may equal is a branch inside the last."""


def _holds_size(key: object) -> bool:
    return any(map(_holds_size, key)) if isinstance(key, tuple) else numbers.is_symbolic(key)


@acts_for_model
def _equal(a: Any, b: Any) -> Truth:
    """Whether they are the same key."""
    if all(isinstance(x, tuple) and type(x).__eq__ is tuple.__eq__ for x in (a, b)):
        return len(a) == len(b) and algebra.all_of(*map(_equal, a, b))
    if all(numbers.eager_type(x) is int for x in (a, b)):
        return algebra.eq(numbers.expression(a), numbers.expression(b))
    if any(isinstance(x, int) and not isinstance(y, Number) for x, y in ((a, b), (b, a))):
        return False
    return a is b or (hash(a) == hash(b) and bool(a == b))


def _candidates(entries: Iterable[Entry], key: object) -> list[tuple[Truth, object]]:
    """The values that the key may have, each with its condition."""
    settle = current().recorder.facts.settle
    found = ((_equal(key, other), value) for other, value in entries)
    return [(condition, value) for condition, value in found if settle(condition) is not False]


class _Table:
    """Looks up keys in a plain dict."""

    def __init__(self, plain: dict[Any, object]) -> None:
        self.plain = plain

    @acts_for_model
    def find(self, key: object) -> object:
        if type(key) is Text:
            key.expect_among(self.plain)
        if _holds_size(key) and len(found := _candidates(self.plain.items(), key)) <= _MOST_CANDIDATES:
            return next((value for condition, value in found if current().conditions.decide(condition)), ABSENT)
        return self.plain.get(key, ABSENT)

    def __contains__(self, key: object) -> bool:
        return self.find(key) is not ABSENT

    @acts_for_model
    def __getitem__(self, key: object) -> object:
        if (value := self.find(key)) is ABSENT:
            raise KeyError(key)
        return value

    def get(self, key: object, default: object = None, /) -> object:
        return default if (value := self.find(key)) is ABSENT else value

    def setdefault(self, key: object, default: object = None, /) -> object:
        if (value := self.find(key)) is ABSENT:
            self[key] = value = default
        return value

    @acts_for_model
    def __setitem__(self, key: object, value: object) -> None:
        ctx, plain = current(), self.plain
        if id(plain) in ctx.plan.caches:  # it has a name that the stand-in did not get
            _give_up(plain)
        may_be_cache = _holds_size(key) and plain in ctx.session.snapshot and _site(plain) not in ctx.plan.plain_lines
        if may_be_cache and ctx.session.snapshot.follow_all().is_only_in_holders(plain):
            ctx.plan.caches[id(plain)] = plain
            ctx.retracer.now("a cache with sizes for keys needs a stand-in")
        plain[key] = value


class Cache(_Table):
    """Stands for one of the model's dicts in which it stores under a size. The dict itself stays as it is.

    A hit adds an entry just as a miss does, so that the two sides of `if key not in cache` merge.
    """

    __class__ = property(lambda self: numbers.class_for_caller(dict, Cache))
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, plain: dict[Any, object]) -> None:
        super().__init__(plain)
        self.entries: list[Entry] = list(plain.items())
        """The last one for a key counts."""

    def find(self, key: object) -> object:
        if type(self.entries) is not list:  # it grows in a loop
            _give_up(self.plain)
        ctx, found = current(), _candidates(reversed(self.entries), key)
        if found and ctx.recorder.facts.settle(found[0][0]):
            return found[0][1]
        for condition, value in found:
            if ctx.conditions.decide(condition):
                self[key] = value
                return value
        return ABSENT

    def __setitem__(self, key: object, value: object) -> None:
        self.entries.append((key, value))

    def __getattr__(self, name: str) -> NoReturn:
        getattr(dict, name)
        _give_up(self.plain)


def _needs_real_dict(cache: Cache, *_: object) -> NoReturn:
    _give_up(cache.plain)


for _name in "len iter reversed delitem eq ne or ror ior repr reduce_ex".split():  # noqa: SIM905
    setattr(Cache, f"__{_name}__", _needs_real_dict)


def _site(plain: dict[Any, object]) -> tuple[str, int]:
    return "dict", id(plain)


def _give_up(plain: dict[Any, object]) -> NoReturn:
    ctx = current()
    ctx.plan.caches.pop(id(plain), None)
    ctx.plan.plain_lines.add(_site(plain))
    ctx.retracer.now("a dict with sizes for keys is used as more than a cache")


def searched(container: Any) -> Any:
    """What rewritten code subscripts, or asks with `in`, in place of `container`."""
    return _Table(container) if type(container) is dict and active.context is not None else container


def method(function: Callable[..., object]) -> Callable[..., object] | None:
    """Our version of a compiled function, if it is a dict's bound `get` or `setdefault`."""
    owner = function.__self__  # type: ignore[attr-defined]
    return (
        getattr(searched(owner), function.__name__) if type(owner) is dict and function.__name__ in _METHODS else None
    )


def stand_in_for_caches(ctx: Context) -> None:
    """Called as the model starts. Restoring its snapshot puts the dicts back."""
    stand_ins: dict[int, object] = {key: Cache(plain) for key, plain in ctx.plan.caches.items()}
    for holder in ctx.session.snapshot.holders_of(stand_ins.keys()) if stand_ins else ():
        holders.replace(holder, stand_ins)
