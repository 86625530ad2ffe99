"""Verifies what surrounds nodes that ONNX Runtime cannot run, such as a TensorRT plugin.

The file is cut at those nodes and run piece by piece. What goes into each is compared like an output, and what comes
out of it is taken from the model's placeholder.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from typing import cast

import onnx
import torch
from onnx import helper

import symbolic
from exporter.hooks import operator
from exporter.hooks.calls import StandIn
from exporter.hooks.fragment import Tensors
from exporter.hooks.verification import AsExported, Compare, listed
from exporter.ir.graph import Graph, Node, Value
from exporter.ir.liveness import reads
from exporter.ir.operators import is_draw
from exporter.lowering import Lowered, lower
from exporter.model.flat_model import Context, EagerRun
from exporter.onnx_file.saving import staged
from exporter.onnx_file.subgraphs import all_graphs, subgraphs
from exporter.parity import Build, ParityReport
from exporter.parity.compare import compare as difference
from exporter.python.preserve import Observer
from exporter.runtime import RunError, Session
from exporter.runtime.interface import Feeds, ValueInfo
from shape_inference.torch_private import OpOverload
from symbolic.complex_pairs import as_stored
from symbolic.registry import rule_table

_CUT = "onnx_exporter.cut"
"""The domain of the nodes that mark where the file is cut."""


def missing_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.block.walk() if (fragment := operator.fragment_of(node)) and not fragment.runs]


def verify_around(
    missing: list[Node], model: AsExported, compare: Compare, build: Build, providers: Sequence[str]
) -> ParityReport:
    places = listed((operator.named(str(node.args[1])).hook, node.origin) for node in missing)
    if obstacle := _obstacle(missing, build.graph, model):
        caveat = f"Nothing was compared: ONNX Runtime cannot run the nodes from {places}, and {obstacle}."
        return ParityReport(caveat=caveat)
    tapped, lowered = _Tapped(model), _with_cuts(build)
    pieces = [_Pieces(lowered, tapped, provider) for provider in providers]
    report = compare(tapped, b"", sessions=pieces)
    report.reference = "the model around the nodes that could not be run"
    report.caveat = (
        f"ONNX Runtime cannot run the nodes from {places}, so they were not compared. What goes into them was, and "
        "so was what follows them, given their placeholders' results."
    )
    return report


def _obstacle(missing: list[Node], graph: Graph, model: AsExported) -> str | None:
    nodes = graph.block.nodes
    if model.loose_inputs():
        return "a file with optional or sequence inputs cannot be cut"
    if not set(missing) <= set(nodes):
        return "the file cannot be cut inside a branch or a loop"
    if any(is_draw(node.op, node.args) for node in graph.block.walk() if isinstance(node.op, OpOverload)):
        return "the model draws random numbers"
    for place in map(nodes.index, missing):
        lists = {value for node in nodes[:place] for value in node.outputs if value.is_list}
        if any(value in lists for node in nodes[place:] for value in reads(node) if isinstance(value, Value)):
            return "the file cannot be cut through a list"
    return None


def _with_cuts(build: Build) -> Lowered:
    def emit(g: symbolic.Builder, operands: Sequence[symbolic.Value], key: str) -> list[symbolic.Value]:
        fragment = operator.named(key)
        if fragment.runs:
            return operator.emit(g, operands, key)
        return g.foreign(_CUT, "Cut", *operands, hook=fragment.hook, key=key)

    dialect = build.target.dialect
    dialect = dataclasses.replace(dialect, rules={**dialect.rules, **rule_table({operator.HOOK.name(): emit})})
    names = [f"cut:output:{number}" for number in range(len(build.graph.block.results))]
    return lower(build.graph, names, opset=build.opset, dialect=dialect)


class _Tapped(AsExported):
    """The model, with the operands of each placeholder as further outputs."""

    def __init__(self, model: AsExported) -> None:
        super().__init__(model, model.interceptor)
        self.stand_ins: list[StandIn] = []
        """Those of the latest run, which the file's next run is compared with."""

    def eager_on(
        self, copies: Sequence[torch.Tensor], contexts: Sequence[Context], observe: Observer | None = None
    ) -> EagerRun:
        self.stand_ins = self.interceptor.calls.stand_ins = []
        outputs, drew = super().eager_on(copies, contexts, observe)
        for number, call in enumerate(self.stand_ins, 1):
            for position, operand in enumerate(call.operands):
                outputs[(f"operand {position} of {call.hook} at {call.origin} (call {number})",)] = operand.cpu()
        return EagerRun(outputs, drew)


class _Pieces(Session):
    """The file as a session. Each piece is loaded when it is first run, as the dtypes of its inputs are known then."""

    def __init__(self, lowered: Lowered, model: _Tapped, provider: str) -> None:
        self.provider, self._lowered, self._model = provider, lowered, model
        self._sessions: dict[int, Session] = {}
        self._pieces: list[list[onnx.NodeProto]] = [[]]
        self._cuts: list[onnx.NodeProto] = []
        for node in lowered.proto.graph.node:
            if node.domain == _CUT:
                self._cuts.append(node)
                self._pieces.append([])
            else:
                self._pieces[-1].append(node)
        self.outputs = [ValueInfo(each.name, ()) for each in lowered.proto.graph.output]
        self._results = [self._results_of(number) for number in range(len(self._pieces))]

    def run(self, feeds: Feeds, seconds: float | None = None) -> Tensors:
        calls, known = self._model.stand_ins, {name: as_stored(cast(torch.Tensor, x)) for name, x in feeds.items()}
        operands = [list(call.operands) for call in calls]  # a call that the file does without is not judged
        for number, cut in enumerate(self._cuts):
            known |= self._run_piece(number, known, seconds)
            given = [known[name] for name in cut.input]
            place = _closest(calls, cut, given)
            operands[place] = given[: len(operands[place])]
            known |= zip(cut.output, calls[place].results)
        known |= self._run_piece(len(self._cuts), known, seconds)
        return [*(known[each.name] for each in self.outputs), *(each for call in operands for each in call)]

    def _run_piece(self, number: int, known: dict[str, torch.Tensor], seconds: float | None) -> dict[str, torch.Tensor]:
        if not self._results[number]:
            return {}
        if number not in self._sessions:
            self._sessions[number] = self._load(number, known)
        return dict(zip(self._results[number], self._sessions[number].run(known, seconds)))

    def _results_of(self, number: int) -> list[str]:
        """What this piece makes for later ones, and the constants that the cut after it reads."""
        later = [node for piece in self._pieces[number + 1 :] for node in piece] + self._cuts[number:]
        wanted = _read(later) | {each.name for each in self.outputs}
        stored = {*self._lowered.weights, *(each.name for each in self._lowered.proto.graph.initializer)}
        made = [name for node in self._pieces[number] for name in node.output if name in wanted]
        return made + sorted(stored & _read(self._cuts[number : number + 1]))

    def _load(self, number: int, known: dict[str, torch.Tensor]) -> Session:
        whole, results = self._lowered.proto, self._results[number]
        needed = _read(self._pieces[number]) | set(results)
        weights = {name: weight for name, weight in self._lowered.weights.items() if name in needed}
        stored = [each for each in whole.graph.initializer if each.name in needed]
        fed = (needed & known.keys()) - {*weights, *(each.name for each in stored)}
        inputs = [helper.make_tensor_value_info(name, symbolic.ONNX_TYPES[known[name].dtype], None) for name in fed]
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        graph = helper.make_graph(self._pieces[number], "piece", inputs, outputs, stored)
        piece = helper.make_model(graph, opset_imports=whole.opset_import, ir_version=whole.ir_version)
        with staged(piece, weights, None) as draft:
            return Session(draft.model, self.provider)


def _read(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    names: set[str] = set()
    for node in nodes:
        inner = (each for graph in subgraphs(node) for nested in all_graphs(graph) for each in nested.node)
        names.update(name for each in (node, *inner) for name in each.input if name)
    return names


def _closest(calls: Sequence[StandIn], cut: onnx.NodeProto, operands: Tensors) -> int:
    """The model's call that a node stands for. The file merges equal calls and drops unread ones, so no count tells."""
    hook = helper.get_node_attr_value(cut, "hook").decode()
    errors = {
        place: sum(min(difference("", *pair).error, 1.0) for pair in zip(call.operands, operands))
        for place, call in enumerate(calls)
        if call.hook == hook
    }
    if not errors:
        raise RunError(f"The file holds the nodes from {hook}, which the model does not call for this input.")
    return min(errors, key=errors.__getitem__)
