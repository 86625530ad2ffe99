"""`torch.cond`, `while_loop` and `scan` as the plain Python that they mean, which is traced like any other.

Their code is put into PyTorch's own function objects, however those were imported; so it may use no global but `torch`.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from shape_inference import torch_private


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Any = ()) -> Any:
    return true_fn(*operands) if pred else false_fn(*operands)


def while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Any) -> Any:
    carried = tuple(carried_inputs)
    while cond_fn(*carried):
        result = body_fn(*carried)
        carried = tuple(result) if isinstance(result, tuple | list) else (result,)
    return carried


def scan(
    combine_fn: Callable[..., Any], init: Any, xs: Any, *, dim: int = 0, reverse: bool = False, length: Any = None
) -> Any:
    from shape_inference.torch_private import tree_flatten, tree_map, tree_unflatten

    tensors = [x for x in tree_flatten(xs)[0] if x is not None]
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
        stacked.append(column.movedim(0, dim) if dim < column.dim() else column)
    return init, tree_unflatten(stacked, structure)


@contextlib.contextmanager
def as_plain_python() -> Iterator[None]:
    pairs: list[Any] = [(torch.cond, cond), (torch.while_loop, while_loop), (torch_private.scan, scan)]
    targets = [(inspect.unwrap(theirs), ours) for theirs, ours in pairs]
    saved = [(theirs.__code__, theirs.__kwdefaults__) for theirs, _ in targets]
    try:
        for theirs, ours in targets:
            theirs.__code__, theirs.__kwdefaults__ = ours.__code__, ours.__kwdefaults__
        yield
    finally:
        for (theirs, _), before in zip(targets, saved):
            theirs.__code__, theirs.__kwdefaults__ = before
