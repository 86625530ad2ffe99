"""ONNX Runtime on CUDA. Nodes that it has no kernel for run on the CPU, so the CPU's faults count here too."""

from __future__ import annotations

import dataclasses

import torch

from exporter.ir.graph import Graph
from exporter.onnx_file.metadata import CUDA_CONSUMER
from exporter.passes import merging, operators
from exporter.passes.rewriter import name_of
from exporter.targets import onnxruntime
from exporter.targets.target import Target
from symbolic import Dialect
from symbolic.registry import rule_table
from symbolic.workarounds import cuda, cuda_attention, cuda_sizes, stopping

_RUN_IN_BFLOAT16 = """
    Abs Add ArgMax ArgMin Attention AveragePool Compress Concat Conv Cos Div Erf Exp Expand Flatten Gather
    GatherElements GatherND Gelu Gemm HardSigmoid HardSwish Identity IsInf IsNaN LayerNormalization MatMul Max Min Mul
    Neg Pad Pow RMSNormalization ReduceMean ReduceSum Relu Reshape ReverseSequence RotaryEmbedding Shape Sigmoid Sign
    Sin Size Slice Softmax Softplus Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Trilu Unsqueeze Where
"""
_ONLY_ON_THE_HOST = {
    torch.float16: frozenset({"GridSample"}),
    **dict.fromkeys((torch.bool, torch.uint8), frozenset({"Tile"})),
}
_LOST_IN_LATER_OPSETS = ("max_pool", "group_norm", "instance_norm", "elu", "selu")

KERNELS = dataclasses.replace(
    onnxruntime.KERNELS.lacking(_ONLY_ON_THE_HOST, CUDA_CONSUMER),
    only={torch.bfloat16: frozenset(_RUN_IN_BFLOAT16.split())},
)
WORKAROUNDS = (
    cuda.late_max_pools,
    cuda_attention.huge_masks,
    *onnxruntime.WORKAROUNDS,
    *stopping.WORKAROUNDS,
    *cuda.in_empty_reductions,
    *cuda.integer_arg_extremes,
    *cuda.late_exponential_units,
    cuda.late_instance_norms,
    cuda.short_rows,
    cuda.zero_padding,
    *cuda_sizes.factors_on_the_device,
    cuda_attention.fused_kernels,
)


def prefers_earlier_opset(graph: Graph) -> bool:
    """Opset 23 costs some layers their kernels. That pays only for fused attention, or for bfloat16 convolutions."""
    nodes = list(graph.block.walk())
    if any(node.op is operators.attention or any(x.dtype == torch.bfloat16 for x in node.outputs) for node in nodes):
        return False
    return any(name_of(node.op).startswith(_LOST_IN_LATER_OPSETS) for node in nodes)


TARGET = Target(
    name="onnxruntime-cuda",
    dialect=Dialect(KERNELS, WORKAROUNDS, rule_table({"onnx_exporter::skip_norm": onnxruntime.skip_norm})),
    default_opsets=onnxruntime.DEFAULT_OPSETS,
    prefers_next_opset=prefers_earlier_opset,
    late_passes=(merging.merge_slices, merging.fuse_skip_norm, merging.pack_projections),
    provider="cuda",
    without_provider="The file is for CUDA, but was verified on the CPU, since ONNX Runtime cannot use CUDA here.",
)
