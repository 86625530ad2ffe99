"""A Python list that a `Loop` appends to, held as ONNX sequences."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Control, Value
from exporter.ir.interpret import run_list_op
from exporter.tracer import numbers
from exporter.tracer.branches import common_list
from exporter.tracer.memory import Slot, entangle
from exporter.tracer.pairing import is_leaf
from exporter.tracer.sequences import Sequence, transparent_to_pytrees
from exporter.tracer.session import current
from shape_inference import Unranked, torch_private
from shape_inference.axes import replaced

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
    """One column for each leaf of the items. Growing only rebinds attributes, so snapshots and merges see it.

    Once a list method has given it a `get`, the columns are no longer what it holds.
    """

    def __init__(self, tracer: Tracer, form: Form, types: list[Value], is_tuple: bool) -> None:
        super().__init__(0, None)
        self.form, self.is_tuple = form, is_tuple
        self.columns = tuple(tracer.tensor(tracer.list_op(Control.LIST, (), each)) for each in types)

    def append(self, item: Any) -> None:
        self.insert(None, item)

    def insert(self, index: Any, item: Any) -> None:
        if self.get is not None or not (index is None or (type(index) is int and index == 0)):
            return super().insert(self.length if index is None else index, item)
        return current().handle(self._insert, item, index == 0)

    def _insert(self, tracer: Tracer, item: Any, in_front: bool) -> None:
        columns = []
        for column, leaf in zip(self.columns, self.form.leaves(item)):
            old, new = tracer.slot(column), tracer.slot(leaf)
            listed, element = tracer.memory.read(old), tracer.memory.read(new)
            if element.value.dtype != listed.value.dtype:
                raise UnsupportedError("the tensors in a list that grows in it must all have one dtype")
            common = common_list(listed.value, element.value, lambda _: True)
            real = run_list_op(Control.INSERT, (listed.real, element.real, in_front))
            longer = tracer.list_op(Control.INSERT, (old, new, in_front), common, real)
            entangle(longer, [new, *(old.rivals or ())], self.form.on_conflict)
            columns.append(tracer.tensor(longer))
        self.columns, self.length = tuple(columns), self.length + 1

    def extend(self, items: Any) -> None:
        current().each(items, self.append)

    def __add__(self, items: Any) -> Any:
        longer = self.copy()
        longer.extend(items)
        return longer

    def __iadd__(self, items: Any) -> Any:
        if self.is_tuple:
            return self + items
        self.extend(items)
        return self

    def item(self, index: Any) -> Any:
        return self.get(index) if self.get else current().handle(self._item, numbers.expression(index))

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
        for column, is_number in zip(map(tracer.slot, self.columns), self.form.is_number):
            value, real = column.held.value, self._reals(tracer, column, at + 1)[at]
            shape = Unranked() if value.shape is None else value.shape
            slot = tracer.list_op(Control.AT, (column, index), (value.dtype, shape), real)
            entangle(slot, [column], self.form.on_conflict)
            leaves.append(numbers.wrap(tracer.item(slot)) if is_number else tracer.tensor(slot))
        return torch_private.tree_unflatten(leaves, self.form.structure)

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


transparent_to_pytrees(GrowingList)


def has_columns(items: Any) -> bool:
    return isinstance(items, GrowingList) and items.get is None
