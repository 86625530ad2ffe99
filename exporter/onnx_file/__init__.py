"""ONNX files: writing them safely, and reading what they hold."""
