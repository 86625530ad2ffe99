"""A smaller copy of a float32 model, and what it loses against the original."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from exporter.errors import ParityError
from exporter.onnx_file import metadata, saving
from exporter.parity import Difference
from exporter.parity.compare import compare_all
from exporter.runtime import RunError, Session
from exporter.runtime.interface import Feeds
from exporter.shrink import static, text
from exporter.shrink.bfloat16 import to_bfloat16
from exporter.shrink.dynamic import quantize_products
from exporter.shrink.half import to_float16
from exporter.shrink.loss import RUINOUS, Loss, greatest_loss
from exporter.shrink.method import BITS, Calibration, Method
from exporter.shrink.model import Model
from exporter.shrink.quantize import quantize

_LAYER_LIMITS = ((0.25, 0.08), (0.05, 0.04), (0.02, 0.02))
"""The relative errors up to which convolutions and products compute in integers, from the boldest choice on."""
_INTEGER_LOSS = 0.2
"""The loss that integer arithmetic may cost, before fewer layers use it."""
_WANTS_DATA = "real data (--inputs, or `examples`) would show better which layers can compute in integers"


@dataclass(frozen=True)
class Shrinkage:
    """What shrinking did to a model."""

    method: str
    float32_bytes: int
    differences: list[Difference]
    """Of each output, on the first example."""
    worst: Difference
    """Over all examples."""
    kept_in_float32: list[str]
    loss: Loss | None
    """Of the output that loses most."""
    notes: list[str]
    """On the calibration, and on the layers that were treated apart."""

    def describe(self, size: int, format_size: Callable[[int], str] = "{:,} bytes".format) -> str:
        before, first = self.float32_bytes, self.differences[0]
        lines = [f"{self.method}: {format_size(before)} to {format_size(size)} ({size / before:.0%})", *self.notes]
        lines.append(f"on the example, {_off_by(first)}")
        if self.worst != first:
            lines.append(f"at worst (all outputs and examples, padding included), {_off_by(self.worst)}")
        if self.loss:
            lines.append(str(self.loss))
        if self.kept_in_float32:
            lines.append(f"{len(self.kept_in_float32)} ops stay in float32 for the range of their values")
        return "\n".join(lines)


def _off_by(difference: Difference) -> str:
    measure = f"is off by up to {difference.absolute:.2g} (error {difference.error:.1e})"
    return f"{difference.name} {difference.problem or measure}"


class SmallerModel(Model):
    """A rewritten model, and what is to be said of the rewrite."""

    def __init__(self, model: Model, method: Method, notes: Sequence[str] = ()) -> None:
        super().__init__(model.proto, model.weights)
        self.method, self.notes = method, list(notes)
        self.kept_in_float32: list[str] = []


@dataclass
class Original:
    """A float32 model with examples. One calibration serves all its smaller copies."""

    model: Model
    examples: Sequence[Feeds]
    compute_answers: Callable[[], list[list[torch.Tensor]]]
    """The right outputs for each example."""
    calibration: Calibration = Calibration.MADE_UP
    provider: str = "cpu"
    tolerance: float | None = None
    _quantized: dict[tuple[int, bool], SmallerModel] = field(default_factory=dict)

    @functools.cached_property
    def answers(self) -> list[list[torch.Tensor]]:
        return self.compute_answers()

    def shrink(self, method: Method) -> SmallerModel:
        model = SmallerModel(self.model, method)
        if method.quantize:
            # Integer kernels are for the CPU. A decoder gains nothing from them once it takes a token at a time.
            on_cpu = method.dtype != "float16" and not metadata.is_for_cuda(self.model.proto)
            wants_integers = method.quantize == "int8" and on_cpu and not text.has_cache(self.model.proto.graph)
            key = bits, in_integers = BITS[method.quantize], wants_integers and self.calibration != Calibration.NONE
            if key not in self._quantized:
                self._quantized[key] = self._calibrated(method, bits, in_integers)
            model = SmallerModel(self._quantized[key], method, self._quantized[key].notes)
        if method.dtype == "float16":
            model.kept_in_float32 = to_float16(model, self.examples, self.provider)
        elif method.dtype == "bfloat16":
            to_bfloat16(model)
        return model

    def is_changed_in(self, model: Model) -> bool:
        return model.weights.keys() != self.model.weights.keys()

    def measure(self, model: SmallerModel, file: Path | bytes) -> Shrinkage:
        """Compares the model, as written to `file`, with the original. A new NaN or too great a loss is an error."""
        names, results = self._run(file)
        runs = [compare_all(names, want, got) for want, got in zip(self.answers, results)]
        for run, answer in zip(runs, self.answers):
            for each, want in zip(run, answer):
                if want.is_floating_point() and not each.problem and not math.isfinite(each.error):
                    raise ParityError(
                        f"In {model.method}, {each.name} has NaN or infinity where float32 has none. Use float32."
                    )
        worst = max((difference for run in runs for difference in run), key=lambda each: each.error)
        loss = greatest_loss(names, self.examples, self.answers, results)
        limit = RUINOUS if self.tolerance is None else self.tolerance
        if loss and loss.share > limit:
            accepted = math.ceil(loss.share * 100) / 100
            raise ParityError(
                f"In {model.method}, {loss}, which is more than {limit:g}. Use more bits, or accept the loss "
                f"(in Python, as `tolerance`) with --tolerance {accepted:g}."
            )
        return Shrinkage(str(model.method), self.model.bytes, runs[0], worst, model.kept_in_float32, loss, model.notes)

    def _run(self, file: Path | bytes) -> tuple[list[str], list[list[torch.Tensor]]]:
        session = Session(file, self.provider)
        return [port.name for port in session.outputs], [session.run(feeds) for feeds in self.examples]

    def _calibrated(self, method: Method, bits: int, in_integers: bool) -> SmallerModel:
        try:
            return self._in_integers(method) if in_integers else self._in_blocks(method, bits)
        except RunError as error:
            model = SmallerModel(self.model, method, [f"the weights are only rounded, as calibration failed: {error}"])
            quantize(model, bits)
            return model

    def _in_blocks(self, method: Method, bits: int) -> SmallerModel:
        model, graph = SmallerModel(self.model, method), self.model.proto.graph
        is_fitted = bits == 4 and self.calibration != Calibration.NONE
        given = self.examples if is_fitted and self.calibration == Calibration.REAL_DATA else []
        ids = self._generated() if is_fitted and text.can_generate(graph) else torch.empty(0, 0)
        while ids.numel():
            try:
                notes = quantize(model, bits, [*text.as_prompts(graph, ids), *given])
            except RunError:  # the text is longer than a table of positions, which a quantised one does not mind
                ids = ids[:, : ids.shape[1] // 2]
            else:
                model.notes = [f"it generated {ids.numel():,} tokens to calibrate on", *notes]
                return model
        model.notes = quantize(model, bits, given)
        return model

    def _generated(self) -> torch.Tensor:
        """A plainly rounded copy writes the text, in a fraction of the time and memory."""
        rough = Model(self.model.proto, self.model.weights)
        quantize(rough, 4)
        with saving.staged(rough.proto, rough.weights, None) as draft:
            return text.generate(rough.proto.graph, Session(draft.model))

    def _in_integers(self, method: Method) -> SmallerModel:
        """As many layers as the outputs can bear compute in integers. The others get integer weights only."""
        aim = min(_INTEGER_LOSS, math.inf if self.tolerance is None else self.tolerance)
        for range_limit, limit in _LAYER_LIMITS:
            model = SmallerModel(self.model, method)
            is_static = self.calibration == Calibration.REAL_DATA and model.opset >= static.FIRST_OPSET
            counts = {
                "convolutions": static.quantize_convolutions(model, self.examples, range_limit) if is_static else 0,
                "matrix products": quantize_products(model, self.examples, limit),
            }
            model.notes += [f"{count} {layers} compute in integers" for layers, count in counts.items() if count]
            quantize(model, 8)
            if not model.notes or self._loss(model) <= aim:
                may_gain = model.notes or any(node.op_type == "Conv" for node in model.nodes())
                model.notes += [_WANTS_DATA] if may_gain and self.calibration != Calibration.REAL_DATA else []
                return model
        return self._in_blocks(method, 8)

    def _loss(self, model: Model) -> float:
        with contextlib.suppress(RunError), saving.staged(model.proto, model.weights, None) as draft:
            names, results = self._run(draft.model)
            loss = greatest_loss(names, self.examples, self.answers, results)
            return loss.share if loss else 0.0
        return math.inf
