import pytest
import torch
from torch.nn import functional

import exporter
from exporter.errors import UnsupportedError
from tests.support.ops import check


def draw(*shape):
    return torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(sum(shape)))


Z, W = (draw(3, 4), "n, _"), (draw(3, 5)[:, 1:].contiguous(), "n, _")

CASES = {
    "arithmetic": lambda z, w: (z * w - 2j * z + 1.5, z / w, 1 / z, z**2, z**w, 2**z, z.real - w, -z / 2),
    "polar": lambda z, w: (z.abs(), z.angle(), z.sgn(), torch.polar(z.real, w.imag), z.conj(), z.real.angle()),
    "functions": lambda z, w: [f(z) for f in (torch.exp, torch.log, torch.sqrt, torch.sin, torch.tanh, torch.log1p)],
    "movement": lambda z, w: (torch.cat([z, w.real], 1).mH.flip(0)[1:].reshape(-1), z[:, [2, 0]], z[None].squeeze(0)),
    "products": lambda z, w: (z @ w.mH, torch.einsum("ab,cb,c->a", z, w, z[:, 0]), functional.linear(z, w, z[:, 0])),
    "reductions": lambda z, w: (z.sum(0), z.mean(), z.cumsum(1), z.prod(1), z.var(1), torch.linalg.norm(z)),
    "selection": lambda z, w: (torch.where(z.real > 0, z, 0), z.masked_fill(w.imag > 0, 1j), z == w, z[w.real > 0]),
    "conversion": lambda z, w: (z.to(torch.complex128), z.real.cfloat(), z.bool(), torch.full_like(z, 1 - 2j)),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_pytorch(name):
    check(CASES[name], Z, W)


def test_unknown_rank():
    check(lambda z, w: (z * w.conj()).exp().sum(-1).abs(), Z, W, hide_ranks=True)


def test_writes_reach_the_base_through_every_kind_of_view():
    def write(z, w):
        out = torch.zeros(z.shape[0], 6, dtype=torch.complex64)
        out[:, 1:5] = z * w
        out.real[:, 0] = 3
        out.imag.mul_(2)
        out.conj()[:, 2].add_(1j)
        torch.view_as_real(out)[:, 5, 1] = 7
        out.view(-1)[::3] *= 1j
        return out

    check(write, Z, W)


def test_a_complex_state_in_a_loop():
    def recurrence(z):
        state, states = torch.zeros(4, dtype=z.dtype), []
        for row in z:
            state = state * 0.9j + row
            states.append(state)
        return torch.stack(states), torch.stack(states, -1)

    check(recurrence, Z)


def test_a_size_in_a_complex_number_is_fixed_rather_than_frozen():
    program = check(lambda x: x * (2j / x.shape[0]), "n", plain=False)
    assert program.inputs[0].shape == (3,)


def test_view_as_complex_of_a_rearranged_tensor():
    check(lambda x: torch.view_as_complex(x.transpose(1, 2).contiguous()) * 1j, "n, 2, 3", infers="n, 3")


def test_complex_weights():
    class Mixer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(draw(4, 80))
            self.register_buffer("gain", draw(1, 80).conj())

        def forward(self, z):
            return z @ self.weight * self.gain

    check(Mixer(), Z)


def test_kernels_that_conjugate_lazily_are_folded_and_checked_rightly():
    fixed = draw(4, 4)

    def function(z):
        return z @ fixed.pinverse(), torch.fft.hfft(fixed), torch.linalg.pinv(z)

    program = check(function, Z[0])
    torch.testing.assert_close(program(Z[0]), function(Z[0]), rtol=1e-4, atol=1e-4)


def test_magnitudes_whose_squares_are_out_of_range():
    extremes = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j])
    check(lambda z: (z.abs().log(), z / (z * 2j), z.sgn()), extremes, derive=False)


def test_parts_are_joined_only_once():
    program = check(lambda x, y: (torch.complex(x, y) * 2j + 1).transpose(0, 1).conj(), "3, 4", "3, 4")
    operators = [node.op_type for node in program.proto.graph.node]
    assert (operators.count("Concat"), operators.count("Gather")) == (1, 0)


def test_an_operator_without_a_complex_form_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="eig"):
        exporter.export(lambda z: torch.linalg.eigh(z @ z.mH)[1], (Z[0],))
