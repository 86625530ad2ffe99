"""What is known of ONNX Runtime from 1.23 on, for the targets whose files it runs.

The kernel tables hold what ONNX allows and the CPU provider of some release has no kernel for. They are static, so that
a file does not depend on the runtime installed where it was made; a test holds them against the installed one.
"""

import torch

from exporter.passes import merging
from symbolic import Builder, Value
from symbolic.dialect import Dialect
from symbolic.kernels import Kernels
from symbolic.workarounds import empty, nan, optimisers, precision, quantized

_BLOCK_MOVES = "Col2Im DepthToSpace SpaceToDepth"
_REDUCTIONS = (
    "CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare"
)
_ALL_INTEGERS = "Attention Col2Im Erf GridSample"
_SMALL_INTEGERS = f"{_ALL_INTEGERS} Einsum EyeLike OneHot Pow SplitToSequence Trilu"
_UNSIGNED = f"{_SMALL_INTEGERS} {_BLOCK_MOVES} {_REDUCTIONS} ArgMax ArgMin Gemm NonZero PRelu Resize TopK Unique"
_SHORT = "Clip Max Min Pad Where"
_MISSING = {
    dtype: frozenset(ops.split())
    for dtype, ops in {
        torch.bool: f"{_BLOCK_MOVES} EyeLike GridSample OneHot Resize Unique Where",
        torch.uint8: f"{_SMALL_INTEGERS} Max Min SpaceToDepth TopK Unique",
        torch.int8: f"{_SMALL_INTEGERS} {_BLOCK_MOVES} ConvInteger Max Min NonZero TopK Where",
        torch.int16: f"{_SMALL_INTEGERS} {_BLOCK_MOVES} {_SHORT} ArgMax ArgMin NonZero Relu Resize TopK Unique",
        torch.int32: f"{_ALL_INTEGERS} {_BLOCK_MOVES} Gemm PRelu QuantizeLinear Trilu Unique",
        torch.int64: f"{_ALL_INTEGERS} {_BLOCK_MOVES} Gemm PRelu Relu Resize",
        torch.uint16: f"{_UNSIGNED} {_SHORT} BitShift",
        torch.uint32: f"{_UNSIGNED} Where",
        torch.uint64: f"{_UNSIGNED} Where",
        torch.float64: (
            "Acos Acosh Asin Asinh Atan Atanh Attention AveragePool Col2Im Conv ConvTranspose Cosh Det Elu Erf GRU "
            "Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish Hardmax "
            "InstanceNormalization LRN LSTM LeakyRelu LpPool MaxRoiPool MaxUnpool Mean MeanVarianceNormalization "
            "MelWeightMatrix Mish Multinomial NonZero OneHot PRelu RNN Resize Selu Sinh Softplus Softsign Tan "
            "ThresholdedRelu"
        ),
    }.items()
}
_RUN_IN_BFLOAT16 = frozenset(
    "Compress Concat Flatten Gather GatherElements GatherND Identity IsInf Reshape ReverseSequence Shape Sign Slice "  # noqa: SIM905
    "Split Squeeze Transpose Unsqueeze".split()
)
_RANDOM = "Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
_LAST_OPSET = dict.fromkeys(f"GlobalLpPool LpNormalization MaxRoiPool RoiAlign {_RANDOM}".split(), 21)

KERNELS = Kernels("ONNX Runtime", last_opset=_LAST_OPSET, missing=_MISSING, only={torch.bfloat16: _RUN_IN_BFLOAT16})

_SEEN_IN_1_32 = (
    empty.in_attention,
    empty.in_instance_norms,
    empty.in_recurrent_layers,
    nan.in_arg_extremes,
    nan.in_extremes,
    nan.in_log_softmax,
    nan.in_max_pools,
    nan.in_scatters,
    precision.division_by_minus_one,
    precision.large_powers,
    precision.large_remainders,
    precision.large_totals,
    precision.lowest_masks,
    precision.small_sigmoids,
    precision.uneven_transforms,
    optimisers.dropout_in_training,
    optimisers.expansions_to_nothing,
    optimisers.integer_reciprocals,
    optimisers.nearly_neutral_constants,
    optimisers.negative_ranges,
    optimisers.products_over_nothing,
    optimisers.products_with_vectors,
    optimisers.float16_products,
    quantized.saturating_convolutions,
    quantized.saturating_layers,
    quantized.quantized_products,
)
_SEEN_IN_1_23 = (
    nan.in_masked_rows,
    nan.in_top_k,
    empty.in_arg_extremes,
    empty.in_broadcast_batches,
    empty.in_broadcast_products,
    empty.in_norms,
    empty.in_reductions,
    empty.in_top_k,
    precision.float64_cosines,
    precision.int64_extremes,
    precision.int64_pairs,
    precision.int64_signs,
    optimisers.empty_moved_batches,
    optimisers.float64_gates,
    optimisers.float64_products,
    optimisers.padded_max_pools,
    quantized.empty_softmaxes,
    quantized.uneven_zero_points,
)
WORKAROUNDS = _SEEN_IN_1_32 + _SEEN_IN_1_23

DEFAULT_OPSETS = (23, 20)
"""It has fused attention only from 23, and RoiAlign and the random operators only before."""

CPU_DIALECT = Dialect(KERNELS, (*WORKAROUNDS, optimisers.slow_skip_norms))
CPU_PASSES = (merging.merge_slices, merging.fuse_skip_norm, merging.keep_bias_apart)


def skip_norm(
    g: Builder, x: Value, skip: Value, shift: Value | None, weight: Value, bias: Value | None, eps: float, centred: bool
) -> list[Value]:
    """The rule for the fused operator of that name, as one node of `com.microsoft`."""
    op = "SkipLayerNormalization" if centred else "SkipSimplifiedLayerNormalization"
    inputs = [x, skip, weight, bias, shift] if centred else [x, skip, weight, shift]
    normed, mean, inverse_deviation, total = g.emit(op, inputs, {"epsilon": eps}, 4, "com.microsoft")
    mean.is_optional = inverse_deviation.is_optional = total.is_optional = True
    return [Value(normed, x.dtype), Value(total, x.dtype)]
