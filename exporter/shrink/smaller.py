"""A smaller copy of an exported model, and what it loses against PyTorch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import onnx

from exporter.errors import ParityError
from exporter.model.flat_model import FlatModel
from exporter.model.signature import Port
from exporter.onnx_file import protobuf_stream
from exporter.parity import Difference
from exporter.parity.compare import compare_all
from exporter.runtime import Session
from exporter.shrink.half import to_float16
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

    def measure(self, file: Path | bytes, outputs: Sequence[Port]) -> Shrinkage:
        """Compares this model, as written to `file`, with PyTorch. Only a new NaN or infinity is an error."""
        session = Session(file, self.provider)
        names = [port.name for port in outputs]
        runs = []
        for feeds in self.examples:
            want = self.source.eager(list(feeds.values()))
            runs.append(compare_all(names, list(want.values()), session.run(feeds)))
        differences = [difference for run in runs for difference in run]
        floats = {port.name for port in outputs if port.dtype.is_floating_point}
        for each in differences:
            if each.name in floats and not each.problem and not math.isfinite(each.error):
                raise ParityError(
                    f"In {self.method}, {each.name} has NaN or infinity where PyTorch has none. Use float32."
                )
        worst = max(differences, key=lambda each: each.error)
        return Shrinkage(str(self.method), self.float32_bytes, runs[0], worst, self.kept_in_float32)
