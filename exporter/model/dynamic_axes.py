"""Turns `dynamic_axes`, `dynamic_shapes` and further examples into a symbolic shape for each input."""

from __future__ import annotations

import contextlib
import enum
import inspect
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, cast

import torch
from torch.export import Dim

from exporter.errors import UsageError, suggest
from exporter.model import trees
from exporter.model.flat_model import FlatModel, Request
from exporter.model.loose_inputs import SequenceInput, part_at
from shape_inference import Expr, Shape, Size, Symbol, evaluate


class Rank(enum.Enum):
    ANY = "ANY_RANK"


ANY_RANK = Rank.ANY
"""In `dynamic_shapes`, stands for an input that may have any number of axes."""

Declared = dict[int, object] | Rank
"""The dynamic axes of one input, each with its name or Dim."""
_HINT = type(Dim.AUTO)
"""The class of `Dim.AUTO`, `Dim.DYNAMIC` and `Dim.STATIC`."""


class DerivedDim(Protocol):
    """What arithmetic on a `torch.export.Dim` gives."""

    root: Dim
    fn: Callable[[Size], Size]


def flat_model(
    request: Request, dynamic_shapes: object, state: Sequence[str] | None, feed_weights: bool = False
) -> FlatModel:
    """The flat model, in which the Python ints that `dynamic_shapes` declares dynamic are inputs."""
    varying: list[trees.Path] = []
    if dynamic_shapes is not None:
        with contextlib.suppress(UsageError):  # the model with all its examples reports it, if it is an error there
            varying = varying_numbers(FlatModel(request._replace(examples=None), state, feed_weights), dynamic_shapes)
    return FlatModel(request, state, feed_weights, varying)


def input_shapes(
    model: FlatModel, dynamic_axes: object, dynamic_shapes: object, notes: list[str]
) -> tuple[list[Shape | None], dict[str, object]]:
    """A shape for each input, and the entries of `dynamic_axes` that name no input."""
    if dynamic_axes is not None and not isinstance(dynamic_axes, Mapping):
        raise UsageError("dynamic_axes must be a dict such as {'x': {0: 'batch'}}.")
    others = dict(dynamic_axes or {})
    specs = [others.pop(name, None) for name in model.input_names]
    for index, name in enumerate(model.default_names):
        specs[index] = specs[index] or others.pop(name, None)
    specs = [listed_axes(spec) for spec in specs]
    if dynamic_shapes is not None:
        nested = nested_specs(model, dynamic_shapes)
        for index, path in enumerate(model.signature.paths):
            specs[index] = nested[path] or specs[index]
    loose = {name: each for name, _, each in model.loose_inputs()}
    numbers = [name for name, path in zip(model.input_names, model.signature.paths) if path in model.signature.varying]
    declared = [
        by_axis(None if name in numbers else spec, name, loose[name].example if name in loose else example)
        for spec, name, example in zip(specs, model.input_names, model.examples[0])
    ]
    loosen(declared, model)
    for index, name in enumerate(model.input_names):
        declared[index] = widen(declared[index], name, [example[index] for example in model.examples])
    shapes = Axes(notes).resolve(model.input_names, declared, model.examples[0])
    for example in model.examples:
        sizes_of(model.input_names, shapes, example)
    dynamic = {
        path: {actual for size, actual in zip(shape or (), tensor.shape) if isinstance(size, Expr) and actual > 1}
        for path, shape, tensor in zip(model.signature.paths, shapes, model.examples[0])
    }
    if note := next(frozen_sizes(model.signature.tree, (), dynamic), None):
        notes.append(note)
    return shapes, others


def loosen(declared: list[Declared], model: FlatModel) -> None:
    """An optional or a sequence may be empty, so no other input can read a size from it: its axes are its own."""
    for name, companion, loose in model.loose_inputs():
        place = model.input_names.index(name)
        if isinstance(axes := declared[place], Rank) or len({each[place].dim() for each in model.examples}) > 1:
            raise UsageError(f"The {loose.kind} input `{name}` must have one rank.")
        if isinstance(loose, SequenceInput):
            loose.ragged |= axes.keys()
            declared[place] = {0: f"{name}_length", **{axis + 1: f"{name}_dim{axis}" for axis in loose.ragged}}
            declared[model.input_names.index(companion)] = {0: f"{name}_length"}
        else:
            declared[place] = dict.fromkeys(axes, "")


def varying_numbers(model: FlatModel, dynamic_shapes: object) -> list[trees.Path]:
    """The places of the Python ints for which `dynamic_shapes` has a Dim."""
    arguments = model.signature.by_name(*model.given)
    specs = nested_specs(model, dynamic_shapes).items()
    return [path for path, spec in specs if is_varying_number(part_at(arguments, path), spec)]


def is_varying_number(value: object, spec: object) -> bool:
    is_dynamic = isinstance(spec, Dim) or (isinstance(spec, _HINT) and spec.type != Dim.STATIC.type)
    return type(value) is int and is_dynamic


def frozen_sizes(tree: trees.Tree, path: trees.Path, dynamic: dict[trees.Path, set[int]]) -> Iterator[str]:
    """An object may count the length of its tensors, as some caches do. No derived input would show that."""
    if not isinstance(tree, trees.Branch):
        return
    sizes = {size for key in tree.children for size in dynamic.get((*path, key), ())}
    for key, child in tree.children.items():
        if path and isinstance(child, trees.Constant) and type(child.value) is int and child.value in sizes:
            yield (
                f"`{trees.dotted((*path, key))}` is fixed at {child.value} in the file. If it is the size of a dynamic "
                "axis beside it, the file is right only at that size: pass tensors and build the object in `forward`."
            )
        yield from frozen_sizes(child, (*path, key), dynamic)


def listed_axes(spec: object) -> object:
    """In `dynamic_axes` a list holds the numbers of the axes."""
    axes = [spec] if isinstance(spec, int) else spec
    if isinstance(axes, list | tuple | set | range) and all(isinstance(axis, int) for axis in axes):
        return dict.fromkeys(axes, "")
    return spec


def nested_specs(model: FlatModel, spec: object) -> dict[trees.Path, object]:
    """`dynamic_shapes` mirrors the arguments; this gives its entry for each tensor among them."""
    signature = model.signature
    if hasattr(spec, "dynamic_shapes"):  # ShapesCollection, AdditionalInputs
        spec = spec.dynamic_shapes(model.function, *model.given)
    star, stars = signature.rest(inspect.Parameter.VAR_POSITIONAL), signature.rest(inspect.Parameter.VAR_KEYWORD)
    starred = [key for key in signature.order[: signature.positional] if key not in signature.parameters.parameters]
    if isinstance(spec, list | tuple):
        keys = list(signature.by_name(*model.given))
        first = keys.index(starred[0]) if starred else 0
        if starred and len(spec) == len(keys) - len(starred) + 1 and is_list_of_specs(spec[first], len(starred)):
            spec = [*spec[:first], *spec[first], *spec[first + 1 :]]
        if len(spec) != len(keys):
            raise UsageError(f"dynamic_shapes has {len(spec)} entries, but the arguments are {keys}.")
        spec = dict(zip(keys, spec))
    if not isinstance(spec, Mapping):
        raise UsageError("dynamic_shapes must be a dict by argument name, or a tuple with an entry for each argument.")
    spec = dict(spec)
    if starred and star in spec:
        spec |= dict(zip(starred, spec.pop(star)))
    if stars in spec and stars not in signature.order:
        spec |= spec.pop(stars)
    by_input = {
        path: spec.pop(name)
        for name, path in zip(model.input_names, signature.paths)
        if name in spec and name not in signature.order
    }
    arguments = signature.by_name(*model.given)
    numbers = {path for path in signature.paths if type(part_at(arguments, path)) is int}
    return dict(spread(signature.tree, spec, (), numbers)) | by_input


def is_list_of_specs(spec: object, count: int) -> bool:
    return isinstance(spec, list | tuple) and len(spec) == count and not is_for_one_tensor(spec)


def is_for_one_tensor(spec: Iterable[object]) -> bool:
    """Whether a dict or list in `dynamic_shapes` holds the axes of a tensor rather than entries for several."""
    if isinstance(spec, Mapping) and not all(isinstance(key, int) for key in spec):
        return False
    entries = [each for each in (spec.values() if isinstance(spec, Mapping) else spec) if each is not None]
    return bool(entries) and not any(isinstance(entry, Mapping | list | tuple | Rank) for entry in entries)


def spread(
    tree: trees.Tree, spec: object, path: trees.Path, numbers: set[trees.Path]
) -> Iterator[tuple[trees.Path, object]]:
    """A tensor's entry that stands in the place of a container holds for all the tensors in it."""
    where = "dynamic_shapes" + "".join(f"[{key!r}]" for key in path)
    places = list(trees.paths(tree, path))
    holds_for_all = isinstance(spec, Mapping | list | tuple) and is_for_one_tensor(spec) and set(places) - numbers
    if isinstance(tree, trees.Constant):
        if is_varying_number(tree.value, spec):
            yield path, spec
        elif tree.value is not None and spec and spec != Dim.STATIC:
            raise UsageError(f"{where} is for {tree}, which is fixed in the file. Pass it as a tensor to let it vary.")
    elif not isinstance(tree, trees.Branch) or not isinstance(spec, Mapping | list | tuple) or holds_for_all:
        yield from ((place, spec) for place in places)
    elif isinstance(spec, Mapping):
        if unknown := [key for key in spec if key not in tree.children]:
            raise UsageError(f"{where} has {unknown[0]!r}, which is no input. {suggest(unknown[0], tree.children)}")
        for key, child in tree.children.items():
            yield from spread(child, spec.get(key), (*path, key), numbers)
    elif not issubclass(tree.kind, dict | list | tuple) and len(entries := list(tensor_specs(spec))) == len(places):
        yield from zip(places, entries)
    elif len(spec) == len(tree.children):
        yield from spread(tree, dict(zip(tree.children, spec)), path, numbers)
    else:
        raise UsageError(f"{where} has {len(spec)} entries, which does not fit {tree}.")


def tensor_specs(spec: object) -> Iterator[object]:
    if isinstance(spec, list | tuple) and not is_for_one_tensor(spec):
        for entry in spec:
            yield from tensor_specs(entry)
    else:
        yield spec


def by_axis(spec: object, name: str, example: torch.Tensor) -> Declared:
    """The dynamic axes of one input, each with its name or Dim."""
    rank = example.dim()
    if spec is None or spec is ANY_RANK:
        return spec or {}
    if isinstance(spec, list | tuple):
        if len(spec) != rank:
            raise UsageError(f"`{name}` has {rank} axes, but its dynamic shape lists {len(spec)}.")
        spec = dict(enumerate(spec))
    if not isinstance(spec, Mapping):
        raise UsageError(f"The dynamic axes of `{name}` must be a dict such as {{0: 'batch'}}, not {spec!r}.")
    declared = {}
    for axis, entry in spec.items():
        if not isinstance(axis, int) or not -rank <= axis < rank:
            raise UsageError(f"`{name}` has shape {tuple(example.shape)}, so it has no axis {axis!r} to make dynamic.")
        entry = getattr(entry, "value", entry)  # a static Dim
        if isinstance(entry, int) and entry != example.shape[axis]:
            raise UsageError(f"Axis {axis} of `{name}` is declared {entry}, but is {example.shape[axis]}.")
        is_static = isinstance(entry, int | None) or (isinstance(entry, _HINT) and entry.type == Dim.STATIC.type)
        if not is_static:
            declared[axis % rank] = entry
    return declared


def widen(declared: Declared, name: str, examples: list[torch.Tensor]) -> Declared:
    """Whatever differs between the examples is dynamic."""
    if len(dtypes := {str(example.dtype) for example in examples}) > 1:
        raise UsageError(f"`{name}` is {' and '.join(sorted(dtypes))} in the examples, but a file takes one dtype.")
    if isinstance(declared, Rank) or len({example.dim() for example in examples}) > 1:
        return ANY_RANK
    columns = zip(*(example.shape for example in examples))
    return {axis: "" for axis, sizes in enumerate(columns) if len(set(sizes)) > 1} | declared


class Axes:
    """Gives the axes of one name one symbol."""

    def __init__(self, notes: list[str]) -> None:
        self.notes = notes
        self.named: dict[str, Symbol] = {}
        self.sizes: dict[Symbol, int] = {}

    def resolve(self, names: list[str], declared: list[Declared], example: list[torch.Tensor]) -> list[Shape | None]:
        shapes: list[list[Size]] = [list(tensor.shape) for tensor in example]
        places = [(i, *item) for i, axes in enumerate(declared) if isinstance(axes, dict) for item in axes.items()]
        for index, axis, entry in sorted(places, key=lambda place: is_derived(place[2])):
            size = example[index].shape[axis]
            found = self.derived(entry)
            if found is None or evaluate(found, self.sizes) != size:
                found = self.symbol(entry, size, names[index], axis)
            shapes[index][axis] = found
        return [None if axes is ANY_RANK else tuple(shape) for axes, shape in zip(declared, shapes)]

    def derived(self, entry: object) -> Size | None:
        """`2 * Dim("n")` or "past + length" in terms of the axes that they mention, if those are declared."""
        if not is_derived(entry):
            return None
        if isinstance(entry, str):
            texts = [term.strip() for term in entry.split("+")]
            if not all(text.isdecimal() or text in self.named for text in texts):
                return None
            return sum(int(text) if text.isdecimal() else self.named[text] for text in texts)
        formula = cast(DerivedDim, entry)
        root = self.named.get(formula.root.__name__)
        return None if root is None else formula.fn(root)

    def symbol(self, entry: object, size: int, input_name: str, axis: int) -> Symbol:
        name, lower, upper = describe(entry, f"Axis {axis} of `{input_name}`")
        name = name or f"{input_name}_dim{axis}"
        if name in self.named and self.sizes[self.named[name]] != size:
            self.notes.append(
                f"The axes named {name!r} have sizes {self.sizes[self.named[name]]} and {size} in the example, "
                f"so axis {axis} of `{input_name}` is a size of its own."
            )
            name = f"{name}_{input_name}_dim{axis}"
        if name not in self.named:
            self.named[name] = Symbol(name, lower, upper)
            self.sizes[self.named[name]] = size
        return self.named[name]


def is_derived(entry: object) -> bool:
    return "+" in entry if isinstance(entry, str) else hasattr(entry, "root")


def describe(entry: object, where: str) -> tuple[str, int, float]:
    """The name and bounds of an axis, from a string, a Symbol, or a torch.export.Dim of any kind."""
    if isinstance(entry, str):
        return entry, 0, math.inf
    if isinstance(entry, Symbol):
        return entry.name, int(entry.lower), entry.upper
    if not isinstance(entry, Dim | _HINT):
        raise UsageError(f"{where} must have a name or a torch.export.Dim, not {entry!r}.")
    upper = math.inf if entry.max is None or entry.max >= sys.maxsize - 1 else int(entry.max)
    return getattr(entry, "__name__", ""), int(entry.min or 0), upper


def sizes_of(
    names: Sequence[str], shapes: Sequence[Shape | None], tensors: Sequence[torch.Tensor]
) -> dict[Symbol, int]:
    """The value of each symbol, for tensors that must fit the shapes."""
    sizes: dict[Symbol, int] = {}
    ranked = [each for each in zip(names, shapes, tensors) if each[1] is not None]
    for _, shape, tensor in ranked:
        for size, actual in zip(shape or (), tensor.shape):
            if isinstance(size, Symbol):
                sizes.setdefault(size, actual)
    for name, shape, tensor in ranked:
        assert shape is not None
        if len(shape) != tensor.dim():
            raise UsageError(f"`{name}` must have {len(shape)} axes, but has shape {tuple(tensor.shape)}.")
        for axis, (size, actual) in enumerate(zip(shape, tensor.shape)):
            if not isinstance(size, Expr):
                expected = f"fixed at {size}" if size != actual else ""
            elif size.symbols <= sizes.keys() and evaluate(size, sizes) != actual:
                expected = f"{size}, which is {evaluate(size, sizes)} by the other axes"
            else:
                expected = "" if size.lower <= actual <= size.upper else f"{size}, from {size.lower} to {size.upper}"
            if expected:
                raise UsageError(f"Axis {axis} of `{name}` has size {actual}, but is {expected}.")
    return sizes
