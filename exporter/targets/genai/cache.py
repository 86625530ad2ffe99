"""The pass that leaves a decoder's cache to `GroupQueryAttention`, or says why it cannot."""

from __future__ import annotations

import dataclasses
from typing import NoReturn, cast

import torch

from exporter import passes
from exporter.errors import UnsupportedError
from exporter.ir.graph import Block, Condition, Control, Graph, Node, Origin, Value
from exporter.ir.liveness import has_check, reads
from exporter.passes import rotary, scores
from exporter.passes.rewriter import Rule, aten
from exporter.passes.rows import select_rows_early
from exporter.targets.genai.attention import Fusion
from exporter.targets.genai.operator import cached_attention
from exporter.targets.genai.padding import earlier_tokens, unpadded
from shape_inference import Symbol

NAME = "onnxruntime-genai"
NO_PADDING = "this model reads the length of its cache, so a batch for onnxruntime-genai must have no padding"

_FUSIONS = (rotary.fuse_rotated_halves, rotary.fuse_rotated_pairs, scores.recognise_attention)


def refuse(reason: str) -> NoReturn:
    raise UnsupportedError(
        f"onnxruntime-genai cannot run this model: {reason}. Use the target onnxruntime-cpu, whose files ONNX Runtime "
        "itself runs."
    )


def write_cache_in_place(graph: Graph, late_passes: tuple[Rule, ...]) -> Graph:
    """The optimised graph of a step that starts with `unpadded`, and whose other inputs are its past."""
    start = next((node for node in graph.block.nodes if node.op is unpadded), None)
    if start is None:
        refuse("it is not the step of a decoder. Give a transformers model that generates text, and no inputs")
    mask, past = start.operand(1), [each for each in graph.block.params if each not in start.args]
    past_length = cast(Symbol, past[0].sizes[2])
    fusion = Fusion(mask)
    graph = passes.optimize(graph, sweeps=[(*passes.GENERAL, *_FUSIONS, fusion.rule)])
    _require_sole_access(graph.block, past, fusion.obstacles)
    graph = passes.optimize(dataclasses.replace(graph, block=select_rows_early(graph.block)), sweeps=[late_passes])
    reader = next((each for each in graph.block.nodes if past_length in reads(each) and not has_check(each)), None)
    graph = dataclasses.replace(graph, block=_measured_by_mask(graph.block, mask, past_length))
    return graph if reader is None else _without_padding(graph, mask, reader)


def _measured_by_mask(block: Block, mask: Value, past_length: Symbol) -> Block:
    """The block with the past's length read from the mask, since the tensors of the past may be longer."""
    length = Value(torch.int64, ())
    args = (mask, mask.sizes[1] - past_length)
    reading = Node(earlier_tokens, args, (length,), Origin(), binds=((past_length, 0, "item"),))
    binds = tuple(each for each in block.binds if each[0] is not past_length)
    return Block(block.params, [reading, *block.nodes], block.results, binds)


def _require_sole_access(block: Block, past: list[Value], obstacles: list[str]) -> None:
    layers = [node for node in block.nodes if node.op is cached_attention]
    cache = {*past, *(present for layer in layers for present in layer.outputs[1:])}
    for node in block.nodes:
        if node.op is not cached_attention and not cache.isdisjoint(reads(node)):
            refuse(next(iter(obstacles), f"what it does with its cache from {node.origin} on is no plain attention"))


def _without_padding(graph: Graph, mask: Value, reader: Node) -> Graph:
    """The rows of a padded batch are not as long as the mask, which is the only length that the model knows."""
    is_full = Symbol.unbounded("is_full", bool)
    checking = [
        Node(aten.all.default, (mask,), (Value(torch.bool, ()),), reader.origin, binds=((is_full, 0, "item"),)),
        Node(Control.CHECK, (is_full, f"{reader.origin}: {NO_PADDING}"), (), reader.origin),
    ]
    block = dataclasses.replace(graph.block, nodes=[*checking, *graph.block.nodes])
    condition = Condition("attention_mask.all()", reader.origin, "check", NO_PADDING)
    return dataclasses.replace(graph, block=block, conditions=[*graph.conditions, condition])
