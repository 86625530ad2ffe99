"""`torch.cond`, `while_loop` and `scan` as the plain Python that they mean, which is traced like any other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from shape_inference import torch_private
from shape_inference.axes import wrap_axis
from shape_inference.torch_private import tree_flatten, tree_map, tree_unflatten

TRACED_AS = "helper"

Function = Callable[..., Any]


def cond(pred: object, true_fn: Function, false_fn: Function, operands: Sequence[object] = ()) -> object:
    return true_fn(*operands) if pred else false_fn(*operands)


def while_loop(cond_fn: Function, body_fn: Function, carried_inputs: Sequence[object]) -> tuple[object, ...]:
    carried = tuple(carried_inputs)
    while cond_fn(*carried):
        result = body_fn(*carried)
        carried = tuple(result) if isinstance(result, tuple | list) else (result,)
    return carried


def scan(
    combine_fn: Function, init: object, xs: object, *, dim: int = 0, reverse: bool = False, length: int | None = None
) -> tuple[object, object]:
    tensors = [x for x in tree_flatten(xs)[0] if x is not None]
    dim = wrap_axis(dim, tensors[0].dim()) if tensors else 0
    count = tensors[0].shape[dim] if tensors else length or 0
    steps, structure = [], None
    for i in range(count):
        position = count - 1 - i if reverse else i
        init, step = combine_fn(init, tree_map(lambda x: None if x is None else x.select(dim, position), xs))  # noqa: B023
        leaves, structure = tree_flatten(step)
        steps.append(tuple(leaves))
    if structure is None:
        return init, []
    stacked = []
    for leaf in range(structure.num_leaves):
        column = torch.stack([step[leaf] for step in steps])
        column = column.flip(0) if reverse else column
        is_moved_back = torch.__version__ >= "2.13" and dim < column.dim()  # earlier, the steps stay on axis 0
        stacked.append(column.movedim(0, dim) if is_moved_back else column)
    return init, tree_unflatten(stacked, structure)


REPLACEMENTS: dict[Function, Function] = {torch.cond: cond, torch.while_loop: while_loop, torch_private.scan: scan}
