"""Views, layouts and factories, none of which may fix a size or branch on one."""

import pytest
import torch

from exporter.ir import Control
from tests.support.ops import check, count


def doubled_through(view, x):
    y = x.clone()
    view(y).mul_(2)
    return y


@pytest.mark.parametrize(
    ("function", "inferred"),
    [
        (lambda x: [x.diagonal(offset) for offset in (0, 2, -1, -9)], "min(n, m)"),
        (lambda x: x[None].diagonal(x.shape[0] - 2, 2, 1), None),
        (lambda x: [x.diag_embed(offset, 2, 0) for offset in (0, 1, -2)], "m, n, m"),
        (lambda x: (x.diagflat(), x.diag(1), x.trace(), x.diagonal_scatter(-x.diagonal(1), 1)), None),
        (lambda x: (x.unfold(0, 2, 1), x.unfold(-1, x.shape[0], 2)), None),
        (lambda x: doubled_through(lambda y: y.diagonal(-1), x), "n, m"),
        (lambda x: doubled_through(lambda y: y.unfold(1, 1, 2), x), "n, m"),
        (lambda x: doubled_through(lambda y: y.tensor_split(3, 1)[1], x), "n, m"),
        (lambda x: doubled_through(lambda y: torch.t_copy(y), x), "n, m"),
        (lambda x: torch.broadcast_tensors(x[:, None], x, x.sum()), "n, n, m"),
        (lambda x: (x.tile(2), x.movedim(0, 1), torch.atleast_3d(x), x.fliplr()), "n, 2*m"),
        (lambda x: [x.rot90(turns) for turns in range(-1, 3)], "m, n"),
        (lambda x: (torch.hstack([x, x]), torch.dstack([x, x]), torch.column_stack([x, x.sum(1)])), "n, 2*m"),
        (lambda x: (x.tensor_split(3), x.vsplit([1, -1]), x.repeat(1, 2).hsplit(2)), None),
        (lambda x: torch.kron(x, x.sum(0)), "n, m*m"),
        (lambda x: torch.block_diag(x, x.sum(0), x.sum()), "n + 2, 2*m + 1"),
        (lambda x: (torch.combinations(x.sum(0), 3), torch.combinations(x.sum(0), with_replacement=True)), None),
        (lambda x: torch.cartesian_prod(x.sum(1), x.sum(0)), "n*m, 2"),
        (lambda x: (x.diff(2, 0, append=x), (x > 0).diff()), None),
        (lambda x: x.sum_to_size(1, x.shape[1]), "1, m"),
        (lambda x: (x.new_empty(0).resize_as_(x).zero_(), x.clone().resize_(x.shape[0], x.shape[1] // 2)), "n, m"),
    ],
)
def test_layouts(function, inferred):
    assert not count(check(function, "n, m", infers=inferred), Control.IF)


def test_unravel_index():
    """At size 0, ONNX Runtime refuses the modulo by zero although there is nothing to divide."""
    program = check(lambda x: torch.unravel_index(torch.arange(x.numel()), x.shape), "n, m", verdicts=["limit"])
    assert not count(program, Control.IF)


WINDOWS = [torch.hann_window, torch.hamming_window, torch.blackman_window, torch.bartlett_window, torch.kaiser_window]


@pytest.mark.parametrize(
    ("make", "inferred"),
    [
        (lambda n, m: (torch.eye(n, m), torch.eye(n, dtype=torch.bool)), "n, m"),
        (lambda n, m: (torch.linspace(-1, m, n), torch.linspace(-7.5, 9, n, dtype=torch.int64)), "n"),
        (lambda n, m: torch.logspace(-1, torch.tensor(m), n, base=2), "n"),
        (lambda n, m: [window(n) for window in WINDOWS] + [window(m, False) for window in WINDOWS], "n"),
        (lambda n, m: [where(n, m, k) for where in (torch.tril_indices, torch.triu_indices) for k in (-2, 0, 1)], None),
        (lambda n, m: torch.empty_strided((n, m), (1, n)).fill_(1), "n, m"),
    ],
)
def test_factories(make, inferred):
    assert not count(check(lambda x: make(*x.shape), "n, m", infers=inferred), Control.IF)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_ramps_end_on_the_same_side_of_whole_numbers(dtype):
    others = [(torch.zeros(n),) for n in range(2, 120)]
    check(lambda x: torch.linspace(0, 50, x.shape[0], dtype=dtype).long(), "n=10001", others=others)


FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int16, torch.int32, torch.int64]


@pytest.mark.filterwarnings("ignore:view")
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_bits_of_floats(dtype):
    info = torch.finfo(dtype)
    edges = [0, info.tiny * info.eps, info.tiny / 2, info.tiny, 1 - info.eps / 2, 1, info.max, torch.inf]
    x = torch.cat([torch.tensor(edges, dtype=torch.float64), torch.randn(64).mul(3).exp()]).to(dtype)
    bits = torch.stack([x, -x]).view(torch.uint8)

    def function(bits):
        return [bits.view(dtype).view(other) for other in INTEGERS], bits.view(dtype).double()

    program = check(function, (bits, "n, _"), derive=False, tolerance=0)
    assert any("NaN" in note for note in program.notes)


def test_the_bits_of_integers_and_a_write_to_them():
    def function(x):
        return [x.view(other) for other in INTEGERS], doubled_through(lambda y: y.view(torch.uint8), x)

    check(function, (torch.randint(-(2**31), 2**31, (3, 4), dtype=torch.int32), "n, _"))
