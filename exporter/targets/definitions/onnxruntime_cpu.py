"""ONNX Runtime on the CPU, with fused attention and rotary embeddings."""

from exporter.targets import onnxruntime
from exporter.targets.target import Target

TARGET = Target(
    name="onnxruntime-cpu",
    dialect=onnxruntime.CPU_DIALECT,
    default_opsets=onnxruntime.DEFAULT_OPSETS,
    late_passes=onnxruntime.CPU_PASSES,
)
