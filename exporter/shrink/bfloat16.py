"""Weights that are stored in bfloat16. Few runtimes compute in it, so the file widens them."""

from __future__ import annotations

import onnx
import torch
from onnx import TensorProto, helper

from exporter.errors import UsageError
from exporter.shrink.model import Model, computed, converted, is_weight, make_node, replace_nodes
from symbolic import ONNX_TYPES

_FIRST_OPSET = 13


def to_bfloat16(model: Model) -> None:
    """Rewrites in place."""
    if model.opset < _FIRST_OPSET:
        raise UsageError(f"bfloat16 needs opset {_FIRST_OPSET}, and the file has {model.opset}. Export at a later one.")
    weights = {name: tensor for name, tensor in model.float_constants().items() if is_weight(tensor)}
    _store(model, {name: torch.bfloat16 for name in weights if name in model.weights})


def widened_on_use(model: Model) -> Model:
    """The same model, for a trial in half the memory: weights that 16 bits hold exactly are stored so.

    They count as inputs with a default, which keeps a runtime from widening them all as it loads the file.
    """
    trial = Model(model.proto, model.weights)
    inputs = {port.name for port in model.proto.graph.input}
    weights = {name: x for name, x in model.weights.items() if x.dtype == torch.float32 and is_weight(x)}
    exact = {name: _exact_dtype(computed(tensor)) for name, tensor in weights.items() if name not in inputs}
    for name in _store(trial, {name: dtype for name, dtype in exact.items() if dtype}):
        tensor = trial.weights[name]
        trial.proto.graph.input.append(helper.make_tensor_value_info(name, ONNX_TYPES[tensor.dtype], tensor.shape))
    return trial


def _exact_dtype(weight: torch.Tensor) -> torch.dtype | None:
    slabs = weight.split(max(1, 2**20 * len(weight) // weight.numel()))
    exact = (dtype for dtype in (torch.bfloat16, torch.float16) if all(x.to(dtype).float().equal(x) for x in slabs))
    return next(exact, None)


def _store(model: Model, dtypes: dict[str, torch.dtype]) -> list[str]:
    """Returns the names of the stored tensors."""
    casts: list[onnx.NodeProto] = []
    for name, dtype in dtypes.items():
        stored = model.add_constant(f"{name}.16", converted(model.weights.pop(name), dtype))
        casts.append(make_node("Cast", [stored], name, {"to": TensorProto.FLOAT}))
    replace_nodes(model.proto.graph, [*casts, *model.proto.graph.node])
    return [cast.input[0] for cast in casts]
