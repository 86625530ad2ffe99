"""The ONNX of one call of a hook, as a model of its own that can be checked, typed and run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import onnx
import onnx.inliner
import torch
from onnx import helper

from exporter.hooks.hook import Dim, Operand, Written
from exporter.onnx_file.fragile import is_fragile
from exporter.onnx_file.subgraphs import all_graphs
from exporter.runtime import RunError, Session, is_available
from symbolic import TORCH_TYPES

RESULT = "result_"
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_DROPOUT_INPUTS = 3  # the last of them turns it on

Tensors = list[torch.Tensor]


class ResultType(NamedTuple):
    """What ONNX or the hook says of a result, with None for what neither does."""

    dtype: torch.dtype | None
    shape: tuple[Dim, ...] | None


def assemble(written: Written, operands: Sequence[Operand], opset: int, domains: Mapping[str, int]) -> onnx.ModelProto:
    """A checked model at this opset, whose inputs are the operands."""
    results = [f"{RESULT}{number}" for number in range(len(written.results))]
    ends = [helper.make_node("Identity", [source], [result]) for source, result in zip(written.results, results)]
    inputs, outputs = [each.declared() for each in operands], [onnx.ValueInfoProto(name=name) for name in results]
    graph = helper.make_graph([*written.nodes, *ends], "hook", inputs, outputs, value_info=written.types)
    used = {node.domain for node in _nodes(graph)} | {node.domain for each in written.functions for node in each.node}
    versions = {domain: domains.get(domain, written.opsets.get(domain, 1)) for domain in sorted(used - {""})}
    imports = [helper.make_opsetid(*each) for each in {"": written.opsets.get("", opset), **versions}.items()]
    model = helper.make_model(graph, opset_imports=imports, functions=written.functions)
    model.ir_version = max(helper.find_min_ir_version_for([helper.make_opsetid("", opset)]), onnx.IR_VERSION_2021_7_30)
    if written.functions:
        model = onnx.inliner.inline_local_functions(onnx.shape_inference.infer_shapes(model), convert_version=True)
    model = at_opset(model, opset)
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, opsets_of(model)
    for node in model.graph.node:
        if not node.domain and not any(attribute.HasField("g") for attribute in node.attribute):
            onnx.checker.check_node(node, context)
    return model


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {entry.domain: entry.version for entry in model.opset_import}


def at_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """The model as it is spelt at another opset."""
    own = opsets_of(model)[""]
    if own == opset:
        return model
    standard = {node.op_type for node in _nodes(model.graph) if not node.domain}
    if any(form_of(op, own) != form_of(op, opset) for op in standard):
        return onnx.version_converter.convert_version(model, opset)
    same = onnx.ModelProto()
    same.CopyFrom(model)
    next(entry for entry in same.opset_import if not entry.domain).version = opset
    return same


def form_of(op: str, opset: int) -> object:
    """How an operator is spelt at an opset. Most new versions only add dtypes, which changes nothing here."""
    schema = onnx.defs.get_schema(op, opset)
    return len(schema.inputs), {name: attribute.default_value for name, attribute in schema.attributes.items()}


def _nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for each in all_graphs(graph) for node in each.node]


def typed(model: onnx.ModelProto, constants: Sequence[onnx.TensorProto] = ()) -> onnx.ModelProto:
    """The model with the types that ONNX infers, given the values of some operands."""
    known = onnx.ModelProto()
    known.CopyFrom(model)
    known.graph.initializer.extend(constants)
    is_standard = not any(node.domain for node in _nodes(model.graph))
    return onnx.shape_inference.infer_shapes(known, check_type=is_standard, strict_mode=is_standard, data_prop=True)


def type_of(info: onnx.ValueInfoProto) -> ResultType:
    declared = info.type.tensor_type
    dims = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in declared.shape.dim)
    return ResultType(TORCH_TYPES.get(declared.elem_type), dims if declared.HasField("shape") else None)


class Fragment:
    """The ONNX that a hook gave. `placeholder` computes the hook's eager results from the operands."""

    def __init__(self, hook: str, model: onnx.ModelProto, placeholder: Callable[[Tensors], Tensors]) -> None:
        self.hook, self.model, self._placeholder = hook, model, placeholder
        nodes = _nodes(model.graph)
        self.is_standard = not any(node.domain for node in nodes)
        self.is_fragile = is_fragile(model)
        self.draws = any(
            node.op_type in _RANDOM or (node.op_type == "Dropout" and len(node.input) == _DROPOUT_INPUTS)
            for node in nodes
        )
        self._session = _load(_without_sizes(model)) if is_available("cpu") else None

    @property
    def runs(self) -> bool:
        """Whether ONNX Runtime has all its operators."""
        return self._session is not None

    def compute(self, operands: Tensors) -> Tensors:
        """The results: ONNX Runtime's, or else the placeholder's in the dtypes that the file has."""
        if self._session is None:
            dtypes = [type_of(output).dtype for output in typed(self.model).graph.output]
            return [result.to(dtype, copy=True) for result, dtype in zip(self._placeholder(operands), dtypes)]
        if self.is_fragile and any(x.dim() > 1 and not x.numel() for x in operands):
            raise RuntimeError(f"The nodes from {self.hook} cannot be run on an empty batch.")
        feeds = {each.name: x.cpu().resolve_neg().contiguous() for each, x in zip(self.model.graph.input, operands)}
        try:
            results = self._session.loaded.run(feeds)  # in this thread, as a trace may start none
        except RunError as error:  # as any operator would for operands that it does not take
            raise RuntimeError(f"The nodes from {self.hook} cannot be run. {error}") from None
        return [result.to(operands[0].device) for result in results] if operands else results


def _without_sizes(model: onnx.ModelProto) -> bytes:
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    bare.graph.ClearField("value_info")
    for info in (*bare.graph.input, *bare.graph.output):
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    return bare.SerializeToString()


@functools.lru_cache(maxsize=64)
def _load(model: bytes) -> Session | None:
    try:
        return Session(model, optimize=False, brief=True)
    except RunError:
        return None
