"""Convolutions in integers, with ranges that are fixed by a calibration.

Each value that is held in 8 bits passes through `QuantizeLinear` and `DequantizeLinear`, which runtimes fuse with the
operators between them. A convolution whose input or output would lose too much is left alone.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple, cast

import onnx
import torch

from exporter.runtime.interface import Feeds
from exporter.shrink.activations import Activation, Range
from exporter.shrink.model import Model, attributes_of, computed, make_node, reads_of, replace_nodes
from exporter.shrink.observation import observe
from exporter.shrink.rounding import UNSATURATED, Grid, levels_with_feedback, round_by_channel

FIRST_OPSET = 13
_CLAMPS = ("Relu", "Clip")
_MOVES = ("MaxPool",)
"""These keep their operand's scale."""
_ARITHMETIC = ("Add", "Mul", "Concat", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")
_LARGEST_BIAS = 2**30
"""In levels."""


class _Kernel(NamedTuple):
    """In int8, with a step for each output channel."""

    levels: torch.Tensor
    steps: torch.Tensor
    bias_in_steps: torch.Tensor


def quantize_convolutions(model: Model, calibration: Sequence[Feeds], limit: float) -> int:
    """Rewrites in place those in the main graph whose relative error is below `limit`, and returns their number."""
    graph, constants = model.proto.graph, model.float_constants()
    nodes = [node for node in graph.node if not node.domain]
    results = _results(graph, constants)
    convolutions = [
        node
        for node in nodes
        if node.op_type == "Conv" and all(name in constants for name in filter(None, node.input[1:]))
    ]
    others = _between(nodes, convolutions, results)
    watched = {name for node in (*convolutions, *others) for name in (*_operands(node), results[node.output[0]])}
    usable: dict[str, Range] = {}
    kernels: dict[str, _Kernel] = {}
    for name, activation in observe(model, calibration, watched, Activation):
        if (found := activation.range()) and found.error < limit:
            usable[name] = found
            for node in (node for node in convolutions if node.input[0] == name):
                kernels[node.output[0]] = _round_kernel(node, constants, activation, found.step)

    chosen = [node for node in convolutions if {node.input[0], results[node.output[0]]} <= usable.keys()]
    ranges = {name: usable[name] for node in chosen for name in (node.input[0], results[node.output[0]])}
    integers = {node.output[0] for node in chosen}
    for node in _between(nodes, chosen, results):
        result = results[node.output[0]]
        if result in usable and set(node.input) <= ranges.keys():
            ranges[result] = ranges[node.input[0]] if node.op_type in _MOVES else usable[result]
            integers.add(node.output[0])

    # A result is rounded for all its readers. A float that enters an integer layer is rounded for those only.
    rounded_for_all = {results[name] for name in integers}
    rewritten, entered = [], set()
    for node in graph.node:
        if node.output[0] in integers:
            for place, name in enumerate(_operands(node)):
                if name not in rounded_for_all:
                    node.input[place] = f"{name}/rounded"
                    rewritten += [] if name in entered else _rounding(model, name, node.input[place], ranges[name])
                    entered.add(name)
                if node.op_type == "Conv":
                    rewritten += _integer_weights(model, node, kernels[node.output[0]], ranges[name].step)
        rewritten.append(node)
        if (name := node.output[0]) in rounded_for_all:
            node.output[0] = f"{name}/exact"
            rewritten += _rounding(model, node.output[0], name, ranges[name])
    replace_nodes(graph, rewritten)
    model.drop_unused()
    return len(chosen)


def _operands(node: onnx.NodeProto) -> list[str]:
    return list(node.input[:1] if node.op_type == "Conv" else node.input)


def _results(graph: onnx.GraphProto, constants: dict[str, torch.Tensor]) -> dict[str, str]:
    """Where each node's output is rounded: after the clamp that alone reads it, which the range then takes over."""
    reads = collections.Counter(name for node in graph.node for name in reads_of(node))
    reads.update(port.name for port in graph.output)
    clamps = [node for node in graph.node if node.op_type in _CLAMPS and set(node.input[1:]) <= {"", *constants}]
    clamped = {node.input[0]: node.output[0] for node in clamps if reads[node.input[0]] == 1}
    return {node.output[0]: clamped.get(node.output[0], node.output[0]) for node in graph.node}


def _between(
    nodes: list[onnx.NodeProto], convolutions: list[onnx.NodeProto], results: dict[str, str]
) -> list[onnx.NodeProto]:
    """The operators with integer kernels that lead to one of the convolutions. Those after the last stay exact."""
    wanted, found = {node.input[0] for node in convolutions}, []
    for node in reversed(nodes):
        if node.op_type in (*_MOVES, *_ARITHMETIC) and len(node.output) == 1 and results[node.output[0]] in wanted:
            found.append(node)
            wanted.update(node.input)
    return found[::-1]


def _rounding(model: Model, source: str, target: str, held: Range) -> list[onnx.NodeProto]:
    step = model.add_constant(f"{target}/step", torch.tensor(held.step, dtype=torch.float32))
    zero = model.add_constant(f"{target}/zero", torch.tensor(held.zero, dtype=torch.uint8))
    return [
        make_node("QuantizeLinear", [source, step, zero], f"{target}/levels"),
        make_node("DequantizeLinear", [f"{target}/levels", step, zero], target),
    ]


def _round_kernel(
    node: onnx.NodeProto, constants: dict[str, torch.Tensor], operand: Activation, step: float
) -> _Kernel:
    """A channel's step is no finer than its bias can be counted in. Only an ungrouped kernel is fitted to `operand`."""
    kernel, attributes = computed(constants[node.input[1]]), attributes_of(node)
    bias = computed(constants[node.input[2]]) if any(node.input[2:]) else kernel.new_zeros(len(kernel))
    rows, sizes = kernel.flatten(1), kernel.shape[2:]
    steps = torch.maximum(round_by_channel(rows, 1, UNSATURATED)[1], bias[:, None].abs() / step / _LARGEST_BIAS)
    levels = (rows / steps).round()
    if attributes.get("group", 1) == 1:
        moments = operand.patches(sizes, cast(list[int], attributes.get("dilations", [1] * len(sizes))))
        if moments.are_usable():
            grid = Grid(steps, torch.full_like(steps, UNSATURATED), rows.shape[1], 2 * UNSATURATED)
            levels = levels_with_feedback(rows, moments, grid).float() - UNSATURATED
    return _Kernel(levels.view(kernel.shape).to(torch.int8), steps[:, 0], bias / steps[:, 0])


def _integer_weights(model: Model, node: onnx.NodeProto, kernel: _Kernel, step: float) -> list[onnx.NodeProto]:
    """`step` is that of its operand."""
    bias = (kernel.bias_in_steps / step).round().clamp(-_LARGEST_BIAS, _LARGEST_BIAS).to(torch.int32)
    stored = {"kernel": (kernel.levels, kernel.steps), "bias": (bias, kernel.steps * step)}
    nodes = []
    for role, (values, steps) in stored.items():
        name = f"{node.output[0]}/{role}"
        parts = {"levels": values, "steps": steps, "zeros": values.new_zeros(len(values))}
        inputs = [model.add_constant(f"{name}.{part}", tensor) for part, tensor in parts.items()]
        nodes.append(make_node("DequantizeLinear", inputs, name, {"axis": 0}))
    node.input[1:] = [each.output[0] for each in nodes]
    return nodes
