"""What a file says of the consumer that it was written for."""

import onnx

CONSUMER = "onnx_exporter.consumer"
"""The key of that consumer's name."""
CUDA_CONSUMER = "ONNX Runtime on CUDA"
HALVED_CACHE = "onnx_exporter.halved_cache"
"""The key of a JSON list: the inputs and outputs that are float16 in the file but float32 in the model."""


def is_for_cuda(model: onnx.ModelProto) -> bool:
    return any((entry.key, entry.value) == (CONSUMER, CUDA_CONSUMER) for entry in model.metadata_props)
