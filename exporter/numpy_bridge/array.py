"""What a traced model holds in place of a NumPy array."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy
import torch
from numpy.lib.mixins import NDArrayOperatorsMixin
from torch import Tensor

from exporter.numpy_bridge import subscripts
from exporter.numpy_bridge.operands import (
    note_copied_view,
    number_of,
    numbers_of,
    numpy_dtype,
    real_of,
    refuse,
    tensor_of,
    torch_dtype,
)
from exporter.tracer.control_flow.iteration import mapped
from exporter.tracer.core.context import Context, active, current, handle
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.core.shared_arrays import trace_arrays_of_constants
from exporter.tracer.proxies import metadata, numbers
from exporter.tracer.proxies.convert import read, slot_of
from exporter.tracer.proxies.holder import TensorHolder
from exporter.tracer.proxies.sequences import SymbolicList, is_varying, sequence
from shape_inference import algebra, torch_private

Function = Callable[..., Any]
Implementation = TypeVar("Implementation", bound=Function)

IMPLEMENTATIONS: dict[Function, Function] = {}
"""For each of NumPy's functions, one that takes the dtype of its result and then its arguments, and gives tensors."""
VIEWS: set[Function] = set()
"""The functions whose results share memory wherever those of their implementations do."""

_AS_NUMBERS = (numpy.int64, numpy.int32, numpy.float64, numpy.bool_)
_CONVERSIONS = (numpy.array, numpy.asarray, numpy.ascontiguousarray, numpy.copy, numpy.transpose)
_JOINS = (numpy.concatenate, numpy.hstack, numpy.vstack, numpy.dstack, numpy.column_stack)
"""These take arrays of different shapes."""
_FAILING_BY_VALUE = (numpy.linalg.inv, numpy.linalg.solve, numpy.linalg.cholesky)
_METHODS = (
    "all any argmax argmin argsort cumprod cumsum diagonal dot max mean min nonzero prod ravel repeat round "
    "searchsorted squeeze std sum swapaxes take trace var"
)


def implements(names: str, *, is_view: bool = False) -> Callable[[Implementation], Implementation]:
    """Names that the installed NumPy lacks are passed over."""

    def register(implementation: Implementation) -> Implementation:
        for name in names.split():
            home = numpy.linalg if name.startswith("linalg.") else numpy
            if (function := vars(home).get(name.removeprefix("linalg."))) is not None:
                IMPLEMENTATIONS[function] = implementation
                VIEWS.update([function] if is_view else [])
        return implementation

    return register


@acts_for_model
def in_numpy(ctx: Context, function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """What NumPy gives, or raises, for the real values."""
    with numpy.errstate(all="ignore"):
        return function(*real_of(ctx, args), **{name: real_of(ctx, arg) for name, arg in kwargs.items()})


def _may_not_fit(x: Any) -> bool:
    """Whether NumPy could take it for some inputs and not for others: by its sizes, or as sizes or indices."""
    if isinstance(x, list | tuple | slice):
        return any(map(_may_not_fit, (x.start, x.stop, x.step) if isinstance(x, slice) else x))
    if isinstance(x, TensorHolder | Tensor):
        tensor = tensor_of(x)
        return not tensor.is_floating_point() or any(map(numbers.is_symbolic, tensor.size()))
    return numbers.is_symbolic(x)


def refuse_if_caught(name: str, operands: object, *errors: type[Exception]) -> None:
    """The file cannot tell for which sizes and values NumPy would raise."""
    ctx = current()
    may_fail = not {numpy.linalg.LinAlgError, FloatingPointError}.isdisjoint(errors) or _may_not_fit(operands)
    if may_fail and not ctx.retracer.is_dry_run and any(map(ctx.catching.is_caught, errors)):
        refuse(f"{name} in a `try` that would handle its errors")


def call(function: Function, /, *args: object, **kwargs: object) -> Any:
    """Traces a call of one of NumPy's functions."""
    name, implementation = f"numpy.{function.__name__}", IMPLEMENTATIONS.get(function)
    target = kwargs.pop("out", None)
    if implementation is not None and function not in _JOINS:
        args = tuple(map(_as_array_if_varying, args))
    if implementation is None:
        return _on_constants(name, function, args, kwargs | ({} if target is None else {"out": target}))
    if function in _FAILING_BY_VALUE:
        refuse_if_caught(name, args, numpy.linalg.LinAlgError)
    elif function not in _CONVERSIONS:
        refuse_if_caught(name, (*args, *kwargs.values()), ValueError, IndexError)
    real = handle(in_numpy, function, args, kwargs)
    try:
        inspect.signature(implementation).bind(None, *args, **kwargs)
    except TypeError:
        refuse(f"{name} with these arguments")
    first = real[0] if isinstance(real, list | tuple) and real else real
    if not isinstance(first, numpy.ndarray | numpy.generic):
        return implementation(None, *args, **kwargs)
    traced = implementation(torch_dtype(first.dtype), *args, **kwargs)
    if traced is NotImplemented:
        refuse(f"{name} with these arguments")
    result = like(real, traced, name, is_view=function in VIEWS)
    if function not in VIEWS and isinstance(real, numpy.ndarray):
        for operand in (x for x in (*args, *kwargs.values()) if isinstance(x, TensorHolder | Tensor)):
            if numpy.may_share_memory(real, handle(real_of, operand)):  # as after an `einsum` that only transposes
                handle(note_copied_view, result.tensor, tensor_of(operand), f"a view, with {name},")
    return result if target is None else written(target, result)


def _as_array_if_varying(x: object) -> object:
    """A list whose length varies, as the array that NumPy makes of it."""
    if not is_varying(x) or not isinstance(x, SymbolicList):
        return x
    rows = mapped(tensor_of, x)
    if isinstance(rows, SymbolicList) and current().conditions.example(rows.size):
        current().conditions.check(algebra.lt(0, rows.size), "NumPy gives an empty list another dtype and rank")
        return TracedArray(torch.stack(rows))
    return x.plain()


def _on_constants(name: str, function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    def plain(x: Any) -> object:
        if type(x) in (list, tuple):
            return type(x)(map(plain, x))
        return x.constant(name) if isinstance(x, TracedArray) else x

    return function(*map(plain, args), **{key: plain(arg) for key, arg in kwargs.items()})


def like(real: Any, traced: Any, name: str, *, is_view: bool = False) -> Any:
    """Tensors as what NumPy gave: arrays or scalars, of its dtypes."""
    if isinstance(real, list | tuple):
        items = [like(*pair, name, is_view=is_view) for pair in zip(real, traced, strict=True)]
        return type(real)(*items) if hasattr(real, "_fields") else type(real)(items)
    tensor = traced.to(torch_dtype(real.dtype))
    if not is_view and "raise" in numpy.geterr().values():
        refuse_if_caught(name, (), FloatingPointError)
    if current().recorder.on_example and handle(read, tensor).real.shape != real.shape:
        refuse(f"{name} with these arguments")
    if isinstance(real, numpy.ndarray):
        tensor = tensor if is_view else tensor.clone()
        handle(_forget_layout_unless_like, tensor, real)
        return TracedArray(tensor)
    if type(real) in _AS_NUMBERS:
        return numbers.as_numpy(numbers.expression(tensor.item()), type(real))
    return TracedScalar(tensor.clone())


def _forget_layout_unless_like(ctx: Context, tensor: Tensor, real: numpy.ndarray) -> None:
    """NumPy lays out some results in another order, and that decides whether a later reshape is a view."""
    slot, long_axes = slot_of(ctx, tensor), [axis for axis, size in enumerate(real.shape) if size > 1]
    ours = sorted(long_axes, key=slot.content.real.stride) if slot.content.real.dim() == real.ndim else None
    if slot.link is None and ours != sorted(long_axes, key=lambda axis: abs(real.strides[axis])):
        slot.layout = None


def written(target: object, result: object) -> TracedArray:
    if not isinstance(target, TracedArray):
        trace_arrays_of_constants()
        refuse("a NumPy array that was made before the call")
    target.tensor.copy_(tensor_of(result))
    return target


class TracedArray(TensorHolder, NDArrayOperatorsMixin):
    """It is no subclass of `ndarray`, so compiled code has to ask for its elements, and is refused."""

    __class__ = numpy.ndarray  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    def __array_function__(
        self, function: Function, _: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        return call(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: numpy.ufunc, method: str, *inputs: object, **options: object) -> object:
        return TensorHolder.call_ufunc(ufunc, method, *inputs, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> numpy.ndarray:
        if active.context is None:
            return self.tensor.__array__(dtype)
        if not self._is_constant():
            trace_arrays_of_constants()
        return numpy.array(self.constant("compiled code"), dtype, copy=bool(copy or dtype) or _AS_NEEDED)

    def _is_constant(self) -> bool:
        return current().recorder.is_constant(handle(read, self.tensor).value)

    def constant(self, user: str) -> numpy.ndarray:
        return handle(metadata.to_numpy, self.tensor) if self._is_constant() else refuse(user)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.size())

    @shape.setter
    def shape(self, sizes: object) -> None:
        self.tensor = self.tensor.view(numbers_of(sizes))

    @property
    def ndim(self) -> int:
        return self.tensor.dim()

    @property
    def size(self) -> int:
        return self.tensor.numel()

    @property
    def dtype(self) -> numpy.dtype:
        return numpy_dtype(self.tensor.dtype)

    @property
    def T(self) -> Any:
        return call(numpy.transpose, self)

    @property
    def real(self) -> Any:
        return call(numpy.real, self)

    @property
    def imag(self) -> Any:
        return call(numpy.imag, self)

    def reshape(self, *shape: object, **options: object) -> Any:
        return call(numpy.reshape, self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: object) -> Any:
        return call(numpy.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return call(numpy.ravel, self, order).copy()

    def clip(self, min: object = None, max: object = None, **options: object) -> Any:
        return call(numpy.clip, self, min, max, **options)

    def conj(self) -> Any:
        return numpy.conjugate(self)

    def astype(self, dtype: Any, copy: bool = True) -> TracedArray:
        return type(self)(self.tensor.to(torch_dtype(numpy.dtype(dtype)), copy=copy))

    def copy(self, order: str = "C") -> TracedArray:
        return type(self)(self.tensor.clone(memory_format=torch.contiguous_format if order == "C" else None))

    def __copy__(self) -> TracedArray:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> TracedArray:
        return self.copy("K")

    def fill(self, value: object) -> None:
        self[...] = value

    def sort(self, *args: object, **options: object) -> None:
        written(self, call(numpy.sort, self, *args, **options))

    def item(self) -> float:
        return self.tensor.item()

    def tolist(self) -> object:
        return self.tensor.tolist()

    def __getitem__(self, subscript: object) -> Any:
        subscript = subscripts.as_numpy_sees(subscript)
        refuse_if_caught("a NumPy subscript", (self, subscript), IndexError)
        real = handle(in_numpy, numpy.ndarray.__getitem__, (TracedArray(self.tensor), subscript), {})
        return like(real, subscripts.get(self.tensor, subscript), "a NumPy subscript", is_view=True)

    @acts_for_model
    def __setitem__(self, subscript: object, value: object) -> None:
        subscripts.put(self.tensor, subscripts.as_numpy_sees(subscript), tensor_of(value, self.tensor.dtype))

    def __len__(self) -> int:
        return len(self.tensor)

    def rows(self) -> Sequence[object]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return handle(sequence, numbers.expression(self.shape[0]), self.__getitem__)

    def __iter__(self) -> Iterator[object]:
        return iter(self.rows())

    def __contains__(self, item: object) -> bool:
        return bool((self == item).any())

    def __bool__(self) -> bool:
        handle(in_numpy, bool, (self,), {})
        truth = numbers.expression(self.item() != 0)
        return current().conditions.decide(truth, sys._getframe(1))

    def __int__(self) -> int:
        return int(self.tensor)

    def __float__(self) -> float:
        return float(self.tensor)

    def __index__(self) -> int:
        return self.tensor.__index__()

    def __format__(self, spec: str) -> str:
        return format(self.tensor, spec)

    def __repr__(self) -> str:
        return repr(self.tensor).replace("tensor", "array", 1)

    def __getattr__(self, name: str) -> object:
        if name.startswith("__") or not hasattr(numpy.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        return getattr(self.constant(f"ndarray.{name}"), name)


_AS_NEEDED = None if numpy.lib.NumpyVersion(numpy.__version__) >= "2.0.0" else False


def _as_method(function: Function) -> Function:
    return lambda self, *args, **kwargs: call(function, self, *args, **kwargs)


for _name in _METHODS.split():
    setattr(TracedArray, _name, _as_method(getattr(numpy, _name)))


class TracedScalar(TracedArray):
    """One of NumPy's scalars for which the tracer has no number, such as a `float32`. It cannot be written to."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return self.dtype.type

    @classmethod
    @acts_for_model
    def __torch_function__(
        cls, function: Function, _: object, args: Sequence[object] = (), kwargs: Mapping[str, object] | None = None
    ) -> object:
        """PyTorch takes one for a Python number."""
        args, kwargs = torch_private.tree_map(lambda x: x.item() if type(x) is cls else x, (args, kwargs or {}))
        return function(*args, **kwargs)

    def __round__(self, digits: int | None = None) -> object:
        return round(number_of(self)) if digits is None else call(numpy.round, self, digits)


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    setattr(TracedScalar, f"__i{_name}__", getattr(NDArrayOperatorsMixin, f"__{_name}__"))
