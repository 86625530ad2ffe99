"""Small ONNX models written by hand, standing for other exporters' files."""

import onnx


def handmade(signature, body, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> main {signature} {{ {body} }}')
