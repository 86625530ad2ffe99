"""Rewrites of the IR that keep its meaning. They find patterns of computation, and know no model."""

import dataclasses
from collections.abc import Iterable

from exporter.ir.graph import Graph
from exporter.ir.liveness import prune
from exporter.passes import attention, folding, formulas, rotary, scores, simplify
from exporter.passes.rewriter import Rule, rewrite

FUSED_OPSET = 23
"""The first with Attention and RotaryEmbedding."""

GENERAL = (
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
)
"""The passes that suit every target."""

FUSIONS = (
    rotary.fuse_rotated_halves,
    rotary.fuse_rotated_pairs,
    scores.recognise_attention,
    attention.fuse_attention,
)
"""The passes that make Attention and RotaryEmbedding."""


def optimize(graph: Graph, *, sweeps: Iterable[Iterable[Rule]]) -> Graph:
    """The graph after one sweep with each of these sets of rules."""
    block = prune(graph.block)
    for rules in sweeps:
        block = rewrite(block, rules)
    return dataclasses.replace(graph, block=block)
