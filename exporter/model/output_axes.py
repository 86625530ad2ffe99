"""The names that `dynamic_axes` gives to the axes of outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from exporter.errors import UsageError, suggest
from exporter.model.dynamic_axes import listed_axes


def name_output_axes(proto: onnx.ModelProto, dynamic_axes: Mapping[str, Any]) -> None:
    """Which output axes vary is known already; a name is taken over only if it claims no equality with another size."""
    ports = {port.name: port.type.tensor_type for port in (*proto.graph.input, *proto.graph.output)}
    dims = [dim for port in ports.values() for dim in port.shape.dim]
    for output, spec in dynamic_axes.items():
        if output not in ports:
            raise UsageError(f"dynamic_axes has {output!r}, which is no input or output. {suggest(output, ports)}")
        shape, axes = ports[output].shape.dim, listed_axes(spec)
        for axis, name in axes.items() if isinstance(axes, Mapping) else ():
            unused = isinstance(name, str) and name and all(dim.dim_param != name for dim in dims)
            if unused and axis in range(-len(shape), len(shape)) and not shape[axis].HasField("dim_value"):
                # A formula is renamed wherever it stands; the name of an input's axis stays.
                formula = shape[axis].dim_param
                for dim in [dim for dim in dims if dim.dim_param == formula] if " " in formula else [shape[axis]]:
                    dim.dim_param = name
