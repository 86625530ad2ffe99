import dataclasses

import pytest
import torch
from torch.export import Dim

from exporter import ANY_RANK, UsageError
from exporter.model.dynamic_axes import input_shapes
from exporter.model.flat_model import FlatModel, Request
from shape_inference import TensorType

X, Y = torch.ones(2, 3), torch.ones(5)
N = Dim("n", min=1, max=9)


@dataclasses.dataclass
class Both:
    first: torch.Tensor
    second: torch.Tensor


def two(x, y): ...


def starred(*args, **kwargs): ...


def shapes(function, args, axes=None, dims=None, *, kwargs=None, names=None, examples=(), notes=None):
    model = FlatModel(Request(function, args, kwargs, names, None, None, examples))
    found, _ = input_shapes(model, axes, dims, [] if notes is None else notes)
    return " ".join(str(TensorType(torch.bool, shape)).removeprefix("bool") for shape in found)


@pytest.mark.parametrize(
    ("axes", "expected"),
    [
        ({"x": {0: "batch", -1: "length"}}, "[batch, length] [5]"),
        ({"x": [1], "y": (0,)}, "[2, x_dim1] [y_dim0]"),
        ({"x": {0: "past", 1: "new"}, "y": {0: "past + new"}}, "[past, new] [past + new]"),
        ({"x": {0: N}, "output": {0: "n"}}, "[n<=9, 3] [5]"),
    ],
)
def test_dynamic_axes(axes, expected):
    assert shapes(two, (X, Y), axes) == expected


@pytest.mark.parametrize(
    ("function", "args", "dims", "expected"),
    [
        (two, (X, Y), {"x": {0: N}, "y": {0: 2 * N + 1}}, "[n<=9, 3] [2*n + 1<=19]"),
        (two, (X, Y), {"y": [2 * N + 1]}, "[2, 3] [2*n + 1<=19]"),
        (two, (X, Y), (("batch", 3), None), "[batch, 3] [5]"),
        (two, (X, Y), [{0: Dim.AUTO, 1: Dim.STATIC}, {0: Dim.DYNAMIC(max=8)}], "[x_dim0, 3] [y_dim0<=8]"),
        (two, (X, Y), {"x": ANY_RANK}, "[...] [5]"),
        (two, ([X, X], 7), ([None, {1: "k"}], None), "[2, 3] [2, k]"),
        (two, ([X, X], Y), {"x": {0: "batch"}}, "[batch, 3] [batch, 3] [5]"),
        (two, ([X, X], Y), {"x.1": {0: "batch"}}, "[2, 3] [batch, 3] [5]"),
        (two, ({"a": X, "b": Y}, None), {"x": {"b": {0: "k"}}}, "[2, 3] [k]"),
        (two, (Both(X, Y), None), {"x": [{0: "a"}, {0: "b"}]}, "[a, 3] [b]"),
        (starred, (X, Y), ({0: "a"}, {0: "b"}), "[a, 3] [b]"),
        (starred, (X, Y), (({0: "a"}, {0: "b"}),), "[a, 3] [b]"),
        (starred, (X, {"y": Y}), {"args": [{0: "a"}], "kwargs": {"y": {0: "b"}}}, "[a, 3] [b]"),
        (starred, (X,), (("a", None),), "[a, 3]"),
    ],
)
def test_dynamic_shapes(function, args, dims, expected):
    assert shapes(function, args, dims=dims) == expected


def test_a_shapes_collection():
    collection = torch.export.ShapesCollection()
    collection[X] = {0: N}
    assert shapes(two, (X, Y), dims=collection) == "[n<=9, 3] [5]"


def test_a_renamed_input_goes_by_either_name():
    assert shapes(two, (X, Y), {"a": {0: "i"}, "y": {0: "j"}}, names=["a", "b"]) == "[i, 3] [j]"


def test_what_differs_between_examples_is_dynamic():
    examples = [(torch.ones(2, 4), Y), {"y": X, "x": X}]
    assert shapes(two, (X, Y), {"x": {0: "batch"}}, examples=examples) == "[batch, x_dim1] [...]"


def test_one_name_for_two_sizes_gives_two_axes_and_a_note():
    notes = []
    assert shapes(two, (X, Y), {"x": {0: "n"}, "y": {0: "n"}}, notes=notes) == "[n, 3] [n_y_dim0]"
    assert "sizes 2 and 5" in notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": [0]}, "must be a dict"),
        ({"axes": {"x": {2: "n"}}}, "no axis 2"),
        ({"axes": {"x": {"0": "n"}}}, "no axis '0'"),
        ({"axes": {"x": "batch"}}, "must be a dict such as"),
        ({"dims": {"xx": {0: "n"}}}, "Did you mean 'x'"),
        ({"dims": ({0: "n"},)}, "has 1 entries"),
        ({"dims": {"x": ("n",)}}, "has 2 axes"),
        ({"dims": {"x": {0: 4}}}, "declared 4, but is 2"),
        ({"dims": {"x": {0: 1.5}}}, "must have a name or"),
        ({"dims": {"x": {0: Dim("n", min=3)}}}, "has size 2, but is n, from 3"),
        ({"examples": [(X.long(), Y)]}, "takes one dtype"),
        ({"axes": {"x": {0: "a", 1: "b"}, "y": {0: "a + b"}}, "examples": [(X, Y[1:])]}, "which is 5 by the other"),
    ],
)
def test_a_malformed_declaration_is_named(options, message):
    with pytest.raises(UsageError, match=message):
        shapes(two, (X, Y), **options)


def test_a_size_that_an_object_keeps_as_a_number_gets_a_note():
    notes = []
    shapes(two, (Both(Y, 5), 5), {"x.first": [0]}, notes=notes)
    assert [note[:24] for note in notes] == ["`x.second` is fixed at 5"]


def test_a_float_cannot_be_dynamic():
    with pytest.raises(UsageError, match="Pass it as a tensor"):
        shapes(two, (X, 3.0), dims=(None, Dim.DYNAMIC))
