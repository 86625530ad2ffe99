import math

import numpy as np
import pytest
import torch

import exporter
from tests.support.eager import unverified
from tests.support.sizes import assert_right_at

ROWS = (4, 3), (1, 3), (0, 3), (7, 3)
SOME_ROWS = (4, 3), (1, 3), (7, 3)
TABLE = np.array([0.5, -1.0, 2.0])


def in_numpy(function):
    """`function` gives several arrays or scalars. They are compared with their dtypes."""

    def model(x):
        return [torch.as_tensor(each.copy() if np.ndim(each) else each) for each in function(x.numpy())]

    return model


AT_EVERY_SIZE = {
    "promotion": lambda a: (
        a * 2,
        a + TABLE,
        a * np.float64(2),
        (a > 0) + 1,
        (a * 9).astype("i1") / 2,
        (a > 0).astype("f2") + 1,
    ),
    "integers": lambda a: ((i := (a * 3).astype(int)) // i[:, :1], i % i[:, :1], i & 3, np.sqrt(abs(i)), np.floor(i)),
    "ufuncs": lambda a: (
        np.exp(a),
        np.maximum(a, 0),
        a**2,
        np.arctan2(a, 1),
        np.sign(np.log(a)),
        np.logical_or(a > 1, a < 0),
    ),
    "reductions": lambda a: (
        a.sum(0),
        a.mean(1, keepdims=True),
        a.std(1, ddof=1),
        a.max(-1),
        (a > 0).sum(),
        a.prod((0, 1)),
    ),
    "orderings": lambda a: (a.argmax(1), np.sort(a, 0), a.argsort(), a.cumsum(), np.unique((a * 2).astype(int))),
    "choices": lambda a: (
        np.where(a > 0, a, 0),
        *np.where(a > 1),
        a.clip(-1, 1),
        np.round(a, 1),
        np.nan_to_num(np.log(a)),
    ),
    "products": lambda a: (
        a @ a.T,
        a.dot(TABLE),
        np.einsum("ij,ik", a, a),
        np.linalg.norm(a, axis=1),
        np.outer(a, TABLE),
    ),
    "subscripts": lambda a: (a[::-1], a[5:0:-2, ::-1], a[a > 0], a[:, [2, 0]], a[None][0, :, [1, 2]], a[..., None, 1:]),
    "joining": lambda a: (
        np.concatenate([a, a * TABLE]),
        np.stack([a, a], -1),
        np.hstack([a, a]),
        *np.split(a, [1], 1),
    ),
    "moving": lambda a: (
        a.reshape(-1),
        np.expand_dims(a, (0, 2)),
        np.tile(a, 2),
        a.repeat(2, 0),
        np.roll(a, 1, 1),
        np.flip(a),
    ),
    "making": lambda a: (np.zeros_like(a), np.full_like(a, 2, int), np.ones(a.shape), np.pad(a, ((1, 0), (0, 2)))),
}
NOT_WHEN_EMPTY = {
    "scalars": lambda a: (
        (a - a.mean()) / a.max(),
        a[0, 0] * 2,
        a.shape[0] * a.min(),
        a * float(a.sum()),
        a * math.exp(a[0, 1]),
    ),
    "statistics": lambda a: (np.median(a, 0), np.percentile(a, [10, 90], axis=1), np.interp(a, [-1, 0, 2], TABLE)),
    "padding": lambda a: [np.pad(a, 4, mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", AT_EVERY_SIZE)
def test_at_every_size(name):
    assert_right_at(in_numpy(AT_EVERY_SIZE[name]), *ROWS)


@pytest.mark.parametrize("name", NOT_WHEN_EMPTY)
def test_when_not_empty(name):
    assert_right_at(in_numpy(NOT_WHEN_EMPTY[name]), *SOME_ROWS)


def test_writes_reach_the_tensor_and_the_views():
    def model(x):
        y = x * 2
        array = y.numpy()
        column, copy, mean = array[:, 0], array.astype(np.float32), array.mean()
        kept = mean
        array[array < 0] = 0
        column += 1
        mean += 1
        np.multiply(array, 3, out=array)
        array[::-1, 1] = copy[:, 2]
        torch.from_numpy(array)[:, 2] -= 1
        return y, torch.from_numpy(column), torch.tensor(copy), x * kept, kept * x.clamp(max=kept), torch.Tensor(array)

    assert_right_at(model, *SOME_ROWS)


def test_tensor_given_to_numpy_as_it_is():
    assert_right_at(lambda x: (np.exp(x), torch.from_numpy(np.asarray(x) + 1), x[np.argsort(x.numpy()[:, 0])]), *ROWS)


def test_new_array_takes_traced_values():
    def model(x):
        totals = np.zeros((2, 3))
        totals[0] = x.numpy().sum(0)
        totals += x.numpy().max()
        return torch.from_numpy(totals)

    assert_right_at(model, *SOME_ROWS)


def test_branch_and_loop_on_an_array():
    def model(x):
        array = x.numpy()
        array = -array if array.sum() > 0 else array * 3
        while np.abs(array).max() > 0.5:
            array = array / 2
        return torch.from_numpy(array)

    assert_right_at(model, torch.ones(4, 3), -5 * torch.ones(2, 3), torch.zeros(1, 3))


def reversed_write(x):
    array = x.numpy() + 1
    array[::-1][0] = 0
    return torch.from_numpy(array)


def caught(x):
    try:
        return x * x.numpy().max()
    except ValueError:
        return x


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: torch.from_numpy(np.unwrap(x.numpy())), "numpy.unwrap"),
        (lambda x: torch.from_numpy(x.numpy().sum(0, where=TABLE > 0)), "numpy.sum with these arguments"),
        (lambda x: torch.from_numpy(TABLE[(x.numpy() > 0).astype(int)]), "compiled code"),
        (lambda x: x * len(x.numpy().tobytes()), "ndarray.tobytes"),
        (reversed_write, "reversed view"),
        (caught, "would handle its errors"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(model, message):
    with pytest.raises(exporter.UnsupportedError, match=message):
        unverified(model, torch.randn(4, 3))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_has_nan_after_every_number(side):
    special = torch.tensor([[1, 2, 0], [math.nan, math.inf, 0], [math.inf, math.nan, 0], [math.nan, 1, 0]])
    assert_right_at(in_numpy(lambda a: [np.searchsorted(np.sort(a[:, 0]), a, side)]), *ROWS, special)
