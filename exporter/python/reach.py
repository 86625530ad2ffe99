"""One step of the walk over a model's objects: what each kind of object leads to."""

from __future__ import annotations

import _thread
import array
import concurrent.futures
import contextlib
import contextvars
import ctypes
import functools
import gc
import io
import logging
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy
import torch

from exporter.python import compiled_state, frames, holders, objects
from shape_inference import torch_private

Step = Callable[[Any], Iterable[object]]

_OF_THE_PROCESS = frozenset(
    "logging threading _thread concurrent multiprocessing asyncio socket _socket ssl subprocess importlib "  # noqa: SIM905
    "_frozen_importlib _frozen_importlib_external typing inspect pathlib re _abc os".split()
)
"""The objects of these packages belong to the process rather than to the model."""
_MARKS_OF_PROXIES = ("__next__", "__array_function__", "setdefault")
"""Our stand-ins for iterators, arrays and dicts hold the model's state, unlike our other objects."""
_HIDE_NOTHING = ("torch", "numpy", "_contextvars", "decimal")
_WRAPPERS: tuple[type, ...] = (
    *(types.MethodType, types.MethodWrapperType, types.MappingProxyType, functools.partial, slice, frozenset),
    *(staticmethod, classmethod, property, type({}.keys()), type({}.values()), type({}.items())),
)
"""Compiled objects that never change what they refer to."""
_INERT = (
    *(types.FrameType, types.TracebackType, BaseException, types.SimpleNamespace, threading.local, numpy.generic),
    types.ClassMethodDescriptorType,
    torch.ScriptModule,  # whose attributes `exporter.torchscript` keeps
    *(types.WrapperDescriptorType, types.MethodDescriptorType, types.MemberDescriptorType, types.GetSetDescriptorType),
)
"""Compiled objects with no state of the model's besides their attributes."""


@objects.once_per_class
def steps(kind: type) -> tuple[Step, ...]:
    """The functions that give the holders of such an object's state, and the other objects that it refers to."""
    if frames.is_our_module(kind.__module__):
        is_data = issubclass(kind, list | torch.Tensor) or any(hasattr(kind, name) for name in _MARKS_OF_PROXIES)
        return (_instance_dict,) if is_data and not issubclass(kind, holders.View) else ()
    if kind in (io.TextIOWrapper, io.BufferedReader, io.FileIO):
        return (_file,)
    if _is_closed(kind):
        return ()
    found: list[Step] = []
    if kind.__dictoffset__ or issubclass(kind, threading.local):
        found.append(_instance_dict)
    if objects.slots(kind):
        found.append(lambda item: [holders.Slots(item)])
    if (compiled := _compiled_step(kind)) is not None:
        found.append(compiled)
    return tuple(found)


@objects.once_per_class
def shows_status(kind: type) -> bool:
    """Whether it is one of the process's objects whose text tells its state. Only a call's own are watched."""
    return issubclass(kind, (_thread.LockType, threading.Semaphore, concurrent.futures.Future, logging.Logger))


def _is_closed(kind: type) -> bool:
    if issubclass(kind, type | types.ModuleType | torch.SymInt | torch.SymFloat | torch.SymBool):
        return True
    if issubclass(kind, torch.nn.Module | torch.Generator | threading.local | threading.Event):
        return False
    if issubclass(kind, io.IOBase):
        return not issubclass(kind, io.StringIO | io.BytesIO)
    module = str(kind.__module__)
    return module.partition(".")[0] in _OF_THE_PROCESS or module.startswith(("torch._", "torch.library", "torch.fx"))


def _instance_dict(item: object) -> list[object]:
    return [objects.instance_dict(item)]


def _compiled_step(kind: type) -> Step | None:
    base = objects.compiled_base(kind)
    if base is None or issubclass(kind, (torch.Tensor, *holders.HOLDER_TYPES, *_INERT)):
        return None
    for kinds, step in _KNOWN:
        if issubclass(kind, kinds):
            return step
    if hasattr(base, "__next__"):
        return lambda item: [compiled_state.Pickled(item)]
    is_value = base.__hash__ not in (None, object.__hash__)
    return None if is_value else _unknown


def _unknown(item: object) -> list[object]:
    if any(item is each for each in compiled_state.GLOBAL_GENERATORS):
        return [compiled_state.GlobalGenerator(item)]
    if torch_private.is_packed_weights(item):  # no layer changes them, and to look is to unpack them
        return []
    if compiled_state.recipe(item) is not None:
        return [compiled_state.Pickled(item)]
    found: list[object] = [compiled_state.Opaque(item)] if gc.is_tracked(item) else []
    return [*found, compiled_state.Hidden(item)] if _may_hide_state(type(item)) else found


def context_values() -> list[object]:
    """What the running context's variables hold, other than libraries' compiled settings that show nothing."""
    values = contextvars.copy_context().values()
    return [each for each in values if _compiled_step(type(each)) is not _unknown or compiled_state.recipe(each)]


@objects.once_per_class
def _may_hide_state(kind: type) -> bool:
    """Whether its compiled part has methods that could change it unseen."""
    base = objects.compiled_base(kind) or kind
    methods = [name for name, member in vars(base).items() if callable(member) and not name.startswith("_")]
    homes = {str(each.__module__).partition(".")[0] for each in kind.__mro__}
    return bool(methods) and homes.isdisjoint(_HIDE_NOTHING)


def _file(file: io.IOBase) -> list[object]:
    is_input = not file.closed and file.seekable() and not file.writable()
    return [compiled_state.ReadPosition(file)] if is_input else []


def _function(function: types.FunctionType) -> list[object]:
    return [*(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__]


def _array(item: numpy.ndarray) -> list[object]:
    """A view changes with the array that it views."""
    base = item.base
    if (isinstance(base, numpy.ndarray) and base.flags.writeable) or not item.flags.writeable:
        return [base]
    if item.dtype == object:
        return [compiled_state.ObjectArray(item)]
    return [compiled_state.Pickled(item) if item.dtype.hasobject else compiled_state.Array(item)]


def _memory(item: memoryview) -> Iterable[object]:
    with contextlib.suppress(ValueError):  # it has been released
        yield item.obj


def _behind_proxy(proxy: Any) -> Iterable[object]:
    """A weak proxy passes on every attribute, and so gives methods that are bound to its object."""
    with contextlib.suppress(ReferenceError):
        yield getattr(proxy.__repr__, "__self__", None)


_KNOWN: list[tuple[type | tuple[type, ...], Step]] = [
    (tuple, tuple.__iter__),
    (types.FunctionType, _function),
    (types.BuiltinFunctionType, lambda method: [method.__self__]),
    (_WRAPPERS, gc.get_referents),
    (weakref.ref, lambda reference: [weakref.ref.__call__(reference)]),
    (weakref.ProxyTypes, _behind_proxy),
    (numpy.ndarray, _array),
    (numpy.random.Generator, lambda generator: [generator.bit_generator]),
    ((bytearray, array.array), lambda item: [compiled_state.Buffer(item)]),
    ((*ctypes.c_int.__bases__, ctypes.Array, ctypes.Structure), lambda item: [compiled_state.Pickled(item)]),
    (memoryview, _memory),
    (types.GeneratorType, lambda item: [compiled_state.GeneratorFrame(item)]),
    (contextvars.ContextVar, lambda item: [holders.ContextVariable(item)]),
]
