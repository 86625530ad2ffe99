"""Holds the shapes that PyTorch really gives to those that were inferred."""

import contextlib

import torch

from exporter.ir.interpret import read, run
from shape_inference import Symbol, bounds, evaluate, symbols

_RESIZINGS = (lambda size: size + 2, lambda size: size - 1, lambda size: 1, lambda size: 0)


class ShapeError(AssertionError):
    pass


def resized(function, tensors):
    """The inputs, cropped or tiled to other sizes, where the function accepts them. Equal sizes stay equal."""
    for resize in _RESIZINGS:
        with contextlib.suppress(Exception):
            inputs = tuple(_with_sizes(tensor, resize) for tensor in tensors)
            function(*inputs)
            yield inputs


def _with_sizes(tensor, resize):
    for axis, size in enumerate(tensor.shape):
        tensor = tensor.index_select(axis, torch.arange(resize(size)) % size)
    return tensor


def hold_to_inferred_shapes(graph, inputs):
    """Every size must lie within its bounds, and equal its expression where the symbols in that have been seen."""
    numbers = {symbol: read(inputs[position], what) for symbol, position, what in graph.block.binds}

    def known(size):
        return evaluate(size, dict(numbers)) if size is not None and set(symbols(size)) <= set(numbers) else None

    def observe(node, _, reals):
        numbers.update({symbol: read(reals[position], what) for symbol, position, what in node.binds})
        for value, real in zip(node.outputs, reals):
            for size, got in [(value.rank, real.dim()), *zip(value.shape or (), real.shape)]:
                lower, upper = bounds(size)
                limit = known(size.limit) if isinstance(size, Symbol) else None
                if not lower <= got <= (upper if limit is None else limit) or known(size) not in (None, got):
                    raise ShapeError(f"{node.op} gives {list(real.shape)}, but {value.type} was inferred")

    run(graph, inputs, observe)
