"""A Python list that a `Loop` appends to, held as ONNX sequences."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Control, Value
from exporter.tracer import numbers
from exporter.tracer.branches import common_list
from exporter.tracer.memory import Slot, entangle
from exporter.tracer.pairing import is_leaf
from exporter.tracer.sequences import Sequence
from exporter.tracer.session import current
from shape_inference import Unranked, torch_private
from shape_inference.rules.movement import replaced

if TYPE_CHECKING:
    from exporter.tracer.tracer import Tracer


class Form:
    """How each item nests its tensors and numbers, and what to do if one turns out to be written later."""

    def __init__(self, sample: Any, on_conflict: Any) -> None:
        leaves, self.structure = torch_private.tree_flatten(sample)
        self.is_number = [not isinstance(leaf, torch.Tensor) for leaf in leaves]
        self.on_conflict = on_conflict

    def leaves(self, item: Any) -> list[Any]:
        leaves, structure = torch_private.tree_flatten(item)
        numeric = [not isinstance(leaf, torch.Tensor) for leaf in leaves]
        if structure != self.structure or numeric != self.is_number or not all(map(is_leaf, leaves)):
            raise UnsupportedError("the items of a list that grows in it must all be tensors or numbers, nested alike")
        return leaves


class GrowingList(Sequence):
    """One column for each leaf of the items. Appending only rebinds attributes, so snapshots and merges see it."""

    def __init__(self, tracer: Tracer, form: Form, types: list[Value]) -> None:
        super().__init__(0, None)  # type: ignore[arg-type]
        self.form = lambda: form  # callable, so that neither snapshots nor merges look inside
        self.columns = tuple(tracer.tensor(tracer.list_op(Control.LIST, (), each)) for each in types)

    def append(self, item: Any) -> None:  # type: ignore[override]
        current().handle(self._append, item)

    def _append(self, tracer: Tracer, item: Any) -> None:
        columns = []
        for column, leaf in zip(self.columns, self.form().leaves(item)):
            old, new = tracer.slot(column), tracer.slot(leaf)
            listed, element = tracer.memory.read(old), tracer.memory.read(new)
            if element.value.dtype != listed.value.dtype:
                raise UnsupportedError("the tensors in a list that grows in it must all have one dtype")
            common = common_list(listed.value, element.value, lambda _: True)
            longer = tracer.list_op(Control.APPEND, (old, new), common, (*listed.real, element.real))
            entangle(longer, [new, *(old.rivals or ())], self.form().on_conflict)
            columns.append(tracer.tensor(longer))
        self.columns, self.length = tuple(columns), self.length + 1

    def extend(self, items: Any) -> None:  # type: ignore[override]
        current().each(items, self.append)

    def __iadd__(self, items: Any) -> Any:  # type: ignore[override,misc]
        self.extend(items)
        return self

    def item(self, index: Any) -> Any:
        return current().handle(self._item, numbers.expression(index))

    def _reals(self, tracer: Tracer, column: Slot, count: int) -> list[torch.Tensor]:
        """On a path that the example does not take, the real list may be too short, or of other sizes."""
        value, reals, *_ = tracer.memory.read(column)
        if tracer.recorder.genuine and len(reals) >= count:
            return list(reals)
        sizes = list(reals[0].shape) if reals else [1] * len(value.shape or ())
        sizes = [
            own if size is None else tracer.recorder.number(size) for size, own in zip(value.shape or sizes, sizes)
        ]
        like = Value(value.dtype, tuple(sizes))
        return [tracer.recorder.fitted(like, reals[0]) if reals else torch.zeros(sizes, dtype=value.dtype)] * count

    def _item(self, tracer: Tracer, index: Any) -> Any:
        leaves, at = [], tracer.recorder.number(index)
        for column, is_number in zip(map(tracer.slot, self.columns), self.form().is_number):
            value, real = column.held.value, self._reals(tracer, column, at + 1)[at]
            shape = Unranked() if value.shape is None else value.shape
            slot = tracer.list_op(Control.AT, (column, index), (value.dtype, shape), real)
            entangle(slot, [column], self.form().on_conflict)
            leaves.append(numbers.wrap(tracer.item(slot)) if is_number else tracer.tensor(slot))
        return torch_private.tree_unflatten(leaves, self.form().structure)

    def joined(self, tracer: Tracer, dim: int, stack: bool) -> Slot:
        (column,) = map(tracer.slot, self.columns)
        value, length = column.held.value, numbers.expression(self.length)
        real = (torch.stack if stack else torch.cat)(self._reals(tracer, column, tracer.recorder.number(length)), dim)
        shape: Any = value.shape
        if shape is None:
            shape = Unranked()
        elif stack:
            at = dim % (len(shape) + 1)
            shape = (*shape[:at], length, *shape[at:])
        else:
            shape = replaced(shape, dim, None if shape[dim] is None else shape[dim] * length)
        return tracer.list_op(Control.JOIN, (column, dim, stack), (value.dtype, shape), real)
