"""The names that `dynamic_axes` gives to the axes of outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from exporter.errors import UsageError, suggest
from exporter.model.dynamic_axes import listed_axes
from shape_inference import Expr, Shape, Symbol


def name_output_axes(
    proto: onnx.ModelProto, dynamic_axes: Mapping[str, object], shapes: Sequence[Shape | None]
) -> None:
    """Renames the axes of outputs, whose `shapes` say which vary. A name that another size has is not taken over."""
    ports = {port.name: port.type.tensor_type for port in (*proto.graph.input, *proto.graph.output)}
    dims = [dim for port in ports.values() for dim in port.shape.dim]
    sizes = [size for shape in shapes for size in shape or () if isinstance(size, Expr)]
    formulas = {str(size) for size in sizes if not isinstance(size, Symbol)}
    for output, spec in dynamic_axes.items():
        if output not in ports:
            raise UsageError(f"dynamic_axes has {output!r}, which is no input or output. {suggest(output, ports)}")
        shape, axes = ports[output].shape.dim, listed_axes(spec)
        if not isinstance(axes, Mapping):
            continue
        for axis, name in axes.items():
            is_unused = isinstance(name, str) and name and all(dim.dim_param != name for dim in dims)
            if not is_unused or axis not in range(-len(shape), len(shape)) or shape[axis].HasField("dim_value"):
                continue
            old, shape[axis].dim_param = shape[axis].dim_param, name
            # A formula is renamed wherever it stands; the name of an input's axis stays.
            for dim in dims:
                if old in formulas and dim.dim_param == old:
                    dim.dim_param = name
