"""Finds tensors whose elements are all the same number whatever their sizes, such as a default attention mask."""

from __future__ import annotations

import torch

from exporter.ir.graph import Arg, Control, Value
from exporter.ir.operators import invoke
from shape_inference import Expr

aten = torch.ops.aten

_DEEPEST = 12
_REARRANGING = (
    *(aten.expand, aten.reshape, aten.select, aten.slice, aten.unsqueeze, aten.squeeze, aten.permute, aten.transpose),
    *(aten.repeat, aten.index_select, aten.repeat_interleave),
)
_EXACT = (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge, aten.logical_not, aten.bitwise_not, aten._to_copy)


def only_element(value: Value, depth: int = _DEEPEST) -> torch.Tensor | None:
    """What each element is, as a tensor without axes, or None if that is not known."""
    if value.constant is not None:
        return value.constant.reshape(()) if value.constant.numel() == 1 else None
    node = value.node
    if node is None or isinstance(node.op, Control) or not depth or not node.args:
        return None
    packet, (first, *rest) = node.op.overloadpacket, node.args
    if node.op is aten.full.default:
        return None if isinstance(rest[0], Expr) else torch.full((), rest[0], dtype=value.dtype)  # type: ignore[arg-type]
    is_followed = (
        packet in (*_REARRANGING, *_EXACT, aten.all, aten.any) and node.op is not aten.repeat_interleave.Tensor
    )
    element = only_element(first, depth - 1) if is_followed and isinstance(first, Value) else None
    if element is None or packet in _REARRANGING:
        return element
    if packet in _EXACT:
        return invoke(node.op, node.op, [element, *rest]) if all(map(_is_plain, rest)) else None
    is_same_if_empty = bool(element) == (packet is aten.all)
    return element.bool().to(value.dtype) if is_same_if_empty else None


def _is_plain(arg: Arg) -> bool:
    return not isinstance(arg, Value | Expr)
