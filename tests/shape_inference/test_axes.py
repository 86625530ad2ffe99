"""Axis arithmetic against PyTorch's own."""

import pkgutil

import pytest
import torch

from shape_inference import Symbol, axes, evaluate, rules
from symbolic import ops

SHAPE = (2, 1, 3)


@pytest.mark.parametrize("index", range(-5, 5))
def test_an_index_wraps_as_in_python_be_it_known_or_not(index):
    i, n = Symbol.unbounded("i", int), Symbol("n")
    assert axes.wrap_index(index, 5) == evaluate(axes.wrap_index(i, n), {i: index, n: 5}) == range(5)[index]


@pytest.mark.parametrize("keepdim", [False, True])
@pytest.mark.parametrize("shape, dims", [(SHAPE, None), (SHAPE, ()), (SHAPE, -1), (SHAPE, (0, -2)), ((), -1), ((), 0)])
def test_reducing_and_squeezing(shape, dims, keepdim):
    x = torch.ones(shape)
    assert axes.reduced_shape(shape, dims, keepdim) == x.sum(dims, keepdim).shape
    dropped = [axis for axis in axes.squeezed_axes(dims, len(shape)) if shape[axis] == 1]
    assert axes.without_axes(shape, *dropped) == (x.squeeze() if dims is None else x.squeeze(dims)).shape


@pytest.mark.parametrize("dim", range(-4, 4))
def test_a_new_axis_is_counted_in_the_result(dim):
    assert axes.inserted(SHAPE, dim, 5) == torch.stack([torch.ones(SHAPE)] * 5, dim).shape


def test_each_family_of_shape_rules_has_the_name_of_its_symbolic_functions():
    shaped, exported = ({module.name for module in pkgutil.iter_modules(each.__path__)} for each in (rules, ops))
    assert shaped <= exported
