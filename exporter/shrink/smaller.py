"""A smaller copy of an exported model, and what it loses against PyTorch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx
import torch

from exporter.errors import ParityError
from exporter.model.flat_model import FlatModel
from exporter.model.signature import Port
from exporter.onnx_file import protobuf_stream
from exporter.parity import Difference
from exporter.parity.compare import compare_all
from exporter.runtime import Session
from exporter.shrink.half import to_float16
from exporter.shrink.loss import RUINOUS, Loss, loss_of
from exporter.shrink.model import Model
from exporter.shrink.quantize import quantize

_BITS = {"int8": 8, "int4": 4}


@dataclass(frozen=True)
class Method:
    """How to store the weights and compute. The defaults change nothing."""

    quantize: Literal["int8", "int4"] | None = None
    dtype: Literal["float32", "float16"] = "float32"

    @property
    def steps(self) -> list[str]:
        return [step for step in (self.quantize, self.dtype) if step is not None and step != "float32"]

    def __str__(self) -> str:
        return " and ".join(self.steps)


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


class SmallerModel(Model):
    """A float32 export of `source`, rewritten by `method`. The examples of `source` calibrate float16."""

    def __init__(
        self, proto: onnx.ModelProto, weights: protobuf_stream.Weights, method: Method, source: FlatModel, provider: str
    ) -> None:
        super().__init__(proto, weights)
        self.method = method
        self.source = source
        self.provider = provider
        self.float32_bytes = proto.ByteSize() + protobuf_stream.size_of(list(weights.values()))
        self.examples = [dict(zip(source.input_names, example)) for example in source.examples]
        if method.quantize:
            quantize(self, _BITS[method.quantize])
        self.kept_in_float32 = to_float16(self, self.examples, provider) if method.dtype == "float16" else []
        self.has_new_weights = self.weights.keys() != weights.keys()

    def measure(self, file: Path | bytes, outputs: Sequence[Port], tolerance: float | None = None) -> Shrinkage:
        """Compares this model, as written to `file`, with PyTorch. A new NaN or too great a loss is an error."""
        session = Session(file, self.provider)
        names = [port.name for port in outputs]
        results = [
            (list(self.source.eager(list(feeds.values())).values()), session.run(feeds)) for feeds in self.examples
        ]
        runs = [compare_all(names, want, got) for want, got in results]
        differences = [difference for run in runs for difference in run]
        floats = {port.name for port in outputs if port.dtype.is_floating_point}
        for each in differences:
            if each.name in floats and not each.problem and not math.isfinite(each.error):
                raise ParityError(
                    f"In {self.method}, {each.name} has NaN or infinity where PyTorch has none. Use float32."
                )
        worst = max(differences, key=lambda each: each.error)
        loss = _greatest_loss(names, results)
        limit = RUINOUS if tolerance is None else tolerance
        if loss and loss.share > limit:
            raise ParityError(
                f"In {self.method}, {loss}, which is more than {limit:g}. Use more bits, or accept the loss with "
                f"--tolerance {math.ceil(loss.share * 100) / 100:g}."
            )
        return Shrinkage(str(self.method), self.float32_bytes, runs[0], worst, self.kept_in_float32, loss)


def _greatest_loss(names: list[str], results: list[tuple[list[torch.Tensor], list[torch.Tensor]]]) -> Loss | None:
    """A cache is left out, since it matters only through the next step's logits."""
    pairs = [dict(zip(names, zip(want, got))) for want, got in results if len(want) == len(got) == len(names)]
    judged = [name for name in names if not ("logits" in names and name.startswith("present"))]
    losses = [loss_of(name, [example[name] for example in pairs]) for name in judged]
    return max(filter(None, losses), key=lambda loss: loss.share, default=None)
