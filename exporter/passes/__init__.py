"""Rewrites of the IR that keep its meaning. They find patterns of computation, and know no model."""

import dataclasses
from collections.abc import Iterable

from exporter.ir.graph import Block, Control, Graph
from exporter.ir.liveness import prune
from exporter.ir.verify import verify_if_enabled
from exporter.passes import attention, folding, formulas, masks, rotary, scores, simplify
from exporter.passes.blocks import drop_unread_results
from exporter.passes.branches import simplify_branches
from exporter.passes.chunks import unchunk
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
    simplify.sum_before_widening,
    masks.drop_identity_index,
    masks.settle_positions,
    masks.drop_true_operand,
    masks.choose_before_expanding,
    masks.add_by_broadcasting,
    masks.drop_zero_mask,
    masks.drop_true_mask,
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
    """The graph after one sweep with each of these sets of rules. Control flow is simplified after the first."""
    first, *later = map(tuple, sweeps)
    block = rewrite(prune(graph.block), first)
    if any(node.blocks or node.op is Control.CHECK for node in block.nodes):
        block = _with_less_control(block, first)
    for rules in filter(None, later):
        block = rewrite(block, rules)
    return dataclasses.replace(graph, block=block)


def _with_less_control(block: Block, rules: Iterable[Rule]) -> Block:
    """What has come out of a branch or a loop may now match a rule."""
    simpler = prune(simplify_branches(unchunk(drop_unread_results(block))))
    verify_if_enabled(simpler, "simplifying control flow")
    known = set(block.walk())
    has_new_nodes = any(node not in known and not node.blocks for node in simpler.walk())
    return rewrite(simpler, rules) if has_new_nodes else simpler
