"""Snapshots of the Python objects that a model can reach, to see what it changed and to put it back."""

from __future__ import annotations

import collections
import functools
import operator
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from exporter.python import frames


class _Absent:
    def __repr__(self) -> str:
        return "<absent>"


ABSENT = _Absent()
"""What an unbound variable holds."""

Changes = dict[int, tuple[Any, Any]]
"""By id, a holder and the contents to give it."""

_ATOMS = {type(None), bool, int, float, str, bytes, torch.dtype, torch.device, torch.Size, type, types.ModuleType}
_OPEN_LIBRARY_MODULES = ("collections", "types", "argparse")


class Ignored:
    """Among a snapshot's roots, something not to look into."""

    def __init__(self, item: Any) -> None:
        self.item = item


class Attributes:
    """Some names of a module's globals, or an object's `__slots__`, seen as one holder."""

    def __init__(self, owner: Any, names: Iterable[str]) -> None:
        self.owner, self.names = owner, tuple(names)

    def get(self) -> dict[str, Any]:
        if isinstance(self.owner, dict):
            return {name: self.owner[name] for name in self.names if name in self.owner}
        return {name: getattr(self.owner, name) for name in self.names if hasattr(self.owner, name)}

    def put(self, contents: dict[str, Any]) -> None:
        if isinstance(self.owner, dict):
            self.owner.update(contents)
        else:
            for name, value in contents.items():
                object.__setattr__(self.owner, name, value)


def contents(holder: Any) -> Any:
    """A shallow copy: a dict, a list, a set, or for a variable a list of its one value."""
    if isinstance(holder, dict):
        return dict((collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict).items(holder))
    if isinstance(holder, types.CellType):
        return [ABSENT if holder == _EMPTY_CELL else holder.cell_contents]
    if isinstance(holder, Attributes):
        return holder.get()
    return list.copy(holder) if isinstance(holder, list) else set(holder) if isinstance(holder, set) else list(holder)


_EMPTY_CELL = types.CellType()


def fill(holder: Any, new: Any) -> None:
    if isinstance(holder, dict):
        # Subclasses override these to forbid or to mirror a change, and here it only needs undoing.
        base: Any = collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict
        for key in list(base.keys(holder)) if list(base.keys(holder))[: len(new)] != list(new) else ():
            base.__delitem__(holder, key)
        for key in [key for key in base.keys(holder) if key not in new]:
            base.__delitem__(holder, key)
        for key, value in new.items():
            base.__setitem__(holder, key, value)
    elif isinstance(holder, types.CellType):
        holder.cell_contents = new[0]
        if new[0] is ABSENT:
            del holder.cell_contents
    elif isinstance(holder, Attributes):
        holder.put(new)
    elif isinstance(holder, list):
        list.__setitem__(holder, slice(None), new)
    else:
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(new)


def _same(a: Any, b: Any) -> bool:
    if len(a) != len(b) or not all(map(operator.is_, a, b)):
        return False
    return not isinstance(a, dict) or all(map(operator.is_, a.values(), b.values()))


@functools.lru_cache(maxsize=1024)
def _is_open(kind: type) -> bool:
    """Loggers, locks and the like belong to the process rather than to the model."""
    if frames.is_our_module(kind.__module__):
        return issubclass(kind, list)  # the tracer's lists hold the model's data
    package = str(kind.__module__).partition(".")[0]
    return not issubclass(kind, type) and (package not in sys.stdlib_module_names or package in _OPEN_LIBRARY_MODULES)


@functools.lru_cache(maxsize=1024)
def _shared_by_class(kind: type) -> tuple[Any, ...]:
    """In the user's own classes, the methods, which may use globals, and the containers, which may be caches."""
    files = ((base, getattr(sys.modules.get(base.__module__), "__file__", None)) for base in kind.__mro__)
    own = [
        base
        for base, file in files
        if base.__module__ == "__main__" or (file and _is_project_file(base.__module__, file))
    ]
    members = [member for base in own for name, member in vars(base).items() if not name.startswith("__")]
    return tuple(member for member in members if isinstance(member, types.FunctionType | dict | list | set))


def _global_names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_global_names(c) for c in code.co_consts if isinstance(c, types.CodeType)))


def _is_project_file(module: object, file: str) -> bool:
    return frames.role_of_module(str(module), file) is frames.Role.MODEL and "site-packages" not in file


def _attributes(item: Any, kind: Any) -> list[Any]:
    if not _is_open(kind):
        return []
    found = [object.__getattribute__(item, "__dict__")] if kind.__dictoffset__ else []
    if hasattr(kind, "__dataclass_fields__") and hasattr(kind, "__slots__"):
        found.append(Attributes(item, kind.__slots__))
    return [*found, *_shared_by_class(kind)]


class Snapshot:
    def __init__(self, *roots: Any) -> None:
        self.tensors: list[torch.Tensor] = []
        self.has_iterator = False
        self._saved: Changes = {}
        self._empty: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._globals: dict[int, set[str]] = {}
        self._seen.update((id(root.item), root.item) for root in roots if type(root) is Ignored)
        pending = list(roots)
        while pending:
            item = pending.pop()
            kind = type(item)
            if kind in _ATOMS or id(item) in self._seen:
                continue
            self._seen[id(item)] = item
            if kind in (collections.OrderedDict, dict, set) and not item:
                self._empty.append(item)  # each module has a dozen
            else:
                pending += self._visit(item, kind)

    def _visit(self, item: Any, kind: type) -> Iterable[Any]:
        if issubclass(kind, torch.Tensor):
            self.tensors.append(item)
            return ()
        if issubclass(kind, torch.SymInt | torch.SymFloat | torch.SymBool):
            return ()
        if kind is types.FunctionType:
            return [*(item.__closure__ or ()), item.__defaults__, *self._globals_of(item)]
        if kind is types.MethodType:
            return item.__self__, item.__func__
        if kind is functools.partial:
            return item.func, item.args, item.keywords
        inner: list[Any] = []
        if issubclass(kind, dict | list | set | collections.deque | types.CellType | Attributes):
            saved = contents(item)
            self._saved[id(item)] = (item, saved)
            inner += saved.values() if isinstance(saved, dict) else saved
        elif issubclass(kind, tuple):
            inner += item
        elif hasattr(kind, "__next__"):
            self.has_iterator = True
        return inner if kind in (dict, list) else inner + _attributes(item, kind)

    def _globals_of(self, function: types.FunctionType) -> list[Attributes]:
        if not _is_project_file(function.__globals__.get("__name__"), function.__code__.co_filename):
            return []
        taken = self._globals.setdefault(id(function.__globals__), set())
        names = _global_names(function.__code__) - taken
        taken |= names
        return [Attributes(function.__globals__, names & function.__globals__.keys())]

    def __contains__(self, item: Any) -> bool:
        return id(item) in self._seen

    def before(self, holder: Any) -> Any:
        return self._saved[id(holder)][1] if id(holder) in self._saved else contents(type(holder)())

    def modules(self) -> list[torch.nn.Module]:
        return [item for item in self._seen.values() if isinstance(item, torch.nn.Module)]

    def holders(self) -> Iterator[tuple[Any, Any]]:
        return iter(self._saved.values())

    def changes(self) -> Changes:
        now = ((holder, saved, contents(holder)) for holder, saved in self._saved.values())
        changed = {id(holder): (holder, new) for holder, saved, new in now if not _same(saved, new)}
        return changed | {id(holder): (holder, contents(holder)) for holder in filter(None, self._empty)}

    def restore(self) -> Changes:
        """Put everything back, and return what was undone."""
        changes = self.changes()
        for holder, _ in changes.values():
            fill(holder, self.before(holder))
        return changes


def apply(changes: Changes) -> None:
    for holder, new in changes.values():
        fill(holder, new)
