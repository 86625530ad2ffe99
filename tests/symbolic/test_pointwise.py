import math
import operator

import pytest
import torch
from torch.nn import functional as F

import exporter
from tests.support.elements import FLOATS, INTEGERS, awkward, named, operators, pairs, same_elements
from tests.support.ops import check
from tests.support.opsets import NEWEST_OPSET

DTYPES = [*FLOATS, *INTEGERS, torch.bool]
UNARY = named(
    "abs neg sign floor ceil trunc round frac square sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p "
    "sin cos tan sinh cosh tanh isnan isinf isfinite isposinf isneginf signbit logical_not bitwise_not nan_to_num "
    "deg2rad rad2deg logit frexp entr"
)
ACTIVATIONS = named(
    "relu relu6 leaky_relu elu celu selu silu mish softplus logsigmoid hardtanh hardsigmoid hardswish hardshrink "
    "sigmoid softshrink softsign rrelu"
) | {
    "tanh_gelu": lambda x: F.gelu(x, approximate="tanh"),
    "steep_softplus": lambda x: F.softplus(x, 3, 2),
    "wide_celu": lambda x: F.celu(x, 2.5),
    "threshold": lambda x: F.threshold(x, 1, -3),
}
BINARY = named(
    "add sub rsub mul div eq ne lt le gt ge maximum minimum fmax fmin clamp_min clamp_max logical_and logical_or "
    "logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift heaviside hypot xlogy "
    "xlog1py logaddexp logaddexp2 isclose nextafter"
) | {"scaled_sub": lambda a, b: torch.sub(a, b, alpha=3), "where": lambda a, b: torch.where(a > b, a, b)}
DIVISIONS = named("floor_divide remainder fmod") | {"trunc": lambda a, b: torch.div(a, b, rounding_mode="trunc")}


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_unary(dtype):
    smallest = 2**-24 if dtype == torch.float16 else 1e-37
    same_elements(UNARY, awkward(dtype) if dtype.is_floating_point else awkward(dtype)[:9], atol=smallest)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.int16], ids=str)
def test_activations(dtype):
    values = awkward(dtype)
    same_elements(ACTIVATIONS, values[~values.isinf()], rtol=1e-6 if dtype == torch.float64 else None, atol=2e-6)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_binary(dtype):
    same_elements(BINARY, *pairs(dtype), atol=1e-7)


@pytest.mark.parametrize("dtype", [*FLOATS[:2], *INTEGERS], ids=str)
def test_signs_of_quotients_and_remainders(dtype):
    a, b = pairs(dtype)
    by_number = {f"by {n}": lambda a, _, n=n: (a // n, a % n) for n in (4, 3, 1)}
    same_elements(DIVISIONS | by_number | named("gcd"), a, b if dtype.is_floating_point else b[1:])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.int8], ids=str)
def test_powers(dtype):
    by_number = {f"to {n}": lambda a, _, n=n: a**n for n in (0, 1, 2, 3, 13, 0.5, -0.5, -1.0)}
    same_elements(by_number | named("pow") | {"of 2": lambda _, b: 2**b}, *pairs(dtype), atol=1e-37)


def test_angles_and_signs_see_negative_zero():
    values = torch.tensor([0.0, -0.0, 1, -2, math.inf, -math.inf, math.nan])
    same_elements(named("atan2 copysign"), values[:, None], values)


@pytest.mark.parametrize(
    "a, b",
    [
        (torch.tensor([1, 200], dtype=torch.uint8), torch.tensor([-1, 100], dtype=torch.int8)),
        (torch.tensor([1, 2**24 + 1]), torch.tensor([1.5, 2**24])),
        (torch.tensor([0.1, 2]), torch.tensor(0.1, dtype=torch.float64)),
        (torch.tensor([1, 44], dtype=torch.int8), torch.tensor(300)),
        (torch.tensor([True, False]), torch.tensor(0.5, dtype=torch.float64)),
        (torch.tensor([1e-3, 3], dtype=torch.float16), torch.tensor([1, 3], dtype=torch.bfloat16)),
    ],
)
def test_promotion(a, b):
    numbers = {"half": lambda a, _: (a + 0.5, a > 0.5), "whole": lambda a, _: (a * 3, a == 1, 1 - a * 1)}
    same_elements(named("add mul div eq lt maximum remainder") | numbers, a, b)


def test_a_number_is_not_rounded_to_float16():
    scalings = {"large": lambda x: x * 1e6, "small": lambda x: x / 1e-9 * 0.1}
    same_elements(scalings, torch.tensor([1e-6, 1e-5], dtype=torch.float16))


def test_limits():
    limits = [(0, None), (None, 1), (-1, 2), (2, -1), (math.nan, 1), (-math.inf, math.inf)]
    clamps = {str(pair): lambda x, pair=pair: x.relu().clamp(*pair) for pair in limits}
    for dtype in (torch.float32, torch.float64, torch.int32):
        same_elements(clamps, awkward(dtype)[:6] if dtype == torch.int32 else awkward(dtype))


def test_integer_one_over_x_is_not_fused_with_a_product():
    check(lambda x, y: torch.div(1, x, rounding_mode="trunc") * y, torch.tensor([2, 1, -1]), torch.tensor([6, 6, 6]))


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32], ids=str)
def test_the_smallest_integer_over_minus_one_wraps_around(dtype):
    smallest, divisors = torch.iinfo(dtype).min, torch.tensor([-1, -1], dtype=dtype)
    program = check(lambda a, b: (a // b, a % b), torch.tensor([5, 6], dtype=dtype), divisors)
    quotient, rest = program(torch.tensor([smallest, 7], dtype=dtype), divisors)
    assert (quotient.tolist(), rest.tolist()) == ([smallest, -7], [0, 0])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int64, torch.float16], ids=str)
def test_numbers_that_the_dtype_cannot_hold(dtype):
    uses = named("lt ge eq add mul remainder clamp_min clamp_max") | {"fill": lambda x, n: x.masked_fill(x > 1, n)}
    numbers = (300, -1, 0.1, 123456789.0)
    same_elements(
        {f"{name} {n}": lambda x, f=f, n=n: f(x, n) for name, f in uses.items() for n in numbers}, awkward(dtype)
    )


def test_tiny_float64_constants_are_kept():
    nudges = {"add": lambda x: (x + 1e-60).log(), "mul": lambda x: x * (1 + 1e-9) - x, "sub": lambda x: (x - 1e-60) * 2}
    same_elements(nudges, torch.tensor([0, 1], dtype=torch.float64))


def test_sigmoid_is_plain_only_as_a_gate():
    gated = check(lambda x: x * torch.sigmoid(1.702 * x), "b, 4")
    assert operators(gated) == ["Mul", "Sigmoid", "Mul"]
    check(lambda x: x * (2 + (-x).exp()).reciprocal(), "b, 4")
    same_elements({"log": lambda x: x.sigmoid().log()}, torch.tensor([-15.0, -30.0]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: torch.lerp(x, y, 0.7) + torch.addcmul(x, y, y, value=2) + torch.addcdiv(x, x, y.exp()),
        lambda x, y: x.masked_fill(y > 0, -1e9).clamp(max=y) * x.size(-1) ** -0.5,
        lambda x, y: F.gelu(x) // 0.5 + torch.atan2(x, y),
    ],
)
def test_broadcasting_at_any_size(function):
    check(function, "b, 1, n", "m, n", infers="b, m, n", hide_ranks=True)


@pytest.mark.parametrize("opset", [17, NEWEST_OPSET])
def test_opsets(opset):
    check(lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), x.half().isinf(), F.mish(x)), "n", opset_version=opset)


def test_the_error_names_the_opset_that_has_the_operator():
    with pytest.raises(exporter.UnsupportedError, match="opset_version=18"):
        check(operator.and_, "n:int64", "n:int64", opset_version=17)


def test_gates_and_slopes_along_an_axis():
    check(lambda x, slope: F.glu(F.prelu(x, slope), 1), "b, 4, w", "4", infers="b, 2, w")


@pytest.mark.parametrize("same", [torch.equal, torch.allclose])
def test_whole_tensor_comparisons_steer_the_model(same):
    x = torch.randn(3)
    check(lambda a, b: a + 1 if same(a, b) else a - b, (x, "n"), (x.clone(), "n"), others=[(x, x + 1)])
