"""The plain, standard operators that runtimes, quantisers and accelerators all recognise."""

from exporter.passes import masks, merging
from exporter.targets import onnxruntime
from exporter.targets.target import Target
from symbolic.dialect import Dialect
from symbolic.workarounds import importers

WORKAROUNDS = (
    *onnxruntime.WORKAROUNDS,
    importers.borrowed_results,
    importers.branches_first,
    importers.infinity_tests,
    importers.nan_tests,
    importers.norms_without_bias,
    importers.sequence_lengths,
    importers.shared_states,
    importers.sums_of_sizes,
    importers.sums_of_squares,
)

TARGET = Target(
    name="portable",
    dialect=Dialect(onnxruntime.KERNELS, (*WORKAROUNDS, importers.position_ids), names_inner_sizes=False),
    late_passes=(merging.merge_slices, merging.keep_approximation, masks.spell_padded_scores),
)
