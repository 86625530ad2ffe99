"""The builder's nodes as protobuf: names, types and initializers."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
import torch

from exporter.errors import UnsupportedError
from shape_inference import Expr
from symbolic.nibbles import Nibbles
from symbolic.values import ONNX_TYPES, OnnxNode, Subgraph, Value, Wire

_LARGEST_INLINE = 1024
"""In bytes. Shape constants must stay inside the file even when the weights do not."""
_LONGEST_AXIS_NAME = 80


class Serializer:
    """Writes one model. Large constants are left out of the proto, and gathered in `weights`."""

    def __init__(self, opset: int, names_inner_sizes: bool) -> None:
        self._names_inner_sizes = names_inner_sizes
        self.weights: dict[str, torch.Tensor] = {}
        self._opsets = {"": opset}
        self._proto = onnx.ModelProto(producer_name="onnx-exporter")
        self._main = self._proto.graph
        self._uses: dict[Wire, int] = {}
        self._names: dict[Wire, str] = {}
        self._taken: dict[str, int] = {}
        self._axes: set[str] = set()
        self._axis_names: dict[Expr, str | None] = {}

    def model(self, graph: Subgraph, output_names: Sequence[str]) -> onnx.ModelProto:
        self._taken = dict.fromkeys([*output_names, *(param.wire.name for param in graph.params)], 0)
        self._names = {param.wire: param.wire.name for param in graph.params}
        self._count_uses(graph)
        self._graph(self._main, graph, "main", output_names)
        for domain, version in self._opsets.items():
            self._proto.opset_import.add(domain=domain, version=version)
        self._proto.ir_version = onnx.helper.find_min_ir_version_for(self._proto.opset_import[:1])
        return self._proto

    def _count_uses(self, graph: Subgraph) -> None:
        """Nodes with no used output are left out."""
        for result in graph.results:
            self._uses[result.wire] = self._uses.get(result.wire, 0) + 1
        for node in reversed(graph.nodes):
            if self._is_used(node):
                for wire in filter(None, node.inputs):
                    self._uses[wire] = self._uses.get(wire, 0) + 1
                for inner in node.subgraphs():
                    self._count_uses(inner)

    def _is_used(self, node: OnnxNode) -> bool:
        return not self._uses.keys().isdisjoint(node.outputs)

    def _unique(self, base: str) -> str:
        name = base
        while name in self._taken:
            self._taken[base] += 1
            name = f"{base}_{self._taken[base]}"
        self._taken[name] = 0
        return name

    def _name(self, wire: Wire | None) -> str:
        if wire is None:
            return ""
        if wire not in self._names:
            name = self._names[wire] = self._unique(wire.name or ("value" if wire.constant is None else "constant"))
            if wire.constant is not None and wire.constant.nbytes > _LARGEST_INLINE:
                self.weights[name] = wire.constant
            elif wire.constant is not None:
                _fill_tensor(self._proto.graph.initializer.add(name=name), wire.constant)
        return self._names[wire]

    def _graph(self, proto: onnx.GraphProto, graph: Subgraph, name: str, output_names: Sequence[str]) -> None:
        proto.name = name
        is_main = proto is self._main
        for param in graph.params:
            self._declare(proto.input.add(name=self._name(param.wire)), param, is_main)
        nodes = [node for node in graph.nodes if self._is_used(node) and not self._fold(node)]
        own, copies = set(nodes), []
        for result, output_name in zip(graph.results, output_names, strict=True):
            wire = result.wire
            if wire.node not in own or wire in self._names:  # an output needs a node and a name of its own
                wire = Wire()
                copies.append(OnnxNode("Identity", "", [result.wire], {}, [wire], ""))
            self._names[wire] = output_name
            self._declare(proto.output.add(name=output_name), result, is_main)
        for node in nodes + copies:
            self._node(proto, node)

    def _fold(self, node: OnnxNode) -> bool:
        """Store a weight transposed if nothing else reads it; the copy is made only as the file is written."""
        source = node.inputs[0] if node.op == "Transpose" else None
        if source is None or source.constant is None or self._uses[source] > 1:
            return False
        node.outputs[0].constant, node.outputs[0].name = source.constant.permute(node.attributes["perm"]), source.name
        return True

    def _node(self, graph: onnx.GraphProto, node: OnnxNode) -> None:
        path = [*node.module.split("."), node.op] if node.module else [node.op]
        name = self._unique(node.name or "/" + "/".join(path))
        inputs = [self._name(wire) for wire in node.inputs]
        for i, wire in enumerate(node.outputs):
            if wire.is_optional and wire not in self._uses:
                self._names[wire] = ""
            elif wire not in self._names:
                self._names[wire] = self._unique(f"{node.op if node.name else name}:{i}")
                if wire.declared is not None and wire.declared.shape is not None:
                    self._declare(graph.value_info.add(name=self._names[wire]), wire.declared, is_port=False)
        proto = graph.node.add(op_type=node.op, name=name, input=inputs, output=map(self._names.get, node.outputs))
        if node.domain:
            proto.domain = node.domain
            self._opsets.setdefault(node.domain, 1)
        for key, text in (node.metadata or {}).items():
            proto.metadata_props.add(key=key, value=text)
        for key, value in node.attributes.items():
            self._attribute(proto, key, value)

    def _attribute(self, node: onnx.NodeProto, key: str, value: object) -> None:
        if isinstance(value, int):
            node.attribute.add(name=key, type=onnx.AttributeProto.INT, i=int(value))
        elif isinstance(value, Subgraph):
            names = [self._unique(f"{node.name}/{key}:{i}") for i in range(len(value.results))]
            self._graph(node.attribute.add(name=key, type=onnx.AttributeProto.GRAPH).g, value, key, names)
        elif isinstance(value, torch.Tensor):
            _fill_tensor(node.attribute.add(name=key, type=onnx.AttributeProto.TENSOR).t, value)
        elif isinstance(value, list | tuple) and all(isinstance(item, int) for item in value):
            node.attribute.add(name=key, type=onnx.AttributeProto.INTS, ints=value)
        else:
            node.attribute.append(onnx.helper.make_attribute(key, value))

    def _declare(self, info: onnx.ValueInfoProto, value: Value, is_port: bool) -> None:
        is_named = is_port or self._names_inner_sizes
        declared = (info.type.sequence_type.elem_type if value.is_list else info.type).tensor_type
        declared.elem_type = _onnx_type(value.dtype)
        if value.shape is not None and not value.is_list:
            declared.shape.SetInParent()
            for size in value.shape:
                if isinstance(size, int):
                    declared.shape.dim.add(dim_value=size)
                else:
                    declared.shape.dim.add(dim_param=self._axis_name(size) if is_named else None)

    def _axis_name(self, size: Expr) -> str | None:
        """Axes of one name are equal to a runtime, so a name stands for one size only."""
        if size not in self._axis_names:
            name = str(size)
            self._axis_names[size] = name if len(name) <= _LONGEST_AXIS_NAME and name not in self._axes else None
            self._axes.add(name)
        return self._axis_names[size]


def _onnx_type(dtype: torch.dtype) -> int:
    if dtype not in ONNX_TYPES:
        raise UnsupportedError(f"ONNX has no {dtype}. Convert such tensors to another dtype before the export.")
    return ONNX_TYPES[dtype]


def _fill_tensor(proto: onnx.TensorProto, tensor: torch.Tensor) -> None:
    proto.data_type = Nibbles.data_type if isinstance(tensor, Nibbles) else _onnx_type(tensor.dtype)
    proto.dims.extend(tensor.dims if isinstance(tensor, Nibbles) else tensor.shape)
    if tensor.numel():
        dense = tensor.cpu().resolve_neg().reshape(-1).clone(memory_format=torch.contiguous_format)
        proto.raw_data = dense.view(torch.uint8).numpy().tobytes()
