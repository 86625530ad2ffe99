"""The classes and module globals that a model's code can reach, found by the names that the code mentions."""

from __future__ import annotations

import dis
import functools
import gc
import random
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy
import torch

from exporter.python import frames, lazy_modules, objects
from exporter.python.bytecode import nested_code
from exporter.python.compiled_state import GLOBAL_GENERATORS, DefaultDtype, Environment
from exporter.python.holders import ABSENT, Contents, View
from exporter.python.objects import ATOMS

Code = tuple[types.CodeType, dict[str, Any]]
"""A function's code, and its globals."""

_IMPORT = dis.opmap["IMPORT_NAME"]
_STORES = (dis.opmap["STORE_ATTR"], dis.opmap["DELETE_ATTR"])
_READS_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
_READS_ANY_ATTRIBUTE = frozenset({"getattr", "vars", "__dict__"})
_FINDS_MODULES = frozenset({"import_module", "__import__", "modules"})
_SEEDING = frozenset({"seed", "setstate", "set_state"})
_SETTINGS = {"set_default_dtype": DefaultDtype, "set_default_tensor_type": DefaultDtype, "environ": Environment}
"""State of the process, by the names through which code gets at it."""
_BY_COMPUTED_NAME = frozenset({"setattr", "delattr", "globals", "vars", "__dict__"})
_CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
_NOT_FOR_A_CALL = _CONSTRUCTORS | {"__init_subclass__", "__repr__", "__getstate__", "__setstate__", "__reduce__"}
"""Special methods that running a model does not call on objects that exist already."""
_CODE = (types.FunctionType, staticmethod, classmethod, property, functools.cached_property)
_NOT_BY_PYTORCH = (_NOT_FOR_A_CALL | set(dir(torch.nn.Module))) - {"forward"}
_OPERATORS = frozenset({"forward", "__call__", "__getitem__", "__setitem__", "__next__", "__enter__", "__exit__"})
"""The methods that code calls without naming them."""


def _is_special(name: object) -> bool:
    return type(name) is not str or (name.startswith("__") and name.endswith("__"))


class Namespace(View):
    """The attributes of a class, or the globals of a module."""

    table: dict[str, object]

    def __init__(self, table: dict[str, object]) -> None:
        self.table = table
        self.first = table.copy()

    def _is_state(self, name: str) -> bool:
        """Python keeps books of its own under special names."""
        return not _is_special(name)

    def _store(self, name: str, value: object) -> None:
        if value is ABSENT:
            del self.table[name]
        else:
            self.table[name] = value

    def get(self) -> dict[str, object]:
        now = self.first.copy()
        for name, value in _differences(self.first, self.table.copy()):
            if not self._is_state(name):
                continue
            if value is ABSENT:
                del now[name]
            else:
                now[name] = value
        return now

    def put(self, new: dict[str, object]) -> None:
        for name, value in _differences(self.get(), new):
            if self._is_state(name):
                self._store(name, value)

    def reached(self, now: Contents) -> Iterable[object]:
        """What it held at first is looked into only as code mentions it."""
        assert isinstance(now, dict)
        return [value for _, value in _differences(self.first, now)]


def _differences(old: dict[str, object], new: dict[str, object]) -> list[tuple[str, object]]:
    changed = [(name, value) for name, value in new.items() if old.get(name, ABSENT) is not value]
    return changed + [(name, ABSENT) for name in old.keys() - new.keys()]


class _ClassAttributes(Namespace):
    def __init__(self, owner: type) -> None:
        super().__init__(_table_of(owner))
        self._owner = owner

    def _store(self, name: str, value: object) -> None:
        if value is ABSENT:
            type.__delattr__(self._owner, name)
        else:
            type.__setattr__(self._owner, name, value)


class _Globals(Namespace):
    """Those that the model's code does not mention belong to other threads."""

    def __init__(self, table: dict[str, object], mentioned: set[str]) -> None:
        super().__init__(table)
        self._mentioned = mentioned

    def _is_state(self, name: str) -> bool:
        is_import = name not in self.first and issubclass(type(self.table.get(name)), types.ModuleType)
        is_within_reach = name in self._mentioned or not self._mentioned.isdisjoint(_BY_COMPUTED_NAME)
        return is_within_reach and not is_import and super()._is_state(name)


class _Mentions(NamedTuple):
    names: frozenset[str]
    """Globals, attributes and modules, and any text that could be given to `getattr`."""
    imports: bool
    stores_attributes: bool


@functools.lru_cache(maxsize=4096)
def _mentions(code: types.CodeType) -> _Mentions:
    parts = nested_code(code)
    names = {name for part in parts for name in part.co_names if name.isidentifier()}  # not an import hook's own
    texts = {text for part in parts for text in part.co_consts if type(text) is str and text.isidentifier()}
    opcodes = b"".join(part.co_code[::2] for part in parts)
    imports = _IMPORT in opcodes or not names.isdisjoint(_FINDS_MODULES)
    stores = any(opcode in opcodes for opcode in _STORES) or "setattr" in names
    return _Mentions(frozenset(names | texts) - _CONSTRUCTORS, imports, stores)


def _is_models(namespace: dict[str, Any]) -> bool:
    name, file = str(namespace.get("__name__")), str(namespace.get("__file__"))
    return name not in sys.builtin_module_names and frames.role_of_module(name, file) is frames.Role.MODEL


@objects.once_per_class
def _model_bases(kind: type) -> list[type]:
    """The classes among the bases that are the user's or a library's, rather than Python's or PyTorch's."""
    found = []
    for base in kind.__mro__:
        module = sys.modules.get(base.__module__)
        if _is_models({"__name__": base.__module__} if module is None else vars(module)) or (
            base.__module__ in ("abc", "types") and not hasattr(module, base.__name__)  # made by a call
        ):
            found.append(base)
    return found


class Namespaces:
    """Follows functions, classes and modules to what they can name. Each method gives further things to look into.

    Any code may use any attribute of what the model holds. Of a global, a function uses those that it mentions.
    Names are looked up in what a namespace held at first, since all that it was given later is found as a change.
    """

    def __init__(self) -> None:
        self._mentioned: set[str] = set()
        self._fresh: set[str] = {"forward"}
        """Mentioned, and not yet looked up."""
        self._done: dict[tuple[int, int], object] = {}
        self._held: list[dict[str, object]] = []
        """The attributes of the modules that the model holds, and of the classes of its objects."""
        self._held_names: set[str] = set()
        self._own_modules: set[str] = set()
        """Those that define these classes and the functions that the model holds."""
        self._watched: dict[int, Namespace] = {}
        self._new: list[object] = []
        """The namespaces that have not been given out yet."""

    def _is_new(self, item: object, context: object = None) -> bool:
        key = id(item), id(context)
        if key in self._done:
            return False
        self._done[key] = item
        return True

    def of_held(self, items: list[Any]) -> list[object]:
        """What the classes of these objects of the model lead to, and the classes and modules among them."""
        found: list[object] = []
        for kind in dict.fromkeys(map(type, items)):
            found += self._of_held_class(kind)
            if kind is types.FunctionType:
                self._own_modules.update(item.__module__ for item in items if type(item) is kind)
            elif issubclass(kind, type):
                found += (each for item in items if type(item) is kind for each in self._of_held_class(item))
            elif issubclass(kind, types.ModuleType):
                found += (each for item in items if type(item) is kind for each in self._of_held_module(item))
        return found + self.of_code([])

    def of_code(self, functions: Iterable[Code]) -> list[object]:
        """What these can name."""
        found = [each for code, table in functions for each in self._of_function(code, table)]
        fresh, self._fresh = self._fresh - self._mentioned, set()
        self._mentioned |= fresh
        if fresh := fresh & self._held_names:
            found += [table[name] for name in sorted(fresh) for table in self._held if name in table]
        new, self._new = self._new, []
        return new + found

    def of_lazy_attributes(self, code: types.CodeType, table: dict[str, Any]) -> list[object]:
        """What a function is about to load from lazy modules, which may not have held it at first."""
        loaded = list(lazy_modules.named_attributes(code, table))
        return [each for item in loaded for each in self._of_global(item, code, _mentions(code).names)]

    def _hold(self, table: dict[str, object]) -> list[object]:
        self._held.append(table)
        self._held_names.update(table)
        return [table[name] for name in _among(table, self._mentioned)]

    def _watch(self, owner: type | dict[str, object]) -> dict[str, Any]:
        """What a class or a module's globals held when they were first reached."""
        if (view := self._watched.get(id(owner))) is None:
            view = _ClassAttributes(owner) if isinstance(owner, type) else _Globals(owner, self._mentioned)
            self._watched[id(owner)] = view
            self._new.append(view)
        return view.first

    def _of_held_module(self, module: types.ModuleType) -> list[object]:
        table = objects.instance_dict(module) or {}
        if module is random or module is numpy.random:
            return list(GLOBAL_GENERATORS)
        return self._hold(self._watch(table)) if _is_models(table) else []

    def _of_held_class(self, kind: type) -> Iterator[object]:
        if not self._is_new(kind, type) or not (bases := _model_bases(kind)):
            return
        # PyTorch's code, which is not read, calls what a subclass overrides.
        inherited = {name for base in kind.__mro__ if base not in bases for name in vars(base)} - _NOT_BY_PYTORCH
        for base in bases:
            members = self._watch(base)
            if self._is_new(base, _ClassAttributes):
                self._own_modules.add(base.__module__)
                yield from self._hold(members)
                yield from _reached_without_a_name(members)
            yield from (members[name] for name in _among(members, inherited))

    def _of_function(self, code: types.CodeType, table: dict[str, Any]) -> Iterator[object]:
        if not self._is_new(code, table) or frames.role_of_code(code, table) is not frames.Role.MODEL:
            return
        names, imports, stores_attributes = _mentions(code)
        yield from (view() for name, view in _SETTINGS.items() if name in names and self._is_new(view))
        self._fresh |= names
        if "getattr" in names:
            self._fresh |= self._by_prefix(code)
        if not _SEEDING.isdisjoint(code.co_names):  # unseeded draws make a model unrepeatable, wherever they are
            yield from GLOBAL_GENERATORS
        table = self._watch(table)
        is_own = table.get("__name__") in self._own_modules
        used = [table[name] for name in _among(table, names)]
        if not _READS_ANY_GLOBAL.isdisjoint(code.co_names):
            yield from _data_in(table)
        if stores_attributes:
            for module in (each for each in used if type(each) is types.ModuleType):
                self._watch(vars(module))
        if imports and is_own:
            package = table.get("__package__")
            used += [sys.modules.get(each) for name in sorted(names) for each in (name, f"{package}.{name}")]
        for each in used:
            yield from self._of_global(each, code, names | _CONSTRUCTORS if is_own else names)
        if isinstance(owner := table.get(code.co_qualname.partition(".")[0]), type):
            yield from self._of_global(owner, code, names)

    def _of_global(self, item: Any, user: types.CodeType, names: frozenset[str]) -> Iterator[object]:
        """The item, and those of its attributes that have these names."""
        kind = type(item)
        if kind in ATOMS or not self._is_new(item, user):
            return
        yield item
        if issubclass(kind, types.ModuleType):
            table = objects.instance_dict(item) or {}
            if _is_models(table):
                table = self._watch(table)
                if self._is_new(item, types.ModuleType):  # it may be handed to other code
                    yield from self._hold(table)
                if not _READS_ANY_ATTRIBUTE.isdisjoint(user.co_names):
                    yield from _data_in(table)
                for name in _among(table, names):
                    yield from self._of_global(table[name], user, names)
            return
        is_class = issubclass(kind, type)
        wanted = names | _OPERATORS
        if not is_class or issubclass(item, torch.nn.Module):  # code names a layer's class to test for it
            wanted -= _CONSTRUCTORS
        for base in _model_bases(item if is_class else kind):
            members = self._watch(base)
            yield from (members[name] for name in _among(members, wanted))

    def _by_prefix(self, code: types.CodeType) -> set[str]:
        """The attributes that `getattr(self, f"step_{kind}")` may mean."""
        texts = [text for text in code.co_consts if type(text) is str and text.strip("_").isidentifier()]
        starts = tuple(text for text in texts if text.endswith("_") and not _is_special(text))
        if not starts:
            return set()
        return {name for table in self._held for name in table if name.startswith(starts)}


def _table_of(kind: type) -> dict[str, object]:
    """The dict behind a class's read-only `__dict__`."""
    return gc.get_referents(vars(kind))[0]


def _among(table: dict[str, Any], names: set[str] | frozenset[str]) -> list[str]:
    """In an order that is the same in every process."""
    return sorted(filter(table.__contains__, names) if len(names) < len(table) else names.intersection(table))


def _data_in(table: dict[str, object]) -> list[object]:
    """What a module holds besides classes and other modules."""
    kinds = (type, types.ModuleType)
    return [item for name, item in table.items() if not _is_special(name) and not issubclass(type(item), kinds)]


def _reached_without_a_name(members: dict[str, object]) -> list[object]:
    """A class's data and special methods."""
    return [
        member
        for name, member in members.items()
        if type(member) not in ATOMS
        and name not in _NOT_FOR_A_CALL
        and issubclass(type(member), _CODE) == _is_special(name)
    ]
