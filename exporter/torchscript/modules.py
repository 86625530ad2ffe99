"""TorchScript's modules keep their attributes and methods in C++. While a model is traced, they are in Python."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import nn

from exporter.errors import UnsupportedError, UsageError
from exporter.python.preserve import preserved
from exporter.python.untraced import untraced
from exporter.torchscript import boundary, graphs
from exporter.torchscript.boundary import Compiled
from exporter.torchscript.codegen import as_function
from exporter.torchscript.operators import Function
from exporter.tracer.core.context import active, current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.patches import Patches
from shape_inference import torch_private

_COMPILED_CLASSES = "__torch__.torch.classes."
"""These are written in C++, as packed weights are, so their methods have no graph."""
_call_natively = torch.ScriptMethod.__call__

_SCRIPT = "<script>"
"""The attribute under which a module that has been opened holds its compiled form."""


class _Script:
    """A module's compiled methods, in an object that the tracer does not look into."""

    def __init__(self, compiled: torch.ScriptModule) -> None:
        self.type = torch_private.script_type(compiled)
        self.methods = torch_private.script_methods(compiled)


class _InnerCall(NamedTuple):
    """A call from TorchScript to TorchScript, whose arguments are not converted."""

    method: str
    args: tuple[object, ...]


def _script_modules(root: nn.Module) -> list[torch.jit.ScriptModule]:
    return [module for module in root.modules() if isinstance(module, torch.jit.ScriptModule)]


def _unlisted(module: torch.jit.ScriptModule) -> dict[str, nn.Module]:
    """The submodules that `torch.jit.freeze` has kept, which its result does not show to Python."""
    if list(module.children()):
        return {}
    return dict(torch_private.wrap_script_module(torch_private.compiled_module(module)).named_children())


def require_forward(module: torch.jit.ScriptModule) -> None:
    if not hasattr(module, "forward"):
        methods = ", ".join(torch_private.script_methods(torch_private.compiled_module(module))) or "none"
        raise UsageError(f"This TorchScript module has no `forward`. Pass one of its methods as the model: {methods}.")


def with_owner(function: torch.ScriptMethod) -> Function:
    """A TorchScript method as a bound method of a Python module, through which its weights can be found."""

    def method(module: nn.Module, /, *args: object, **kwargs: object) -> object:
        return getattr(module, function.name)(*args, **kwargs)

    parameters = boundary.signature_of(function).parameters.values()
    owner = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    vars(method)["__signature__"] = inspect.Signature([owner, *parameters])
    return types.MethodType(acts_for_model(method), torch_private.wrap_script_module(function.owner))


@contextlib.contextmanager
def unchanged(root: nn.Module) -> Iterator[None]:
    """Undoes what an eager run does to the TorchScript modules in `root`, where no snapshot can see it."""
    with _attributes_kept(root) as saved, preserved(saved) if saved else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def _attributes_kept(root: nn.Module) -> Iterator[Sequence[object]]:
    """Undoes assignments. Gives the modules with their attributes, whose tensors may also be written to."""
    modules = _script_modules(root)
    modules += [inner for module in modules for each in _unlisted(module).values() for inner in _script_modules(each)]
    saved = [(module, torch_private.script_attributes(module)) for module in modules]
    try:
        yield saved
    finally:
        for module, before in saved:
            for name, value in torch_private.script_attributes(module).items():
                if not _is_same(value, before[name]):
                    torch_private.compiled_module(module).setattr(name, before[name])


def _is_same(a: object, b: object) -> bool:
    """Each reading of an attribute makes new containers, around the same tensors."""
    (ours, structure), (theirs, other_structure) = torch_private.tree_flatten(a), torch_private.tree_flatten(b)
    return structure == other_structure and all(map(_is_same_leaf, ours, theirs))


def _is_same_leaf(x: object, y: object) -> bool:
    if isinstance(x, torch.ScriptObject):  # such as packed weights, which cannot be compared but hash by their address
        return isinstance(y, torch.ScriptObject) and hash(x) == hash(y)
    return x is y or (not isinstance(x, torch.Tensor) and type(x) is type(y) and x == y)


@contextlib.contextmanager
def as_python(root: nn.Module) -> Iterator[None]:
    """Makes the TorchScript modules in `root` ordinary ones for a while, and a trace's calls of TorchScript Python."""
    translator, patches = _Translator(), Patches()
    with _attributes_kept(root), contextlib.ExitStack() as undo:
        undo.callback(patches.undo)
        translator.open(root, undo)
        patches.replace_call(torch.jit.ScriptFunction, translator.call_function)
        patches.replace_call(torch.ScriptMethod, translator.call_method, unless=_reads_packed_weights)
        yield


def _reads_packed_weights(method: torch.ScriptMethod) -> bool:
    """Such a method is C++, and has no graph."""
    return torch_private.is_packed_weights(method.owner)


class _Translator:
    """The TorchScript that one export meets, as Python."""

    def __init__(self) -> None:
        self._modules: dict[torch.ScriptModule, nn.Module] = {}
        self._module_types: set[str] = set()
        self._functions: dict[object, Function] = {}

    def open(self, root: nn.Module, undo: contextlib.ExitStack) -> None:
        """Gives each TorchScript module a `__dict__` with its attributes, and with methods that run in Python."""
        opened = [(module, self._python_dict(module), _unlisted(module)) for module in _script_modules(root)]
        for module, attributes, unlisted in opened:
            undo.callback(object.__setattr__, module, "__dict__", vars(module))
            object.__setattr__(module, "__dict__", attributes)
            for name, inner in unlisted.items():
                self.open(inner, undo)
                torch_private.tables(module)[2][name] = inner

    def _python_dict(self, module: torch.jit.ScriptModule) -> dict[str, object]:
        compiled = torch_private.compiled_module(module)
        self._modules.setdefault(compiled, module)
        script = _Script(compiled)
        self._module_types.add(script.type)
        methods = {name: functools.partial(self._enter, module, name) for name in script.methods}
        return {**torch_private.script_module_dict(module), **methods, _SCRIPT: script}

    def _python(self, key: object, function: Compiled) -> Function:
        def translate() -> Function:
            return as_function(graphs.inlined(function.graph, self._module_types), self._call_inside)

        if key not in self._functions:
            self._functions[key] = untraced(translate)
        return self._functions[key]

    @acts_for_model
    def call_function(self, function: torch.jit.ScriptFunction, /, *args: object, **kwargs: object) -> object:
        return self._python(function, function)(*boundary.arguments_for(function, args, kwargs))

    @acts_for_model
    def call_method(self, method: torch.ScriptMethod, /, *args: object, **kwargs: object) -> object:
        """A method that the model holds by itself, or one of a module that is not among its submodules."""
        if torch_private.script_type(method.raw_owner).startswith(_COMPILED_CLASSES):  # type: ignore[attr-defined]
            return _call_natively(method, *args, **kwargs)
        if method.owner not in self._modules:
            untraced(self._open_unregistered, method)
        return self._enter(self._modules[method.owner], method.name, *args, **kwargs)

    def _open_unregistered(self, method: torch.ScriptMethod) -> None:
        """Opens a second Python object for the module. Nothing would undo changes to it, so it must make none."""
        nodes = graphs.nodes_in(graphs.inlined(method.graph, ()))
        if any(node.kind() == "prim::SetAttr" and not graphs.makes_owner(node) for node in nodes):
            raise UnsupportedError(
                f"{current().origin} calls a TorchScript module that changes its own attributes, and is not a "
                "submodule of the model. Assign it to an attribute of the model."
            )
        self.open(torch_private.wrap_script_module(method.owner), contextlib.ExitStack())

    @acts_for_model
    def _enter(self, module: nn.Module, name: str, /, *args: object, **kwargs: object) -> object:
        """Runs a method for a caller in Python, or for `_call_inside`."""
        script = vars(module)[_SCRIPT]
        if active.context is None:
            return script.methods[name](*args, **kwargs)
        if args and type(args[0]) is _InnerCall:
            name, args = args[0]
        else:
            args = tuple(boundary.arguments_for(script.methods[name], args, kwargs))
        return self._python((script.type, name), script.methods[name])(module, *args)

    @acts_for_model
    def _call_inside(self, name: str, module: object, *args: object) -> object:
        """Calling the module itself tells the tracer whose nodes follow. Hooks are already in the caller's graph."""
        if not isinstance(module, nn.Module):
            raise UnsupportedError(
                f"The TorchScript at {current().origin} calls {name!r} of a C++ object, which cannot be followed."
            )
        call = _InnerCall(name, args)
        if "forward" in vars(module) and not torch_private.has_forward_hooks(module):
            return module(call)
        return self._enter(module, name, call)
