"""float16 where it pays and is safe.

Products (MatMul, Conv, attention) and their weights become float16, and so do the cheap ops between them. Norms,
softmax, reductions, powers and residual sums stay in float32, as under `torch.autocast`, and so does any op whose
values were seen to come near the ends of float16's range. Inputs, outputs and loop state keep their types.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from exporter.onnx_file.subgraphs import subgraphs
from exporter.runtime.interface import Feeds
from exporter.shrink.model import Model, is_weight, replace_nodes
from exporter.shrink.ranges import measure_peaks

# float16 is exact to 11 bits from 6e-5 to 65504. The margins are for inputs that were not measured.
_SMALLEST_PEAK, _LARGEST_PEAK = 1e-3, 8192.0

_UNARY = "Reshape Transpose Squeeze Unsqueeze Flatten Slice Split Expand Gather Relu LeakyRelu Gelu Tanh"
# The inputs of each op that have the type of its outputs.
_FLOAT_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_UNARY.split(), (0,)),
    **dict.fromkeys(("MatMul", "Add"), (0, 1)),
    **dict.fromkeys(("Gemm", "Conv", "ConvTranspose"), (0, 1, 2)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (0, 1, 2, 3, 5, 6, 7)),
    "Einsum": tuple(range(8)),
    "com.microsoft.MatMulNBits": (0, 2),
}


def to_float16(model: Model, examples: Sequence[Feeds], provider: str = "cpu") -> list[str]:
    """Rewrites in place. Returns the nodes that stay in float32 because of their range on the examples."""
    watched = {name for node in model.nodes() if _float_inputs(node) for name in _float_values(node)}
    conversion = _Conversion(model, measure_peaks(model, watched, examples, provider))
    conversion.convert(model.proto.graph, {})
    model.drop_unused()
    return conversion.out_of_range


def _float_inputs(node: onnx.NodeProto) -> list[int]:
    positions = _FLOAT_INPUTS.get(f"{node.domain}.{node.op_type}".lstrip("."), ())
    return [position for position in positions if position < len(node.input) and node.input[position]]


def _float_values(node: onnx.NodeProto) -> list[str]:
    return [*(node.input[position] for position in _float_inputs(node)), *filter(None, node.output)]


class _Conversion:
    """A value keeps its name and type, and may gain a float16 twin. Each is computed only where it is read."""

    def __init__(self, model: Model, peaks: Mapping[str, float]) -> None:
        self.model = model
        self.peaks = peaks
        self.constants = model.float_constants()
        self.out_of_range: list[str] = []
        self.half_constant = functools.cache(self._half_constant)
        self.serial = itertools.count()

    def convert(self, graph: onnx.GraphProto, outer: dict[str, str]) -> None:
        """`outer` maps the values that were computed in float16 to their twins."""
        computed = dict(outer)
        cast_down: dict[str, str] = {}
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            for inner in subgraphs(node):
                self.convert(inner, computed)
            if node.op_type in ("Shape", "Size") and node.input[0] in computed:
                node.input[0] = computed[node.input[0]]
            if not self.should_convert(node, computed):
                nodes.append(node)
                continue
            for position in _float_inputs(node):
                name = node.input[position]
                if name in self.constants:
                    node.input[position] = self.half_constant(name)
                    continue
                if name not in computed and name not in cast_down:
                    cast_down[name] = self.twin_name(name)
                    nodes.append(_cast(name, cast_down[name], TensorProto.FLOAT16))
                node.input[position] = computed.get(name) or cast_down[name]
            nodes.append(node)
            for position, name in enumerate(node.output):
                if name:
                    node.output[position] = computed[name] = self.twin_name(name)
                    nodes.append(_cast(computed[name], name, TensorProto.FLOAT))
        replace_nodes(graph, nodes)

    def should_convert(self, node: onnx.NodeProto, computed: Mapping[str, str]) -> bool:
        inputs = [node.input[position] for position in _float_inputs(node)]
        if node.op_type == "Add":  # a bias
            wanted = any(name in computed for name in inputs) and any(name in self.constants for name in inputs)
        elif len(inputs) == 1:
            wanted = inputs[0] in computed or (inputs[0] in self.constants and is_weight(self.constants[inputs[0]]))
        else:
            wanted = any(name in computed or name in self.constants for name in inputs)
        if wanted and not all(self.fits(name) for name in _float_values(node)):
            self.out_of_range.append(node.name or node.op_type)
            return False
        return wanted

    def fits(self, name: str) -> bool:
        constant = self.constants.get(name)
        peak = self.peaks.get(name, 0.0) if constant is None else np.abs(constant).max(initial=0)
        negligible = peak == 0 or (constant is not None and constant.ndim == 1)  # a tiny bias loses nothing
        return bool(peak < _LARGEST_PEAK and (peak > _SMALLEST_PEAK or negligible))

    def _half_constant(self, name: str) -> str:
        return self.model.add_constant(self.twin_name(name), self.constants[name].astype(np.float16))

    def twin_name(self, name: str) -> str:
        return f"{name}.float16.{next(self.serial)}"


def _cast(source: str, target: str, dtype: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], name=f"{target}/Cast", to=dtype)
