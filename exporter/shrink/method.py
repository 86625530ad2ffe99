"""The ways to make a file smaller."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from exporter.errors import UsageError

BITS = {"int8": 8, "int4": 4}
DTYPES = ("float32", "float16", "bfloat16")


class Calibration(enum.Enum):
    """What quantisation may learn from running the model."""

    NONE = enum.auto()
    MADE_UP = enum.auto()
    """The examples show which layers are delicate, but nothing is fitted to them. A decoder writes its own text."""
    REAL_DATA = enum.auto()
    """Ranges and roundings are fitted to the examples too."""

    @classmethod
    def of(cls, is_wanted: bool, has_real_data: bool) -> Calibration:
        return cls.NONE if not is_wanted else cls.REAL_DATA if has_real_data else cls.MADE_UP


@dataclass(frozen=True)
class Method:
    """How to store the weights and compute. The defaults change nothing."""

    quantize: str | None = None
    dtype: str = "float32"

    def __post_init__(self) -> None:
        if self.quantize not in (None, *BITS):
            raise UsageError(f"quantize must be 'int8', 'int4' or None, not {self.quantize!r}.")
        if self.dtype not in DTYPES:
            raise UsageError(f"dtype must be 'float32', 'float16' or 'bfloat16', not {self.dtype!r}.")

    @property
    def steps(self) -> list[str]:
        return [step for step in (self.quantize, self.dtype) if step is not None and step != "float32"]

    def __str__(self) -> str:
        return " and ".join(self.steps) or self.dtype


PRECISIONS = {
    "fp32": ("", Method()),
    "fp16": ("_fp16", Method(dtype="float16")),
    "q8": ("_quantized", Method("int8")),
    "int8": ("_int8", Method("int8")),
    "q4": ("_q4", Method("int4")),
    "q4f16": ("_q4f16", Method("int4", "float16")),
}
"""By transformers.js's `dtype`: what it adds to the name of a file, and the method."""
