import copy

import pytest
import torch
from torch import nn

import exporter


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total += x
        return self.total * 2


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = (torch.zeros(3), torch.ones(3))
        self.calls = 0
        self.level = nn.Parameter(torch.ones(()), requires_grad=False)

    def forward(self, x):
        self.hidden = (self.hidden[1] + x, self.hidden[0] * 0.5)
        self.calls += 1
        self.level.mul_(0.9)
        return self.hidden[0] * self.calls * self.level


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.history = torch.zeros(0)

    def forward(self, x):
        self.history = torch.cat([self.history, x])
        return self.history.sum()


@pytest.mark.parametrize(
    ("model", "options", "outputs"),
    [
        (nn.Sequential(Total()), {"state": ["0.total"]}, ["0.total_next"]),
        (
            Recurrent(),
            {"state": ["hidden", "calls", "level"]},
            ["hidden.0_next", "hidden.1_next", "calls_next", "level_next"],
        ),
        (Growing(), {"state": "history", "dynamic_axes": {"history": {0: "seen"}}}, ["history_next"]),
    ],
)
def test_a_stream_continues_as_in_pytorch(model, options, outputs):
    stream, fresh = torch.arange(12.0).view(4, 3), copy.deepcopy(model)
    program = exporter.export(model, stream[0], **options)
    assert [port.name for port in program.outputs[1:]] == outputs
    expected = [fresh(x) for x in stream]
    torch.testing.assert_close([model(x) for x in stream], expected)
    for _ in range(2):
        torch.testing.assert_close([program(x) for x in stream], expected)
        program.reset()


def test_undeclared_state_is_an_error_that_names_it():
    with pytest.raises(exporter.ExportError, match=r"state=\[.total.\]"):
        exporter.export(Total(), torch.ones(3))


def test_state_must_exist_and_hold_a_value():
    model = Total()
    with pytest.raises(exporter.UsageError, match="Did you mean 'total'"):
        exporter.export(model, torch.ones(3), state=["totl"])
    model.total = None
    with pytest.raises(exporter.UsageError, match="holds no tensor yet"):
        exporter.export(model, torch.ones(3), state=["total"])
