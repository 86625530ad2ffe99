"""Whether a quantised file differs from its model only in how values between two levels were rounded."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import cast

import torch

from exporter.ir.graph import Arg, Graph, Node, Value
from exporter.ir.interpret import Observer
from exporter.model.flat_model import Context
from exporter.parity.compare import compare, compare_all
from exporter.parity.levels import Rounding, Steered
from exporter.parity.locate import replay
from exporter.parity.reference import Setting, Tensors
from exporter.parity.report import Difference
from exporter.python.eager_mode import Args
from symbolic.ops.quantization import dequantize, quantize

aten = torch.ops.aten

MOST_DITHERS = 16
SLACK = 2
"""How many times further off a result may be than the dithered graph's is."""
_HIDDEN_TIES = 2**-10
"""In levels: enough to turn any tie that float rounding could have turned inside a recurrent kernel."""
_OTHER_LEVELS = "values midway between two quantisation levels were rounded the other way"
_ROUNDED_INPUTS = (
    "ONNX Runtime rounds the input of a product with integer weights to 8 bits, "
    "unless its option session.qdq_matmulnbits_accuracy_level is 1"
)
_OVERFLOW = (
    "PyTorch's integer kernels overflow on this processor, and the file's do not. "
    "Quantise with reduce_range=True, or set torch.backends.quantized.engine to 'qnnpack'"
)
_PRODUCTS = (aten.matmul.default, aten.mm.default, aten.linear.default)
_CONVERSIONS = (aten._to_copy.default, aten.t.default, aten.permute.default, aten.transpose.int)


def is_quantized(graph: Graph) -> bool:
    return any(node.op is quantize or node.op is dequantize for node in graph.block.walk())


def rounds_inside(node: Node) -> bool:
    return any(inner.op is quantize for block in node.blocks for inner in block.walk())


@dataclasses.dataclass
class LevelInquiry:
    """Holds a graph against the model and against the file, for one input. `rerun` runs the model in a context."""

    graph: Graph
    tensors: Tensors
    settings: Sequence[Setting]
    rerun: Callable[[Context], Tensors | None]
    tolerance: float | None
    _has_overflowed: bool = False

    @property
    def reason(self) -> str:
        """Why results differ, once the graph is found faithful."""
        if self._has_overflowed:
            return _OVERFLOW
        return _ROUNDED_INPUTS if any(map(_has_float_input, self.graph.block.walk())) else _OTHER_LEVELS

    @functools.cached_property
    def is_faithful(self) -> bool:
        """Whether the model gives the graph's results once it breaks near ties as the graph does."""
        roundings: list[Rounding | None] = []
        self._replay(lambda node, args, _: roundings.append(Rounding.of(node.op, args)))
        steered = Steered([each for each in roundings if each is not None])
        outputs = self.rerun(steered)
        self._has_overflowed = steered.has_overflowed
        return outputs is not None and self._is_close(outputs, _HIDDEN_TIES if steered.has_hidden_roundings else 0)

    def is_within_a_level(self, got: Tensors) -> bool:
        """Whether the graph's own results move about as far as these are off, when each rounding may err by a level."""
        return self._is_close(got, 1)

    @functools.cached_property
    def _outputs(self) -> Tensors | None:
        return self._replay(None)

    def _replay(self, observe: Observer | None) -> Tensors | None:
        return replay(self.graph, self.tensors, observe, self.settings)

    def _is_close(self, other: Tensors, width: float) -> bool:
        if (outputs := self._outputs) is None:
            return False
        differences = compare_all([""] * len(outputs), outputs, other, self.tolerance)
        wrong = {index: each for index, each in enumerate(differences) if not each.ok}
        for seed in range(MOST_DITHERS if width else 0):
            if wrong and (moved := self._replay(Dither(width, seed))) is not None:
                own = {index: compare("", outputs[index], moved[index]) for index in wrong}
                wrong = {i: each for i, each in wrong.items() if not _explains(own[i], each)}
        return not wrong


def _explains(own: Difference, found: Difference) -> bool:
    if own.problem or found.problem:
        return bool(own.problem and found.problem)
    return found.absolute <= SLACK * own.absolute


class Dither:
    """Rounds again after each node that rounds, with noise that is `width` levels wide."""

    def __init__(self, width: float, seed: int) -> None:
        self.width = width
        self.generator = torch.Generator().manual_seed(seed)

    def __call__(self, node: Node, args: Args, outputs: Tensors) -> None:
        if not node.args or not isinstance(node.args[0], Value) or node.args[0].constant is not None:
            return
        if (rounding := Rounding.of(node.op, args)) is not None:
            outputs[0].copy_(rounding.levels(self._noise(rounding.steps)))
        elif _has_float_input(node):
            x, weight = cast(Tensors, args[:2])
            if x.numel():
                step = x.abs().amax(-1, keepdim=True) / 127
                outputs[0] += cast(Callable[..., torch.Tensor], node.op)(self._noise(x) * step, weight)

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        return ((torch.rand(like.shape, generator=self.generator, device="cpu") - 0.5) * self.width).to(like)


def _has_float_input(node: Node) -> bool:
    """Whether this is a product that becomes MatMulNBits, which rounds that input by itself."""
    return node.op in _PRODUCTS and _is_dequantized(node.args[1]) and not _is_dequantized(node.args[0])


def _is_dequantized(x: Arg) -> bool:
    node = x.node if isinstance(x, Value) else None
    return node is not None and (node.op is dequantize or (node.op in _CONVERSIONS and _is_dequantized(node.args[0])))
