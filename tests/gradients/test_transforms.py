import pytest
import torch
from torch import func, nn, vmap
from torch.autograd import forward_ad

from tests.support.sizes import assert_right_at

torch.manual_seed(0)
ROWS = (4, 3), (1, 3), (0, 3), (7, 3)
field = nn.Sequential(nn.Linear(3, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 3))
weights = dict(field.named_parameters())


def energy(x):
    return field(x).square().sum()


def per_sample_gradient(row):
    return func.grad(lambda given: func.functional_call(field, given, (row,)).sum())(weights)["0.weight"]


def tangent(x):
    with forward_ad.dual_level():
        y = torch.zeros_like(x)
        y[:, 0] = (forward_ad.make_dual(x, x.cos()).sin() * 2)[:, 1]
        return tuple(forward_ad.unpack_dual(y))


class Clipped(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x[1:].exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, grad):
        return torch.cat([grad[:1], (grad * ctx.saved_tensors[0]).clamp(max=1)])


AT_EVERY_SIZE = {
    "grad": func.grad(energy),
    "jacrev": func.jacrev(field),
    "jacrev of each row": vmap(func.jacrev(field)),
    "jacfwd of each row": vmap(func.jacfwd(torch.cos)),
    "jvp": lambda x: func.jvp(field, (x,), (x.cos(),)),
    "jvp with a constant exponent": lambda x: func.jvp(lambda y: y ** torch.tensor(2.0), (x,), (x.cos(),)),
    "jvp of one part": lambda x: func.jvp(lambda y: torch.stack([torch.cat([x, y * x], 1)] * 2), (x + 1,), (x.cos(),)),
    "dual tensors": tangent,
    "weights": vmap(per_sample_gradient),
}
NOT_WHEN_EMPTY = {
    "function": vmap(func.grad(lambda row: Clipped.apply(row).sum())),
    "subscripts": vmap(lambda row: row[0] * row[1:].sin()),
    "mapped subscripts": lambda x: vmap(lambda i: x[i[None]] * i)(torch.arange(x.shape[0]).flip(0)),
    "parts": vmap(func.jacrev(lambda row: torch.cat([row[1:] * row[0], torch.stack(row.unbind()), torch.ones(1)]))),
}


@pytest.mark.parametrize("name", AT_EVERY_SIZE)
def test_transform(name):
    assert_right_at(AT_EVERY_SIZE[name], *ROWS)


@pytest.mark.parametrize("name", NOT_WHEN_EMPTY)
def test_mapped_function(name):
    assert_right_at(NOT_WHEN_EMPTY[name], (4, 3), (1, 3), (7, 3))


def test_tangent_of_a_determinant():
    assert_right_at(lambda x: func.jvp(torch.det, (x,), (x.cos(),)), (2, 3, 3), (1, 3, 3))


def test_convolution_with_a_weight_for_each_sample():
    kernels, biases = torch.randn(3, 4, 2, 3), torch.randn(3, 4)
    assert_right_at(lambda x: vmap(lambda w, b: torch.conv1d(x, w, b))(kernels, biases), (2, 2, 5), (1, 2, 8))
    assert_right_at(vmap(lambda x: torch.conv1d(x, kernels[0], biases[0])), (3, 2, 2, 5), (1, 1, 2, 8))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    rates = torch.rand(2)

    def attend(x):
        mask = create_block_mask(lambda b, h, q, k: q > k, None, None, x.shape[2], x.shape[2], device="cpu")
        return flex_attention(x, x, x, lambda score, b, h, q, k: score - rates[h] * (q - k), mask)

    def spelled_out(x):
        places = torch.arange(x.shape[2])
        distances = places[:, None] - places
        scores = (x @ x.mT / 8**0.5 - rates[:, None, None] * distances).masked_fill(distances <= 0, -torch.inf)
        return scores.softmax(-1).nan_to_num() @ x

    def chosen(x):
        return attend(x) if torch.compiler.is_exporting() else spelled_out(x)  # PyTorch's own starts Dynamo

    assert_right_at(chosen, (2, 2, 6, 8), (1, 2, 1, 8), (3, 2, 9, 8))
