"""The Python function for each node of a TorchScript graph.

A tensor operator is called through `torch.ops`, where the tracer records it as usual. TorchScript's own operators on
numbers, lists and dicts are done in Python, so that sizes stay symbolic and containers keep their identity.
"""

from __future__ import annotations

import builtins
import functools
import operator
import types
from collections.abc import Callable
from typing import Any, NoReturn, cast

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Origin
from exporter.ir.operators import invoke, signature
from exporter.torchscript import boundary, fused, graphs, numbers
from exporter.tracer.control_flow.iteration import subscript
from exporter.tracer.core.context import current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.proxies.numbers import expression, is_symbolic
from exporter.tracer.proxies.sequences import SymbolicList
from exporter.tracer.rewrite.replacements import callee
from shape_inference import torch_private
from shape_inference.torch_private import OpOverload

Function = Callable[..., Any]

_TAKE_NUMBERS = ("add", "sub", "mul", "div", "floor_divide", "true_divide")
"""Their second tensor may be a number, which promotes less than a tensor does."""
_WITHOUT_EFFECT = ("grad_mode.no_grad", "profiler.record_function")
"""The context managers that change nothing about a result."""


def function_for(node: torch.Node, origin: Origin) -> Function:
    """What to call with a node's inputs. One that cannot be exported fails only when it is reached."""
    function = _function(node)
    return functools.partial(_run, function) if function else functools.partial(_refuse, node.kind(), origin)


@acts_for_model
def _run(function: Function, *args: object) -> object:
    return function(*args)


def _refuse(kind: str, origin: Origin, *_: object) -> NoReturn:
    current().failures.throw(
        UnsupportedError(
            f"TorchScript's {kind} at {origin} cannot be exported. Write that step with tensor operators, or export "
            "the Python module that was scripted."
        )
    )


def _function(node: torch.Node) -> Function | None:
    kind = node.kind()
    if kind in _FROM_NODE:
        return _FROM_NODE[kind](node)
    op = torch_private.script_operator(node)
    if op is not None and torch_private.is_dispatched(op):
        return _ON_TENSORS.get(op.name()) or functools.partial(_tensor_operator, op)
    is_on_numbers = all(value.type().kind() in (*numbers.CONVERSIONS, "TensorType") for value in node.inputs())
    if op is not None and kind in numbers.ARITHMETIC and is_on_numbers:
        result = node.output().type().kind() if node.outputsSize() == 1 else "TupleType"
        convert = numbers.CONVERSIONS.get(result, lambda pair: pair)
        return functools.partial(_arithmetic, op, numbers.ARITHMETIC[kind], convert)
    if kind in _IN_PYTHON:
        return _IN_PYTHON[kind]
    if op is None or torch_private.schema(op).is_mutable or not node.outputsSize():
        return None
    return functools.partial(_on_plain_values, op)


@acts_for_model
def _tensor_operator(op: OpOverload, *args: object) -> object:
    """A trace holds the numbers in tensor arithmetic as tensors, which PyTorch hands to Python as numbers again."""
    takes_number = op.overloadpacket.__name__.rstrip("_") in _TAKE_NUMBERS
    given = list(args)
    for position, (arg, declared) in enumerate(zip(args, signature(op).types)):
        if declared == "Tensor" and isinstance(arg, int | float) and not (takes_number and position == 1):
            given[position] = numbers.as_tensor(arg)
    for position in _dtype_positions(op):
        if isinstance(code := given[position], int):
            given[position] = boundary.DTYPES[code]
    return invoke(op, op, given)


@functools.cache
def _dtype_positions(op: OpOverload) -> list[int]:
    """Of the arguments that are dtypes, which TorchScript holds as ints."""
    return [
        place for place, each in enumerate(torch_private.schema(op).arguments) if "ScalarType" in str(each.real_type)
    ]


@acts_for_model
def _arithmetic(op: OpOverload, function: Function, convert: Function, *args: object) -> object:
    varies = any(is_symbolic(arg) or isinstance(arg, torch.Tensor) for arg in args)
    is_conversion = function is numbers.as_number
    return convert(function(*args)) if varies or is_conversion else op(*args)


@acts_for_model
def _on_plain_values(op: OpOverload, *args: object) -> object:
    def pinned(x: object) -> object:
        return current().conditions.pin(expression(x), f"TorchScript's {op.name()} needs a plain number")

    return op(*torch_private.tree_map(pinned, args))


def script_error(message: str, class_name: str | None = None) -> Exception:
    """The exception for a `raise` or a failed `assert`."""
    kind = getattr(builtins, (class_name or "").removeprefix("builtins."), None)
    return kind(message) if kind in (ValueError, TypeError, IndexError, AssertionError) else RuntimeError(message)


def _text(node: torch.Node) -> Function:
    """`format` and `str`. A message may show the example's sizes, while any other text has to pin them."""
    exact = functools.partial(_on_plain_values, torch.ops.aten.str.default)
    as_text = _shown if graphs.is_only_a_message(node.output()) else exact

    def formatted(template: str, *args: object) -> str:
        first, *pieces = template.split("{}")
        return first + "".join(f"{as_text(arg)}{piece}" for arg, piece in zip(args, pieces))

    return as_text if node.kind() == "aten::str" else formatted


def _shown(x: object) -> str:
    if isinstance(x, list | tuple) and not isinstance(x, SymbolicList):
        return f"[{', '.join(map(_shown, x))}]"
    if is_symbolic(x):
        return str(current().recorder.number(expression(x)))
    return x if isinstance(x, str) else repr(x)


def _set_attribute(name: str, owner: object, value: object) -> None:
    tables = torch_private.tables(owner) if isinstance(owner, torch.nn.Module) else ()
    next((table for table in tables if name in table), vars(owner))[name] = value


def _get_attribute(name: str, owner: object) -> object:
    """Looks only where TorchScript's own attributes are, never among Python's methods."""
    tables = torch_private.tables(owner) if isinstance(owner, torch.nn.Module) else ()
    for table in (*tables, getattr(owner, "__dict__", {})):
        if name in table:
            return table[name]
    if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
        return getattr(owner, name)
    raise UnsupportedError(
        f"The TorchScript at {current().origin} reads the attribute {name!r}, whose value PyTorch does not give to "
        "Python. Import the module that defines its class before the export."
    )


def _new_object(node: torch.Node) -> Function:
    class_name = node.output().type().annotation_str
    return lambda: types.SimpleNamespace(**{boundary.CLASS_NAME: class_name})


def _context_manager(node: torch.Node) -> Function | None:
    class_name = ".".join(part for part in node.inputsAt(0).type().annotation_str.split(".") if "mangle" not in part)
    return _nothing if class_name.endswith(_WITHOUT_EFFECT) else None


def _python_call(node: torch.Node) -> Function:
    """A function that was left out of scripting. Only a model in memory can have one."""
    function, constants, order = node.pyobj(), list(node.scalar_args()), node.cconv()  # type: ignore[attr-defined]
    function = getattr(function, "original_fn", function)

    def call(*args: object) -> object:
        sources = {"c": iter(constants), "d": iter(args)}
        return function(*(next(sources[letter]) for letter in order))

    return acts_for_model(call)


def _instance_test(node: torch.Node) -> Function:
    wanted, declared = node.tys("types"), node.input().type()
    if any(declared.isSubtypeOf(each) for each in wanted):
        return lambda _: True
    return lambda value: any(boundary.has_type(value, cast(boundary.ScriptType, each)) for each in wanted)


def _tensor_from_data(node: torch.Node) -> Function:
    """An empty list has a type here, which gives the dtype."""
    element = boundary.type_of(node.inputsAt(0))
    while element.kind() == "ListType":
        (element,) = element.containedTypes()
    natural = {"IntType": torch.int64, "BoolType": torch.bool}.get(element.kind())
    make = torch.tensor if node.kind() == "aten::tensor" else torch.as_tensor

    def call(data: object, dtype: int | None, device: torch.device | None, *_: object) -> torch.Tensor:
        return make(data, dtype=natural if dtype is None else boundary.DTYPES[dtype], device=device)

    return acts_for_model(call)


def _convert(node: torch.Node) -> Function | None:
    """`Tensor.to`, in the forms whose device or dtype may be None."""
    op = torch_private.script_operator(node)
    assert op is not None
    if torch_private.is_dispatched(op):
        return functools.partial(_tensor_operator, op)

    def call(*args: Any) -> torch.Tensor:
        given = dict(zip(signature(op).names, args))
        dtype = None if given.get("dtype") is None else boundary.DTYPES[given["dtype"]]
        return args[0].to(device=given.get("device"), dtype=dtype, copy=given["copy"])

    return acts_for_model(call)


def _nothing(*_: object) -> None:
    return None


def _method(name: str) -> Function:
    return acts_for_model(lambda owner, *args: getattr(owner, name)(*args))


def _listing(name: str) -> Function:
    return acts_for_model(lambda owner, *args: callee(list)(getattr(owner, name)(*args)))


def _store(container: Any, key: object, value: object) -> object:
    operator.setitem(container, key, value)
    return container


def _is(a: object, b: object) -> object:
    return a == b if isinstance(a, bool) and isinstance(b, bool) else a is b


def _submodule(container: torch.nn.Module, key: int | str) -> object:
    modules = torch_private.tables(container)[2]
    return modules[key] if isinstance(key, str) else subscript(list(modules.values()), key)


_FROM_NODE: dict[str, Callable[[torch.Node], Function | None]] = {
    "aten::as_tensor": _tensor_from_data,
    "aten::format": _text,
    "aten::str": _text,
    "aten::tensor": _tensor_from_data,
    "aten::to": _convert,
    "prim::ConstantChunk": lambda node: operator.methodcaller("chunk", node.i("chunks"), node.i("dim")),
    "prim::CreateObject": _new_object,
    "prim::Enter": _context_manager,
    "prim::Exit": _context_manager,
    "prim::GetAttr": lambda node: functools.partial(_get_attribute, node.s("name")),
    "prim::PythonOp": _python_call,
    "prim::SetAttr": lambda node: functools.partial(_set_attribute, node.s("name")),
    "prim::TupleConstruct": lambda node: boundary.tuple_maker(boundary.type_of(node.output())),
    "prim::TupleSlice": lambda node: operator.itemgetter(slice(node.i("beg"), node.i("end"))),
    "prim::isinstance": _instance_test,
}
"""For these kinds of node, what makes the function."""

_ON_TENSORS: dict[str, Function] = {
    "aten::_convolution": lambda *args: torch.convolution(*args[:9]),
    "aten::_convolution.deprecated": lambda *args: torch.convolution(*args[:9]),
    "aten::_native_multi_head_attention": fused.multi_head_attention,
    "aten::_transformer_encoder_layer_fwd": fused.encoder_layer,
    "aten::cat": torch.cat,
    "aten::chunk": _listing("chunk"),
    "aten::concat": torch.cat,
    "aten::dim": _method("dim"),
    "aten::hstack": torch.hstack,
    "aten::is_contiguous": _method("is_contiguous"),
    "aten::is_floating_point": _method("is_floating_point"),
    "aten::item": numbers.as_number,
    "aten::numel": _method("numel"),
    "aten::size.int": _method("size"),
    "aten::split.Tensor": _listing("split"),
    "aten::split.sizes": _listing("split"),
    "aten::split_with_sizes": _listing("split"),
    "aten::stack": torch.stack,
    "aten::storage_offset": _method("storage_offset"),
    "aten::stride.int": _method("stride"),
    "aten::unbind.int": _listing("unbind"),
    "aten::vstack": torch.vstack,
}
"""By overload, the tensor operators that give or take sizes and lists that vary, and those that only traces hold."""

_CONTAINER_METHODS = "clear copy count extend get index insert pop popitem remove reverse setdefault update"
_IN_PYTHON: dict[str, Function] = {
    **{f"aten::{name}": _method(name) for name in _CONTAINER_METHODS.split()},
    **{f"aten::{name}": _listing(name) for name in ("items", "keys", "values", "size", "stride")},
    **{f"aten::{name}": getattr(operator, name) for name in ("add", "mul", "eq", "ne", "__contains__")},
    **{f"aten::{name}": callee(getattr(builtins, name)) for name in ("all", "any", "dict", "len", "list", "sum")},
    **{f"prim::{name}": operator.attrgetter(name) for name in ("data", "device", "is_cpu", "is_cuda", "requires_grad")},
    **{f"aten::{name}": operator.attrgetter(name) for name in ("mT", "mH")},
    **dict.fromkeys(("aten::warn", "prim::Print"), _nothing),
    "aten::Delete": operator.delitem,
    "aten::FloatImplicit": numbers.as_float,
    "aten::IntImplicit": numbers.as_int,
    "aten::ScalarImplicit": numbers.as_number,
    "aten::__getitem__": subscript,
    "aten::__is__": _is,
    "aten::__isnot__": lambda a, b: numbers.ARITHMETIC["aten::__not__"](_is(a, b)),
    "aten::_set_item": _store,
    "aten::_unwrap_optional": lambda x: x,
    "aten::add_": operator.iadd,
    "aten::copy_": lambda x, source, *_: x.copy_(source) if isinstance(source, torch.Tensor) else x.fill_(source),
    "aten::cpu": _method("cpu"),
    "aten::dim": _method("dim"),
    "aten::is_contiguous": _method("is_contiguous"),
    "aten::matrix_H": operator.attrgetter("H"),
    "aten::mul_": operator.imul,
    "aten::numel": _method("numel"),
    "aten::numpy_T": operator.attrgetter("T"),
    "aten::select": subscript,
    "aten::slice": lambda items, start, stop, step: items[start:stop:step],
    "aten::sort": lambda items, reverse: items.sort(reverse=reverse),
    "aten::split": _listing("split"),
    "prim::DictConstruct": lambda *parts: dict(zip(parts[::2], parts[1::2])),
    "prim::EnumName": operator.attrgetter("name"),
    "prim::EnumValue": operator.attrgetter("value"),
    "prim::ModuleContainerIndex": _submodule,
    "prim::NumToTensor": numbers.as_tensor,
    "prim::TupleIndex": subscript,
    "prim::abs": abs,
    "prim::dtype": lambda x: boundary.DTYPES.index(x.dtype),
    "prim::max": callee(max),
    "prim::min": callee(min),
    "prim::tolist": lambda x, *_: x.tolist(),
}
"""By kind, the operators that only TorchScript has, where they work on containers or on what a tensor is."""
