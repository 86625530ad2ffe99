"""PyTorch's functions, grouped by the way in which a runtime's results may differ from theirs."""

from __future__ import annotations

import types
from collections.abc import Callable

import torch

from shape_inference.torch_private import OpOverload


def name_of(function: Callable[..., object]) -> str:
    """One name for a function, its method, its Python operator and its ATen operator."""
    plain = function.overloadpacket if isinstance(function, OpOverload) else function
    return getattr(plain, "__name__", "").removeprefix("__").removesuffix("__")


def _named(names: str, *modules: types.ModuleType) -> frozenset[str]:
    members = [member for module in modules for member in vars(module).values()]
    return frozenset(
        [*names.split(), *(name_of(each) for each in members if isinstance(each, types.BuiltinFunctionType))]
    )


SUMMING = _named(
    """
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution linear bilinear
    mm bmm addmm addbmm baddbmm mv addmv matmul rmatmul einsum dot vdot tensordot inverse cdist cosine_similarity
    sum cumsum nansum mean nanmean logsumexp log_softmax
    norm renorm frobenius_norm nuclear_norm batch_norm layer_norm group_norm instance_norm rms_norm _weight_norm
    local_response_norm native_batch_norm native_layer_norm native_group_norm
    scaled_dot_product_attention multi_head_attention_forward _native_multi_head_attention
    lstm lstm_cell gru gru_cell rnn_tanh rnn_tanh_cell rnn_relu rnn_relu_cell
    avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    interpolate upsample upsample_bilinear upsample_linear1d upsample_bilinear2d upsample_trilinear3d
    upsample_bicubic2d grid_sample affine_grid roi_align stft istft gelu silu mish sin cos
    """,
    torch.fft,
    torch.linalg,
)
"""The error of each element follows the typical element, not that one."""

ROUNDING = _named(
    """
    exp exp2 expm1 log log2 log10 log1p sinh cosh tan asin acos atan atan2 asinh acosh atanh sqrt rsqrt pow rpow
    div rdiv truediv rtruediv true_divide reciprocal hypot softplus elu selu celu var std prod cumprod normalize
    erfc erfinv lgamma digamma polygamma mvlgamma igamma linspace
    """,
    torch.special,
)
"""The error of each element follows that element."""

ARITHMETIC = _named("to type type_as half bfloat16 add radd sub rsub mul rmul")
"""Exact to the last bit, but a runtime may keep float32 where PyTorch rounds to 16 bits."""

CANCELLING = _named("layer_norm group_norm instance_norm stft istft", torch.fft)
"""For a constant input these give exact zeros one way, and magnified rounding errors another."""

SATURATING = _named("sigmoid tanh erf softmax")
"""One runtime's exact 1 is another's 0.9999999, which makes or breaks a tie."""

VANISHING = _named("sigmoid log_sigmoid softplus gelu silu mish erfc special_expit special_erfc special_ndtr")
"""Their tails approach 0, and a runtime has those right to some decimal places, not to some digits."""

SAMPLING = _named("grid_sample grid_sampler grid_sampler_2d grid_sampler_3d")
"""The place of a sample is a float, which is the coarser the larger the image."""

ORDERING = _named("topk sort argsort kthvalue")
"""PyTorch does not say which of two equal values these put first."""

SELECTING = ORDERING | _named("mode median nanmedian")
"""Their last result is the index of a value, and any index of an equal value would do."""

FACTORISING = _named("linalg_svd _linalg_svd linalg_eigh _linalg_eigh")
"""The signs of their vectors are arbitrary."""

UNINITIALISED = _named("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
"""Their results may hold anything."""
