"""The functions of a `custom_translation_table`, which are written in ONNX Script."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import onnx
import onnx_ir as ir
import onnxscript
import torch

from exporter.hooks.fragment import form_of
from exporter.hooks.hook import Args, Operand, Written, leaves_of, map_leaves
from shape_inference import torch_private
from symbolic import ONNX_TYPES


def write(function: Callable[..., object], keywords: tuple[str, ...], args: Args, opset: int) -> Written:
    """The last of `args` are passed by these keywords."""
    standard = onnxscript.values.Opset("", opset)
    recorder, tensor = torch_private.onnxscript_recorder(standard)

    schemas: list[onnx.defs.OpSchema] = []
    record = recorder.eval

    def evaluate(schema: onnx.defs.OpSchema, *rest: object) -> object:
        schemas.append(schema)
        return record(schema, *rest)

    recorder.eval = evaluate

    def value_of(arg: object) -> object:
        if isinstance(arg, Operand):
            return tensor(arg.name, ir.Shape(arg.shape), ir.TensorType(ir.DataType(ONNX_TYPES[arg.dtype])))
        return ONNX_TYPES[arg] if isinstance(arg, torch.dtype) else arg

    values = [map_leaves(value_of, arg) for arg in args]
    count = len(values) - len(keywords)
    with onnxscript.evaluator.default_as(recorder):
        returned = function(*values[:count], **dict(zip(keywords, values[count:])))
    results = [cast(ir.Value, each) for each in leaves_of(returned) if each is not None]
    nodes = _with_constants(recorder.nodes)
    for number, value in enumerate(value for node in nodes for value in node.outputs):
        value.name = f"value_{number}"
    opsets = {each.opset.domain: each.opset.version for each in recorder.functions.values()}
    opsets[""] = _common_opset(schemas, opset)
    functions = [each.to_function_proto() for each in recorder.functions.values()]
    return Written([*map(ir.serde.serialize_node, nodes)], [str(each.name) for each in results], opsets, [], functions)


def _with_constants(nodes: list[ir.Node]) -> list[ir.Node]:
    """The nodes in order, each once, after those that were made for their constant inputs."""
    ordered: dict[ir.Node, None] = {}
    for node in nodes:
        ordered |= dict.fromkeys(maker for value in node.inputs if value and (maker := value.producer()))
        ordered[node] = None
    return list(ordered)


def _common_opset(schemas: list[onnx.defs.OpSchema], wanted: int) -> int:
    """The opset nearest to the wanted one that spells all the operators as the function did."""
    used = {(schema.name, schema.since_version) for schema in schemas if not schema.domain}
    for opset in sorted(range(1, onnx.defs.onnx_opset_version() + 1), key=lambda opset: abs(opset - wanted)):
        if all(onnx.defs.has(op, opset) and form_of(op, opset) == form_of(op, since) for op, since in used):
            return opset
    raise ValueError("it mixes the operators of several opsets")
