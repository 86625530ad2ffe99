"""The builder that takes the nodes of opset 17, and writes those of an older one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import onnx
import torch

from exporter.opsets.steps import STEPS
from shape_inference import Number
from symbolic import Builder, Dialect, kernels, schemas
from symbolic.values import Subgraph, Unsupported, Value, Wire

OPSETS = range(11, schemas.OPSETS.stop)
"""Those that can be written."""
_SEQUENCE_IDENTITY = 14
_SEQUENCE_CONTROL_FLOW = 13


def rules_opset(opset: int) -> int:
    """The opset that op rules write for a file of this one."""
    return max(opset, schemas.OPSETS.start)


def builder_for(opset: int, dialect: Dialect) -> Builder:
    return Builder(opset, dialect) if opset == rules_opset(opset) else OlderBuilder(opset, dialect)


class OlderBuilder(Builder):
    """`opset` is the one that rules write, and `file_opset` the one that comes out."""

    def __init__(self, file_opset: int, dialect: Dialect) -> None:
        super().__init__(rules_opset(file_opset), dialect)
        self.file_opset = file_opset
        self.elements: dict[Wire, Sequence[Number]] = {}
        """What the vectors of sizes hold."""

    def numbers(self, numbers: Sequence[Number], dtype: torch.dtype = torch.int64) -> Value:
        vector = super().numbers(numbers, dtype)
        self.elements[vector.wire] = numbers
        return vector

    def shape(self, x: Value, start: int = 0, end: int | None = None) -> Value:
        vector = super().shape(x, start, end)
        if x.shape is not None and None not in x.shape:
            self.elements[vector.wire] = x.shape[start:end]
        return vector

    def emit(
        self,
        op: str,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, object],
        count: int = 1,
        domain: str = "",
    ) -> list[Wire]:
        if domain:
            return super().emit(op, inputs, attributes, count, domain)
        since, step = STEPS.get(op, (0, None))
        results = step(self, count, *inputs, **attributes) if step and self.file_opset < since else NotImplemented
        if results is NotImplemented:
            return self.write(op, inputs, attributes, count)
        return [each.wire if isinstance(each, Value) else each for each in results]

    def write(
        self, op: str, inputs: Sequence[Value | None], attributes: Mapping[str, object], count: int = 1
    ) -> list[Wire]:
        """A node as the file's opset has it, in a wider dtype if need be. Newer attributes must be at defaults."""
        old = schemas.signature(op, self.file_opset)
        defaults = _defaults(op, self.opset)
        kept = {
            name: value
            for name, value in attributes.items()
            if (old and name in old.attributes) or name not in defaults or defaults[name] != value
        }
        if old is None or not old.attributes.issuperset(kept):
            newer = sorted(kept.keys() - old.attributes) if old else []
            raise self.needs_later(op, " with ".join([op, *newer[:1]]), lambda new: new.attributes.issuperset(kept))
        used = [x and self._in_older_dtype(op, old, position, x) for position, x in enumerate(inputs)]
        wires = list(super().emit(op, used, kept, count))
        widened = {old.input(i): (x, y) for i, (x, y) in enumerate(zip(inputs, used)) if x and y and x is not y}
        for position, wire in enumerate(wires):
            if pair := widened.get(old.output(position)):
                wires[position] = self.cast(Value(wire, pair[1].dtype), pair[0].dtype).wire
        return wires

    def _in_older_dtype(self, op: str, old: schemas.Signature, position: int, x: Value) -> Value:
        allowed = old.dtypes[old.input(position)]
        current = schemas.require(op, self.opset, ())
        if x.is_list or x.dtype in allowed or x.dtype not in current.dtypes[current.input(position)]:
            return x
        what = f"{op} of {str(x.dtype).removeprefix('torch.')}"
        refusal = self.needs_later(op, what, lambda new: x.dtype in new.dtypes[new.input(position)])
        if op == "Cast":
            raise refusal
        try:
            return self.cast(x, kernels.computing_dtype(self, op, x.dtype, allowed))
        except Unsupported:
            raise refusal from None

    def needs_later(self, op: str, what: str, fits: Callable[[schemas.Signature], bool]) -> Unsupported:
        """The error that names the lowest opset whose operator fits."""
        for opset in range(self.file_opset + 1, OPSETS.stop):
            if (found := schemas.signature(op, opset)) is not None and fits(found):
                return schemas.needs_opset(what, opset)
        return Unsupported(f"no opset has {what}")

    def subgraph(self, params: list[Value], build: Callable[..., Sequence[Value]]) -> Subgraph:
        """A result that is not a node's own gets an Identity as it is written, which takes no sequence before 14."""

        def with_own_sequences(*given: Value) -> list[Value]:
            results: list[Value] = []
            for x in build(*given):
                is_shared = x.wire.node not in self.nodes or any(x.wire is other.wire for other in results)
                results.append(self._copied(x) if x.is_list and is_shared else x)
            return results

        return super().subgraph(params, with_own_sequences if self.file_opset < _SEQUENCE_IDENTITY else build)

    def _copied(self, sequence: Value) -> Value:
        filler = Value(Wire(constant=torch.zeros((), dtype=sequence.dtype)), sequence.dtype, ())
        longer = Value(super().emit("SequenceInsert", [sequence, filler], {})[0], sequence.dtype, is_list=True)
        return Value(super().emit("SequenceErase", [longer], {})[0], sequence.dtype, sequence.shape, is_list=True)

    def refusal_of_sequences(self, graph: Subgraph) -> Unsupported | None:
        """For the finished graph, in which lists that are only stacked have become a loop's scan outputs."""
        if self.file_opset < _SEQUENCE_CONTROL_FLOW and _passes_sequences(graph):
            return schemas.needs_opset("a list that a branch or a loop changes", _SEQUENCE_CONTROL_FLOW)
        return None


def _passes_sequences(graph: Subgraph) -> bool:
    inner = (each for node in graph.nodes for each in node.subgraphs())
    return any(any(x.is_list for x in each.results) or _passes_sequences(each) for each in inner)


@functools.cache
def _defaults(op: str, opset: int) -> dict[str, object]:
    attributes = onnx.defs.get_schema(op, opset).attributes
    given = {name: each.default_value for name, each in attributes.items() if each.default_value.name}
    values = {name: onnx.helper.get_attribute_value(default) for name, default in given.items()}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
