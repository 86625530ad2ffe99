import math
import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import ones, randn, tensor

import exporter
from exporter.ir import Control
from tests.support.eager import assert_right, assert_stops, unverified
from tests.support.ops import count

INTEGERS = st.integers(-9, 70) | st.sampled_from([2**31, 2**53 + 1, -(2**53) - 1, 3**39, 2**62, -(2**62) - 5])
FLOATS = st.sampled_from([0.0, 0.5, -2.5, 3.0, 0.1, 1e-200, 2.0**53, 2.0**63, -1e19, 1e300, math.inf, math.nan])
BINARY = [getattr(operator, name) for name in "add sub mul truediv floordiv mod lt le eq ne rshift".split()]  # noqa: SIM905
BINARY += [min, max, lambda a, b: a ** (b % 70), lambda a, b: a << (b % 70), lambda a, b: a ** -(b % 3)]
UNARY = [int, float, abs, round, operator.neg, operator.pos, math.floor, math.ceil, math.sqrt, math.log2, math.isqrt]
UNARY += [math.exp, math.isfinite, lambda a: a.bit_length(), lambda a: a > 2**64, lambda a: a <= 2.5]
TREES = st.recursive(
    st.sampled_from("abx") | st.sampled_from([0, 3, -2, True, 0.25, 2**40]),
    lambda inner: st.tuples(st.sampled_from(BINARY), inner, inner) | st.tuples(st.sampled_from(UNARY), inner),
    max_leaves=3,
).filter(lambda tree: isinstance(tree, tuple))


def computed(tree, values):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    operands = [computed(operand, values) for operand in tree[1:]]
    return tree[0](*operands)


def in_python(tree, point):
    """None where Python raises, or gives what no tensor holds."""
    try:
        result = computed(tree, dict(zip("abx", point)))
    except (ArithmeticError, ValueError, TypeError, AttributeError):
        return None
    return None if isinstance(result, complex) or (type(result) is int and abs(result) >= 2**63) else result


@settings(max_examples=80)
@given(TREES, st.lists(st.tuples(INTEGERS, INTEGERS, FLOATS), min_size=6, max_size=6))
def test_the_file_computes_what_python_does_or_stops(tree, points):
    def function(a, b, x):
        result = computed(tree, {"a": a.item(), "b": b.item(), "x": x.item()})
        return tensor(result, dtype=torch.float64 if isinstance(result, float) else None)

    def inputs(point):
        return tensor(point[0]), tensor(point[1]), tensor(point[2], dtype=torch.float64)

    example = (5, 2, 1.5)
    assume(in_python(tree, example) is not None)
    program = exporter.export(function, inputs(example), verify=False)
    for point in (example, *points):
        if in_python(tree, point) is None:
            continue
        try:
            got = program(*inputs(point))
        except exporter.ExportError as error:
            assert point != example and "assumes" in str(error)
        else:
            rtol = 1e-14 if got.is_floating_point() else 0
            torch.testing.assert_close(got, function(*inputs(point)), rtol=rtol, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * min(2 ** len(x), 16),
        lambda x: x * min(1000, 3 * 2 ** len(x) - 1),
        lambda x: x * (1 / (1 << len(x))) * 2.0 ** len(x),
        lambda x: x + (10 ** len(x) > 5000),
        lambda x: x.new_ones(2 ** math.ceil(math.log2(len(x)))),
        lambda x: x.new_ones(1 << (len(x) - 1).bit_length()),
        lambda x: x + (12345 >> len(x)) + (-12345 >> len(x)) + (-1) ** len(x),
        lambda x: x + min(len(x), 10**30) + (len(x) < 2**64) + len(x) % 2**64 + (len(x) & (2**64 - 1)),
        lambda x: x * x.numel() * len(x) * 12 + int(len(x) * 0.3) + math.ceil(x.numel() / len(x)),
    ],
)
def test_is_right_beyond_64_bits_with_no_check(function):
    assert count(assert_right(function, *(ones(n) for n in (4, 1, 9, 63, 64, 70))), Control.CHECK) == 0


def test_a_capped_power_of_the_round_is_right():
    def backoff(x):
        total = x[0] * 0
        for step, row in enumerate(x):
            total = total + row / min(2**step, 16)
        return total

    assert_right(backoff, randn(4, 3), randn(70, 3))


def test_a_power_is_exact_until_it_stops_at_a_check():
    program = assert_right(lambda x: tensor(3 ** len(x) % 1000), ones(4), ones(39))
    assert_stops(program, ones(40), match="64 bits")
    program = assert_right(lambda x: tensor(len(x) ** 5 % 1000), ones(4), ones(6000))
    assert_stops(program, ones(7000), match="64 bits")


def test_an_integer_that_a_loop_carries_does_not_wrap():
    def digest(x):
        code = 1
        for _ in x:
            code = code * 31 + 7
        return tensor(code % 1000)

    assert_stops(assert_right(digest, ones(4), ones(12)), ones(20), match="64 bits")


def test_an_example_beyond_64_bits_is_pinned():
    with pytest.warns(exporter.ExportWarning):
        assert_right(lambda x: x * (7 ** len(x) % 1000), ones(40))


@pytest.mark.parametrize(
    "number",
    [
        lambda x: 10 // (len(x) - 2),
        lambda x: 1.5 % (len(x) - 2),
        lambda x: (len(x) - 2.0) ** -1,
        lambda x: math.sqrt(len(x) - 3),
        lambda x: math.log(len(x) - 2),
        lambda x: 1 << (len(x) - 3),
        lambda x: int((x.sum() / (len(x) - 2)).item()),
        lambda x: math.exp(2000 / len(x)) > 0,
        lambda x: len(range(0, 9, len(x) - 2)),
        lambda x: max(x[2:].tolist()),
    ],
)
def test_an_error_that_the_model_catches_is_a_branch(number):
    def function(x):
        try:
            return x + number(x)
        except (ArithmeticError, ValueError):
            return x - 100

    assert_right(function, ones(4), ones(2), ones(7))


def test_a_result_keeps_the_type_that_python_gives_it():
    assert_right(lambda x: x * isinstance(2 ** (3 - len(x)), int), ones(2), ones(3), ones(5))
    assert_right(lambda x: x * isinstance(min(len(x) / 8, 4), int), ones(2), ones(32), ones(40))
    assert_stops(assert_right(lambda x: tensor(min(len(x) / 8, 4)), ones(4)), ones(40))


@pytest.mark.parametrize(
    "number",
    [
        lambda n: np.int32(n) + 1,
        lambda n: np.float64(n) / 3,
        lambda n: np.floor(n / 3),
        lambda n: np.int64(7) // (n - 2),
        lambda n: np.sqrt(n - 3.0),
        lambda n: np.prod([n, 2]),
        lambda n: np.maximum(1.0, np.sqrt(n - 3.0)),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_numpy_scalars_keep_their_own_rules(number):
    def function(x):
        value = number(len(x))
        return tensor(value), tensor([isinstance(value, int), isinstance(value, np.generic)])

    assert_right(function, ones(4), ones(2), ones(11))


@pytest.mark.parametrize("send", [lambda x: x.shape[0], lambda x: x.sum().item(), lambda x: x.tolist()])
def test_a_number_in_another_thread_is_refused(send):
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return x * pool.submit(bool, send(x)).result()

    with pytest.raises(exporter.ExportError, match="another thread"):
        unverified(function, ones(4))


def test_a_side_that_divides_by_a_product_of_floats():
    def forward(x):
        product = x[0].item() * x[1].item() * x.sum().item()
        return x + (int(600 / product) if product else 2)

    assert_right(forward, tensor([0.0, 0.0]), tensor([7.0, -4.0]), tensor([7.0, -7.0]))


def test_made_up_numbers_raise_nothing_that_their_path_rules_out():
    def forward(x):
        rarely_one = int(int(x[0]) * int(x[0]) % 1009 == 5 * int(x[1]) + 341)
        try:
            return x + 12 // (rarely_one * int(x[0]))
        except ZeroDivisionError:
            return -x

    assert_right(forward, tensor([0.0, 0.0]), tensor([21.0, 20.0]), tensor([-21.0, 20.0]), tensor([21.0, 3.0]))
