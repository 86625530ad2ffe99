"""Arguments other than one tensor: ints that vary, optionals and sequences."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import randn
from torch.export import Dim

import exporter
from exporter import UsageError
from exporter.testing import assert_parity

pytestmark = pytest.mark.filterwarnings("error::exporter.ExportWarning")


def run(program, **feeds):
    onnx.checker.check_model(program.model_proto, full_check=True)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, feeds)[0]


def test_an_int_that_is_declared_dynamic_is_an_input_and_stays_an_int():
    def model(x, count, scale):
        assert isinstance(count, int)
        for _ in range(count):
            x = x * scale
        return x.repeat(count, 1) if count > 2 else x

    x = torch.ones(2, 3)
    program = assert_parity(model, (x, 3, 2), dynamic_shapes=(None, Dim.DYNAMIC, Dim.STATIC), examples=[(x, 1, 2)])
    assert [str(port) for port in program.inputs] == ["x: float32[2, 3]", "count: int64[]"]
    assert run(program, x=x.numpy(), count=np.array(4)).tolist() == [[16] * 3] * 8
    assert program(x, 0).tolist() == x.tolist()


@pytest.mark.parametrize("names", [None, ["image", "height", "width"]])
def test_dynamic_ints_in_a_tuple(names):
    shapes = {"x": None, "size": (Dim.DYNAMIC, Dim.AUTO)}
    program = assert_parity(
        lambda x, size: x.expand(size), (randn(1), (2, 3)), dynamic_shapes=shapes, input_names=names
    )
    assert program(randn(1), (4, 5)).shape == (4, 5)


def masked(x, mask=None, bias=None):
    x = x * 2 if mask is None else x.masked_fill(mask, 0)
    return x if bias is None else x + bias


@pytest.mark.parametrize("order", [1, -1])
def test_what_is_none_in_one_example_is_optional(order):
    examples = [(randn(2, 3), randn(2, 3) > 0, randn(3)), (randn(4, 3),)][::order]
    program = assert_parity(masked, examples[0], examples=examples[1:], dynamic_axes={"x": {0: "n"}, "mask": {0: "n"}})
    assert [port.kind for port in program.inputs] == ["tensor", "optional", "optional"]
    x, mask, bias = randn(5, 3), randn(5, 3) > 0, randn(3)
    np.testing.assert_allclose(run(program, x=x.numpy()), x * 2)
    np.testing.assert_allclose(run(program, x=x.numpy(), mask=mask.numpy(), bias=None), masked(x, mask))
    torch.testing.assert_close(program(x, bias=bias), masked(x, bias=bias))


def test_an_optional_inside_a_dict():
    def model(batch):
        return batch["x"] + (1 if batch["y"] is None else batch["y"])

    x = randn(3)
    program = assert_parity(model, ({"x": x, "y": x},), examples=[({"x": x, "y": None},)])
    assert str(program.inputs[1]) == "batch.y: optional of float32[3]"
    torch.testing.assert_close(program({"x": x, "y": None}), x + 1)


def test_a_list_whose_length_differs_is_a_sequence():
    def model(first, xs):
        for x in xs:
            first = first * 0.5 + x
        return first

    program = assert_parity(model, (randn(3), []), examples=[(randn(3), [randn(3), randn(3)])])
    assert str(program.inputs[1]) == "xs: sequence of float32[3]"
    for count in (0, 1, 5):
        first, xs = randn(3), [randn(3) for _ in range(count)]
        got = run(program, first=first.numpy(), xs=[x.numpy() for x in xs])
        np.testing.assert_allclose(got, model(first, xs), rtol=1e-6)
    with pytest.raises(UsageError, match=r"list of torch.float32 tensors of shape \[3\]"):
        program(randn(3), [randn(4)])


@pytest.mark.parametrize(
    "model",
    [
        lambda xs: torch.cat(xs),
        lambda xs: torch.stack([x.softmax(0).amax(0) * len(x) for x in xs]) + len(xs),
        lambda xs: xs[-1].flip(0) + xs[0].sum(),
    ],
)
@pytest.mark.parametrize("sizes, axes", [((2, 4, 1), None), ((2, 2, 2), {"xs": {0: "rows"}})])
def test_the_tensors_of_a_sequence_may_differ_in_size(model, sizes, axes):
    xs = [randn(size, 3) for size in sizes]
    program = exporter.export(model, (xs[:2],), examples=[(xs,)], dynamic_axes=axes)
    others = [randn(size, 3) for size in (7, 1, 3, 5)]
    torch.testing.assert_close(program(others), model(others))
