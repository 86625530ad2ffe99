import pytest
import torch
from torch.nn import functional as F

from tests.support.elements import named
from tests.support.ops import check

REDUCTIONS = ["none", "mean", "sum"]
WEIGHT = torch.tensor([0.5, 1.0, 2.0, 0.25])


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_losses_between_two_tensors(reduction):
    def losses(x, y):
        plain = named("mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss", F).values()
        return (
            *(loss(x, y, reduction=reduction) for loss in plain),
            F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), WEIGHT, reduction=reduction),
            F.binary_cross_entropy_with_logits(x, y.sigmoid(), pos_weight=WEIGHT, reduction=reduction),
            F.cross_entropy(x, y.softmax(1), WEIGHT, reduction=reduction, label_smoothing=0.1),
        )

    check(losses, "b, 4", "b, 4")


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_losses_with_labels(reduction):
    def losses(x, labels):
        return (
            F.cross_entropy(x, labels, ignore_index=1, reduction=reduction),
            F.cross_entropy(x, labels, WEIGHT, ignore_index=2, reduction=reduction, label_smoothing=0.2),
            F.nll_loss(x, labels, WEIGHT, reduction=reduction),
        )

    check(losses, "b=2, 4, n=3", (torch.tensor([[0, 1, 2], [3, 3, 1]]), "b, n"))
    check(losses, "4", torch.tensor(3))


@pytest.mark.parametrize(
    "loss, labels, axes",
    [
        (lambda x, y: F.multi_margin_loss(x, y, p=2, weight=WEIGHT), [3, 0], "b"),
        (F.multilabel_margin_loss, [[3, 0, -1, 1], [2, -1, 0, 0]], "b, _"),
    ],
)
def test_margin_losses(loss, labels, axes):
    """Not with derived inputs: for an empty batch PyTorch returns uninitialised memory."""
    labels = torch.tensor(labels)
    check(loss, "b=2, 4", (labels, axes), others=[(torch.randn(1, 4), labels[1:])], derive=False)


@pytest.mark.parametrize("labels", [[[1, 1, 2], [3, 2, 0], [0, 0, 0]], [1, 1, 2, 3, 2]], ids=["padded", "joined"])
def test_ctc_loss(labels):
    def loss(x, labels, frames, lengths):
        return F.ctc_loss(x.log_softmax(2), labels, frames, lengths, reduction="none")

    labels, lengths = torch.tensor(labels), torch.tensor([3, 2, 0])
    other = (torch.randn(9, 3, 4), labels, torch.tensor([3, 9, 1]), lengths)  # the first has no alignment
    check(loss, "t=6, 3, 4", labels, torch.tensor([6, 4, 5]), lengths, others=[other])
