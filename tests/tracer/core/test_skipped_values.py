import logging

import pytest
import torch

import exporter
from tests.support.eager import unverified

LARGE = torch.ones(300, 300)


def repeats(x):
    return (x @ x / 300) @ x


def test_a_printed_tensor_has_its_real_values(capsys):
    def forward(x):
        print(repeats(x))
        return x + 1

    unverified(forward, LARGE)
    assert set(capsys.readouterr().out.split("tensor")[1:]) == {str(repeats(LARGE)).removeprefix("tensor") + "\n"}


def test_a_tensor_that_escapes_the_export_never_reads_as_zeros():
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logging.getLogger("escape").addHandler(handler)
    logging.getLogger("escape").propagate = False

    def forward(x):
        logging.getLogger("escape").error("activations", extra={"tensor": repeats(x)})
        return x + 1

    unverified(forward, LARGE)
    with pytest.raises(exporter.ExportError, match="did not compute"):
        records[-1].tensor.sum()
