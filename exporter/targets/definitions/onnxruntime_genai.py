"""onnxruntime-genai, which generates text with ONNX Runtime. Its files are verified in the latter."""

import functools

from exporter.targets import genai, onnxruntime
from exporter.targets.target import Target
from symbolic.dialect import Dialect

TARGET = Target(
    name=genai.NAME,
    dialect=Dialect(onnxruntime.KERNELS, (*onnxruntime.CPU_DIALECT.workarounds, *genai.WORKAROUNDS)),
    opsets=range(23, 25),
    default_opsets=(23,),
    fusions=(),
    required_passes=(functools.partial(genai.write_cache_in_place, late_passes=onnxruntime.CPU_PASSES),),
)
