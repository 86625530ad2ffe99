"""Where hooks are met while a model runs, and the flags that tell it of the export."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import torch

from exporter.errors import UnsupportedError
from exporter.hooks import onnx_ops, symbolics
from exporter.hooks.graph import Value
from exporter.hooks.hook import Args, Hook, Written, running
from exporter.ir.graph import Origin
from exporter.ir.operators import in_schema_order, invoke, signature
from exporter.python import frames
from exporter.tracer.core.context import active
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.patches import Patches
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload
from symbolic import registry

if TYPE_CHECKING:
    from exporter.hooks.calls import Calls

Function = Callable[..., object]
FOR_EVERY_FUNCTION = "prim::PythonOp"
"""A symbolic that is registered under this name serves each `Function` without one of its own."""


class Interceptor:
    """Runs a model as it was written for export, traced or not."""

    def __init__(self, opset: int, domains: Mapping[str, int], table: Mapping[OpOverload, Function]) -> None:
        self._opset, self._domains, self._table = opset, domains, table
        self.uses: dict[tuple[str, Origin], None] = {}
        """The hooks that were called and the flags that were read, each with its line."""

    @functools.cached_property
    def calls(self) -> Calls:
        from exporter.hooks.calls import Calls  # defines operators, which a model without hooks does not need

        return Calls(self._opset, self._domains)

    @property
    def has_called(self) -> bool:
        return "calls" in vars(self)

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        thread, patches = threading.get_ident(), Patches()

        def is_on() -> bool:
            return threading.get_ident() == thread and not running.is_placeholder

        registered = _written_by_users(torch_private.registered_symbolics(self._opset))
        with contextlib.ExitStack() as stack:
            stack.callback(patches.undo)
            flags = [] if active.context else [torch.compiler.is_exporting, torch.compiler.is_compiling]
            if "torch.onnx" in sys.modules:
                flags.append(torch.onnx.is_in_onnx_export)
                for function, wrapper in onnx_ops.wrappers(self._call, self._opset).items():
                    patches.wrap(function, wrapper, is_on)
            for flag in flags:
                patches.wrap(
                    flag, functools.partial(self._flag, flag.__name__), lambda: threading.get_ident() == thread
                )
            read = functools.partial(self._attribute, is_on, registered.pop(FOR_EVERY_FUNCTION, None))
            patches.watch_class_attributes(type(torch.autograd.Function), read)
            if registered or self._table:
                if any(name.startswith("aten::") for name in (*registered, *(op.name() for op in self._table))):
                    stack.enter_context(torch_private.below_autograd())  # so that composites arrive whole
                stack.enter_context(_Operators(functools.partial(self._hook_of, registered), self._call))
            yield

    def _call(self, hook: Hook, args: Args) -> object:
        self.uses[hook.name, frames.origin(None, {})] = None
        return self.calls(hook, args)

    def _flag(self, name: str, original: Callable[[], bool]) -> bool:
        """PyTorch's own code, which would look for the state of its exporters, is told nothing."""
        own = (__file__, inspect.getfile(Patches))
        if frames.is_torch(next(frame for frame in frames.callers(None) if frame.f_code.co_filename not in own)):
            return original()
        if active.context is None:
            self.uses[f"{name}()", frames.origin(None, {})] = None
        return True

    def _attribute(self, is_on: Callable[[], bool], general: Function | None, cls: type, name: str) -> object:
        """`apply` is compiled, and often kept under another name, but it looks up `forward` at each call."""
        found = type.__getattribute__(cls, name)
        if name != "forward" or not is_on():
            return found
        symbolic = getattr(cls, "symbolic", None) or (general and functools.partial(_by_name, general, cls.__name__))
        return found if symbolic is None else self._forward(cls, found, symbolic)

    def _forward(self, cls: type, forward: Function, symbolic: Function) -> Function:
        function: type[torch.autograd.Function] = cls
        takes_context = function.setup_context is torch.autograd.Function.setup_context
        hook = Hook(f"{cls.__name__}.symbolic", functools.partial(symbolics.write_method, symbolic), function.apply)

        @functools.wraps(forward)
        def instead(*args: object, **kwargs: object) -> object:
            if kwargs:
                raise UnsupportedError(f"{hook.name} gets its arguments by position. Pass them to `apply` that way.")
            return self._call(hook, args[1:] if takes_context else args)

        return instead

    def _hook_of(self, registered: Mapping[str, Function], op: OpOverload) -> Hook | None:
        name, eager = torch_private.schema(op).name, functools.partial(_invoke, op)
        if op in self._table:
            write = functools.partial(_write_translation, self._table[op], op)
            return Hook(f"the translation of {name}", write, eager)
        symbolic = registered.get(name) or (registered.get(name[:-1]) if name.endswith("_") else None)
        if symbolic is None:
            return None
        return Hook(f"the symbolic of {name}", functools.partial(symbolics.write_operator, symbolic), eager)


class _Operators(torch_private.DispatchMode):
    """Stands above the tracer, and so sees the model's own operators but not those that they are decomposed into."""

    supports_higher_order_operators = True

    def __init__(self, hook_of: Callable[[OpOverload], Hook | None], call: onnx_ops.Call) -> None:
        super().__init__()
        self._hook_of, self._call = functools.cache(hook_of), call

    @acts_for_model
    def __torch_dispatch__(
        self, op: OpOverload, _: object, args: Args = (), kwargs: Mapping[str, object] | None = None
    ) -> object:
        hook = self._hook_of(op) if isinstance(op, OpOverload) else None
        if hook is None:
            return torch_private.with_conjugates(op, *args, **(kwargs or {}))
        return self._call(hook, in_schema_order(op, args, kwargs))


def _written_by_users(registered: dict[str, Function]) -> dict[str, Function]:
    """Without those that a library such as torchvision registers for its own operators, where we export them too.

    Those make up for what the legacy exporter lacks, and only roughly.
    """

    def is_superseded(name: str, symbolic: Function) -> bool:
        namespace, _, short = name.partition("::")
        if str(getattr(symbolic, "__module__", "")).partition(".")[0] != namespace:
            return False
        op = getattr(getattr(getattr(torch.ops, namespace), short, None), "default", None)
        return op is not None and bool(registry.find_symbolic(op) or registry.find_decomposition(op))

    return {name: symbolic for name, symbolic in registered.items() if not is_superseded(name, symbolic)}


@acts_for_model
def _invoke(op: OpOverload, *args: object) -> object:
    return invoke(op, op, args)


def _by_name(symbolic: Function, name: str, g: object, *args: object) -> object:
    return symbolic(g, *(arg for arg in args if isinstance(arg, Value)), name=name)


def _write_translation(function: Function, op: OpOverload, args: Args, opset: int) -> Written:
    """As in an exported program, the arguments at the end that have their defaults are left out."""
    from exporter.hooks import translations  # imports ONNX Script

    names, defaults, _, count = signature(op)
    parameters = torch_private.schema(op).arguments
    given = [not each.has_default_value() or arg != default for each, arg, default in zip(parameters, args, defaults)]
    last = max((place for place in range(count) if given[place]), default=-1)
    keywords = {names[place]: args[place] for place in range(count, len(args)) if given[place]}
    return translations.write(function, tuple(keywords), (*args[: last + 1], *keywords.values()), opset)
