"""Views of the state that compiled code keeps: in arrays, iterators, generators and whatever can be pickled."""

from __future__ import annotations

import array
import contextlib
import functools
import gc
import io
import itertools
import operator
import os
import random
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy
import torch

from exporter.python import frames
from exporter.python.holders import Frozen, View
from exporter.python.objects import ATOMS

_DEEPEST_STATE = 16
GLOBAL_GENERATORS = (random.random.__self__, numpy.random.random.__self__)  # type: ignore[attr-defined]


def describe(item: object) -> str:
    kind = type(item)
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"


class Array(View):
    """The elements of a NumPy array of numbers."""

    def __init__(self, owner: numpy.ndarray) -> None:
        self.owner = owner

    def get(self) -> Frozen:
        plain = numpy.asarray(self.owner)
        return Frozen((plain.shape, plain.dtype, plain.tobytes()), "a NumPy array")

    def put(self, new: Any) -> None:
        shape, dtype, data = new.key
        plain = numpy.asarray(self.owner)
        if (plain.shape, plain.dtype) == (shape, dtype) and plain.flags.writeable:
            plain[...] = numpy.frombuffer(data, dtype).reshape(shape)


class ObjectArray(View):
    """The items of a NumPy array of objects."""

    def __init__(self, owner: numpy.ndarray) -> None:
        self.owner = owner

    def get(self) -> list[object]:
        return list(self.owner.flat)

    def put(self, new: list[object]) -> None:
        for index, item in zip(numpy.ndindex(self.owner.shape), new):
            self.owner[index] = item


class Buffer(View):
    """A `bytearray` or an `array.array`."""

    def __init__(self, owner: bytearray | array.array[Any]) -> None:
        self.owner = owner

    def get(self) -> Frozen:
        return Frozen(bytes(self.owner), f"a {describe(self.owner)}")

    def put(self, new: Any) -> None:
        if isinstance(self.owner, bytearray):
            self.owner[:] = new.key
        else:
            self.owner[:] = array.array(self.owner.typecode, new.key)


class GradientFlags(View):
    """The `requires_grad` of some tensors, and the `grad` of the leaves among them."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self._tensors = tensors

    def get(self) -> Frozen:
        flags = list(map(operator.attrgetter("requires_grad"), self._tensors))
        leaves = filter(operator.attrgetter("is_leaf"), self._tensors)
        grads = {id(leaf): leaf.grad for leaf in leaves if leaf.grad is not None}
        key = flags, {leaf: id(grad) for leaf, grad in grads.items()}
        return Frozen(key, "requires_grad or grad", grads, list(grads.values()))

    def put(self, new: Any) -> None:
        for tensor, flag in zip(self._tensors, new.key[0]):
            if tensor.is_leaf and tensor.requires_grad != flag:
                tensor.requires_grad = flag
            if tensor.is_leaf and tensor.grad is not new.saved.get(id(tensor)):
                tensor.grad = new.saved.get(id(tensor))


class GeneratorFrame(View):
    """Where a generator stands, and its variables. Neither can be put back."""

    def __init__(self, owner: types.GeneratorType[object, None, None]) -> None:
        self.owner = owner

    def get(self) -> Frozen:
        frame = self.owner.gi_frame
        if frame is None or self.owner.gi_running:
            return Frozen(frame, "a generator")
        held = gc.get_referents(self.owner)
        return Frozen((frame.f_lasti, *map(id, held)), "a generator", held=held)

    def put(self, new: Frozen) -> None:
        pass


class Opaque(View):
    """A compiled object that cannot be pickled, as far as the garbage collector sees it. It cannot be put back."""

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def get(self) -> Frozen:
        """Its lists are its own business: were they restored, its hidden fields would no longer fit them."""
        parts = gc.get_referents(self.owner)
        held = [item for part in parts for item in (part if type(part) is list else [part])]
        return Frozen(list(map(id, held)), f"a {describe(self.owner)}", held=held)

    def put(self, new: Frozen) -> None:
        pass


class Hidden(View):
    """The fields of a compiled object that cannot be pickled. They count as changed whenever they are looked at."""

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def get(self) -> Frozen:
        return Frozen(object(), f"a {describe(self.owner)}")

    def put(self, new: Frozen) -> None:
        pass


class Status(View):
    """What the text of a lock, a future or the like tells of it. It cannot be put back."""

    def __init__(self, owner: object) -> None:
        self.owner = owner

    def get(self) -> Frozen:
        return Frozen(repr(self.owner), f"a {describe(self.owner)}")

    def put(self, new: Frozen) -> None:
        pass


class DefaultDtype(View):
    """The one setting of PyTorch's that changes results, and that no context manager scopes."""

    def get(self) -> list[object]:
        return [torch.get_default_dtype()]

    def put(self, new: list[torch.dtype]) -> None:
        torch.set_default_dtype(new[0])


class Environment(View):
    """The variables in `os.environ`."""

    table = vars(os.environ)["_data"]

    def get(self) -> Frozen:
        return Frozen(dict(os.environ), "the environment")

    def put(self, new: Any) -> None:
        for name in os.environ.keys() - new.key.keys():
            del os.environ[name]
        os.environ.update(new.key.items() - os.environ.items())


class ReadPosition(View):
    """How far a file has been read."""

    def __init__(self, owner: io.IOBase) -> None:
        self.owner = owner

    def get(self) -> Frozen:
        what = "a file that is being read"
        try:
            position = None if self.owner.closed else self.owner.tell()
        except OSError:  # text files do not tell while they are iterated over
            return Frozen(object(), what)
        return Frozen(position, what, position)

    def put(self, new: Frozen) -> None:
        if new.saved is not None and not self.owner.closed:
            self.owner.seek(new.saved)


class Recipe(NamedTuple):
    """How the pickling protocol would make an object again."""

    make: Any
    args: tuple[object, ...]
    state: object = None


def recipe(item: object) -> Recipe | None:
    """None if the object cannot be pickled, or only by its name."""
    if type(item) is itertools.count:  # Python 3.14 pickles nothing from itertools
        return _count_recipe(item)
    try:
        with _without_deprecation(item):
            reduced = item.__reduce_ex__(4)
    except Exception:
        return None
    return None if isinstance(reduced, str) else Recipe(*reduced[:3])


@contextlib.contextmanager
def _without_deprecation(item: object) -> Iterator[None]:
    if type(item).__module__ == "itertools":
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            yield
    else:
        yield


def _count_recipe(counter: itertools.count[Any]) -> Recipe:
    """A counter refers to its step, and to its value unless that is a small integer, which its text gives."""
    numbers = [each for each in gc.get_referents(counter) if each is not itertools.count]
    if len(numbers) == 1:
        numbers.insert(0, int(repr(counter).removeprefix("count(").removesuffix(")")))
    return Recipe(itertools.count, tuple(numbers))


class Pickled(View):
    """The state of a compiled object, as the pickling protocol shows it. `__setstate__` puts it back.

    An iterator that shows nothing counts as changed whenever it is looked at.
    """

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def get(self) -> Frozen:
        owner = self.owner
        held, made, what = gc.get_referents(owner), recipe(owner), f"a {describe(owner)}"
        if made is None:
            return Frozen(object(), what, held=held)
        own = set(map(id, held))
        return Frozen((_by_value(made.args, own), _by_value(made.state, own)), what, made.state, held)

    def put(self, new: Frozen) -> None:
        if new.saved is not None and hasattr(self.owner, "__setstate__"):
            with _without_deprecation(self.owner):
                self.owner.__setstate__(new.saved)


class GlobalGenerator(Pickled):
    """Python's or NumPy's. Draws from it are seen but not taken back, since other threads draw from it too."""

    def get(self) -> Frozen:
        return Frozen(_by_value(self.owner, set()), "a global generator of random numbers")

    def put(self, new: Frozen) -> None:
        pass


def _by_value(item: Any, own: set[int], depth: int = 0) -> object:
    """Something that compares as the item's value does. Objects with their ids in `own` are watched on their own."""
    kind = type(item)
    if kind is float:
        return repr(item)
    if kind in ATOMS:
        return item
    if id(item) in own or frames.is_our_module(kind.__module__):  # a proxy has no value to read
        return id(item)
    if callable(item) or depth > _DEEPEST_STATE:
        return kind
    if isinstance(item, torch.Tensor | numpy.ndarray):
        return item.shape, numpy.asarray(item).tobytes()
    inner = functools.partial(_by_value, own=own, depth=depth + 1)
    if isinstance(item, dict):
        return list(map(inner, item.items()))
    if isinstance(item, tuple | list | set):
        return tuple(item) if set(map(type, item)) <= {int, str} else tuple(map(inner, item))
    made = recipe(item)
    return kind if made is None else (inner(made.args), inner(made.state))
