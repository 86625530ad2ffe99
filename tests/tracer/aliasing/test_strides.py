import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import randn

import exporter
from shape_inference import Symbol, evaluate
from shape_inference.algebra import prod
from shape_inference.strides import dense_strides, is_contiguous, view_strides
from tests.support.eager import unverified
from tests.support.ops import PROVIDERS, check

SHAPES = st.lists(st.integers(0, 3), max_size=4).map(tuple)
VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x.permute(1, 2, 0),
    lambda x: x[1:],
    lambda x: x[:, ::2],
    lambda x: x[..., :1],
    lambda x: x.flatten(0, 1).unsqueeze(0),
    lambda x: x.flatten(1).unsqueeze(2),
    lambda x: x.contiguous(),
    lambda x: x.diagonal(0, 1, 2).unsqueeze(1),
    lambda x: x * 2,
]
OTHERS = [(randn(shape),) for shape in [(1, 1, 1), (0, 2, 3), (2, 1, 3), (3, 2, 1), (1, 3, 2), (2, 3, 0)]]


@given(SHAPES, st.randoms())
def test_strides_and_contiguity_agree_with_pytorch(shape, random):
    x = torch.empty(shape)
    assert dense_strides(shape) == x.stride()
    turned = x.permute(random.sample(range(x.dim()), x.dim()))
    assert is_contiguous(tuple(turned.shape), turned.stride()) == turned.is_contiguous()


@settings(max_examples=300)
@given(st.data())
def test_symbolic_strides_say_exactly_when_a_reshape_is_a_view(data):
    sizes = {Symbol(name): data.draw(st.integers(1, 3)) for name in "abcd"}
    order, shuffled = (data.draw(st.permutations(items)) for items in (range(4), list(sizes)))
    cut = data.draw(st.integers(0, 3))
    target = (*shuffled[:cut], prod(shuffled[cut : cut + 2]), *shuffled[cut + 2 :])
    shape = tuple(sizes)
    is_view, strides = view_strides(shape, dense_strides(shape, order), target)
    x = torch.empty_permuted(list(sizes.values()), order)
    y = x.reshape([evaluate(size, sizes) for size in target])
    assert evaluate(is_view, sizes) == (y.data_ptr() == x.data_ptr())
    for size, stride, real in zip(y.shape, strides, y.stride()):
        assert size == 1 or not evaluate(is_view, sizes) or evaluate(stride, sizes) == real


@settings(max_examples=40)
@given(st.lists(st.sampled_from(VIEWS), min_size=1, max_size=3), st.sampled_from(["a=2, b=3, c=4", "a=2, b=1, c=3"]))
def test_a_write_through_any_views_changes_what_pytorch_changes(views, example):
    def write(x):
        base = view = x.clone()
        for step in views:
            view = step(view)
        view.add_(1)
        base.mul_(2)
        return base, view, view.is_contiguous()

    check(write, example, others=OTHERS, derive=False)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_strides_of_empty_tensors(provider):
    check(lambda x: torch.tensor((x + 1).stride() + x[:, ::2].mT.stride()), "2, n, 4", providers=[provider])


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("rows", [1, 3])
def test_reshape_is_a_view_only_at_some_sizes(provider, rows):
    def write(x):
        y = x.clone()
        y.t().reshape(-1).add_(10)
        return y

    check(write, f"n={rows}, 4", others=[(randn(1, 4),), (randn(2, 4),)], providers=[provider])


@pytest.mark.parametrize("provider", PROVIDERS)
def test_as_strided_reads_and_writes_in_storage_order(provider):
    def windows(x):
        y = x.t().clone()
        y.as_strided((len(x),), (4,), 1).zero_()
        return y, y.as_strided((len(x), 2), (4, 1), 1)

    check(windows, "n, 4", providers=[provider])


def test_channels_last_is_followed():
    def formats(x):
        y = x.contiguous(memory_format=torch.channels_last).relu()
        return torch.tensor(y.stride()), y.is_contiguous(), y.is_contiguous(memory_format=torch.channels_last)

    program = check(formats, "2, 3, h, 5", others=[(randn(2, 3, h, 5),) for h in (1, 2)], derive=False, plain=False)
    assert all(trial.verdict == "match" for trial in program.parity.trials)


def written_through_contiguous(x):
    y = x.t().reshape(x.shape).t().clone().t()
    y.t().contiguous().mul_(-1)
    return y


def written_through_reshape(x):
    y = x.t().reshape(x.shape) * 2
    y.reshape(-1).fill_(2)
    return y


def written_after_merging_a_batch(x):
    y = x.view(-1, 3, 2).transpose(1, 2).reshape(-1, 3).clone()
    y.flatten()[1:].zero_()
    return y


@pytest.mark.parametrize("rows", [1, 2, 6])
@pytest.mark.parametrize(
    "function", [written_through_contiguous, written_through_reshape, written_after_merging_a_batch]
)
def test_a_copy_keeps_the_order_of_a_reshape_that_is_a_view_for_some_sizes(function, rows):
    program = unverified(function, randn(rows, 6))
    for x in (randn(count, 6) for count in (1, 2, 5, 6)):
        torch.testing.assert_close(program(x), function(x))


@pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")
def test_strides_that_depend_on_the_kernel_are_not_guessed():
    def strides(x):
        return torch.tensor((x.t() * x.t()).stride())

    program = unverified(strides, randn(2, 4))
    assert torch.equal(program(randn(3, 4)), strides(randn(3, 4)))
    with pytest.raises(exporter.ExportError, match="strides"):
        program(randn(1, 4))
    assert torch.equal(unverified(strides, randn(1, 4))(randn(1, 4)), strides(randn(1, 4)))


def test_an_order_is_not_tried_at_sizes_that_divide_by_zero():
    def windows(x):
        return x.t().reshape(x.shape[0] // 2, -1) * 2

    assert torch.equal(unverified(windows, randn(4, 6))(x := randn(6, 6)), windows(x))
