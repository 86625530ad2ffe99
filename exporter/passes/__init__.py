"""Rewrites of the IR that keep its meaning. They find patterns of computation, and know no model."""

import dataclasses

from exporter.ir.graph import Graph
from exporter.ir.liveness import prune
from exporter.passes import attention, folding, formulas, merging, rotary, scores, simplify
from exporter.passes.rewriter import rewrite

FUSED_OPSET = 23
"""The first with Attention and RotaryEmbedding."""

_PATTERNS = [
    simplify.drop_unchanged,
    folding.fold_constants,
    simplify.drop_neutral,
    simplify.drop_empty_parts,
    simplify.combine_permutes,
    simplify.combine_reshapes,
    simplify.unflatten_product,
    folding.fold_batch_norm,
    folding.fold_channel_constant,
    formulas.fuse_gelu,
    formulas.fuse_norm,
    formulas.absorb_affine,
    formulas.drop_widening,
    attention.share_heads,
]
_FUSIONS = [
    rotary.fuse_rotated_halves,
    rotary.fuse_rotated_pairs,
    scores.recognise_attention,
    attention.fuse_attention,
]
_FOR_CPU = [merging.merge_slices, merging.fuse_skip_norm, merging.keep_bias_apart]
_MERGES = {
    "portable": _FOR_CPU,
    "onnxruntime-cpu": _FOR_CPU,
    "onnxruntime-cuda": [merging.merge_slices, merging.fuse_skip_norm, merging.pack_projections],
}


def optimize(graph: Graph, *, target: str, opset: int) -> Graph:
    """Two sweeps, since merging needs to know who still reads a value once the patterns are gone."""
    block = rewrite(prune(graph.block), _PATTERNS + _FUSIONS * (opset >= FUSED_OPSET))
    return dataclasses.replace(graph, block=rewrite(block, _MERGES[target]))
