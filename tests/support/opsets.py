"""What the installed ONNX Runtime can load."""

import onnxruntime

NEWEST_OPSET = 23 if onnxruntime.__version__.startswith("1.23.") else 24
