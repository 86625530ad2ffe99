"""Runs the eager model with other rounding errors, to see how much of its result is owed to them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from exporter.parity.compare import compare, moved
from exporter.parity.report import Difference

FINE = 2.0**-21
"""About the rounding error of one float32 operation."""
COARSE = 2.0**-17
"""Enough to turn any decision that rounding could have turned."""
SLACK = {FINE: 4, COARSE: 2}
WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}

SUMMING = re.compile(
    r"conv.*\dd|(bi)?linear|\w*mm|r?matmul|\w*mv|einsum|\w*dot|(cum|nan)?sum|(nan)?mean|\w*norm|\w*attention\w*"
    r"|lstm\w*|gru\w*|rnn\w*|\w*avg_pool\dd|interpolate|upsample\w*|grid_sample|affine_grid|fft_\w+|i?stft|linalg_\w+"
    r"|log_?softmax|logsumexp|gelu|silu|mish|sin|cos|roi_align|cdist|inverse|cosine_similarity"
)
CANCELLING = re.compile(r"(layer|group|instance)_norm|fft_\w+|i?stft")
"""For a constant input these give exact zeros one way, and magnified rounding errors another."""
ROUNDING = re.compile(
    r"exp2?|expm1|log(2|10|1p)?|a?(sin|cos|tan)h?|atan2|r?sqrt|r?pow|r?(true)?div|true_divide|reciprocal"
    r"|softplus|[sc]?elu|var|std|(cum)?prod|normalize|hypot|erf\w+|\w*gamma|special_\w+|linspace"
)
ROUNDING_WHEN_NARROW = re.compile(r"to|type|type_as|half|bfloat16|r?(add|sub|mul)")
"""A runtime may keep float32 where PyTorch rounds to 16 bits."""
SATURATING = re.compile(r"sigmoid|tanh|erf|softmax")
"""One runtime's exact 1 is another's 0.9999999, which makes or breaks a tie."""
ORDERING = re.compile(r"topk|(arg)?sort|kthvalue")
"""PyTorch does not say which of two equal values these put first."""


class Shake:
    """Errors the size of rounding. Two with one seed and opposite signs push any near tie both ways."""

    def __init__(self, level: float, seed: int) -> None:
        self.level = level
        self.sign = -1 if seed % 2 else 1
        self.generator = torch.Generator().manual_seed(seed // 2)

    def __call__(self, value: Any, summed: bool = True, exact: bool = True) -> Any:
        """`summed`: the error follows the typical value, not each one. `exact`: whole numbers stay."""
        if type(value) is tuple or type(value) is list:
            return type(value)(self(each, summed, exact) for each in value)
        if not isinstance(value, torch.Tensor) or value.is_nested or not value.numel():
            return value
        if value.is_complex():
            return torch.complex(self(value.real, summed, exact), self(value.imag, summed, exact))
        if not value.is_floating_point():
            return value
        size = value.abs().nan_to_num(0, 0)
        if summed:
            size = size + size.reshape(-1)[:: value.numel() // 1000 + 1].median() + (0 if exact else 1e-20)
        if exact:
            size = size.masked_fill((value == value.round()) & (size < 1 / torch.finfo(value.dtype).eps), 0)
        noise = torch.randn(value.shape, generator=self.generator, device="cpu").to(value)
        level = max(self.level, torch.finfo(value.dtype).eps / 2)
        return torch.empty_like(value).copy_(value + noise * (self.sign * level) * size)


class Shaken(TorchFunctionMode):
    """Disturbs the result of each function that a runtime may round differently."""

    def __init__(self, shake: Shake) -> None:
        super().__init__()
        self.shake = shake

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = name_of(func)
        if CANCELLING.fullmatch(name) and args:
            args = (self.shake(args[0], summed=False, exact=False), *args[1:])
        if ORDERING.fullmatch(name) and args and not kwargs.get("stable"):
            args = (self.shake(args[0], exact=False), *args[1:])
        result = func(*args, **kwargs)
        if SATURATING.fullmatch(name) and isinstance(result, torch.Tensor):
            return self.shake(result, exact=False).where(result != 0, result)
        if args and (name.startswith("grid_sample") or (name == "interpolate" and result.dtype == torch.float32)):
            # The place of a sample is a float, which is the coarser the larger the image.
            pixels = max(args[0].shape[2:]) // (1 if result.element_size() == 2 else 8)
            return result + (self.shake(result) - result).nan_to_num(0) * max(pixels, 1)
        if SUMMING.fullmatch(name):
            return self.shake(result)
        narrow = (
            isinstance(result, torch.Tensor) and result.element_size() == 2 and result is not next(iter(args), None)
        )
        if ROUNDING.fullmatch(name) or (narrow and ROUNDING_WHEN_NARROW.fullmatch(name)):
            return self.shake(result, summed=False)
        return result


class Widened(TorchFunctionMode):
    """Takes sums in float64, which shows how much PyTorch's own way of taking them loses."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not (SUMMING.fullmatch(name_of(func)) and args and getattr(args[0], "dtype", None) == torch.float32):
            return func(*args, **kwargs)
        result = func(*cast(args, WIDER), **{key: cast(value, WIDER) for key, value in kwargs.items()})
        return cast(result, {wide: narrow for narrow, wide in WIDER.items()})


def cast(value: Any, dtypes: dict[torch.dtype, torch.dtype]) -> Any:
    if type(value) is tuple or type(value) is list:
        return type(value)(cast(each, dtypes) for each in value)
    return value.to(dtypes.get(value.dtype, value.dtype)) if isinstance(value, torch.Tensor) else value


def name_of(func: Callable[..., Any]) -> str:
    return getattr(func, "__name__", "").partition(".")[0].removeprefix("__").removesuffix("__")


def explains(
    found: Difference, want: torch.Tensor, got: torch.Tensor, shaken: torch.Tensor, level: float = FINE
) -> bool:
    """Whether PyTorch's result moves about as far when shaken, and in about as many places, as the file's is off."""
    if want.dtype != got.dtype and not want.is_complex():
        return False
    own = compare(found.name, want, shaken)
    if own.problem or found.problem:
        return bool(own.problem)
    slack = SLACK[level]
    as_many = moved(want, got, found.tolerance) <= slack * moved(want, shaken, found.tolerance / slack)
    return found.error <= slack * own.error and as_many
