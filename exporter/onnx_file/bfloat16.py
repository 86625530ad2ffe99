"""bfloat16 for a CPU that has no kernels for it. ONNX Runtime does the same for float16 by itself."""

import onnx
from onnx import TensorProto, helper

from exporter.onnx_file.subgraphs import all_graphs, rename_in_nodes

_BFLOAT16, _FLOAT32 = TensorProto.BFLOAT16, TensorProto.FLOAT


def compute_bfloat16_in_float32(graph: onnx.GraphProto) -> None:
    """Rewrites in place. Inputs, outputs and weights keep their types, and a Cast still rounds."""
    sources = {each.name for each in graph.input if _element_type(each).elem_type == _BFLOAT16}
    sources |= {each.name for each in graph.initializer if each.data_type == _BFLOAT16}
    results = [each.name for each in graph.output if _element_type(each).elem_type == _BFLOAT16]
    wide = {name: f"{name}.float32" for name in (*sources, *results)}
    rename_in_nodes(graph, wide)
    for each in all_graphs(graph):
        for info in each.value_info if each is graph else (*each.input, *each.output, *each.value_info):
            if _element_type(info).elem_type == _BFLOAT16:
                _element_type(info).elem_type = _FLOAT32
        nodes = [replacement for node in each.node for replacement in _widened(node)]
        if each is graph:
            nodes[:0] = [_cast(name, wide[name], _FLOAT32) for name in sorted(sources)]
            nodes += [_cast(wide[name], name, _BFLOAT16) for name in results]
        each.ClearField("node")
        each.node.extend(nodes)


def _element_type(info: onnx.ValueInfoProto) -> onnx.TypeProto.Tensor:
    return (info.type.sequence_type.elem_type if info.type.HasField("sequence_type") else info.type).tensor_type


def _widened(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    for attribute in node.attribute:
        if attribute.name == "dtype" and attribute.i == _BFLOAT16:
            attribute.i = _FLOAT32
        elif node.op_type == "Cast" and attribute.name == "to" and attribute.i == _BFLOAT16:
            rounded = f"{node.output[0]}.bfloat16"
            return [_cast(node.input[0], rounded, _BFLOAT16), _cast(rounded, node.output[0], _FLOAT32)]
    return [node]


def _cast(source: str, target: str, dtype: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], to=dtype)
