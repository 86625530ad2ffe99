import numpy as np
import pytest
import torch

from tests.support.eager import assert_stops, unverified
from tests.support.sizes import assert_right_at

IMAGES = (4, 5), (1, 1), (0, 3), (6, 2)


def test_arrays_from_sizes():
    def model(x):
        height, width = x.shape
        arrays = (
            *np.meshgrid(np.arange(height), np.linspace(-1, 1, width)),
            np.arange(0.5, height, 0.75, dtype=np.float32),
            np.arange(width, 0, -2),
            np.eye(height, width, 1),
            np.indices(x.shape),
            np.array([1.0, 2.0]) / width,
            np.ceil(np.array(x.shape) / 2).astype(int),
            np.tile([1, 2], (height, 1)),
        )
        return [torch.from_numpy(each) for each in arrays]

    assert assert_right_at(model, *IMAGES).ir.conditions == []


def test_array_of_sizes_decides_and_gives_sizes():
    def model(x):
        sizes = np.array(x.shape)
        if (sizes > 1000).any():
            raise ValueError("too large")
        return x.new_ones(int(sizes[0]) + 1, sizes.max())

    assert_right_at(model, *IMAGES)


@pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")
def test_sizes_are_pinned_for_what_cannot_be_followed():
    def model(x):
        return x + torch.from_numpy(np.unwrap(np.arange(x.shape[0]) * 4.0))

    program, x = unverified(model, torch.randn(4)), torch.randn(4)
    torch.testing.assert_close(program(x), model(x))
    assert_stops(program, torch.randn(5), match="fixed at 4")


def test_windows_from_lists_whose_length_varies():
    def model(x):
        starts = [[min(start, size - 1) for start in range(0, size, 2)] for size in x.shape]
        corners = np.asarray([each.flatten() for each in np.meshgrid(*starts, indexing="ij")]).T
        return torch.stack([x[top : top + 2, left : left + 2].sum() for top, left in corners])

    assert_right_at(model, (4, 5), (1, 1), (6, 2))


def test_arrays_are_looped_over_and_collected():
    def model(x):
        rows = [x.numpy().sum(0)]
        for i, row in enumerate(x.numpy()):
            rows.append(rows[-1] * 0.5 + row * np.float32(2) + i)
        return torch.from_numpy(np.stack(rows)), torch.from_numpy(np.cumsum([0.5 * i for i in range(len(x) + 1)]))

    assert_right_at(model, (4, 5), (0, 5), (1, 5), (7, 5))
