"""How a model's nested arguments and results correspond to the file's flat, named inputs and outputs."""

from __future__ import annotations

import collections
import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

import torch

from exporter import torchscript
from exporter.errors import UsageError
from exporter.model import trees
from exporter.model.fixed import Fixed
from exporter.model.loose_inputs import Loose, find_loose, part_at, with_part
from exporter.model.trees import Path
from exporter.python.untraced import untraced
from shape_inference import Shape, TensorType

POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Port(NamedTuple):
    """An input or output of the file. A shape of None is an unknown rank."""

    name: str
    dtype: torch.dtype
    shape: Shape | None
    kind: str = "tensor"
    """Or "optional" or "sequence", of tensors of this type."""

    def __str__(self) -> str:
        prefix = "" if self.kind == "tensor" else f"{self.kind} of "
        return f"{self.name}: {prefix}{TensorType(self.dtype, self.shape)}"


class Signature:
    """The arguments of a function as one example fills them. It holds neither the function nor a tensor."""

    def __init__(
        self,
        function: Callable[..., object],
        args: object,
        kwargs: Mapping[str, object] | None,
        names: list[str],
        spare: int,
        others: Sequence[object] = (),
        varying: Collection[Path] = (),
    ) -> None:
        """`names` are the user's for the inputs, of which the last `spare` may be for others than the arguments.

        `others` are further examples, and `varying` the places of Python numbers that the file is to take.
        """
        self.parameters = parameters_of(function)
        args, kwargs = self.split(args, kwargs)
        self.positional, self.varying = len(args), set(varying)
        arguments = self.by_name(args, kwargs)
        self.loose = self._find_loose([arguments, *(self.by_name(*self.split(each, None)) for each in others)])
        kwargs |= {str(path[0]): None for path in self.loose if path[0] not in arguments}
        arguments, _ = self._encoded(self.by_name(args, kwargs))
        if all(key in names for key in kwargs if trees.flatten(arguments[key])[0]):
            self.order = [*list(arguments)[: len(args)], *in_order(kwargs, names)]
        else:
            self.order = list(arguments)
        arguments = {key: arguments[key] for key in self.order}
        leaves, self.tree = trees.flatten(arguments, also=self.varying)
        if len(names) > len(leaves) + spare:  # the names can only be meant for Python numbers too
            leaves, self.tree = trees.flatten(arguments, numbers=True)
        self.paths, self._examples = list(leaves), list(leaves.values())
        self._fixed = {path: Fixed.of(value) for path, value in trees.constants(self.tree)}

    def _find_loose(self, examples: list[dict[str, object]]) -> dict[Path, Loose]:
        """An argument that an example leaves out counts as None, if that is its default."""
        unset = dict.fromkeys(name for name, each in self.parameters.parameters.items() if each.default is None)
        return dict(find_loose([unset | example for example in examples])) if len(examples) > 1 else {}

    def _encoded(self, arguments: dict[str, object]) -> tuple[dict[str, object], list[torch.Tensor]]:
        """The arguments with a tensor for each optional and sequence, and the companions of those."""
        companions = []
        for path, loose in self.loose.items():
            values, companion = loose.encode(part_at(arguments, path), trees.dotted(path))
            arguments = cast(dict[str, object], with_part(arguments, path, values))
            companions.append(companion)
        return arguments, companions

    def __str__(self) -> str:
        return f"the model's parameters ({', '.join(self.parameters.parameters)})"

    def split(self, args: object, kwargs: Mapping[str, object] | None) -> tuple[tuple[object, ...], dict[str, object]]:
        """Reads `args` as torch.onnx.export does: one bare argument, or a tuple that may end in the keywords."""
        if kwargs is not None and not isinstance(kwargs, Mapping):
            raise UsageError(f"kwargs must be a dict of keyword arguments, not a {type(kwargs).__name__}.")
        positional = args if type(args) is tuple else (args,)
        if not kwargs and positional and isinstance(positional[-1], Mapping):
            *rest, last = positional
            if self.accepts(rest, last) or not self.accepts(positional, {}):
                return tuple(rest), dict(last)
        elif type(args) is list and not self.accepts([args], kwargs or {}):
            positional = tuple(args)
        return positional, dict(kwargs or {})

    def accepts(self, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
        try:
            self.parameters.bind(*args, **kwargs)
        except TypeError:
            return False
        return True

    def rest(self, kind: object) -> str | None:
        """The name of `*args` or `**kwargs`."""
        return next((name for name, each in self.parameters.parameters.items() if each.kind is kind), None)

    def by_name(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> dict[str, object]:
        """All the arguments of a call by their parameters' names, in the order of those."""
        declared = self.parameters.parameters
        names = [name for name, parameter in declared.items() if parameter.kind in POSITIONAL]
        rest = self.rest(inspect.Parameter.VAR_POSITIONAL) or "args"
        names += [f"{rest}_{index}" for index in range(len(args) - len(names))]
        arguments = dict(zip(names, args))
        if twice := arguments.keys() & kwargs.keys():
            raise UsageError(f"`{min(twice)}` is given both by position and by keyword.")
        return arguments | {key: kwargs[key] for key in in_order(kwargs, list(declared))}

    def tensors(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> list[torch.Tensor]:
        """The file's inputs for a call, which must be built like the example. Arguments without any may be left out."""
        assert isinstance(self.tree, trees.Branch)
        fed = {path[0] for path in self.paths}
        fixed = {str(key): trees.unflatten(child, ()) for key, child in self.tree.children.items() if key not in fed}
        arguments, companions = self._encoded(fixed | self.by_name(args, kwargs))
        leaves, tree = trees.flatten(arguments, also=set(self.paths))
        if tree != self.tree:
            raise other_arguments(*trees.first_difference(self.tree, tree))
        for path, value in trees.constants(tree):
            if Fixed.of(value) != self._fixed[path]:
                raise other_arguments(path, self._fixed[path], Fixed.of(value))
        return [as_tensor(leaves[path], trees.dotted(path)) for path in self.paths] + companions

    def arguments(self, tensors: Sequence[object]) -> tuple[tuple[object, ...], dict[str, object]]:
        """The positional and the keyword arguments of a call with these tensors."""
        leaves = dict(zip(self.paths, map(_as_example, cast(Sequence[torch.Tensor], tensors), self._examples)))
        given: dict[Path, object] = {**leaves, **{path: leaves[path].item() for path in self.varying}}
        for (path, loose), companion in zip(self.loose.items(), tensors[len(self.paths) :]):
            given[path] = loose.decode(leaves[path], cast(torch.Tensor, companion))
        items = list(cast(dict[str, object], trees.unflatten(self.tree, given.values())).items())
        return tuple(value for _, value in items[: self.positional]), dict(items[self.positional :])


def _as_example(x: torch.Tensor, example: object) -> torch.Tensor:
    """An input of the example's subclass, with the example's attributes and, in grad mode, its `requires_grad`."""
    if not isinstance(example, torch.Tensor):
        return x
    if torch.is_grad_enabled() and example.requires_grad:
        x = x.detach().requires_grad_()
    kind = type(example)
    if kind in (torch.Tensor, torch.nn.Parameter) or kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return x
    x = x.as_subclass(kind)
    vars(x).update(untraced(copy.deepcopy, vars(example)))
    return x


def other_arguments(path: Path, expected: object, found: object) -> UsageError:
    where = f"`{trees.dotted(path)}`" if path else "arguments"
    return UsageError(
        f"The file is made for {where} like {expected}, not {found}. "
        "Only tensors can vary; export again for other arguments."
    )


def parameters_of(function: Callable[..., object]) -> inspect.Signature:
    try:
        return torchscript.signature_of(function.forward if isinstance(function, torch.nn.Module) else function)
    except (TypeError, ValueError):  # built-in functions
        return inspect.signature(lambda *args, **kwargs: None)


def in_order(keys: Mapping[str, object], order: Sequence[str]) -> list[str]:
    return sorted(keys, key=lambda key: order.index(key) if key in order else len(order))


def as_tensor(value: object, name: str) -> torch.Tensor:
    """An input as a tensor that a runtime can be fed."""
    tensor = torch.as_tensor(value).detach()
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized or tensor.layout != torch.strided:
        raise UsageError(f"`{name}` is a meta, nested, quantised or sparse tensor. Pass a dense one with values.")
    return tensor


def output_name(path: Path) -> str:
    if path and isinstance(path[0], str):
        return trees.dotted(path)
    return f"output_{trees.dotted(path)}" if path else "output"


def name_list(names: object, keyword: str) -> list[str]:
    """The user's `names` as a list, once they are known to be distinct strings."""
    if names is None:
        return []
    listed = [names] if isinstance(names, str) else names
    if not isinstance(listed, Iterable) or isinstance(listed, set | frozenset):
        raise UsageError(f"{keyword} must be a list of names, not {names!r}.")
    listed = list(listed)
    if not all(isinstance(name, str) and name for name in listed):
        raise UsageError(f"{keyword} must hold non-empty strings, but is {listed!r}.")
    if twice := [name for name, count in collections.Counter(listed).items() if count > 1]:
        raise UsageError(f"{keyword} has {twice[0]!r} twice; each name must be different.")
    return listed


def assign_names(given: list[str], defaults: list[str], keyword: str, taken: Sequence[str] = ()) -> list[str]:
    """The given names, then the defaults of the rest, made different from all others."""
    if len(given) > len(defaults):
        raise UsageError(f"{keyword} has {len(given)} names, but there are only {len(defaults)}: {defaults}.")
    if shared := set(given) & set(taken):
        raise UsageError(f"{min(shared)!r} names both an input and an output; ONNX needs different names.")
    names, used = list(given), {*given, *taken}
    for default in defaults[len(given) :]:
        name, count = default or "value", 0
        while name in used:
            count += 1
            name = f"{default}_{count}"
        names.append(name)
        used.add(name)
    return names
