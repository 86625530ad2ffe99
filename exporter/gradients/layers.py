"""Forms of layers whose own kernels autograd differentiates at plain sizes only."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from exporter.gradients.forms import Sizes, broadcast_operands, common_sizes, form
from exporter.tracer.core.context import current
from exporter.tracer.proxies import numbers
from shape_inference.rules.resize import RESIZES
from symbolic.decompositions import fourier, indexing, normalisation, spatial

TRACED_AS = "helper"

aten = torch.ops.aten
State = tuple[Tensor, ...]
Cell = Callable[[Tensor, Tensor, State], State]
"""Takes the projections of the input and of the hidden state, and the state."""


@form("scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Tensor:
    if grouped:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    if mask is not None:
        scores = torch.where(mask, scores, -math.inf) if mask.dtype == torch.bool else scores + mask
    return torch.dropout(aten._safe_softmax(scores, -1), dropout, True) @ value


@form("layer_norm")
def layer_norm(x: Tensor, sizes: Sizes, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return normalisation.layer_norm(x, sizes, weight, bias, eps)[0]


@form("group_norm")
def group_norm(x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return normalisation.group_norm(x, weight, bias, x.shape[0], x.shape[1], math.prod(x.shape[2:]), groups, eps)[0]


@form("instance_norm")
def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    own_statistics: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    return group_norm(x, x.shape[1], weight, bias, eps) if mean is None and variance is None else NotImplemented


@form("batch_norm")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    return normalisation.batch_norm(x, weight, bias, mean, variance, training, momentum, eps)[0]


@form("gelu.default")
def gelu(x: Tensor, approximation: str) -> Tensor:
    """vmap needs a plain batch size for PyTorch's derivative."""
    if approximation == "tanh":
        return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())
    return x / 2 * (1 + (x * math.sqrt(0.5)).erf())


@form("bilinear")
def bilinear(first: Tensor, second: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = torch.einsum("...i,oij,...j->...o", first, weight, second)
    return product if bias is None else product + bias


@form("cdist")
def cdist(first: Tensor, second: Tensor, p: float, mode: int | None) -> Tensor:
    batch = common_sizes(first.shape[:-2], second.shape[:-2])
    return aten._cdist_forward(*(x.expand(*batch, *x.shape[-2:]) for x in (first, second)), p, mode)


@form("max_pool1d.default")
def max_pool1d(x: Tensor, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool) -> Tensor:
    sizes = (1, *window), (1, *(stride or window)), (0, *padding), (1, *dilation)
    return torch.max_pool2d(x.unsqueeze(-2), *sizes, ceil_mode).squeeze(-2)


form("take_along_dim.default")(indexing.take_along_dim)
form("masked_scatter.default")(indexing.masked_scatter)
form("stft.default")(fourier.stft)
form("istft")(fourier.istft)
form("affine_grid_generator.default")(spatial.affine_grid)


@form("masked_select.default")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    sizes = common_sizes(x.shape, mask.shape)
    return broadcast_operands([x, mask])[0].expand(sizes)[mask.expand(sizes)]  # type: ignore[attr-defined]


def _resize(name: str, x: Tensor, sizes: Sizes | None, *rest: Sequence[float] | None) -> Tensor:
    *options, factors = rest
    if sizes is None and factors is not None:
        sizes = [math.floor(size * factor) for size, factor in zip(x.shape[2:], factors)]
    return getattr(aten, name).default(x, sizes, *options, *(factors or ()))


for _name in " ".join(RESIZES.values()).split():
    form(f"{_name}.vec")(functools.partial(_resize, _name))


def _lstm(inputs: Tensor, hidden: Tensor, state: State) -> State:
    admit, forget, update, emit = (inputs + hidden).chunk(4, -1)
    memory = forget.sigmoid() * state[1] + admit.sigmoid() * update.tanh()
    return emit.sigmoid() * memory.tanh(), memory


def _gru(inputs: Tensor, hidden: Tensor, state: State) -> State:
    reset, keep, _ = (inputs + hidden).sigmoid().chunk(3, -1)
    update = (inputs.chunk(3, -1)[2] + reset * hidden.chunk(3, -1)[2]).tanh()
    return (update + keep * (state[0] - update),)


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda inputs, hidden, _: ((inputs + hidden).tanh(),),
    "rnn_relu": lambda inputs, hidden, _: ((inputs + hidden).relu(),),
}


def _step(cell: Cell, x: Tensor, start: Tensor | Sequence[Tensor], *weights: Tensor) -> Tensor | State:
    state = (start,) if isinstance(start, Tensor) else tuple(start)
    state = cell(functional.linear(x, *weights[0::2]), functional.linear(state[0], *weights[1::2]), state)
    return state[0] if isinstance(start, Tensor) else state


def _recurrent(
    cell: Cell,
    x: Tensor,
    start: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> State:
    """Written out step by step, since no gradient passes through a `Loop`."""
    starts, directions = [start] if isinstance(start, Tensor) else start, 2 if is_bidirectional else 1
    each, affine, time = len(weights) // (layers * directions), 4 if has_biases else 2, 1 if is_batch_first else 0
    why = "a recurrent layer that is differentiated is written out step by step; pad its input to a fixed length"
    steps = [x.select(time, i) for i in range(current().conditions.pin(numbers.expression(x.shape[time]), why))]
    ends: list[State] = []
    for layer in range(layers):
        runs = []
        for order in (1, -1)[:directions]:
            own, state = weights[len(ends) * each :][:each], tuple(part[len(ends)] for part in starts)
            outputs = []
            for step in steps[::order]:
                hidden, *rest = _step(cell, torch.dropout(step, dropout, train and layer > 0), state, *own[:affine])
                state = (functional.linear(hidden, own[-1]) if each > affine else hidden, *rest)
                outputs.append(state[0])
            runs.append(outputs[::order])
            ends.append(state)
        steps = [torch.cat(parts, -1) for parts in zip(*runs)]
    return torch.stack(steps, time), *(torch.stack(parts) for parts in zip(*ends))


for _name, _cell in _CELLS.items():
    form(f"{_name}.input")(functools.partial(_recurrent, _cell))
    form(f"{_name}_cell")(functools.partial(_step, _cell))
