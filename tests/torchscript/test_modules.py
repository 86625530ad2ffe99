"""Scripted, traced, frozen and loaded modules, by themselves and inside Python models."""

import io

import pytest
import torch
from torch import Tensor, nn

import exporter
from exporter.errors import UnsupportedError, UsageError
from tests.support.ops import check

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated", "ignore::torch.jit.TracerWarning")


def reloaded(module):
    torch.jit.save(module, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(2, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout())
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.LayerNorm(4)])

    def forward(self, x):
        x = nn.functional.interpolate(self.stem(x), scale_factor=2.0).transpose(1, 2)
        for layer in self.layers:
            x = layer(x)
        return x.reshape(x.size(0) * x.size(1), 4)

    @torch.jit.export
    def embed(self, signal: Tensor):
        return self.stem(signal)


def traced(module):
    return torch.jit.trace(module.eval(), torch.ones(2, 2, 5))


FORMS = {
    "scripted": torch.jit.script,
    "traced": traced,
    "scripted file": lambda module: reloaded(torch.jit.script(module)),
    "traced file": lambda module: reloaded(traced(module)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_module_keeps_its_sizes_names_and_mode(form):
    module = FORMS[form](Network())
    was_training, attributes = module.training, vars(module)
    program = check(module, "2, 2, n", infers="4*n, 4")
    assert "layers.1.weight" in {tensor.name for tensor in program.proto.graph.initializer}
    assert any(node.name == "/layers/0/MatMul" for node in program.proto.graph.node)
    assert {node.origin.file for node in program.ir.block.nodes} == {__file__}
    assert module.training == was_training
    assert vars(module) is attributes


def test_a_frozen_module():
    check(torch.jit.freeze(torch.jit.script(Network().eval())), "2, 2, n")


def test_another_method():
    program = exporter.export(torch.jit.script(Network()).embed, torch.ones(2, 2, 5), dynamic_axes={"signal": [0]})
    assert program(torch.ones(3, 2, 5)).shape == (3, 4, 5)


def test_a_module_without_forward_names_its_methods():
    with pytest.raises(UsageError, match="forward__0"):
        exporter.export(reloaded(torch.jit.script(nn.GRU(2, 2))), torch.ones(3, 2))


class Transformer(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
        self.recurrent = nn.LSTM(8, 2, batch_first=True)

    def forward(self, x):
        is_padding = (torch.arange(x.size(1)) % 3 == 1).expand(x.size(0), -1)
        is_later = torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1)
        attended, weights = self.attention(x, x, x, key_padding_mask=is_padding)
        return self.recurrent(self.layer(attended, is_later))[0], weights


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_the_fused_kernels_of_transformer_layers(options):
    program = check(reloaded(torch.jit.script(Transformer(**options).eval())), "b, n, 8")
    assert {node.origin.file for node in program.ir.block.nodes} == {__file__}


def test_weights_can_be_inputs():
    program = exporter.export(torch.jit.script(nn.Linear(2, 3)), torch.ones(2), export_params=False)
    assert [port.name for port in program.inputs] == ["input", "weight", "bias"]
    assert not program.proto.graph.initializer


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.scripted, self.traced = torch.jit.script(Network()), traced(Network())
        self.method, self.listed = self.scripted.embed, [torch.jit.script(nn.Linear(4, 1))]

    def forward(self, x):
        if x.shape[2] > 2:
            return self.scripted(x) + self.traced(x), self.method(x)
        return self.listed[0](self.traced(x)), x


def test_a_python_model_holds_torchscript():
    check(Outer(), "2, 2, n")


class Meter(nn.Module):
    history: list[int]

    def __init__(self):
        super().__init__()
        self.total, self.history = torch.zeros(2), [0]
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.total = self.total + x
        self.calls += 1
        self.history.append(x.size(0))
        return self.total / self.calls


@pytest.mark.parametrize("wrap", [lambda module: module, nn.Sequential])
def test_state_is_found_and_left_as_it_was(wrap):
    meter = reloaded(torch.jit.script(Meter()))
    model = wrap(meter)
    state = [("" if model is meter else "0.") + name for name in ("total", "calls")]
    with pytest.raises(UnsupportedError, match=r"keeps .*total"):
        exporter.export(model, torch.ones(2))
    program = exporter.export(model, torch.ones(2), state=state)
    assert [program(torch.full((2,), x))[0].item() for x in (2.0, 4.0, 9.0)] == [2, 3, 5]
    assert (meter.total.tolist(), meter.calls.item(), meter.history) == ([0, 0], 0, [0])


def test_state_outside_the_model_is_refused():
    model = Outer()
    model.listed = [torch.jit.script(Meter())]
    model.forward = lambda x: model.listed[0](x)
    with pytest.raises(UnsupportedError, match="is not a submodule"):
        exporter.export(model, torch.ones(2))


class Accumulator:
    def __init__(self, start: Tensor):
        self.total = start

    def add(self, x: Tensor):
        self.total = self.total + x


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.linear.register_forward_hook(doubled)

    @torch.jit.ignore
    def in_python(self, x: Tensor) -> Tensor:
        return x * self.linear.bias

    def forward(self, x):
        sums = Accumulator(x)
        with torch.no_grad():
            sums.add(self.linear(x))
        sums.add(torch.jit.wait(torch.jit.fork(torch.tanh, x)))
        return self.in_python(sums.total)


def doubled(module, args: tuple[Tensor], result: Tensor):
    return result * 2


def test_classes_hooks_forks_and_ignored_methods():
    check(torch.jit.script(Mixed()), "n, 4")


def test_a_subclass_of_script_module():
    class Legacy(torch.jit.ScriptModule):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 4)

        @torch.jit.script_method
        def forward(self, x):
            for _ in range(x.size(0)):
                x = self.linear(x)
            return x

    check(Legacy(), "n, 4")


def test_a_frozen_module_that_has_kept_a_submodule():
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16)).eval()
    frozen = torch.jit.freeze(torch.jit.script(model))
    assert "Matches PyTorch" in str(exporter.export(frozen, torch.randn(3, 1, 8)))
    assert not list(frozen.children())
