import math
import operator

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import exporter
from exporter.tracer.proxies.numbers import expression, wrap
from exporter.tracer.proxies.operations import ARITHMETIC, COMPARISONS
from shape_inference import Expr, Facts, Symbol, algebra, bounds, evaluate

A, B, C = Symbol("a"), Symbol("b", 1, 9), Symbol("c", -5, 5)
VALUES = st.fixed_dictionaries({A: st.integers(0, 40), B: st.integers(1, 9), C: st.integers(-5, 5)})

# Each operation as the algebra builds it and as Python computes it.
OPERATIONS = [(ARITHMETIC[name], getattr(operator, name)) for name in ("add", "sub", "mul", "floordiv", "mod")]
OPERATIONS += [(algebra.minimum, min), (algebra.maximum, max)]
OPERATIONS += [
    (lambda a, b, how=how: algebra.rounded(how, algebra.truediv(a, b)), lambda a, b, plain=plain: plain(a / b))
    for how, plain in [("floor", math.floor), ("ceil", math.ceil), ("trunc", int), ("round", round)]
]
OPERATIONS += [
    (lambda a, b: algebra.to_int(algebra.mul(a, 0.75)) + b, lambda a, b: int(a * 0.75) + b),
    (lambda a, b: algebra.where(algebra.lt(a, b), 3, a), lambda a, b: 3 if a < b else a),
    (lambda a, b: algebra.where(algebra.eq(a, b), b + 1, 0), lambda a, b: b + 1 if a == b else 0),
]
TREES = st.recursive(
    st.sampled_from([A, B, C]) | st.integers(-6, 8),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=8,
)
TESTS = st.sampled_from([(build, getattr(operator, name)) for name, build in COMPARISONS.items()])
QUESTIONS = st.tuples(TESTS, TREES, TREES)


def built(tree):
    return tree[0][0](built(tree[1]), built(tree[2])) if isinstance(tree, tuple) else tree


def computed(tree, values):
    if not isinstance(tree, tuple):
        return values.get(tree, tree)
    try:
        return tree[0][1](computed(tree[1], values), computed(tree[2], values))
    except ZeroDivisionError:
        assume(False)


@settings(max_examples=1500)
@given(TREES | QUESTIONS, VALUES)
def test_simplifying_keeps_the_value_and_bounds_hold(tree, values):
    wanted = computed(tree, values)
    expr = built(tree)
    assert evaluate(expr, values) == wanted
    assert bounds(expr)[0] <= wanted <= bounds(expr)[1]
    assert algebra.substitute(expr, values) == wanted


@settings(max_examples=500)
@given(st.lists(QUESTIONS, max_size=3), QUESTIONS, VALUES)
def test_facts_prove_only_what_is_true(premises, question, values):
    facts = Facts()
    for premise in premises:
        truth = computed(premise, values)
        facts = facts.given(built(premise), truth)
    wanted = computed(question, values)
    assert facts.settle(built(question)) in (wanted, None)


@settings(max_examples=60)
@given(TREES, st.lists(st.tuples(st.integers(0, 12), st.integers(1, 9), st.integers(-5, 5)), min_size=2, max_size=4))
def test_onnx_runtime_computes_what_python_does(tree, points):
    wanted = [computed(tree, dict(zip((A, B, C), point))) for point in points]

    def function(a, b, c):
        return wrap(
            algebra.substitute(
                built(tree), {A: expression(a.shape[0]), B: expression(b.shape[0]), C: expression(c.item())}
            )
        )

    inputs = [(torch.ones(a), torch.ones(b), torch.tensor(c)) for a, b, c in points]
    program = exporter.export(function, inputs[0], dynamic_axes={"a": [0], "b": [0]}, verify=False)
    assert [program(*each) for each in inputs] == wanted


@pytest.mark.parametrize(
    "expr, text",
    [
        (A + B - A, "b"),
        ((A * B * 768) // (A * 64), "12*b"),
        (((A - 1) // 2 + 1 - 1) // 2 + 1, "(a + 3)//4"),
        ((A + -A % 4) % 4, "0"),
        (algebra.broadcast(A, algebra.minimum(A, 512)), "a"),
        (algebra.minimum(A, algebra.minimum(A, 4) + 1 - 1), "min(4, a)"),
        (algebra.rounded("ceil", A / 2), "(a + 1)//2"),
        (2 * A + 1 > 4, "a > 1"),
        (B < 10, "True"),
    ],
)
def test_simplifies(expr, text):
    assert str(expr) == text


def test_a_symbol_is_no_larger_than_its_limit():
    count = Symbol("z", limit=7 * B)
    assert count.upper == 63
    assert (count <= 7 * B) is True
    assert isinstance(count <= B, Expr)


def test_a_witness_respects_earlier_facts():
    facts = Facts().given(A > 10).given(algebra.eq(A % 2, 0))
    found = facts.witness(algebra.eq(A % 3, 0), {A: 14})
    assert found[A] > 10 and found[A] % 6 == 0
