import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support.sizes import assert_right_at

torch.manual_seed(0)
SEQUENCES = (2, 4, 3), (1, 1, 3), (0, 2, 3), (3, 0, 3), (3, 5, 3)
IMAGES = (2, 4, 8, 6), (1, 4, 5, 9), (0, 4, 6, 6)


def gradient_of(function):
    def gradient(x):
        with torch.enable_grad():
            y = function(x.requires_grad_())
            return torch.autograd.grad(y, x, y.detach().cos())[0]

    return gradient


def written(x):
    y = torch.zeros_like(x)
    y[:, 1:] = x[:, :-1].sin()
    y[..., 0] += x[..., 1]
    y[..., 2][:1] = x[:1, :, 0]
    y[y > 0.5] = 0
    return y


def written_through_a_reshape(x):
    y = x.sin()
    y.transpose(0, 1).reshape(-1).mul_(2)
    return y


ON_SEQUENCES = {
    "activations": lambda x: F.gelu(x) + F.silu(x) + x.relu() * x.tanh() + x.sigmoid() + F.softplus(x),
    "norms": lambda x: F.layer_norm(x, (3,)) + F.normalize(x, dim=-1) + x.softmax(1),
    "products": lambda x: (x @ x.mT) @ x + torch.einsum("bij,bkj,bkl->bil", x, x, x.sin()),
    "reshapes": lambda x: x.transpose(1, 2).flatten(1).sin().transpose(0, 1).contiguous().view(-1),
    "parts": lambda x: torch.cat([torch.stack(x.unbind(-1)[::-1], -1), x[:, 1:]], 1),
    "mask": lambda x: x[x > 0],
    "selection": lambda x: x.masked_select(x[..., :1] > 0),
    "distances": lambda x: torch.cdist(x, x + 1),
    "broadcast": lambda x: x - x.mean(1, keepdim=True) * x[:1],
    "encoder": nn.TransformerEncoderLayer(3, 1, 8, batch_first=True).eval(),
    "windows": lambda x: F.softshrink(x.unfold(2, 2, 1)) + F.hardshrink(x[..., 1:, None]),
    "bilinear": lambda x: F.bilinear(x, x.sin(), torch.arange(18.0).view(2, 3, 3) / 9),
    "writes": written,
    "choices": lambda x: x.take_along_dim(x.argsort(2)[..., :2], 2),
    "scattered": lambda x: x.masked_scatter(x > 0, x.sin()),
    "running products": lambda x: x.cumprod(1) + x.masked_fill(x > 0.3, 0).cumprod(-2) + (x - x.relu()).cumprod(0),
}
ON_IMAGES = {
    "convolutions": nn.Sequential(nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.ConvTranspose2d(6, 2, 3, 2, 1, 1)),
    "norms": nn.Sequential(nn.BatchNorm2d(4), nn.GroupNorm(2, 4)).eval(),
    "pools": nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.AdaptiveAvgPool2d(3)),
    "pool of rows": lambda x: F.max_pool1d(x[:, 0], 3, 2, 1) * F.max_pool1d(x[:, 1], 2, ceil_mode=True),
    "resizes": nn.Sequential(nn.Upsample(scale_factor=1.5), nn.Upsample((5, 7), mode="bilinear")),
    "pads": nn.Sequential(nn.ReflectionPad2d(2), nn.ReplicationPad2d((1, 0, 2, 3))),
    "samples": lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False),
    "affine grid": lambda x: F.affine_grid(x[:, 0, :2, :3], (len(x), 1, x.shape[2], 3), False) if len(x) else x,
    "spectra": lambda x: torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho")[..., :3] * 1j, x.shape[2:]) if len(x) else x,
    "reflected samples": lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), "bilinear", "reflection", True),
}


@pytest.mark.parametrize("name", ON_SEQUENCES)
def test_gradient_at_every_size_without_a_branch(name):
    program = assert_right_at(gradient_of(ON_SEQUENCES[name]), *SEQUENCES)
    assert "If" not in {node.op_type for node in program.proto.graph.node}


@pytest.mark.parametrize("name", ON_IMAGES)
def test_gradient_of_images(name):
    assert_right_at(gradient_of(ON_IMAGES[name]), *IMAGES)


@pytest.mark.parametrize(
    "layer", [nn.Conv2d(4, 6, (3, 2), 2, 1, (1, 2), groups=2), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.GroupNorm(2, 4)]
)
def test_gradient_of_weights(layer):
    @torch.enable_grad()
    def gradients(x):
        return torch.autograd.grad(layer(x).sin().sum(), [layer.weight, layer.bias])

    assert_right_at(gradients, *IMAGES[:2])


@pytest.mark.parametrize("layer", [nn.GRU(3, 4), nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2)])
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layer_takes_any_batch(layer):
    assert_right_at(gradient_of(lambda x: layer(x)[0]), (2, 2, 3), (2, 1, 3), (2, 0, 3))


@pytest.mark.parametrize("function", [torch.det, torch.logdet, lambda a: torch.linalg.solve(a, a.sin())])
def test_gradient_through_a_factorisation(function):
    assert_right_at(gradient_of(lambda x: function(x / 4 + torch.eye(3))), (2, 3, 3), (1, 3, 3), (3, 3, 3))


def test_gradient_through_short_time_transforms():
    def filtered(x):
        window = torch.hann_window(8)
        spectrum = torch.stft(x, 8, window=window, return_complex=True)
        return torch.istft(spectrum * spectrum.abs(), 8, window=window)

    assert_right_at(gradient_of(filtered), (2, 20), (1, 31), (3, 12), tolerance=1e-3)


def test_write_through_what_is_a_view_for_some_sizes():
    assert_right_at(gradient_of(written_through_a_reshape), (2, 3), (1, 3), (4, 3))


@pytest.mark.parametrize("example", [(1, 3), (4, 3)])
def test_size_that_is_broadcast_for_some_inputs(example):
    rows = torch.randn(4, 3)
    assert_right_at(gradient_of(lambda x: x * rows), example, (1, 3), (4, 3))


WITH_ZEROS = torch.tensor([[2.0, 0, 3, 0, 5], [0, 2, 3, 4, 5], [1, 2, 3, 4, 0], [0, 0, 0, 1, 2]])


def test_gradient_of_a_running_product_at_zeros():
    assert_right_at(gradient_of(lambda x: x.cumprod(1)), (2, 3), WITH_ZEROS, (3, 1))


@pytest.mark.filterwarnings("ignore::exporter.errors.ExportWarning")
def test_second_derivative_of_a_running_product_at_zeros():
    def slope(x):
        return torch.autograd.grad(x.cumprod(1).sum(), x, create_graph=True)[0]

    assert_right_at(gradient_of(slope), WITH_ZEROS, WITH_ZEROS.flip(1))


@pytest.mark.parametrize(
    "quantise",
    [
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 2, -8, 7),
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.001, 0, -999, 999),
        lambda x: torch.fake_quantize_per_channel_affine(
            x, torch.tensor([0.1, 0.3]), torch.tensor([9, 3]).int(), 1, 0, 15
        ),
    ],
)
def test_gradient_goes_straight_through_a_fake_quantiser_within_its_range(quantise):
    assert_right_at(gradient_of(lambda x: quantise(x) * x), (3, 2), (20, 2))


@pytest.mark.filterwarnings("ignore:torch.asarray")
def test_gradient_through_asarray():
    assert_right_at(gradient_of(lambda x: x * torch.asarray(x, copy=True)), (3, 2), (5, 2))
