"""Nested inputs and outputs, taken apart into leaves and built again from fresh containers."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import sys
import types
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, MappingView, Set
from typing import Any, TypeAlias

import numpy as np
import torch

from exporter.errors import UnsupportedError
from exporter.python import objects
from exporter.tracer.proxies.sequences import SymbolicList

Path: TypeAlias = tuple[Hashable, ...]
Parts: TypeAlias = dict[Hashable, object]
"""What a container holds, by index, key or attribute name."""
Tree: TypeAlias = "Leaf | Constant | Branch"

NUMPY_NUMBERS = (np.number, np.bool_)
NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool, *NUMPY_NUMBERS)
COMPARABLE = (int, float, complex, str, bytes, enum.Enum, np.generic, torch.dtype, torch.device)


@dataclasses.dataclass(frozen=True)
class Leaf:
    """The place of a tensor or a number."""

    def __str__(self) -> str:
        return "tensor"


@dataclasses.dataclass(frozen=True, eq=False)
class Constant:
    """Anything that the file neither takes nor returns. Two that are not plain values are equal if their types are."""

    value: object

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Constant):
            return False
        if isinstance(self.value, COMPARABLE) and isinstance(other.value, COMPARABLE):
            return self.value is other.value or bool(self.value == other.value)
        return type(self.value) is type(other.value)

    def __str__(self) -> str:
        return repr(self.value) if isinstance(self.value, (*COMPARABLE, types.NoneType)) else type(self.value).__name__


@dataclasses.dataclass(frozen=True)
class Branch:
    """A container of type `kind`. `build` makes another one from new parts."""

    kind: type
    children: dict[Hashable, Tree]
    build: Callable[[Parts], object] = dataclasses.field(compare=False)

    def __str__(self) -> str:
        if issubclass(self.kind, list | tuple):
            return f"[{', '.join(map(str, self.children.values()))}]"
        return "{" + ", ".join(f"{key}: {child}" for key, child in self.children.items()) + "}"


def flatten(value: object, *, numbers: bool = False, also: Collection[Path] = ()) -> tuple[dict[Path, object], Tree]:
    """The leaves by path, and what is needed to put others in their place.

    Tensors are leaves, and so is a number or an array at a path in `also`. With `numbers` all numbers are, except for
    plain ones inside an arbitrary object, such as a cache's window size: they are settings, not results.
    """
    leaves: dict[Path, object] = {}
    entered: set[int] = set()

    def visit(item: object, path: Path, in_object: bool) -> Tree:
        expected = path in also and isinstance(item, (np.ndarray, *NUMBERS))
        if isinstance(item, torch.Tensor) or expected or (numbers and is_result(item, in_object)):
            leaves[path] = item
            return Leaf()
        if isinstance(item, np.ndarray):
            raise UnsupportedError(
                f"`{dotted(path) or 'The result'}` is a NumPy array, but only tensors can enter or leave the file. "
                "Use torch.from_numpy for inputs, and return tensors."
            )
        if numbers and not in_object and isinstance(item, Iterator | Set | MappingView):
            raise UnsupportedError(f"`{dotted(path) or 'The result'}` is a {type(item).__name__}. Return a list.")
        if id(item) in entered or (opened := open_up(item)) is None:
            return Constant(item)
        parts, build = opened
        in_object = in_object or not (isinstance(item, dict | list | tuple) or dataclasses.is_dataclass(item))
        entered.add(id(item))
        children = {key: visit(part, (*path, key), in_object) for key, part in parts.items()}
        entered.remove(id(item))
        return Branch(type_of(item), children, build)

    return leaves, visit(value, (), False)


def unflatten(tree: Tree, leaves: Iterable[object]) -> object:
    """The structure again, in fresh containers and with these leaves."""
    remaining = iter(leaves)

    def visit(part: Tree) -> object:
        if isinstance(part, Branch):
            return part.build({key: visit(child) for key, child in part.children.items()})
        return part.value if isinstance(part, Constant) else next(remaining)

    return visit(tree)


def paths(tree: Tree, prefix: Path = ()) -> Iterator[Path]:
    """The path of each leaf, in order."""
    if isinstance(tree, Leaf):
        yield prefix
    elif isinstance(tree, Branch):
        for key, child in tree.children.items():
            yield from paths(child, (*prefix, key))


def first_difference(expected: Tree, found: Tree, path: Path = ()) -> tuple[Path, Tree, Tree]:
    """The innermost place where two unequal trees differ."""
    if isinstance(expected, Branch) and isinstance(found, Branch) and expected.children.keys() == found.children.keys():
        for key, child in expected.children.items():
            if child != found.children[key]:
                return first_difference(child, found.children[key], (*path, key))
    return path, expected, found


def constants(tree: Tree, prefix: Path = ()) -> Iterator[tuple[Path, object]]:
    """Each constant's path and value."""
    if isinstance(tree, Constant):
        yield prefix, tree.value
    elif isinstance(tree, Branch):
        for key, child in tree.children.items():
            yield from constants(child, (*prefix, key))


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def is_result(item: object, in_object: bool) -> bool:
    """Whether this is a number that becomes an output."""
    if not isinstance(item, NUMBERS) or isinstance(item, enum.Enum):
        return False
    return not in_object or not issubclass(type(item), int | float | np.generic)


def type_of(item: object) -> type:
    """For a list of the tracer's, the type that it stands for."""
    return item.eager_type if isinstance(item, SymbolicList) else type(item)


def open_up(item: object) -> tuple[Parts, Callable[[Parts], object]] | None:
    """The parts of a container and a function that makes one like it, or None if it is no container."""
    kind: Any = type_of(item)
    if isinstance(item, collections.deque):
        longest = item.maxlen
        return dict(enumerate(item)), lambda parts: kind(parts.values(), longest)
    if isinstance(item, tuple) and hasattr(item, "_fields") and hasattr(kind, "_make"):
        return dict(zip(item._fields, item)), lambda parts: kind._make(parts.values())
    if isinstance(item, list | tuple):
        return dict(enumerate(item)), lambda parts: kind(list(parts.values()))
    if isinstance(item, collections.defaultdict):
        return dict(item), functools.partial(kind, item.default_factory)
    if isinstance(item, dict):
        return dict(item.items()), functools.partial(build_dict, kind)
    if is_plain_object(item) and (attributes := objects.attributes(item)):
        return dict(attributes.items()), functools.partial(build_object, kind)
    return None


def is_plain_object(item: object) -> bool:
    """Whether its attributes are all there is to it, which is not so of a logger, a function or a module."""
    if isinstance(item, types.SimpleNamespace):
        return True
    package = type(item).__module__.partition(".")[0]
    if package in sys.stdlib_module_names or isinstance(item, type | enum.Enum | torch.nn.Module):
        return False
    return objects.compiled_base(type(item)) is None


def build_dict(kind: type[Parts], parts: Parts) -> Parts:
    built = kind.__new__(kind)
    for key, part in parts.items():
        built[key] = part
    return built


def build_object(kind: type, parts: Parts) -> object:
    built = kind() if kind is types.SimpleNamespace else object.__new__(kind)
    objects.set_attributes(built, {str(name): part for name, part in parts.items()})
    return built
