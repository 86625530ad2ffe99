"""float16 where it pays and is safe.

Products (MatMul, Conv, attention) and their weights become float16, and so do the cheap ops between them. Norms,
softmax, reductions, powers and residual sums stay in float32, as under `torch.autocast`, and so does any op whose
values were seen to come near the ends of float16's range. Inputs, outputs and loop state keep their types,
but for the cache of a file for CUDA.
"""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Mapping, Sequence

import onnx
import torch
from onnx import TensorProto, helper

from exporter.onnx_file import metadata
from exporter.onnx_file.subgraphs import all_graphs, rename_in_nodes, subgraphs
from exporter.runtime.interface import Feeds
from exporter.shrink.cache import find_cache
from exporter.shrink.model import Model, converted, is_weight, make_node, reads_of, replace_nodes
from exporter.shrink.ranges import measure_peaks

# float16 is exact to 11 bits from 6e-5 to 65504. The margins are for inputs that were not measured.
_SMALLEST_PEAK, _LARGEST_PEAK = 1e-3, 8192.0

_UNARY = "Reshape Transpose Squeeze Unsqueeze Flatten Slice Split Expand Gather Relu LeakyRelu Gelu Tanh Identity"
# The inputs of each op that have the type of its outputs.
_FLOAT_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_UNARY.split(), (0,)),
    **dict.fromkeys(("MatMul", "Add"), (0, 1)),
    **dict.fromkeys(("Gemm", "Conv", "ConvTranspose", "RotaryEmbedding"), (0, 1, 2)),
    "Attention": (0, 1, 2, 4, 5),
    "Pad": (0, 2),
    "Concat": tuple(range(2**10)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (0, 1, 2, 3, 5, 6, 7)),
    "Einsum": tuple(range(8)),
    "com.microsoft.MatMulNBits": (0, 2),
}
_JOINING = ("Pad", "Concat")
_MASK = 3
"""Its place among the inputs of Attention."""
_LOWEST_BIAS = -6e4


def to_float16(model: Model, examples: Sequence[Feeds], provider: str = "cpu") -> list[str]:
    """Rewrites in place. Returns the nodes that stay in float32 because of their range on the examples."""
    nodes = [
        node for node in model.nodes() if _float_inputs(node) and node.op_type != "Identity"
    ]  # that may be of a list
    watched = {name for node in nodes for name in _float_values(node)}
    graph = model.proto.graph
    cache = find_cache(graph) if metadata.is_for_cuda(model.proto) else set()
    conversion = _Conversion(model, measure_peaks(model, watched | cache, examples, provider))
    if cache and all(map(conversion.fits, cache)):
        conversion.convert_with_cache(graph, cache)
        model.proto.metadata_props.add(key=metadata.HALVED_CACHE, value=json.dumps(sorted(cache)))
    else:
        conversion.convert(graph, {})
    model.drop_unused()
    return conversion.out_of_range


def _float_inputs(node: onnx.NodeProto) -> list[int]:
    positions = _FLOAT_INPUTS.get(f"{node.domain}.{node.op_type}".lstrip("."), ())
    return [position for position in positions if position < len(node.input) and node.input[position]]


def _outer_masks(node: onnx.NodeProto) -> list[str]:
    """The masks of the attention in a node that come from outside it, so that layers can share their float16 twins."""
    nested = [each for inner in subgraphs(node) for graph in all_graphs(inner) for each in graph.node]
    masks = [name for each in (node, *nested) if each.op_type == "Attention" for name in each.input[_MASK : _MASK + 1]]
    return [name for name in dict.fromkeys(masks) if name in reads_of(node)]


def _float_values(node: onnx.NodeProto) -> list[str]:
    return [*(node.input[position] for position in _float_inputs(node)), *filter(None, node.output)]


class _Conversion:
    """A value keeps its name and type, and may gain a float16 twin. Each is computed only where it is read."""

    def __init__(self, model: Model, peaks: Mapping[str, float]) -> None:
        self.model = model
        self.peaks = dict(peaks)
        self.constants = model.float_constants()
        self.out_of_range: list[str] = []
        self.half_constant = functools.cache(self._half_constant)
        self.serial = itertools.count()

    def convert_with_cache(self, graph: onnx.GraphProto, cache: set[str]) -> None:
        """These inputs and outputs become float16 themselves. Their float32 values take other names."""
        wide = {name: f"{name}.float32" for name in cache}
        rename_in_nodes(graph, wide)
        self.peaks |= {wide[name]: self.peaks.get(name, 0.0) for name in cache}
        inputs, outputs = ([port for port in ports if port.name in cache] for ports in (graph.input, graph.output))
        computed = self.convert(graph, {wide[port.name]: port.name for port in inputs})
        first = [_cast(port.name, wide[port.name], TensorProto.FLOAT) for port in inputs]
        last = [
            make_node("Identity", [computed[wide[port.name]]], port.name, {})
            if wide[port.name] in computed
            else _cast(wide[port.name], port.name, TensorProto.FLOAT16)
            for port in outputs
        ]
        replace_nodes(graph, [*first, *graph.node, *last])
        for port in (*inputs, *outputs):
            port.type.tensor_type.elem_type = TensorProto.FLOAT16

    def convert(self, graph: onnx.GraphProto, outer: dict[str, str]) -> dict[str, str]:
        """`outer` maps the values that were computed in float16 to their twins. Returns it with the graph's own."""
        computed = dict(outer)
        cast_down: dict[str, str] = {}
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            for mask in _outer_masks(node):
                if mask not in computed and mask not in cast_down:
                    cast_down[mask] = self.half_mask(mask, nodes)
            masks = {mask: computed.get(mask) or cast_down[mask] for mask in _outer_masks(node)}
            inner_twins = [self.convert(inner, computed | masks) for inner in subgraphs(node)]
            if node.op_type == "If":
                nodes += [node, *self.convert_results(node, inner_twins, computed)]
                continue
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
            if node.op_type == "Attention" and masks:
                node.input[_MASK] = masks[node.input[_MASK]]
            nodes.append(node)
            for position, name in enumerate(node.output):
                if name:
                    node.output[position] = computed[name] = self.twin_name(name)
                    nodes.append(_cast(computed[name], name, TensorProto.FLOAT))
        replace_nodes(graph, nodes)
        return computed

    def convert_results(
        self, node: onnx.NodeProto, twins: list[dict[str, str]], computed: dict[str, str]
    ) -> list[onnx.NodeProto]:
        """An If gives in float16 what both sides compute so. Returns the nodes that give the float32 values."""
        casts = []
        for position, name in enumerate(node.output):
            results = [side.output[position] for side in subgraphs(node)]
            if all(result.name in known for result, known in zip(results, twins)):
                for result, known in zip(results, twins):
                    result.name, result.type.tensor_type.elem_type = known[result.name], TensorProto.FLOAT16
                node.output[position] = computed[name] = self.twin_name(name)
                casts.append(_cast(computed[name], name, TensorProto.FLOAT))
        return casts

    def half_mask(self, name: str, nodes: list[onnx.NodeProto]) -> str:
        """Adds the nodes that make a float16 mask. A finite bias stays finite, since -inf means something else."""
        lowest = self.model.add_constant(self.twin_name("lowest"), torch.tensor(_LOWEST_BIAS, dtype=torch.float32))
        is_infinite, raised, bias, twin = (self.twin_name(name) for _ in range(4))
        nodes += [
            make_node("IsInf", [name], is_infinite, {}),
            make_node("Max", [name, lowest], raised, {}),
            make_node("Where", [is_infinite, name, raised], bias, {}),
            _cast(bias, twin, TensorProto.FLOAT16),
        ]
        return twin

    def should_convert(self, node: onnx.NodeProto, computed: Mapping[str, str]) -> bool:
        inputs = [node.input[position] for position in _float_inputs(node)]
        if node.op_type == "Add":  # a bias
            wanted = any(name in computed for name in inputs) and any(name in self.constants for name in inputs)
        elif node.op_type in _JOINING:
            wanted = inputs[0] in computed and all(name in computed or name in self.constants for name in inputs)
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
        peak = self.peaks.get(name, 0.0)
        if constant is not None and constant.numel():
            peak = float(constant.detach().abs().max())
        negligible = peak == 0 or (constant is not None and constant.ndim == 1)  # a tiny bias loses nothing
        return bool(peak < _LARGEST_PEAK and (peak > _SMALLEST_PEAK or negligible))

    def _half_constant(self, name: str) -> str:
        return self.model.add_constant(self.twin_name(name), converted(self.constants[name], torch.float16))

    def twin_name(self, name: str) -> str:
        return f"{name}.float16.{next(self.serial)}"


def _cast(source: str, target: str, dtype: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], name=f"{target}/Cast", to=dtype)
