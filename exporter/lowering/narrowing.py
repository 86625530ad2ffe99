"""float32 in place of float64, for consumers that have no float64."""

from __future__ import annotations

import torch

from symbolic import ONNX_TYPES, Builder
from symbolic.values import Subgraph, Wire


def without_float64(g: Builder, graph: Subgraph) -> None:
    """Rewrites in place, and notes the loss. A graph that takes or gives float64 is left as it is."""
    wide, narrow = ONNX_TYPES[torch.float64], ONNX_TYPES[torch.float32]
    constants: dict[Wire, Wire] = {}
    changed = False

    def narrowed(wire: Wire | None) -> Wire | None:
        if wire is None or wire.constant is None or wire.constant.dtype != torch.float64:
            return wire
        if wire not in constants:
            constants[wire] = Wire(constant=_in_float32(wire.constant), name=wire.name)
        return constants[wire]

    if any(port.dtype == torch.float64 for port in (*graph.params, *graph.results)):
        return
    for each in graph.walk():
        typed = [*each.params, *each.results]
        for node in each.nodes:
            node.inputs = list(map(narrowed, node.inputs))
            typed += [wire.declared for wire in node.outputs if wire.declared is not None]
            for name in ("to", "dtype"):
                if node.attributes.get(name) == wide:
                    node.attributes[name], changed = narrow, True
        for value in typed:
            if value.dtype == torch.float64:
                value.wire, value.dtype = narrowed(value.wire) or value.wire, torch.float32
    if changed or constants:
        consumer = g.dialect.kernels.consumer
        g.notes.append(f"float64, in tensors or in arithmetic on sizes, is computed in float32: {consumer} has none.")


def _in_float32(constant: torch.Tensor) -> torch.Tensor:
    """What was finite stays so."""
    limit = torch.finfo(torch.float32).max
    return torch.where(constant.isinf(), constant, constant.clamp(-limit, limit)).float()
