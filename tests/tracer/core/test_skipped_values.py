import logging

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import exporter
from exporter.ir.operators import in_schema_order
from exporter.tracer.core.retrace import Retracer
from exporter.tracer.core.skip_compute import ComputeSkipper
from tests.support.eager import unverified

LARGE = torch.ones(300, 300)


def repeats(x):
    return (x @ x / 300) @ x


def test_a_printed_tensor_has_its_real_values(capsys):
    def forward(x):
        print(repeats(x))
        return x + 1

    unverified(forward, LARGE)
    assert set(capsys.readouterr().out.split("tensor")[1:]) == {str(repeats(LARGE)).removeprefix("tensor") + "\n"}


def test_a_tensor_that_escapes_the_export_never_reads_as_zeros():
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logging.getLogger("escape").addHandler(handler)
    logging.getLogger("escape").propagate = False

    def forward(x):
        logging.getLogger("escape").error("activations", extra={"tensor": repeats(x)})
        return x + 1

    unverified(forward, LARGE)
    with pytest.raises(exporter.ExportError, match="did not compute"):
        records[-1].tensor.sum()


@st.composite
def laid_out(draw, shape):
    order = draw(st.permutations(range(len(shape))))
    return torch.ones([shape[axis] for axis in order]).permute([order.index(axis) for axis in range(len(shape))])


@st.composite
def dense_layers(draw):
    aten, sizes = torch.ops.aten, st.integers(1, 3)
    op = draw(st.sampled_from([aten.linear, aten.addmm, aten.conv1d, aten.conv2d, aten.conv3d])).default
    bias = torch.ones(250)
    if op is aten.addmm.default:
        return op, (bias, draw(laid_out([draw(sizes), 200])), draw(laid_out([200, 250])))
    if op is aten.linear.default:
        x, window = [*draw(st.lists(sizes, max_size=3)), 200], []
    else:
        window = [draw(st.integers(1, 2)) for _ in range(int(op.name()[-2]))]
        x = [*draw(st.lists(sizes, max_size=1)), 200, *(size + draw(sizes) - 1 for size in window)]
    return op, (draw(laid_out(x)), draw(laid_out([250, 200, *window])), draw(st.sampled_from([None, bias])))


@given(dense_layers())
def test_a_dense_layer_is_skipped_with_the_type_that_pytorch_gives(call):
    op, args = call
    skipper = ComputeSkipper(Retracer())
    made_up = skipper.result(op, in_schema_order(op, args), [x for x in args if x is not None])
    real = op(*args)
    assert skipper.has_skipped and (made_up.shape, made_up.stride()) == (real.shape, real.stride())


def test_a_dense_layer_that_fails_is_the_models_own_error():
    weight = torch.ones(300, 300)
    with pytest.raises(exporter.ExportError, match=r"The model raised.*\(2x3 and 300x300\)"):
        unverified(lambda x: torch.nn.functional.linear(x, weight), torch.ones(2, 3))
