"""Runs the eager model with other rounding errors, to see how much of its result is owed to them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar, cast

import torch
from torch import Tensor

from exporter.errors import internal_errors
from exporter.parity import functions
from exporter.parity.compare import compare, moved
from exporter.parity.reference import FunctionMode, is_dense
from exporter.parity.report import Difference
from exporter.python.eager_mode import Args, Kwargs
from shape_inference import torch_private

FINE = 2.0**-21
"""About the rounding error of one float32 operation."""
COARSE = 2.0**-17
"""Enough to turn any decision that rounding could have turned."""
SLACK = {FINE: 4, COARSE: 2}
"""How many times further off the file may be than the shaken model."""
WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_PIXELS_PER_ERROR = 8

Nested = TypeVar("Nested")


def map_tensors(change: Callable[[Tensor], Tensor], value: Nested) -> Nested:
    """The value with each tensor in it changed, inside plain tuples and lists too."""
    if isinstance(value, tuple | list) and type(value) in (tuple, list):
        changed = [map_tensors(change, each) for each in value]
        return cast(Nested, tuple(changed) if isinstance(value, tuple) else changed)
    return cast(Nested, change(value)) if isinstance(value, Tensor) else value


class Shake:
    """Errors the size of rounding. Two with one seed and opposite signs push any near tie both ways."""

    def __init__(self, level: float, seed: int) -> None:
        self.level = level
        self.sign = -1 if seed % 2 else 1
        self.generator = torch.Generator().manual_seed(seed // 2)

    def __call__(self, value: Nested, summed: bool = True, exact: bool = True) -> Nested:
        """`summed`: the error follows the typical value, not each one. `exact`: whole numbers stay."""
        return map_tensors(lambda tensor: self._shaken(tensor, summed, exact), value)

    def _shaken(self, x: Tensor, summed: bool, exact: bool) -> Tensor:
        if not is_dense(x) or not x.numel():
            return x
        if x.is_complex():
            return torch.complex(self._shaken(x.real, summed, exact), self._shaken(x.imag, summed, exact))
        if not x.is_floating_point():
            return x
        size = x.abs().nan_to_num(0, 0)
        if summed:
            size = size + size.reshape(-1)[:: x.numel() // 1000 + 1].median() + (0 if exact else 1e-20)
        if exact:
            size = size.masked_fill((x == x.round()) & (size < 1 / torch.finfo(x.dtype).eps), 0)
        noise = torch.randn(x.shape, generator=self.generator, device="cpu").to(x)
        level = max(self.level, torch.finfo(x.dtype).eps / 2) if self.level else 0
        return torch.empty_like(x).copy_(x + noise * (self.sign * level) * size)


class Shaken(FunctionMode):
    """Disturbs the result of each function that a runtime may round differently.

    With `near_zero` it also disturbs those whose errors show only in a result that has cancelled or vanished.
    """

    def __init__(self, shake: Shake, near_zero: bool = False) -> None:
        super().__init__()
        self.shake, self.near_zero = shake, near_zero

    def call(self, function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
        name = functions.name_of(function)
        with internal_errors("verifying"):
            if name in functions.CANCELLING and args:
                args = (self.shake(args[0], summed=False, exact=False), *args[1:])
            if name in functions.ORDERING and args and not kwargs.get("stable"):
                args = (self.shake(args[0], exact=False), *args[1:])
        result = function(*args, **kwargs)
        with internal_errors("verifying"):
            if _is_view_of(result, args):  # nothing was computed, and a copy would hide later writes from its base
                return result
            if is_dense(result) and args and is_dense(args[0]):
                return self._disturbed(name, args[0], result)
            return self._rounded(name, result)

    def _disturbed(self, name: str, source: Tensor, result: Tensor) -> Tensor:
        shake, is_narrow = self.shake, result.element_size() == 2
        if self.near_zero and name in functions.VANISHING:
            return result + (shake(source, summed=False, exact=False) - source).nan_to_num(0).to(result)
        if name in functions.SATURATING:
            return shake(result, exact=False).where(result != 0, result)
        if name in functions.SAMPLING or (name == "interpolate" and result.dtype == torch.float32):
            pixels = max(source.shape[2:])
            errors = pixels if is_narrow else max(pixels // _PIXELS_PER_ERROR, 1)
            return result + (shake(result) - result).nan_to_num(0) * errors
        if name in functions.ARITHMETIC and (is_narrow or self.near_zero):
            return shake(result, summed=False)
        return self._rounded(name, result)

    def _rounded(self, name: str, result: Nested) -> Nested:
        if name in functions.SUMMING:
            return self.shake(result)
        return self.shake(result, summed=False) if name in functions.ROUNDING else result


def _is_view_of(result: object, args: Args) -> bool:
    operands = [arg for arg in torch_private.tree_flatten(args)[0] if is_dense(arg)]
    return is_dense(result) and any(torch_private.shares_storage(result, operand) for operand in operands)


class Widened(FunctionMode):
    """Takes sums in float64, which shows how much PyTorch's own way of taking them loses."""

    def call(self, function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
        is_float32 = bool(args) and isinstance(args[0], Tensor) and args[0].dtype == torch.float32
        if not is_float32 or functions.name_of(function) not in functions.SUMMING:
            return function(*args, **kwargs)
        result = function(*_converted(args, WIDER), **{key: _converted(each, WIDER) for key, each in kwargs.items()})
        return _converted(result, {wide: narrow for narrow, wide in WIDER.items()})


def _converted(value: Nested, dtypes: Mapping[torch.dtype, torch.dtype]) -> Nested:
    return map_tensors(lambda tensor: tensor.to(dtypes.get(tensor.dtype, tensor.dtype)), value)


def explains(found: Difference, want: Tensor, got: Tensor, shaken: Tensor, level: float = FINE) -> bool:
    """Whether PyTorch's result moves about as far when shaken, and in about as many places, as the file's is off."""
    if want.dtype != got.dtype and not want.is_complex():
        return False
    own = compare(found.name, want, shaken)
    if own.problem or found.problem:
        return bool(own.problem)
    slack = SLACK[level]
    as_many = moved(want, got, found.tolerance) <= slack * moved(want, shaken, found.tolerance / slack)
    return found.error <= slack * own.error and as_many
