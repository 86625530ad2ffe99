"""A write to a tensor reaches the arrays that share its memory, or is refused."""

import numpy as np
import pytest
import torch

import exporter
from tests.support.eager import assert_right, unverified

ROWS = torch.randn(4, 3), torch.randn(2, 3), -torch.ones(1, 3), torch.ones(1, 3)
TABLE = np.ones(3, np.float32)
OVER_TABLE = torch.from_numpy(TABLE)


def array_then_tensor(x):
    array = np.zeros(3, np.float32)
    torch.from_numpy(array)[1:] += x.sum(0)[1:]
    return torch.tensor(array * 2)


def array_written_afterwards(x):
    array = np.zeros(3, np.float32)
    tensor = torch.as_tensor(array)
    tensor += x.sum(0)
    array[0] = 7
    return tensor


def tensor_then_array(x):
    tensor = torch.zeros(3)
    array = tensor[1:].numpy()[:1]
    tensor += x.sum(0)
    return torch.tensor(array * 2)


def written_with_constants(x):
    tensor = torch.zeros(3)
    array = tensor.numpy()
    tensor[0] = 5
    return x * torch.tensor(array)


def there_and_back(x):
    tensor = torch.zeros(3)
    torch.from_numpy(tensor.numpy()).add_(x.sum(0))
    return tensor


def written_on_one_side(x):
    first, second = torch.zeros(3), torch.zeros(3)
    array = first.numpy()
    chosen = first if x.sum() > 0 else second
    chosen += x.sum(0)
    return torch.tensor(array)


def read_in_the_next_round(x):
    array, total = np.ones(3, np.float32), 0
    for row in (x[0], x[-1]):
        total = total + torch.tensor(array)
        torch.from_numpy(array).mul_(row)
    return total


def array_is_not_used_again(x):
    array = TABLE * 2
    tensor = torch.from_numpy(array)
    tensor += x.sum(0)
    return tensor


def name_is_used_again(x):
    table = TABLE * 2
    table = torch.from_numpy(table).mul_(x.sum(0))
    return table + 1


def view_of_a_tensor_over_an_array(x):
    array = np.zeros((2, 3), np.float32)
    row = torch.from_numpy(array)[0].expand(len(x), 3)
    before = x + row
    array += 4
    return before * row


def tensor_over_a_buffer(x):
    buffer = bytearray(3)
    tensor = torch.frombuffer(buffer, dtype=torch.uint8)
    before = x + tensor
    buffer[0] = 4
    return before * tensor


def array_of_a_constant_is_written(x):
    tensor = torch.zeros(3)
    tensor.numpy()[0] = 2
    return x + tensor


def subscripts_that_copy_and_that_do_not(x):
    x = x.clone()
    array, best = x.numpy(), x[:, 0].argmax()
    for position, subscript in enumerate((best, best.numpy(), np.array(0), np.int16(0), best[None])):
        row = array[subscript]
        row += 2**position
    return x


def shape_is_assigned(x):
    x = x.clone()
    array = x.numpy()
    array.shape = -1
    array[1] = 5
    return x


@pytest.mark.parametrize(
    "function",
    [
        view_of_a_tensor_over_an_array,
        tensor_over_a_buffer,
        array_of_a_constant_is_written,
        subscripts_that_copy_and_that_do_not,
        shape_is_assigned,
        array_then_tensor,
        array_written_afterwards,
        tensor_then_array,
        written_with_constants,
        there_and_back,
        written_on_one_side,
        read_in_the_next_round,
        array_is_not_used_again,
        name_is_used_again,
    ],
)
def test_the_write_is_followed(function):
    assert_right(function, *ROWS)


def computed_array(x):
    array = TABLE * 2
    torch.from_numpy(array).add_(x.sum(0))
    return torch.tensor(array)


def two_tensors_over_one_array(x):
    first, second = map(torch.from_numpy, [TABLE * 2] * 2)
    first += x.sum(0)
    return second * 2


def models_own_pair(x):
    OVER_TABLE.copy_(x[0])
    return torch.tensor(TABLE * 2)


def converted_by_numpy(x):
    tensor = torch.zeros(3)
    array = np.asanyarray(tensor)
    tensor += x.sum(0)
    return torch.tensor(array)


def buffer_is_read_afterwards(x):
    buffer = bytearray(3)
    torch.frombuffer(buffer, dtype=torch.uint8).add_(x[0] > 0)
    return x * buffer[0]


@pytest.mark.parametrize(
    "function",
    [computed_array, two_tensors_over_one_array, models_own_pair, converted_by_numpy, buffer_is_read_afterwards],
)
def test_a_write_that_a_plain_array_would_miss_is_refused(function):
    with pytest.raises(exporter.UnsupportedError, match=r"test_shared_memory.py:\d+ writes to a tensor that shares"):
        unverified(function, ROWS[0])
    assert TABLE.tolist() == [1, 1, 1]


@pytest.mark.parametrize("view", [lambda a: np.einsum("ij->ji", a), lambda a: np.diff(a, 0), lambda a: a.reshape(-1)])
def test_a_write_through_a_view_that_only_numpy_has_is_refused(view):
    def forward(x):
        columns = x.numpy()[:, [0, 1]]  # NumPy stores these by columns, and PyTorch by rows
        view(columns)[0] = 1
        return torch.from_numpy(columns)

    with pytest.raises(exporter.UnsupportedError, match="after a write to"):
        unverified(forward, ROWS[0])


@pytest.mark.parametrize("subscript", [lambda x: x[:, 0].argsort(), lambda x: x[:, 0] < 0])
def test_a_tensor_of_one_element_is_an_integer_in_a_subscript(subscript):
    assert_right(lambda x: torch.tensor(x.numpy()[subscript(x)]), *ROWS[:2], ROWS[3])
