"""The call stack and tracebacks: whose code each frame runs, and where in the model something happened.

A module or package of ours says that its code is traced by setting `TRACED_AS` to "model" or "helper".
"""

from __future__ import annotations

import enum
import functools
import sys
import sysconfig
from collections.abc import Hashable, Iterator, Mapping
from types import CodeType, FrameType, TracebackType

import torch

from exporter.ir.graph import Origin
from shape_inference import torch_private

_OUR_PACKAGES = ("exporter", "symbolic", "shape_inference")
SOURCE_MAP = "__source_map__"
"""Among the globals of generated code, the `Origin` that each of its lines stands for."""
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen")
_MODULE_CALLS = torch.nn.Module.__module__


class Role(enum.Enum):
    MODEL = "model"
    """The user's code, and the libraries that it uses."""
    HELPER = "helper"
    """PyTorch's layers and our decompositions: they may be rewritten, but their lines mean nothing to the user."""
    PLUMBING = "plumbing"
    """The exporter, and code that only passes calls on."""


_roles: dict[str, Role] = {}
_plumbing_modules: set[object] = set()
"""Walks of the stack pass over these by name, since each read of a frame's code calls Python's audit hooks."""


def role_of(frame: FrameType) -> Role:
    code = frame.f_code
    return _roles.get(code.co_filename) or role_of_code(code, frame.f_globals)


def role_of_code(code: CodeType, namespace: Mapping[str, object]) -> Role:
    """The role of code that runs with these globals. It is remembered for the code's file, if that is a real one."""
    name = str(namespace.get("__name__"))
    role = role_of_module(name, code.co_filename)
    if role is Role.PLUMBING and name.partition(".")[0] in (*_OUR_PACKAGES, "torch"):
        _plumbing_modules.add(name)
    return role if code.co_filename.startswith("<") else _roles.setdefault(code.co_filename, role)


def role_of_module(name: str, file: str) -> Role:
    package = name.partition(".")[0]
    if package in _OUR_PACKAGES:
        declared = (getattr(sys.modules.get(each), "TRACED_AS", None) for each in _with_parents(name))
        return Role(next(filter(None, declared), "plumbing"))
    if package == "torch":
        passes_on = name == "torch" or not torch_private.PLUMBING_MODULES.isdisjoint(_with_parents(name))
        return Role.PLUMBING if passes_on else Role.HELPER
    is_standard = package in sys.stdlib_module_names and file.startswith(_STANDARD_LIBRARY)
    return Role.PLUMBING if is_standard or package == "numpy" else Role.MODEL


def _with_parents(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.rpartition(".")[0]


@functools.lru_cache(maxsize=4096)
def is_our_module(name: object) -> bool:
    """Whether a module is part of the exporter, other than the models that it wraps around a library's."""
    return str(name).partition(".")[0] in _OUR_PACKAGES and role_of_module(str(name), "") is not Role.MODEL


def is_ours(frame: FrameType) -> bool:
    return is_our_module(frame.f_globals.get("__name__"))


def is_torch(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "torch"


def callers(stop: FrameType | None, start: FrameType | None = None) -> Iterator[FrameType]:
    """All frames, from the innermost up to `stop`."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None and frame is not stop:
        yield frame
        frame = frame.f_back


def foreign_callers(stop: FrameType | None, start: FrameType | None = None) -> Iterator[FrameType]:
    """The same without most frames of our plumbing and PyTorch's, which is far quicker."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None and frame is not stop:
        if frame.f_globals.get("__name__") not in _plumbing_modules:
            yield frame
        frame = frame.f_back


def stack(stop: FrameType | None, start: FrameType | None = None) -> Iterator[FrameType]:
    """The frames of the model and its helpers, from the innermost up to `stop`."""
    return (frame for frame in foreign_callers(stop, start or sys._getframe(1)) if role_of(frame) is not Role.PLUMBING)


def innermost(stop: FrameType | None) -> FrameType | None:
    """The frame of the model or a helper that is running."""
    return next(stack(stop), None)


def running_line(stop: FrameType | None) -> Hashable:
    """A key for the line that `innermost` is on."""
    frame = innermost(stop)
    return frame and (frame.f_code.co_filename, frame.f_lineno)


def origin(stop: FrameType | None, module_paths: Mapping[int, str]) -> Origin:
    """The innermost running line of the model, and the path of the innermost running module, given by its id."""
    module, line, fallback = None, None, None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not stop and (module is None or line is None):
        name = frame.f_globals.get("__name__")
        if name == _MODULE_CALLS:
            if module is None and frame.f_code is torch_private.MODULE_CALL:
                module = module_paths.get(id(frame.f_locals["self"]))
        elif line is None and name not in _plumbing_modules and (role := role_of(frame)) is not Role.PLUMBING:
            if role is Role.MODEL:
                line = _place(frame, frame.f_lineno)
            else:
                fallback = _place(frame, frame.f_lineno)
        frame = frame.f_back
    return Origin(module or "", *(line or fallback or ("", 0)))


def _place(frame: FrameType, line: int) -> tuple[str, int]:
    source_map = frame.f_globals.get(SOURCE_MAP)
    return (frame.f_code.co_filename, line) if source_map is None else source_map[line - 1][1:]


def traceback_of(error: BaseException) -> list[TracebackType]:
    """The entries of a traceback, the innermost first."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries[::-1]


def origin_of_error(error: BaseException) -> Origin:
    """The innermost line of the model, or else of a helper, that an error passed through."""
    for role in (Role.MODEL, Role.HELPER):
        for entry in traceback_of(error):
            if role_of(entry.tb_frame) is role:
                return Origin("", *_place(entry.tb_frame, entry.tb_lineno))
    return Origin()
