import contextlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.errors import UsageError
from exporter.sources.inputs import bind_inputs, read_inputs


class Pair(torch.nn.Module):
    def forward(self, tokens, mask, offset=None):
        return tokens * mask


def bind(*shapes, files=(), model=None):
    return bind_inputs(model or Pair(), read_inputs(shapes, files))


def test_names_of_parameters_go_by_keyword_in_any_order():
    component = bind("mask:n", "tokens:n")
    assert (component.args, set(component.kwargs)) == ((), {"tokens", "mask"})
    assert component.dynamic_axes == {"mask": {0: "n"}, "tokens": {0: "n"}}


def test_other_names_go_by_position():
    component = bind("a:2", "b:n=3")
    assert ([x.shape for x in component.args], component.input_names) == ([(2,), (3,)], ["a", "b"])


def test_unnamed_inputs_take_the_names_of_their_parameters():
    component = bind("2", "[n]")
    assert (component.input_names, component.dynamic_axes) == (["tokens", "mask"], {"mask": {0: "n"}})


def test_the_only_parameter_may_have_any_name():
    assert bind("inputs:2", model=torch.nn.ReLU()).input_names == ["inputs"]


@pytest.mark.parametrize(
    "shapes, message",
    [
        (["tokens:2", "maks:2"], "Did you mean 'mask'"),
        (["token:2", "masks:2"], "Did you mean 'tokens'"),
        (["tokens:2", "b:2"], "Choose from: tokens, mask, offset"),
        (["tokens:2"], "also needs mask"),
        (["a:1", "b:1", "c:1", "d:1"], "takes only tokens, mask, offset"),
    ],
)
def test_wrong_names(shapes, message):
    with pytest.raises(UsageError, match=message):
        bind(*shapes)


def test_a_wrapper_that_takes_any_keyword_does_not_hide_a_misspelling():
    class Wrapper(torch.nn.Module):
        def forward(self, **inputs):
            return inputs

    with pytest.raises(UsageError, match="Did you mean 'mask'"):
        bind_inputs(Wrapper(), read_inputs(["tokens:2", "masks:2"], []), Pair())


def test_files_give_values_and_shapes_name_their_axes(tmp_path):
    for count in (3, 4):
        np.savez(tmp_path / f"{count}.npz", tokens=np.arange(count, dtype=">i8"), mask=np.ones(count))
    component = bind("mask:n:float32", files=[tmp_path / "3.npz", tmp_path / "4.npz"])
    assert component.kwargs["tokens"].tolist() == [0, 1, 2]
    assert component.examples[0]["mask"].dtype == torch.float32
    assert component.dynamic_axes == {"mask": {0: "n"}}


def test_a_lone_array_takes_the_name_of_its_shape(tmp_path):
    np.save(tmp_path / "x.npy", np.float32([[1, 2]]))
    assert read_inputs(["x:n,2"], [tmp_path / "x.npy"]).examples[0]["x"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    "arrays, shapes, message",
    [
        ({"x": np.array([{}])}, [], "pickled objects"),
        ({"x": np.array(["text"])}, [], "not an array of numbers"),
        ({}, [], "no arrays"),
        ({"image": np.ones(2)}, ["imgae:n"], "Did you mean 'image'"),
        ({"x": np.ones((2, 3))}, ["x:n,4"], r"has shape \[2, 3\], but --input says \[n, 4\]"),
    ],
)
def test_bad_files(tmp_path, arrays, shapes, message):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(UsageError, match=message):
        read_inputs(shapes, [tmp_path / "x.npz"])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 300), st.integers(0, 300), st.binary(max_size=3))
def test_a_damaged_file_is_refused_or_read_right(tmp_path_factory, start, length, junk):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    np.savez(path, x=np.arange(4))
    data = path.read_bytes()
    path.write_bytes(data[:start] + junk + data[start + length :])
    with contextlib.suppress(UsageError):
        assert read_inputs([], [path]).examples[0]["x"].tolist() == [0, 1, 2, 3]
