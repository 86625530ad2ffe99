"""Indexed reads and writes do nothing with no indices, whether the example or a later input has none."""

import pytest
import torch

from tests.support.ops import PROVIDERS, check

pytestmark = pytest.mark.parametrize("provider", PROVIDERS)


def assigned(x, index, values):
    x[index] = values
    return x


def spread(i):
    return i[:, None].expand(-1, 4)


WRITES = {
    "put_": lambda x, i, v: x.put_(i, v[:, 0]),
    "put_ adding through a view": lambda x, i, v: x.t().put_(i, v[:, 0], accumulate=True).t(),
    "index_put_": lambda x, i, v: x.index_put_((i,), v),
    "index_put_ adding": lambda x, i, v: x.index_put_((i, i), v[:, 0], accumulate=True),
    "assignment to columns": lambda x, i, v: assigned(x, (slice(None), i), 7.0),
    "scatter_": lambda x, i, v: x.scatter_(0, spread(i), v),
    "scatter_ of a number": lambda x, i, v: x.scatter_(1, spread(i).t(), 7.0),
    "scatter_add_": lambda x, i, v: x.scatter_add_(0, spread(i), v),
    "scatter_reduce_ amax": lambda x, i, v: x.scatter_reduce_(0, spread(i), v, "amax", include_self=False),
    "scatter_reduce_ mean": lambda x, i, v: x.scatter_reduce_(0, spread(i), v, "mean", include_self=False),
    "index_add_": lambda x, i, v: x.index_add_(0, i, v),
    "index_copy_": lambda x, i, v: x.index_copy_(1, i, v.t()),
    "index_fill_": lambda x, i, v: x.index_fill_(1, i, -1.0),
}
READS = {
    "take": lambda x, i, v: x.take(i),
    "index": lambda x, i, v: (x[i], x[:, i], x[i, i], x[None][:, i, i]),
    "index_select": lambda x, i, v: x.index_select(1, i),
    "gather": lambda x, i, v: x.gather(0, spread(i)),
}


def inputs(*indices):
    return torch.randn(4, 4), torch.tensor(indices, dtype=torch.int64), torch.randn(len(indices), 4)


@pytest.mark.parametrize("name", [*WRITES, *READS])
@pytest.mark.parametrize(("example", "later"), [((), (3, 0)), ((3, 0), ())], ids=["example", "later"])
def test_no_indices(name, example, later, provider):
    x, i, v = inputs(*example)

    def function(x, i, v):
        return (WRITES | READS)[name](x.clone(), i, v)

    program = check(function, x, (i, "k"), (v, "k, _"), others=[inputs(*later)], derive=False, providers=[provider])
    assert not [each for each in program.ir.conditions if each.outcome == "branch"]
    if name in WRITES:
        assert torch.equal(program(x, *inputs()[1:]).cpu(), x)


def test_indices_that_are_always_empty(provider):
    def function(x):
        i, v = torch.zeros(0, dtype=torch.int64), torch.zeros(0, 4)
        return [each(x.clone(), i, v) for each in (WRITES | READS).values()], x[[]], x.scatter(1, i, 1.0)

    check(function, "4, 4", providers=[provider])


def test_no_indices_into_an_empty_tensor(provider):
    def function(x, i):
        return x.take(i), x.put(i, x.take(i)), x[i], x[:, i], x[i, i], x.index_add(0, i, x[i])

    none = torch.zeros(0, dtype=torch.int64)
    others = [(torch.zeros(shape), none) for shape in [(0, 3), (3, 0), (0, 0)]]
    check(function, "n, m", (torch.tensor([0, 0]), "k"), others=others, providers=[provider])


def test_a_mask_that_chooses_nothing(provider):
    def function(x):
        mask = x > 100
        return assigned(x.clone(), mask, 0.0), assigned(x.clone(), mask, -x[mask]), x.masked_scatter(mask, x)

    check(function, "n, 4", others=[(torch.randn(5, 4) * 200,)], providers=[provider])
