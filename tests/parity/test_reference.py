"""The eager run that a file is held against is PyTorch's own."""

import subprocess
import sys

import pytest
import torch

from exporter.model.flat_model import FlatModel, ModelError, Request
from shape_inference.torch_private import scan


def eager(function, *args):
    model = FlatModel(Request(function, args, None, None, None, None, None))
    return list(model.eager(model.examples[0]).values())


def test_scan_is_pytorchs_own():
    def outer_products(x):
        return scan(lambda total, column: (total + column, column.outer(total[:2])), torch.ones(4), x, dim=-1)

    x = torch.randn(4, 3)
    with torch.compiler.set_stance("force_eager"):
        expected = outer_products(x)  # where the steps' axis goes depends on the release
    torch.testing.assert_close(eager(outer_products, x), list(expected))


def test_what_pytorch_refuses_in_a_cond_is_refused():
    with pytest.raises(ModelError, match="operands"):
        eager(lambda x: torch.cond(x.sum() > 0, lambda t: t, lambda t: t, ("text",)), torch.ones(2))


def test_a_write_inside_a_loop_operator_is_undone():
    rounds = torch.zeros(())

    def halve(x):
        rounds.add_(1)
        return (x / 2,)

    [result] = eager(lambda x: torch.while_loop(lambda t: t.sum() > 1, halve, (x,)), torch.tensor([4.0]))
    assert (result.item(), rounds.item()) == (1, 0)


def test_cond_runs_when_it_is_the_first_to_start_dynamo():
    script = (
        "import torch, exporter\n"
        "exporter.export(lambda x: torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,)), torch.ones(2))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
