import pytest
import torch
from torch import tensor

from exporter.shrink.loss import loss_of


@pytest.mark.parametrize(
    "name, want, got, share",
    [
        ("logits", [[1.0, 2.0]], [[51.0, 52.0]], 0),
        ("logits", [[-100.0, -120.0]], [[-120.0, -100.0]], 1),
        ("logits", [[2.0]], [[1.0]], 0.5),
        ("scores", [3.0, 4.0, -1e9, -torch.inf], [3.0, 3.0, -1e9, -torch.inf], 0.2),
        ("labels", [1, 2, 3, 4], [1, 2, 3, 400], 0.25),
    ],
)
def test_the_measure_fits_the_output(name, want, got, share):
    assert loss_of(name, [(tensor(want), tensor(got))]).share == pytest.approx(share, abs=1e-6)
