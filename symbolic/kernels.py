"""Which dtype an operator is computed in when ONNX or ONNX Runtime lacks it for the operand's own.

The tables hold what ONNX allows and the CPU provider of ONNX Runtime has no kernel for. They are static, so that a file
does not depend on the runtime installed where it was made; a test holds them against the installed one.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import torch

from symbolic.values import Operand, Unsupported, Value

if TYPE_CHECKING:
    from symbolic.builder import Builder

_BLOCK_MOVES = "Col2Im DepthToSpace SpaceToDepth"
_REDUCTIONS = (
    "CumSum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare"
)
_ALL_INTEGERS = "Attention Col2Im GridSample"
_SMALL_INTEGERS = f"{_ALL_INTEGERS} Einsum EyeLike OneHot Pow SplitToSequence Trilu"
_UNSIGNED = f"{_SMALL_INTEGERS} {_BLOCK_MOVES} {_REDUCTIONS} ArgMax ArgMin Gemm NonZero PRelu Resize TopK Unique"
_SHORT = "Clip Max Min Pad Where"
MISSING = {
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
RUN_IN_BFLOAT16 = frozenset(
    "Compress Concat Flatten Gather GatherElements GatherND Identity IsInf Reshape ReverseSequence Shape Sign Slice "  # noqa: SIM905
    "Split Squeeze Transpose Unsqueeze".split()
)
_RANDOM = "Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
LAST_OPSET = dict.fromkeys(f"GlobalLpPool LpNormalization MaxRoiPool RoiAlign {_RANDOM}".split(), 21)

_NEXT = {
    torch.bool: torch.uint8,
    **dict.fromkeys((torch.uint8, torch.int8, torch.uint16, torch.int16), torch.int32),
    **dict.fromkeys((torch.uint32, torch.int32, torch.uint64), torch.int64),
    torch.int64: torch.float64,
    **dict.fromkeys((torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16, torch.float16), torch.float32),
    torch.float64: torch.float32,
}


def runs(op: str, dtype: torch.dtype) -> bool:
    return op in RUN_IN_BFLOAT16 if dtype == torch.bfloat16 else op not in MISSING.get(dtype, ())


@functools.cache
def _nearest(op: str, dtype: torch.dtype, allowed: tuple[torch.dtype, ...]) -> torch.dtype:
    if not allowed or allowed == (dtype,):  # a sequence, or an input of fixed type such as a condition
        return dtype
    candidate = dtype
    while candidate not in allowed or not runs(op, candidate):
        if candidate not in _NEXT:
            raise Unsupported(f"{op} cannot be computed for {dtype}")
        candidate = _NEXT[candidate]
    return candidate


def _exact_bits(dtype: torch.dtype) -> int:
    if dtype.is_floating_point:
        return {8: 53, 4: 24}.get(dtype.itemsize, 11)
    return 8 * dtype.itemsize - dtype.is_signed


def carrier(g: Builder, op: str, dtype: torch.dtype, allowed: tuple[torch.dtype, ...]) -> torch.dtype:
    """`dtype` itself, or the nearest one for which the operator both exists and runs. A loss is noted."""
    if g.opset > LAST_OPSET.get(op, g.opset):
        raise Unsupported(f"ONNX Runtime runs {op} only with opset_version={LAST_OPSET[op]} or earlier")
    used = _nearest(op, dtype, allowed)
    if used != dtype and _exact_bits(used) < _exact_bits(dtype):
        own, other = (str(each).removeprefix("torch.") for each in (dtype, used))
        g.notes.append(f"{op} is computed in {other}, which may lose precision: ONNX Runtime has no {own} {op}.")
    return used


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """PyTorch computes each operator on 16-bit floats in float32, and rounds once at its end."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def widened(g: Builder, x: Operand) -> Value:
    """An operand in the dtype that the operator's result is computed in, for a formula of several nodes."""
    return g.cast(x, working_dtype(g.dtype))
