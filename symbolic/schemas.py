"""What the builder needs to know about ONNX operators, read from ONNX's own schemas."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple

import torch
from onnx import TensorProto, defs

from symbolic.values import ONNX_TYPES, Unsupported

OPSETS = range(17, 25)
_DTYPES = {f"tensor({TensorProto.DataType.Name(code).lower()})": dtype for dtype, code in ONNX_TYPES.items()}


class Signature(NamedTuple):
    """Each input and output has a type variable, such as "T", that stands for one of some dtypes."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    dtypes: dict[str, tuple[torch.dtype, ...]]
    attributes: frozenset[str]

    def input(self, position: int) -> str:
        return self.inputs[min(position, len(self.inputs) - 1)]

    def output(self, position: int) -> str:
        return self.outputs[min(position, len(self.outputs) - 1)]


@functools.cache
def signature(op: str, opset: int) -> Signature | None:
    try:
        schema = defs.get_schema(op, opset)
    except defs.SchemaError:
        return None
    allowed = {constraint.type_param_str: constraint.allowed_type_strs for constraint in schema.type_constraints}
    inputs, outputs = (tuple(formal.type_str for formal in side) for side in (schema.inputs, schema.outputs))
    dtypes = {
        variable: tuple(_DTYPES[name] for name in allowed.get(variable, [variable]) if name in _DTYPES)
        for variable in inputs + outputs
    }
    return Signature(inputs, outputs, dtypes, frozenset(schema.attributes))


def needs_opset(what: str, lowest: int) -> Unsupported:
    return Unsupported(f"{what} needs opset_version={lowest} or later")


def require(op: str, opset: int, attributes: Iterable[str]) -> Signature:
    """The signature at this opset, or an error that names the lowest opset with such an operator."""
    for version in range(opset, OPSETS.stop):
        found = signature(op, version)
        if found is not None and found.attributes.issuperset(attributes):
            if version > opset:
                raise needs_opset(op, version)
            return found
    raise TypeError(f"ONNX has no operator {op} with attributes {sorted(attributes)}")


def has_attribute(op: str, opset: int, name: str) -> bool:
    return name in require(op, opset, ()).attributes
