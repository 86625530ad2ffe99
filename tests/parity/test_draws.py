"""A random model is compared with its file on the same random numbers."""

import pytest
import torch
from torch.nn import functional as F

import exporter
from exporter import ExportError, ParityError
from tests.support.faults import planted
from tests.support.handmade import handmade

pytestmark = pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
ROWS = {"x": {0: "rows"}}


def noisy_rows(x):
    total = x[0]
    for row in x:
        total = total.tanh() + row * torch.rand(3)
    return total


def unused_draw_first(x):
    torch.randn_like(x)
    return x + torch.randn_like(x)


def test_what_tracing_got_wrong_does_not_hide_behind_noise():
    def sly(x):
        return x * (2 if hasattr(x, "slot") else 2.01) + torch.randn_like(x)

    with pytest.raises(ParityError) as caught:
        exporter.export(sly, torch.randn(4, 3))
    assert caught.value.report.fault.stage == "capture"


@pytest.mark.parametrize(
    "function",
    [
        noisy_rows,
        unused_draw_first,
        lambda x: x.t() + torch.randn_like(x.t()),
        lambda x: x.half() + torch.rand_like(x.half()),
        lambda x: x * torch.rand(()) if x.sum() > 0 else x + torch.randn(3),
        lambda x: x[torch.randperm(len(x))],
        lambda x: torch.randint(9, x.shape),
        lambda x: torch.multinomial(x.softmax(1), 2),
        lambda x: torch.multinomial(x.softmax(1), 5, replacement=True),
        lambda x: torch.poisson(x.abs()),
        lambda x: torch.bernoulli(x.sigmoid()),
        lambda x: torch.normal(x, x.abs()),
        lambda x: x + torch.empty_like(x).uniform_(-2, 3) * torch.empty_like(x).normal_(1, 2),
        lambda x: F.dropout(x, 0.3),
        lambda x: F.dropout1d(x, 0.3),
        lambda x: F.alpha_dropout(x, 0.3, training=True),
        lambda x: F.gumbel_softmax(x, hard=True),
        lambda x: torch.distributions.Normal(x, 1).rsample(),
        lambda x: torch.distributions.Categorical(logits=x).sample(),
    ],
)
def test_a_right_file_matches_on_the_same_draws(function):
    program = exporter.export(function, torch.randn(6, 3), dynamic_axes=ROWS)
    random = [trial for trial in program.parity.trials if trial.verdict == "random"]
    assert random
    assert all(output.ok for trial in random for output in trial.outputs)


def test_the_wrong_distribution_is_found():
    with planted("randn_like.default", lambda g, x: g.RandomUniformLike(x, dtype=x.dtype)), pytest.raises(ParityError):
        exporter.export(lambda x: x + torch.randn_like(x), torch.ones(9))


def with_own_generator(x):
    return x + torch.randn(3, generator=torch.Generator().manual_seed(0)) + 0.1 * torch.rand(3)


def with_manual_seed(x):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return x + torch.randn(3)


@pytest.mark.parametrize("function", [with_own_generator, with_manual_seed])
def test_seeded_numbers_are_not_random(function):
    x = torch.ones(3)
    torch.manual_seed(0)
    body = "n = RandomNormalLike(x) s = Add(x, n) u = RandomUniformLike<high=0.1>(x) y = Add(s, u)"
    report = exporter.check(function, handmade("(float[3] x) => (float[3] y)", body), x)
    assert (report.ok, "seeds its random numbers" in report.fault.message) == (False, True)


def test_a_seeded_model_is_exported_right_or_not_at_all():
    x = torch.ones(3)
    try:
        program = exporter.export(with_manual_seed, x)
    except ExportError:
        return
    torch.testing.assert_close(program(x), with_manual_seed(x))


@pytest.mark.parametrize(("op", "ok"), [("Identity", True), ("Neg", False)])
def test_draws_that_cannot_be_shared_still_bound_the_error(op, ok):
    body = f"""
        half = Constant<value_floats=[0.5, 0.5, 0.5]>() small = Constant<value_float=1e-3>()
        u = RandomUniformLike(x) heads = Greater(u, half) b = Cast<to=1>(heads) n = Mul(b, small)
        s = {op}(x) y = Add(s, n)
    """
    file = handmade("(float[3] x) => (float[3] y)", body)
    report = exporter.check(lambda x: x + 1e-3 * torch.bernoulli(torch.full((3,), 0.5)), file, torch.ones(3))
    assert report.ok == ok


def test_a_draw_without_a_decomposition_is_reported_as_not_compared():
    trial = exporter.export(lambda x: F.rrelu(x, training=True), -torch.ones(9)).parity.trials[0]
    assert (trial.verdict, "only the spread" in trial.detail) == ("random", True)
