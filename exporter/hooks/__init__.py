"""What a model's author wrote for PyTorch's exporters: symbolics, `torch.onnx.ops`, translation tables and flags.

Each call of a hook is written as a small ONNX model, a fragment, which the IR holds as one operator. While the model
is traced, and when it is run as the reference, ONNX Runtime computes the fragment's results.
"""

from exporter.hooks.export_hooks import ExportHooks

__all__ = ["ExportHooks"]
