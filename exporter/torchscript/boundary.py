"""How Python's values look to TorchScript: its types, and the conversions that a call from Python makes."""

from __future__ import annotations

import builtins
import collections
import functools
import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, cast

import torch

from exporter.torchscript import numbers
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies.sequences import SymbolicList
from exporter.tracer.rewrite.replacements import callee

Compiled = torch.ScriptMethod | torch.jit.ScriptFunction

DTYPES = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16, torch.float32, torch.float64),
    *(torch.complex32, torch.complex64, torch.complex128, torch.bool, torch.qint8, torch.quint8, torch.qint32),
    torch.bfloat16,
)
"""To TorchScript a dtype is an int: its position here."""

CLASS_NAME = "<class>"
"""The attribute in which an object that TorchScript made holds the name of its class."""

_CLASSES: dict[str, type] = {
    "BoolType": bool,
    "ComplexType": complex,
    "DeviceObjType": torch.device,
    "FloatType": float,
    "NoneType": type(None),
    "StringType": str,
    "TensorType": torch.Tensor,
}


class ScriptType(Protocol):
    """A type of TorchScript's. PyTorch's stubs for it lack these methods."""

    annotation_str: builtins.str

    def kind(self) -> builtins.str: ...

    def containedTypes(self) -> Sequence[ScriptType]: ...

    def str(self) -> builtins.str: ...


def type_of(value: torch.Value) -> ScriptType:
    return cast(ScriptType, value.type())


def _parameters(function: Compiled) -> list[torch.Argument]:
    arguments = cast(torch.FunctionSchema, function.schema).arguments
    return arguments[1:] if isinstance(function, torch.ScriptMethod) else arguments


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """As `inspect.signature`, which cannot read TorchScript's functions and methods."""
    if not isinstance(function, Compiled):
        return inspect.signature(function)
    parameters, taken = [], set()
    for position, argument in enumerate(_parameters(function)):
        name = argument.name.partition(".")[0]  # tracing numbers its names
        if name in taken or not name.isidentifier() or keyword.iskeyword(name):
            name = f"{name if name.isidentifier() else 'input'}_{position}"
        taken.add(name)
        kind = inspect.Parameter.KEYWORD_ONLY if argument.kwarg_only else inspect.Parameter.POSITIONAL_OR_KEYWORD
        default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
        parameters.append(inspect.Parameter(name, kind, default=default))
    return inspect.Signature(parameters)


@acts_for_model
def arguments_for(function: Compiled, args: tuple[object, ...], kwargs: Mapping[str, object]) -> list[object]:
    """The arguments of a call from Python, in order and as the function sees them."""
    bound = signature_of(function).bind(*args, **kwargs)
    bound.apply_defaults()
    declared = [cast(ScriptType, each.type) for each in _parameters(function)]
    return list(map(converted, bound.arguments.values(), declared))


@acts_for_model
def converted(value: Any, declared: ScriptType) -> object:
    """A value as one of the declared type. Lists and dicts are copies, which the caller does not see change."""
    kind, parts = declared.kind(), declared.containedTypes()
    if isinstance(value, torch.dtype):
        return DTYPES.index(value)
    if value is None:
        return None
    if kind in numbers.CONVERSIONS and not isinstance(value, complex):
        return numbers.CONVERSIONS[kind](value)
    match kind:
        case "OptionalType":
            return converted(value, parts[0])
        case "ListType":
            if isinstance(value, SymbolicList):
                return callee(list)(value)
            return [converted(item, parts[0]) for item in value]
        case "DictType":
            return {key: converted(item, parts[1]) for key, item in value.items()}
        case "TupleType":
            return tuple_maker(declared)(*(converted(item, part) for item, part in zip(value, parts, strict=True)))
        case "DeviceObjType":
            return torch.device(value)
    return value


def tuple_maker(declared: ScriptType) -> Callable[..., tuple[object, ...]]:
    """Makes a tuple of this type from its items."""
    text = declared.str()
    if not text.startswith("NamedTuple("):
        return lambda *items: items
    fields = text.removeprefix("NamedTuple(")
    while (flatter := re.sub(r"\([^()]*\)", "", fields)) != fields:
        fields = flatter
    return _named_tuple(tuple(re.findall(r"(\w+) : ", fields)))


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> type[tuple[object, ...]]:
    return collections.namedtuple("NamedTuple", fields, rename=True)


def has_type(value: Any, declared: ScriptType) -> bool:
    """TorchScript's `isinstance`."""
    kind, parts = declared.kind(), declared.containedTypes()
    match kind:
        case "IntType":
            return isinstance(value, int) and not isinstance(value, bool)
        case "NumberType":
            return isinstance(value, int | float | complex) and not isinstance(value, bool)
        case "OptionalType" | "UnionType":
            return (value is None and kind == "OptionalType") or any(has_type(value, part) for part in parts)
        case "ListType":
            return isinstance(value, list) and (not value or has_type(value[0], parts[0]))
        case "DictType":
            return isinstance(value, dict) and all(all(map(has_type, pair, parts)) for pair in value.items())
        case "TupleType":
            return isinstance(value, tuple) and len(value) == len(parts) and all(map(has_type, value, parts))
        case "AnyListType" | "AnyTupleType":
            return isinstance(value, list if kind == "AnyListType" else tuple)
        case "ClassType":
            return getattr(value, CLASS_NAME, None) == declared.annotation_str
    return kind == "AnyType" or isinstance(value, _CLASSES.get(kind, ()))
