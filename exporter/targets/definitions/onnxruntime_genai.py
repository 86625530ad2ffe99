"""onnxruntime-genai, which generates text with ONNX Runtime. Its files are verified in the latter.

A step of one token is little work for each node, so here it pays to have few of them.
"""

import functools
from collections.abc import Sequence

from exporter.targets import genai, onnxruntime
from exporter.targets.target import Target
from symbolic import Builder, Dialect, Value
from symbolic.ops import fused
from symbolic.registry import rule_table


def skip_norm(
    g: Builder, x: Value, skip: Value, shift: Value | None, weight: Value, bias: Value | None, eps: float, centred: bool
) -> Sequence[Value]:
    """The CPU's kernel for a centred one is slower than a sum and a norm."""
    return (fused.skip_norm if centred else onnxruntime.skip_norm)(g, x, skip, shift, weight, bias, eps, centred)


WORKAROUNDS = (*onnxruntime.CPU_DIALECT.workarounds, *genai.WORKAROUNDS)
LATE_PASSES = (*onnxruntime.CPU_PASSES, genai.pack_attention_inputs)

TARGET = Target(
    name=genai.NAME,
    dialect=Dialect(onnxruntime.KERNELS, WORKAROUNDS, rule_table({"onnx_exporter::skip_norm": skip_norm})),
    opsets=range(23, 25),
    default_opsets=(23, 24),
    fusions=(),
    required_passes=(functools.partial(genai.write_cache_in_place, late_passes=LATE_PASSES),),
)
