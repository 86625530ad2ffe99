import contextlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from exporter.errors import UsageError
from exporter.sources.specs import InputSpec, example_tensors, parse_inputs

fuzz = settings(max_examples=300, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    "text",
    [
        *("x:1,3,224,224", "x:1x3x224x224", "x:1X3X224X224", "x:1*3*224*224", "x:1\u00d73\u00d7224\u00d7224"),
        *("x:[1,3,224,224]", "x:(1, 3, 224, 224)", "x[1,3,224,224]", "x=[1,3,224,224]", "x:1,3,224,224,"),
        *(" x : 1, 3, 224, 224 ", "x:1 3 224 224", "x:1 x 3 x 224 x 224", "x:[1 3 224 224]"),
    ],
)
def test_a_shape_reads_the_same_however_it_is_typed(text):
    assert parse_inputs([text]) == [InputSpec("x", (1, 3, 224, 224), {}, None)]


@pytest.mark.parametrize(
    "text, sizes, axes, dtype",
    [
        ("x:batch,3,height=224", (None, 3, 224), {0: "batch", 2: "height"}, None),
        ("x:-1x3x-1", (None, 3, None), {0: "x_dim0", 2: "x_dim2"}, None),
        ("x:[None, ?]", (None, None), {0: "x_dim0", 1: "x_dim1"}, None),
        ("x:Nx3xHxW", (None, 3, None, None), {0: "N", 2: "H", 3: "W"}, None),
        ("x:['batch', 3]", (None, 3), {0: "batch"}, None),
        ("x:max_len:int64", (None,), {0: "max_len"}, torch.int64),
        ("x:2, n = 5: torch.Long", (2, 5), {1: "n"}, torch.int64),
        ("x:2,n:bool", (2, None), {1: "n"}, torch.bool),
        ("x:[]:fp16", (), {}, torch.float16),
        ("x:0,4", (0, 4), {}, None),
    ],
)
def test_axes_and_dtypes(text, sizes, axes, dtype):
    assert parse_inputs([text]) == [InputSpec("x", sizes, axes, dtype)]


@pytest.mark.parametrize("arguments", [["a:1x2,b:[n]"], ["a:1,2 b:n"], ["a[1,2],b[n]"], ["a:1,2", "b:n"]])
def test_several_inputs(arguments):
    assert parse_inputs(arguments) == [InputSpec("a", (1, 2), {}, None), InputSpec("b", (None,), {0: "n"}, None)]


@pytest.mark.parametrize(
    "text, message",
    [
        ("x", "has no shape"),
        ("input_ids", "has no shape"),
        ("x:1,,3", "'' is not a size"),
        ("x:1,-2", "'-2' is not a size"),
        ("x:1.5,2", "'1.5' is not a size"),
        ("x:[1,2", r"'\[1' is not a size"),
        ("x:n=", "'n=' is not a size"),
        ("x:1,2:flaot", "not a dtype"),
        ("x:1,n:flaot", "not a dtype"),
        ("x:1,2,int64", "after a colon"),
        ("x:2xheightxwidth", "ambiguous"),
        ("x:1 x:2", "twice"),
        ("x:n=2,n=3", "two sizes"),
        ("x:100000,100000", "too large"),
        ("x:0,9999999999,9999999999", "too large"),
        ("x:" + "9" * 5000, "too large"),
        ("x:" + "1," * 17, "limit is 16"),
    ],
)
def test_bad_shapes_are_explained(text, message):
    with pytest.raises(UsageError, match=message):
        example_tensors(parse_inputs([text]))


def test_examples_are_seeded_and_share_axis_sizes():
    specs = parse_inputs(["input_ids:batch,length", "attention_mask:batch,length=5", "image:batch,3,h,w"])
    ids, mask, image = example_tensors(specs)
    assert (ids.shape, ids.dtype) == ((2, 5), torch.int64)
    assert torch.equal(mask, torch.ones(2, 5, dtype=torch.int64))
    assert image.shape == (2, 3, 224, 224)
    assert torch.equal(image, example_tensors(specs)[2])


@fuzz
@given(st.text("x1-0:,=[]() ?nB_.*\u00b2\u0663\n", max_size=16) | st.text(max_size=16))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(UsageError):
        for spec in parse_inputs([text]):
            assert all(size is not None or axis in spec.axes for axis, size in enumerate(spec.sizes))


@fuzz
@given(
    st.lists(st.integers(0, 999) | st.from_regex(r"[a-z][a-z_0-9]{0,7}", fullmatch=True), min_size=2, max_size=6),
    st.sampled_from([",", ", ", " , "]),
    st.sampled_from(["{}", "[{}]", "({})"]),
    st.sampled_from(["", ":int32", ": float"]),
)
def test_shapes_with_commas_round_trip(shape, comma, brackets, dtype):
    [spec] = parse_inputs(["x:" + brackets.format(comma.join(map(str, shape))) + dtype])
    assert [spec.axes.get(axis, size) for axis, size in enumerate(spec.sizes)] == shape
