"""ONNX Runtime on CUDA. Nodes that it has no kernel for run on the CPU, so the CPU's faults count here too."""

from __future__ import annotations

from exporter.passes import merging
from exporter.targets import onnxruntime
from exporter.targets.target import Target
from symbolic import Builder, Dialect, Value
from symbolic.registry import rule_table


def skip_norm(
    g: Builder, x: Value, skip: Value, shift: Value | None, weight: Value, bias: Value | None, eps: float, centred: bool
) -> list[Value]:
    op = "SkipLayerNormalization" if centred else "SkipSimplifiedLayerNormalization"
    inputs = [x, skip, weight, bias, shift] if centred else [x, skip, weight, shift]
    normed, mean, inverse_deviation, total = g.emit(op, inputs, {"epsilon": eps}, 4, "com.microsoft")
    mean.is_optional = inverse_deviation.is_optional = total.is_optional = True
    return [Value(normed, x.dtype), Value(total, x.dtype)]


TARGET = Target(
    name="onnxruntime-cuda",
    dialect=Dialect(onnxruntime.KERNELS, onnxruntime.WORKAROUNDS, rule_table({"onnx_exporter::skip_norm": skip_norm})),
    default_opsets=onnxruntime.DEFAULT_OPSETS,
    late_passes=(merging.merge_slices, merging.fuse_skip_norm, merging.pack_projections),
    provider="cuda",
    without_provider="The file is for CUDA, but was verified on the CPU, since ONNX Runtime cannot use CUDA here.",
)
