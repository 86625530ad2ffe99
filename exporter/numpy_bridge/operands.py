"""What NumPy takes for an array, as a traced tensor and as the real thing."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import numpy
import torch
from torch import Tensor

from exporter.errors import UnsupportedError
from exporter.tracer.core.context import Context, current
from exporter.tracer.core.slots import add_may_alias
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.convert import read, slot_of
from exporter.tracer.proxies.holder import TensorHolder

_DTYPES = {
    numpy.dtype(name): getattr(torch, name)
    for kinds in ("bool int8 int16 int32 int64 uint8 uint64", "float16 float32 float64 complex64 complex128")
    for name in kinds.split()
}
_NUMPY_DTYPES = {dtype: own for own, dtype in _DTYPES.items()}


def refuse(what: str) -> NoReturn:
    """Ends the trace, whatever handlers the model has."""
    ctx = current()
    ctx.failures.throw(
        UnsupportedError(
            f"{ctx.origin} passes a tensor that depends on the inputs to {what}, where it cannot be traced. "
            "Write that step with PyTorch operators, or move it out of the exported model."
        )
    )


def torch_dtype(dtype: numpy.dtype) -> torch.dtype:
    return _DTYPES.get(dtype) or refuse(f"a NumPy array of {dtype}")


def numpy_dtype(dtype: torch.dtype) -> numpy.dtype:
    if dtype not in _NUMPY_DTYPES:
        raise TypeError(f"Got unsupported ScalarType {dtype}")
    return _NUMPY_DTYPES[dtype]


def is_traced(x: Any) -> bool:
    """Whether it is or holds something that NumPy's own code cannot take."""
    if type(x) in (list, tuple, torch.Size):
        return any(map(is_traced, x))
    return isinstance(x, TensorHolder | Tensor) or numbers.is_symbolic(x)


def real_of(ctx: Context, x: Any) -> Any:
    """What NumPy would get on this path."""
    if isinstance(x, TensorHolder | Tensor):
        array = read(ctx, x if isinstance(x, Tensor) else x.tensor).real.numpy(force=True).view()
        array.flags.writeable = False
        return array if isinstance(x, Tensor | numpy.ndarray) else array[()]
    if numbers.is_symbolic(x):
        return numbers.eager_type(x)(ctx.recorder.number(numbers.expression(x)))
    if isinstance(x, slice):
        return slice(*(real_of(ctx, each) for each in (x.start, x.stop, x.step)))
    if isinstance(x, list | tuple):
        items = [real_of(ctx, item) for item in x]
        return items if isinstance(x, list) else tuple(items)
    return x


def tensor_of(x: Any, dtype: torch.dtype | None = None) -> Tensor:
    """The tensor behind an array, or a new one for anything else, of NumPy's dtype unless one is given."""
    if isinstance(x, TensorHolder):
        x = x.tensor
    elif isinstance(x, list | tuple) and is_traced(x):
        parts = [tensor_of(item, dtype) for item in x]
        common = functools.reduce(numpy.promote_types, (numpy_dtype(part.dtype) for part in parts))
        return torch.stack([part.to(torch_dtype(common)) for part in parts])
    elif numbers.is_symbolic(x):
        x = torch.tensor(x, dtype=torch_dtype(numpy.dtype(numbers.eager_type(x))))
    elif not isinstance(x, Tensor):
        plain = numpy.array(x, order="C")
        x = torch.tensor(plain, dtype=torch_dtype(plain.dtype))
    return x if dtype is None else x.to(dtype)


def number_of(x: Any) -> Any:
    """A size, an axis or several of those."""
    if isinstance(x, TensorHolder | Tensor | numpy.ndarray):
        tensor = tensor_of(x)
        return tensor.item() if tensor.dim() == 0 else [each.item() for each in tensor]
    if isinstance(x, list | tuple | range):
        return [number_of(item) for item in x]
    return numbers.wrap(numbers.expression(x))


def numbers_of(x: object) -> list[int]:
    found = number_of(x)
    return found if isinstance(found, list) else [found]


def note_copied_view(ctx: Context, copy: Tensor, base: Tensor, what: str = "a reversed view") -> None:
    """A copy stands for a view that PyTorch lacks, such as one with negative strides, until either is written."""

    origin = ctx.origin

    def refuse_write() -> NoReturn:
        raise UnsupportedError(
            f"{origin} takes {what} of a NumPy array, and one of the two is read after a write to the other. "
            "Call .copy() on that view."
        )

    add_may_alias(slot_of(ctx, copy), [slot_of(ctx, base)], refuse_write)
