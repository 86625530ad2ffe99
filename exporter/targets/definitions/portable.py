"""Standard operators only, spelled as ONNX Runtime needs them on the CPU."""

from exporter.targets import onnxruntime
from exporter.targets.target import Target

TARGET = Target(name="portable", dialect=onnxruntime.CPU_DIALECT, late_passes=onnxruntime.CPU_PASSES)
