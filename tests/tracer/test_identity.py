"""Python's `is`, where the tracer has made two proxies of what may be one object."""

import io

import pytest
import torch

import exporter
from tests.support.eager import assert_right


def chosen(x):
    return x if x.sum() > 0 else x + 1


def kept_rows(x):
    return [row * 2 for row in x]


def merged_is_its_source(x):
    t = x if x.sum() > 0 else x + 1
    return t * (2 if t is x else 3)


def in_a_chain(x):
    t = x if x.sum() > 0 else x + 1
    return t * (2 if t is x is x else 3)


def by_id(x):
    t = chosen(x)
    return t * (2 if id(t) == id(x) else 3)


def in_a_set(x):
    t = chosen(x)
    return t * len({t, x})


def merged_tuple(x):
    pair = (x, x * 2)
    t = pair if x.sum() > 0 else (x + 1, x)
    return t[0] * (2 if t is pair else 3)


def attribute_of_merged(x):
    y = x * 2
    t = chosen(y)
    t.scale = 5
    return y * getattr(y, "scale", 1)


def merged_gets_an_axis(x):
    y = x * 2
    chosen(y).unsqueeze_(0)
    return y.flatten() * y.dim()


def gradient_by_merged(x):
    y = x * 2
    t = chosen(y).requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad((t * t + y.sin()).sum(), t)[0]


def flag_of_merged(x):
    y = x * 2
    chosen(y).requires_grad_()
    return y.detach() * (2 if y.requires_grad else 3)


def after_a_loop(x):
    t = x
    for _ in range(x.shape[0] - 1):
        t = t + 1
    return t * (2 if t is x else 3)


def item_is_itself(x):
    rows = kept_rows(x)
    return x * (2 if rows[0] is rows[-1] else 3)


def tuple_item_is_itself(x):
    pairs = [(row, row + 1) for row in x]
    return x * (2 if pairs[0] is pairs[-1] else 3)


def item_gets_an_axis(x):
    rows = kept_rows(x)
    rows[0].unsqueeze_(0)
    return x * rows[-1].dim()


def item_gets_other_data(x):
    rows = kept_rows(x)
    rows[0].data = torch.ones(2)
    return torch.stack(rows)


def attribute_of_item(x):
    rows = kept_rows(x)
    rows[0].scale = 5
    return x * getattr(rows[-1], "scale", 1)


def flag_of_item(x):
    rows = kept_rows(x)
    rows[0].requires_grad_()
    return x * (2 if rows[-1].requires_grad else 3)


def piece_is_itself(x):
    rows = x.unbind()
    return x * (2 if rows[0] is rows[-1] else 3)


def whole_gets_an_axis(x):
    y = x * 2
    rows = y.unbind()
    y.unsqueeze_(0)
    return rows[-1].sum() * x


def row_of_numbers_is_itself(x):
    rows = x.tolist()
    return x * (2 if rows[0] is rows[-1] else 3)


def contiguous_is_itself(x):
    y = x.t()
    return x * (2 if y.contiguous() is y else 3)


def printed_to_a_buffer(x):
    buffer = io.StringIO()
    print(x.shape[0], file=buffer)
    return x * int(buffer.getvalue())


INPUTS = [torch.full((rows, 2), value) for rows in (3, 1) for value in (1.0, -2.0)]


@pytest.mark.filterwarnings("ignore::exporter.ExportWarning")
@pytest.mark.parametrize("example", [0, 1, 2])
@pytest.mark.parametrize(
    "function",
    [
        *(merged_is_its_source, in_a_chain, by_id, in_a_set, merged_tuple, attribute_of_merged, merged_gets_an_axis),
        *(gradient_by_merged, flag_of_merged, after_a_loop, item_is_itself, tuple_item_is_itself, item_gets_an_axis),
        *(item_gets_other_data, attribute_of_item, flag_of_item, piece_is_itself, whole_gets_an_axis),
        *(row_of_numbers_is_itself, contiguous_is_itself, printed_to_a_buffer),
    ],
)
def test_the_file_gives_the_eager_answer_or_stops(function, example):
    program = assert_right(function, INPUTS[example])
    for x in INPUTS:
        try:
            result = program(x)
        except exporter.ExportError as error:
            assert "assumes" in str(error) or "is fixed at" in str(error)
        else:
            torch.testing.assert_close(result, function(x.clone()))


def test_a_merged_tensor_that_is_only_differentiated_needs_no_check():
    def slope(x):
        t = chosen(x * 2).requires_grad_()
        with torch.enable_grad():
            return torch.autograd.grad((t * t).sum(), t)[0]

    assert_right(slope, *INPUTS)


def test_tensors_that_cannot_be_one_are_told_apart_without_a_check():
    def unrelated(x):
        t, other = chosen(x * 2), chosen(x * 3)
        return t * (2 if t is other else 3)

    assert_right(unrelated, *INPUTS)
