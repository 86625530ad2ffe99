import json
import shlex
from typing import NamedTuple

import pytest

from exporter.cli import main
from tests.support.workspace import working_in

NETWORKS = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, slope=0.1):
        super().__init__()
        self.first = nn.Linear(64, 96)
        self.act = nn.LeakyReLU(slope)
        self.last = nn.Linear(96, 32)

    def forward(self, x):
        print("chatter")
        hidden = self.first(x)
        hidden = self.act(hidden)  # <script>alert(1)</script>
        return self.last(hidden)


class Pinned(nn.Module):
    def forward(self, x):
        return x + str(x.shape[0]).count("2")


class Unsupported(nn.Module):
    def forward(self, x):
        return torch.from_dlpack(x.__dlpack__())


class Interrupted(nn.Module):
    def forward(self, x):
        raise KeyboardInterrupt


class Outliers(nn.Module):
    # Huge weights that meet only zeros, and beside which the others round to nothing.

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(64, 64)
        self.layer.weight.data[:, ::32] = 300

    def forward(self, x):
        return self.layer(x * (torch.arange(64) % 32 != 0))
"""


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, capsys):
    """Runs a command line in a folder that holds `nets.py`."""
    (tmp_path / "nets.py").write_text(NETWORKS)

    def run(line):
        try:
            status = main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return Run(status, *capsys.readouterr())

    with working_in(tmp_path):
        yield run
