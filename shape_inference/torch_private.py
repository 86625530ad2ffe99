"""Every private PyTorch name that the project uses, so that a new release can break only this file."""

from __future__ import annotations

import contextlib
import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

try:
    from torch._decomp import decomposition_table
    from torch._higher_order_ops.scan import scan
    from torch._library import custom_ops
    from torch._ops import HigherOrderOperator, OpOverload
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils._pytree import register_pytree_node, tree_flatten, tree_map, tree_unflatten

    _C: Any = torch._C
    TensorBase = _C.TensorBase
    make_wrapper_subclass = torch.Tensor._make_wrapper_subclass
    no_torch_function = _C._disabled_torch_function_impl
    _forbid_data_pointer = _C._set_throw_on_mutable_data_ptr
    pad_sequence = _C._nn.pad_sequence
    infer_size = _C._infer_size
    dict_version = _C._dynamo.guards.dict_version  # reads a counter of CPython's, and imports nothing
    shares_storage = _C._is_alias_of
    any_autocast_enabled = _C._is_any_autocast_enabled
    below_autograd = _C._AutoDispatchBelowADInplaceOrView
    dispatch_off = _C._DisableTorchDispatch
    _set_excluded = _C._SetExcludeDispatchKeyGuard
    _CONJUGATE, _NEGATIVE = _C.DispatchKey.Conjugate, _C.DispatchKey.Negative
    torch_function_off = _C.DisableTorchFunction
    subclasses_off = _C.DisableTorchFunctionSubclass
    are_subclasses_on = _C._is_torch_function_enabled
    make_subclass = torch.Tensor._make_subclass
    transforms_off = _C._DisableFuncTorch
    is_in_transform = _C._are_functorch_transforms_active
    is_transformed = _C._functorch.is_functorch_wrapped_tensor
    run_backward = torch.autograd.graph._engine_run_backward
    autograd_engine = torch.autograd.Variable._execution_engine
    function_modes = torch.overrides._get_current_function_mode_stack
    start_legacy_vmap = torch._add_batch_dim
    scoped_library = torch.library._scoped_library
    legacy_vmap = torch._vmap_internals._vmap
    ASSERTIONS = (torch._assert, torch._check, torch._check_index, torch._check_value, torch._check_type)
    READ_NUMBER = torch.ops.aten._local_scalar_dense.default
    MODULE_CALL = torch.nn.Module._call_impl.__code__
except (ImportError, AttributeError) as error:
    raise ImportError(
        f"torch {torch.__version__} has moved a private name that onnx-exporter relies on ({error}). "
        "Upgrade onnx-exporter, or install an earlier torch."
    ) from error

__all__ = [
    "HigherOrderOperator",
    "OpOverload",
    "register_pytree_node",
    "scan",
    "tree_flatten",
    "tree_map",
    "tree_unflatten",
]

SIZE_CACHES = tuple(
    f"_{kind}{what}_capsule{part}" for kind in ("", "sym_") for what in ("sizes", "strides") for part in ("", "_len")
)
"""The attributes in which C++ keeps the answers of a tensor that is asked for its sizes."""

PLUMBING_MODULES = frozenset(
    f"torch.{name}"
    for name in "nn.modules.module nn.modules.container utils fx overrides _dynamo _ops _tensor _jit_internal".split()  # noqa: SIM905
)
"""The modules and packages that only pass calls on."""


class DispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first dispatch imports Dynamo and SymPy."""
        return False


Function = TypeVar("Function", bound=Callable[..., object])
Subclass = TypeVar("Subclass", bound=torch.Tensor)


def make_opaque_tensor(cls: type[Subclass], dtype: torch.dtype, device: torch.device) -> Subclass:
    """A tensor that is asked for its sizes through the dispatcher, and raises when a kernel reads its memory.

    It claims one element, since kernels check for missing memory only in a tensor that is not empty.
    """
    tensor = make_wrapper_subclass(cls, (1,), dtype=dtype, device=device, dispatch_sizes_strides_policy="sizes")
    _forbid_data_pointer(tensor)
    return tensor


def with_conjugates(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Within a dispatch mode, kernels otherwise ignore that a tensor is lazily conjugated or negated."""
    with _set_excluded(_CONJUGATE, False), _set_excluded(_NEGATIVE, False):
        return function(*args, **kwargs)


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """Within a dispatch mode, lets a call be recorded by autograd on its way to the next mode."""
    guard, keys = _C._SetExcludeDispatchKeyGuard, _C.DispatchKey
    with guard(keys.AutogradFunctionality, False), guard(keys.ADInplaceOrView, False):
        yield


def below_transforms() -> Any:
    """A context in which calls pass the layers of `torch.func` by, and reach a dispatch mode with wrapped tensors."""
    return _C._ExcludeDispatchKeyGuard(_transform_keys())


@functools.cache
def _transform_keys() -> Any:
    names = "DynamicLayerFrontMode DynamicLayerBackMode GradWrapper Batched BatchedDecomposition VmapMode"
    keys = [_C._dispatch_key_parse(f"FuncTorch{name}") for name in names.split()]
    keys += [_C.DispatchKey.AutogradFunctionality, _C.DispatchKey.ADInplaceOrView]
    return functools.reduce(operator.or_, map(_C.DispatchKeySet, keys))


@contextlib.contextmanager
def under_function_modes(modes: Sequence[Any]) -> Iterator[None]:
    """Puts back those that PyTorch has taken off its stack while their handlers run."""
    with contextlib.ExitStack() as stack, _C._EnableTorchFunction():
        for mode in modes[_C._len_torch_function_stack() :]:
            stack.enter_context(mode)
        yield


def is_in_dual_level() -> bool:
    """Whether tensors may carry tangents."""
    return bool(torch.autograd.forward_ad._current_level >= 0 and _C._is_fwd_grad_enabled())


def sparse_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The indices and values of a COO tensor, also of one that is not coalesced."""
    return tensor._indices(), tensor._values()


def view_base(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor whose history a write to this one changes."""
    return tensor if tensor._base is None else tensor._base


def schema(op: Any) -> Any:
    return op._schema


def _has_kernel(op: Any, key: str) -> bool:
    return bool(_C._dispatch_has_kernel(op.name()) and _C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def is_composite(op: Any) -> bool:
    """Whether PyTorch itself runs this op by calling others."""
    return _has_kernel(op, "CompositeImplicitAutograd")


def has_derivative(op: Any) -> bool:
    return _has_kernel(op, "Autograd")


def is_autocast_aware(op: Any, device: str) -> bool:
    return _has_kernel(op, "AutocastCUDA" if device == "cuda" else "AutocastCPU")


def composite_kernel(op: Any) -> Callable[..., Any]:
    """The kernel that eager PyTorch runs; `op.decompose` may pick a Python stand-in."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch_function_off():  # a function mode would be handed `op` itself, and dispatch it again
            return op._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

    return kernel


def python_kernel(op: Any, device: str) -> Callable[..., Any] | None:
    """The kernel of a `torch.library` op, if it is written in Python."""
    definition = custom_ops.OPDEFS.get(op.name())
    if definition is not None:
        return definition._init_fn
    key = _C.DispatchKey.CUDA if device == "cuda" else _C.DispatchKey.CPU
    kernels = _C._dispatch_dump(op.name()).splitlines()
    if any(line.startswith((key.name, "CompositeExplicit")) and ".cpp" not in line for line in kernels):
        return lambda *args, **kwargs: op.redispatch(_C.DispatchKeySet(key), *args, **kwargs)
    return None


def overload_of(op: Any) -> Any:
    """The operator behind what `torch.library.custom_op` returns; anything else as it is."""
    return op._opoverload if isinstance(op, custom_ops.CustomOpDef) else op


def torch_decomposition(op: Any) -> Callable[..., Any] | None:
    return decomposition_table.get(op)


def tables(module: torch.nn.Module) -> tuple[dict[str, Any], ...]:
    """Where a module keeps the attributes that are not in its `__dict__`."""
    return module._parameters, module._buffers, module._modules


def storage_identity(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class DispatchKeys(NamedTuple):
    """The dispatch keys that a thread has switched on and off."""

    included: Any
    excluded: Any

    @classmethod
    def now(cls) -> DispatchKeys:
        return cls(_C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set())

    def forced(self) -> Any:
        return _C._ForceDispatchKeyGuard(self.included, self.excluded)


class Interception(NamedTuple):
    """The state in which a model's code runs, kept so that a handler can run more such code."""

    keys: DispatchKeys
    dispatch_mode: Any
    function_mode: Any

    @classmethod
    def now(cls, dispatch_mode: Any, function_mode: Any) -> Interception:
        return cls(DispatchKeys.now(), dispatch_mode, function_mode)

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        with self.keys.forced(), _C._EnableTorchFunction():
            # PyTorch takes a mode off its stack while that mode's handler runs.
            dispatch_popped, function_popped = not _C._len_torch_dispatch_stack(), not _C._len_torch_function_stack()
            if dispatch_popped:
                _C._push_on_torch_dispatch_stack(self.dispatch_mode)
            if function_popped:
                _C._push_on_torch_function_stack(self.function_mode)
            try:
                yield
            finally:
                if function_popped:
                    _C._pop_torch_function_stack()
                if dispatch_popped:
                    _C._pop_torch_dispatch_stack(None)


def uncompiled() -> Any:
    """A context in which `torch.compile`d functions run eagerly; without Dynamo there are none."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()


def before_compile(module: torch.nn.Module) -> torch.nn.Module | None:
    """The module that `torch.compile` wrapped to make this one, if it did."""
    return dict(module._modules.items()).get("_orig_mod")  # a TorchScript module's table has no `get`


def hidden_from_dynamo(function: Function) -> Function:
    """As `torch.compiler.disable`, but without importing Dynamo, which an eager `torch.cond` may start later."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def is_packed_weights(item: object) -> bool:
    """Whether this holds the weights of one of `torch.ao`'s quantised layers."""
    homes = ("__torch__.torch.classes.quantized.", "__torch__.torch.classes.rnn.")
    return isinstance(item, torch.ScriptObject) and item._type().qualified_name().startswith(homes)


def is_same_generator(first: torch.Generator, second: torch.Generator) -> bool:
    """The dispatcher may hand a generator over in a new Python object."""
    return bool(first._cdata == second._cdata)  # type: ignore[attr-defined]


def version_of(tensor: torch.Tensor) -> int:
    """Counts the writes to a tensor; those made in inference mode keep no count."""
    return 0 if tensor.is_inference() else tensor._version


def counting_writes() -> Any:
    """A context in which `version_of` counts writes, also below autograd."""
    return _C._SetExcludeDispatchKeyGuard(_C.DispatchKey.ADInplaceOrView, False)


# torch.onnx is imported only for a model that has export hooks.

_LEGACY = "torch.onnx._internal.torchscript_exporter"


def registered_symbolics(opset: int) -> dict[str, Callable[..., Any]]:
    """What `register_custom_op_symbolic` has put in force at this opset, by operator name."""
    if (registration := sys.modules.get(f"{_LEGACY}.registration")) is None:
        return {}
    groups = [(name, group) for name, group in registration.registry._registry.items() if group._functions._overrides]
    return {
        name: group.get(opset) for name, group in groups if group.get(opset) in group._functions._overrides.values()
    }


@contextlib.contextmanager
def opset_for_symbolic_helpers(opset: int) -> Iterator[None]:
    """Sets the global in which some functions of `torch.onnx.symbolic_helper` look for the opset."""
    settings = importlib.import_module(f"{_LEGACY}._globals").GLOBALS
    outer, settings.export_onnx_opset_version = settings.export_onnx_opset_version, opset
    try:
        yield
    finally:
        settings.export_onnx_opset_version = outer


def compiled_module(module: torch.jit.ScriptModule) -> torch.ScriptModule:
    """The C++ object that holds a TorchScript module's attributes and methods."""
    return module._c


def wrap_script_module(compiled: torch.ScriptModule) -> torch.jit.ScriptModule:
    return torch.jit._recursive.wrap_cpp_module(compiled)


def script_type(compiled: Any) -> str:
    return compiled._type().annotation_str


def script_methods(compiled: Any) -> dict[str, torch.ScriptMethod]:
    return {name: compiled._get_method(name) for name in compiled._method_names()}


def script_attributes(module: torch.jit.ScriptModule) -> dict[str, object]:
    """A TorchScript module's weights and other attributes, without submodules and what PyTorch cannot give Python."""
    compiled: Any = compiled_module(module)
    attributes = {}
    for name in _C.ConcreteModuleType.from_jit_type(compiled._type()).get_attributes():
        with contextlib.suppress(RuntimeError):  # an object of a class that was never imported
            attributes[name] = compiled.getattr(name)
    return attributes


def script_module_dict(module: torch.jit.ScriptModule) -> dict[str, object]:
    """A `__dict__` with which a TorchScript module keeps its attributes as any other module does."""
    inner = vars(module).get("_actual_script_module", module)
    parameters, buffers, modules = (dict(table.items()) for table in tables(inner))
    attributes = {name: x for name, x in script_attributes(inner).items() if name not in parameters | buffers}
    own = {**vars(torch.nn.Module()), "training": False, **vars(inner), **vars(module), **attributes}
    own |= {"_parameters": parameters, "_buffers": buffers, "_modules": modules, "_initializing": True}
    return {name: item for name, item in own.items() if name not in ("_c", "_concrete_type", "_actual_script_module")}


def has_forward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def inline_script_calls(graph: torch.Graph) -> None:
    _C._jit_pass_inline(graph)
    _C._jit_pass_inline_fork_wait(graph)
    _C._jit_pass_inline(graph)


def script_operator(node: torch.Node) -> OpOverload | None:
    """The operator that a node of TorchScript calls, if it has a schema."""
    if node.schema() == "(no schema)":
        return None
    name, _, overload = node.schema().partition("(")[0].partition(".")
    namespace, _, name = name.partition("::")
    overload = overload.removesuffix("hacked_twin").rstrip("_") if "hacked_twin" in overload else overload
    try:
        return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
    except AttributeError:
        return None


def is_dispatched(op: OpOverload) -> bool:
    """False for the operators that only TorchScript has."""
    return bool(_C._dispatch_has_kernel(op.name()))
