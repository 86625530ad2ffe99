"""What TensorRT's ONNX parser documents, in the operator table of onnx-tensorrt 10.15.

TensorRT itself is never run. Files are verified in ONNX Runtime, so they avoid its faults too.
"""

from __future__ import annotations

import torch

from exporter.lowering import objections
from exporter.lowering.lists import lists_as_tensors, runs_every_round
from exporter.lowering.narrowing import without_float64
from exporter.passes import merging
from exporter.passes.ranks import with_known_ranks
from exporter.targets import onnxruntime
from exporter.targets.definitions import portable
from exporter.targets.target import Target
from symbolic import TORCH_TYPES, Dialect
from symbolic.values import OnnxNode, Wire
from symbolic.workarounds import empty, precision, tensorrt

_FOR_FLOATS = frozenset(
    """
    Acos Acosh Asin Asinh Atan Atanh AveragePool BatchNormalization Ceil Celu Clip Conv ConvTranspose Cos Cosh CumSum
    DeformConv Einsum Elu Erf Exp Floor GRU Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample
    GroupNormalization HardSigmoid HardSwish InstanceNormalization IsInf LRN LSTM LayerNormalization LeakyRelu Log
    LogSoftmax LpNormalization LpPool MatMul MaxPool Mish NonMaxSuppression NonZero PRelu RMSNormalization RNN
    RandomNormal RandomNormalLike RandomUniform RandomUniformLike Reciprocal Resize RoiAlign Round Selu Sigmoid Sin Sinh
    Softmax Softplus Softsign Sqrt Tan Tanh ThresholdedRelu
    """.split()  # noqa: SIM905
)
_FOR_NUMBERS = frozenset(
    """
    Abs Add ArgMax ArgMin DepthToSpace Div Equal Gelu Greater GreaterOrEqual IsNaN Less LessOrEqual Max Mean Min Mod Mul
    Neg Pad Pow Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu ScatterElements ScatterND Shrink Sign SpaceToDepth Sub Sum TopK
    """.split()  # noqa: SIM905
)
_FOR_BOOLS_TOO = frozenset(
    """
    And Cast Concat ConstantOfShape Expand Flatten Gather GatherElements GatherND Identity If Loop Not Or Reshape
    ReverseSequence Shape Size Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where Xor
    """.split()  # noqa: SIM905
)
_QUANTISING = frozenset({"QuantizeLinear", "DequantizeLinear"})
_OPERATORS = _FOR_FLOATS | _FOR_NUMBERS | _FOR_BOOLS_TOO | _QUANTISING
_CAST_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.uint8, torch.bool)
_MISSING = {
    **dict.fromkeys((torch.int32, torch.int64), _FOR_FLOATS),
    torch.bool: _FOR_FLOATS | _FOR_NUMBERS,
    **dict.fromkeys((torch.uint8, torch.int8), _OPERATORS - _QUANTISING),
}
_WITH_CONSTANT_AXES = {"CumSum", "Squeeze", "Unsqueeze", *(op for op in _OPERATORS if op.startswith("Reduce"))}
_NOT_TAKEN = (empty.in_reductions, precision.large_totals)
"""The first computes axes. The second needs CumSum, which is documented for floats only."""


def to_undocumented_uses(node: OnnxNode) -> str | None:
    op, given = node.op, node.attributes
    if not node.domain and op not in _OPERATORS and "Sequence" not in op:
        return f"has no {op}"
    if op == "Cast" and TORCH_TYPES[given["to"]] not in _CAST_DTYPES:
        return f"has no {TORCH_TYPES[given['to']]}"
    if any(wire.declared is not None and wire.declared.dtype == torch.float64 for wire in node.outputs):
        return "has no float64, which the model takes or returns"
    if op in _WITH_CONSTANT_AXES and not all(wire is None or wire.constant is not None for wire in node.inputs[1:]):
        return f"needs constant axes for {op}"
    if op.endswith("Pool") and (len(node.outputs) > 1 or any(step != 1 for step in given.get("dilations", ()))):
        return f"has no {op} with indices or dilations"
    if op == "ScatterND" and given.get("reduction", "none") != "none":
        return "has no ScatterND that reduces"
    if op in _QUANTISING and not all(map(_is_zero, node.inputs[2:])):
        return "needs a zero point of 0"
    return None


def to_growing_loops(node: OnnxNode) -> str | None:
    if node.op != "Loop":
        return None
    body = node.attributes["body"]
    if any(before.shape != after.shape for before, after in zip(body.params[2:], body.results[1:])):
        return "needs each tensor that a loop carries to keep its shape"
    has_scans = len(body.results) >= len(body.params)
    if has_scans and not (runs_every_round(node) and node.inputs[0] and node.inputs[0].constant is not None):
        return "can stack the results of a loop's rounds only if their number is fixed"
    return None


def _is_zero(wire: Wire | None) -> bool:
    return wire is None or (wire.constant is not None and not wire.constant.any())


TARGET = Target(
    name="tensorrt",
    dialect=Dialect(
        onnxruntime.KERNELS.lacking(_MISSING, "TensorRT"),
        (*tensorrt.WORKAROUNDS, *(each for each in portable.WORKAROUNDS if each not in _NOT_TAKEN)),
        rewrites=(lists_as_tensors, without_float64),
        objections=(objections.to_lists, objections.to_varying_ranks, to_growing_loops, to_undocumented_uses),
    ),
    fusions=(),
    late_passes=(merging.merge_slices,),
    required_passes=(with_known_ranks,),
    provider="tensorrt",
    without_provider="The file keeps to what TensorRT documents, but was verified in ONNX Runtime, not in TensorRT.",
)
