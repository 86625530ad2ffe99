"""Whether two traces of a model gave the same graph."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from exporter.ir.graph import Block, Graph, Value, leaves


def is_same_graph(a: Graph, b: Graph) -> bool:
    return str(a) == str(b) and all(map(_is_same_tensor, _constants(a.block), _constants(b.block)))


def _constants(block: Block) -> Iterator[torch.Tensor]:
    for node in block.nodes:
        yield from (x.constant for x in leaves(node.args) if isinstance(x, Value) and x.constant is not None)
        for inner in node.blocks:
            yield from _constants(inner)
    yield from (result.constant for result in block.results if result.constant is not None)


def _is_same_tensor(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and (a.is_set_to(b) or bool(((a == b) | ((a != a) & (b != b))).all()))
