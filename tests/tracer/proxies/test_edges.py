"""Places where a proxy could pass for something else than the number or tuple that it stands for."""

import contextlib
import decimal
import fractions
import sys

import pytest
import torch

import exporter
from tests.support.eager import assert_right, assert_stops, unverified

pytestmark = pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")


def to_decimal(n):
    return decimal.Decimal(n)


@pytest.mark.parametrize("convert", [to_decimal, lambda n: n + decimal.Decimal(0), lambda n: fractions.Fraction(1) * n])
def test_the_rejection_of_a_size_is_not_an_error_to_catch(convert):
    def model(x):
        with contextlib.suppress(TypeError):
            return x * int(convert(x.shape[0]))
        return -x

    program = assert_right(model, torch.ones(3))
    with pytest.raises(exporter.ExportError):
        program(torch.ones(4))


def test_a_call_that_has_failed_is_not_repeated_on_a_spent_iterator():
    def model(x):
        try:
            return x * len(sorted(iter([1, "a"]))) * len(x)
        except TypeError:
            return -x * len(x)

    assert_right(model, torch.ones(3), torch.ones(4))


@pytest.mark.parametrize("example", [1, 3])
def test_a_caught_error_of_item_is_a_branch(example):
    def model(x):
        try:
            return x * x.item()
        except RuntimeError:
            return -x

    assert_right(model, *(torch.full((n,), 2.0) for n in (example, 0, 1, 2)))


def test_an_error_at_made_up_sizes_does_not_reach_the_models_handler():
    def model(x):
        y = x + 0
        with contextlib.suppress(RuntimeError):
            y.squeeze().add_(sorted([*x.shape, 2])[1])
        return y

    program = exporter.export(model, (torch.ones(4, 4),), dynamic_axes={"x": {0: "n", 1: "m"}}, verify=False)
    for shape in [(4, 4), (1, 1), (1, 3), (2, 1), (3, 5)]:
        try:
            torch.testing.assert_close(program(torch.ones(shape)), model(torch.ones(shape)))
        except exporter.ExportError as error:
            assert "assumes" in str(error)


def test_a_tuple_that_grew_in_a_loop_has_no_append():
    def model(x):
        rows = ()
        for row in x:
            rows += (row,)
        return torch.stack(rows) * (2 if hasattr(rows, "append") else 3)

    assert_right(model, torch.ones(3, 2), torch.ones(4, 2))


@pytest.mark.parametrize("ask", [torch.is_tensor, lambda k: isinstance(k, torch.Tensor), lambda k: hasattr(k, "abs")])
def test_the_type_of_an_extreme_of_an_int_and_a_tensor(ask):
    def model(x):
        bound = max(x[0], 0) + 1
        return x * (2 if ask(bound) else 3) * isinstance(x, torch.Tensor)

    assert_right(model, torch.tensor([5, 1]), torch.tensor([-5, 1]))


def test_a_sum_with_a_tensors_item_does_not_wrap():
    program = assert_right(lambda x: x[: x[0].item() + 1], torch.tensor([1, 2, 3]), torch.tensor([7, 2]))
    assert_stops(program, torch.tensor([sys.maxsize, 1]), match="64 bits")


def test_a_count_needs_no_such_check():
    assert "check" not in str(unverified(lambda x: x[: (x > 0).sum().item() + 1], torch.ones(3)).ir)


def test_a_carried_number_does_not_wrap():
    def model(x):
        least, larger = x[0].item(), 0
        for row in x:
            larger += least + 1 > 0
            least = min(least, row.item())
        return x * larger

    program = assert_right(model, torch.tensor([1, 2]), torch.tensor([3, -4, 5]))
    assert_stops(program, torch.tensor([sys.maxsize, 1]), match="64 bits")


@pytest.mark.parametrize("example", [1, 3])
def test_a_caught_error_of_a_write_that_broadcasts_is_a_branch(example):
    def model(x):
        total = torch.zeros(1)
        try:
            total += x
        except RuntimeError:
            total -= 1
        return total

    assert_right(model, *(torch.ones(n) for n in (example, 0, 1, 2)))


def test_a_size_that_pytorch_repeats_for_each_axis():
    assert_right(lambda x: torch.nn.functional.avg_pool2d(x[None], min(len(x), 3)), torch.rand(4, 6), torch.rand(2, 6))


def test_a_tensor_where_pytorch_wants_a_plain_integer():
    assert_right(lambda x: torch.nn.functional.one_hot(x, x.max() + 2), torch.arange(3), torch.arange(6))
