import pytest
import torch

from exporter.parity.values import FACTORS, derive


def derived(example, shape, values):
    return derive(example, shape, values, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("values", FACTORS)
@pytest.mark.parametrize("example", [torch.tensor([[7, 3, 9]]), torch.tensor([[0.0, -torch.inf, 0.0]])])
def test_ids_and_masks_keep_their_values(example, values):
    assert set(derived(example, (2, 5), values).flatten().tolist()) == set(example.flatten().tolist())


@pytest.mark.parametrize("values", FACTORS)
@pytest.mark.parametrize("example", [torch.tensor([0, 2, 5]), torch.tensor([-0.5, 0.1, 2.5])])
def test_sorted_stays_sorted(example, values):
    assert (derived(example, (7,), values).diff() >= 0).all()


def test_tiled_floats_do_not_tie_and_stay_in_range():
    tensor = derived(torch.tensor([0.9, 0.2]), (10,), "close")
    assert len(tensor.unique()) == 10
    assert 0 < tensor.min() < tensor.max() <= 0.9


def test_placeholders_get_real_values():
    assert len(derived(torch.zeros(2, 3), (2, 3), "mirrored").unique()) == 6
    assert derived(torch.ones(2, 3).long(), (2, 3), "mirrored").tolist() == [[1, 1, 1], [1, 1, 0]]


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint16, torch.int32, torch.bfloat16, torch.float8_e5m2, torch.complex64]
)
@pytest.mark.parametrize(("old", "new"), [((0, 2), (3, 2)), ((3, 2), (0, 2)), ((), (2,)), ((2, 3), ()), ((), ())])
def test_any_dtype_and_shape(dtype, old, new):
    tensor = derived(torch.arange(torch.Size(old).numel()).view(old).to(dtype), new, "mirrored")
    assert (tensor.shape, tensor.dtype) == (new, dtype)
