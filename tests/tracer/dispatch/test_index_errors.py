import pytest
import torch
from torch import tensor

import exporter
from shape_inference import Symbol
from shape_inference.subscripts import locate

S = slice(None)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
CASES = [
    ((0, 1, 9), "index 9 is out of bounds for dimension 2 with size 5"),
    ((..., 8), "index 8 is out of bounds for dimension 3 with size 6"),
    ((0, ..., -7), "index -7 is out of bounds for dimension 3 with size 6"),
    ((None, 0, None, 4), "index 4 is out of bounds for dimension 1 with size 4"),
    ((1, S, ..., None, 5, 0), "index 5 is out of bounds for dimension 2 with size 5"),
]
TENSOR_CASES = [
    ((0, 1, tensor([0, 9])), "index 9 is out of bounds for dimension 2 with size 5"),
    ((0, None, ..., tensor(8)), "index 8 is out of bounds for dimension 3 with size 6"),
    ((0, [0, 1], S, [1, -7]), "index -7 is out of bounds for dimension 3 with size 6"),
    ((torch.ones(3, 4, dtype=torch.bool), 7), "index 7 is out of bounds for dimension 2 with size 5"),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("axes", [[], [0, 1, 2, 3]])
@pytest.mark.parametrize("index, message", CASES + TENSOR_CASES)
def test_reading_and_writing_name_the_axis_as_written(index, message, axes, device):
    def write(x):
        x[index] = 0
        return x

    for function in (lambda x: x[index], write):
        with pytest.raises(IndexError, match=message) as raised:
            exporter.export(function, (torch.ones(3, 4, 5, 6, device=device),), dynamic_axes={"x": axes})
        assert isinstance(raised.value, exporter.ExportError)


@pytest.mark.parametrize("index, message", CASES)
def test_shape_inference_names_the_axis_as_written(index, message):
    with pytest.raises(IndexError, match=message):
        locate(index, (3, 4, 5, 6))


def test_shape_inference_uses_upper_bounds():
    shape = (3, Symbol("n", upper=11))
    assert locate((0, 10), shape) == [0, 1]
    with pytest.raises(IndexError, match="index 11 is out of bounds for dimension 1 with size at most 11"):
        locate((0, 11), shape)
