import copy

import pytest
import torch
from torch import Tensor, nn

import exporter
from tests.support.eager import unverified
from tests.support.sizes import assert_right_at

ROWS = (4, 3), (1, 3), (0, 3), (7, 3)


class Plain(Tensor):
    pass


class Doubling(Tensor):
    """Its sines are twice as large, and its results keep its `unit`."""

    def __new__(cls, data, unit):
        return data.as_subclass(cls)

    def __init__(self, data, unit):
        self.unit = unit

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        if isinstance(result, Doubling):
            result.unit = next(x.unit for x in args if isinstance(x, Doubling))
        return result * 2 if func is Tensor.sin else result


def test_subclass_is_kept_through_operators_and_shares_memory():
    layer = nn.Linear(3, 2)

    def model(x):
        base = x + 1
        y = base.as_subclass(Plain)
        y[:, 0] *= 2
        kept = [layer(y), y[1:], y.split(2, 1)[1], torch.cat([base, y]), Tensor.as_subclass(x, Plain), copy.copy(y)]
        assert all(type(each) is Plain for each in kept) and type(y.as_subclass(Tensor)) is Tensor
        return base, *(each.as_subclass(Tensor) for each in kept)

    assert_right_at(model, *ROWS)


def test_code_of_the_subclass_is_traced_also_after_a_branch():
    def model(x):
        y = Doubling(x, 3.0)
        y = y[:, 1:] if x.sum() > 0 else y[:, :2].cos()
        return (y.sin() * y.unit).as_subclass(Tensor)

    assert_right_at(model, torch.ones(4, 3), -torch.ones(2, 3), torch.ones(0, 3))


def test_class_survives_a_branch_and_a_loop():
    def model(x):
        y = x.as_subclass(Plain)
        if x.sum() > 0:
            y = y.cos()
        for _ in range(x.shape[0]):
            y = y * 0.5
        return y.as_subclass(Tensor) * (2 if type(y) is Plain else 3)

    program = assert_right_at(model, torch.ones(4, 3), -torch.ones(2, 3), torch.ones(0, 3))
    assert [node.op_type for node in program.proto.graph.node].count("Loop") == 1


def test_parameter_made_in_forward_and_shallow_copy():
    def model(x):
        y = x + 1
        copy.copy(y).mul_(2)
        return nn.Parameter(y, requires_grad=False) * 2

    assert_right_at(model, *ROWS)


def test_input_keeps_its_class_and_attributes():
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    from torchvision.transforms.v2 import functional

    def boxes(count):
        return tv_tensors.BoundingBoxes(torch.rand(count, 4) * 9, format="XYXY", canvas_size=(20, 30))

    def flipped(x):
        return functional.horizontal_flip(x)

    program, other = exporter.export(flipped, boxes(3), dynamic_axes={"x": {0: "n"}}), boxes(5)
    torch.testing.assert_close(program(other), flipped(other).as_subclass(Tensor))


def test_subclass_with_its_own_dispatch_is_refused_by_name():
    class Logging(Tensor):
        @classmethod
        def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
            raise NotImplementedError

    with pytest.raises(exporter.UnsupportedError, match="makes a Logging"):
        unverified(lambda x: x.as_subclass(Logging).as_subclass(Tensor), torch.ones(3))


def test_constructor_of_a_subclass_is_refused_with_the_remedy():
    with pytest.raises(exporter.UnsupportedError, match=r"test_proxies.py:\d+ .*as_subclass"):
        unverified(lambda x: Plain(x) + 1, torch.ones(3))
