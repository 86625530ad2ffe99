"""PyTorch's ordinary functions, where they are given a quantised tensor."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from exporter.python.untraced import untraced
from exporter.quantized import tracing
from exporter.quantized.tensor import Grid, Quantized, lifted
from exporter.tracer.dispatch.substitutes import Function
from shape_inference import torch_private


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_QUESTIONS = _names(
    "shape ndim size dim numel nelement __len__ device layout requires_grad is_cpu is_cuda is_meta is_nested is_sparse "
    "is_contiguous __eq__ __ne__ __lt__ __le__ __gt__ __ge__ eq ne lt le gt ge"
)
"""Their answer is that of the float tensor."""
_VIEWS = _names(
    "view view_as reshape reshape_as flatten unflatten squeeze unsqueeze permute transpose t T mT movedim expand "
    "expand_as select narrow __getitem__ chunk split split_with_sizes unbind unfold as_strided contiguous detach data "
    "clone cpu slice alias"
)
_ON_SAME_GRID = _names(
    "relu relu6 hardtanh clamp leaky_relu threshold _threshold gelu mean max min interpolate pad "
    "max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d "
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d "
    "upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_bilinear2d constant_pad_nd "
    "reflection_pad1d reflection_pad2d "
    "flip repeat index_select channel_shuffle pixel_shuffle pixel_unshuffle cat concat concatenate stack"
)
"""They compute in floats, and round to the grid of their first operand."""
_ON_OWN_GRID = _names("sigmoid hardsigmoid tanh")
_DROPOUTS = _names("dropout dropout1d dropout2d dropout3d feature_dropout")


def call(function: Function, /, *args: object, **kwargs: object) -> object:
    name, function = _named(function)
    first = next(x for x in torch_private.tree_flatten((args, kwargs))[0] if isinstance(x, Quantized))
    if first.grid.axis is not None and name not in _QUESTIONS:
        tracing.refuse(f"{name} of a tensor that is quantised per channel")
    if name in _QUESTIONS:
        return _applied(function, lambda x: x.floats, args, kwargs)
    if name in _VIEWS:
        parts = _applied(function, lambda x: x.floats, args, kwargs)
        return torch_private.tree_map(lambda part: Quantized(part, first.grid), parts)
    plain = name.removesuffix("_")
    if plain in _DROPOUTS and kwargs.get("training", args[-1]) is False:
        return first
    if plain not in _ON_SAME_GRID | _ON_OWN_GRID or kwargs.get("out") is not None:
        tracing.refuse(f"{name} of a quantised tensor")
    grid = grid_of_result(getattr(torch.ops.aten, plain), first) if plain in _ON_OWN_GRID else first.grid
    floats = _applied(function, Quantized.operand, args, kwargs)
    result = torch_private.tree_map(lambda x: Quantized.rounded(x, grid) if x.is_floating_point() else x, floats)
    return written(first, result) if name != plain or kwargs.get("inplace") else result


def written(target: Quantized, result: Quantized) -> Quantized:
    target.assign(result)
    return target


def grid_of_result(kernel: Callable[[Tensor], Tensor], x: Quantized) -> Grid:
    """The grid that a pointwise kernel chooses by itself, found by running it on one element with the grid of `x`."""
    scale, zero, dtype = float(x.grid.scale), int(x.grid.zero), x.dtype

    def probe() -> tuple[float, int]:
        result = kernel(torch.quantize_per_tensor(torch.zeros(1, dtype=torch.float32), scale, zero, dtype))
        return result.q_scale(), result.q_zero_point()

    return Grid.of(*untraced(probe), x.grid.zero.dtype)


def _named(function: Function) -> tuple[str, Function]:
    """A function's name, and how to call it so that a traced tensor's own method or property is found."""
    name = function.__name__.partition(".")[0]
    if name == "__get__":
        name = function.__self__.__name__  # type: ignore[attr-defined]
        return name, lambda x: getattr(x, name)
    if getattr(Tensor, name, None) is function:
        return name, lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)
    return name, function


def _applied(
    function: Function, to_floats: Callable[[Quantized], Tensor], args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    def converted(x: object) -> object:
        if isinstance(x, list | tuple) and any(isinstance(item, Quantized) for item in x):
            return [converted(item) for item in x]
        x = lifted(x)
        return to_floats(x) if isinstance(x, Quantized) else x

    return function(*map(converted, args), **{key: converted(value) for key, value in kwargs.items()})
