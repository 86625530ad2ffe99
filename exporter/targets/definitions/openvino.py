"""OpenVINO, in which the files are verified. It has no lists, and needs the rank of every tensor."""

from exporter.lowering import objections
from exporter.lowering.lists import lists_as_tensors
from exporter.lowering.scans import use_scan_outputs
from exporter.passes import merging
from exporter.passes.integer_ranges import with_range_checks
from exporter.passes.ranks import with_known_ranks
from exporter.targets import onnxruntime
from exporter.targets.definitions import portable
from exporter.targets.target import Target
from symbolic import Dialect
from symbolic.workarounds import empty, openvino, precision

_NOT_TAKEN = (empty.in_top_k, precision.uneven_transforms)
"""OpenVINO drops the Reshape with which the first ends, and has no float64 DFT for the second."""

TARGET = Target(
    name="openvino",
    dialect=Dialect(
        onnxruntime.KERNELS.lacking({}, "OpenVINO"),
        (*openvino.WORKAROUNDS, *(each for each in portable.WORKAROUNDS if each not in _NOT_TAKEN)),
        rewrites=(lambda g, graph: use_scan_outputs(graph), lists_as_tensors),
        objections=(objections.to_lists, objections.to_varying_ranks),
    ),
    fusions=(),
    late_passes=(merging.merge_slices,),
    required_passes=(with_known_ranks, with_range_checks),
    provider="openvino",
)
