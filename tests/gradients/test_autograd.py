import copy

import pytest
import torch
from torch import autograd, nn

import exporter
from tests.support.eager import assert_stops, unverified
from tests.support.sizes import assert_right_at

torch.manual_seed(0)
ROWS = (4, 3), (1, 3), (0, 3), (7, 3)
SIGNS = torch.ones(4, 3), -torch.ones(2, 3), torch.ones(0, 3)
field = nn.Sequential(nn.Linear(3, 8), nn.SiLU(), nn.LayerNorm(8), nn.Linear(8, 3))


def energy(x):
    return field(x).square().sum()


@torch.enable_grad()
def slope(function, x, **options):
    x = x.detach().requires_grad_()
    return autograd.grad(function(x).sum(), x, **options)[0]


def test_second_derivative():
    @torch.enable_grad()
    def curvature(x):
        (first,) = autograd.grad(energy(x.requires_grad_()), x, create_graph=True)
        return autograd.grad(first[:, 0].sum(), x)[0]

    assert_right_at(curvature, *ROWS)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: autograd.functional.jacobian(field, x),
        lambda x: autograd.functional.jacobian(lambda y: y[y > 0].sum(), x),
        lambda x: autograd.functional.hessian(energy, x),
        lambda x: autograd.functional.vjp(field, x, x.cos()),
        lambda x: autograd.functional.jvp(field, x, x.cos()),
    ],
    ids=["jacobian", "row by row", "hessian", "vjp", "jvp"],
)
def test_functional(function):
    assert_right_at(function, (4, 3), (1, 3), (5, 3))


def test_what_is_detached_or_made_without_grad_mode_is_constant():
    def mixed(x):
        with torch.no_grad():
            scale = x.exp()
        return x.exp() * scale * x.detach().exp() * x.data

    assert_right_at(lambda x: slope(mixed, x), *ROWS)


def test_function_keeps_its_own_backward():
    class Through(autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.round()

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0]

    assert_right_at(lambda x: slope(Through.apply, x), *ROWS)


def test_gradient_passes_through_a_branch():
    assert_right_at(lambda x: slope(lambda y: y * (y.sin() if y.sum() > 0 else y * y), x), *SIGNS)


def test_write_and_hook_on_one_side_of_a_branch():
    def function(x):
        y = x.sin()
        if x.sum() > 0:
            y.mul_(x)
        z = y.exp()
        if x.sum() < 0:
            z.register_hook(lambda grad: grad[:, :1] * 3 + grad)
        return z

    assert_right_at(lambda x: slope(function, x), *SIGNS)


def test_gradient_in_each_round_of_a_loop():
    def descend(x):
        for _ in range(x.shape[0]):
            x = x - 0.1 * slope(energy, x)
        return x

    assert "Loop" in {node.op_type for node in assert_right_at(descend, *ROWS).proto.graph.node}


def test_gradient_through_a_loop_fixes_its_rounds():
    def product(x):
        total = x[0]
        for row in x:
            total = total * row.cos()
        return total

    with pytest.warns(exporter.ExportWarning, match="n == 4: .* is differentiated.*run a fixed number of rounds"):
        program, x = unverified(lambda x: slope(product, x), torch.randn(4, 3)), torch.randn(4, 3)
    torch.testing.assert_close(program(x), slope(product, x))
    assert_stops(program, torch.randn(5, 3), match="fixed at 4")


class Cam(nn.Module):
    """Leaves it to its caller to turn grad mode on."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(inplace=True), nn.Conv2d(4, 4, 1))
        self.head = nn.Linear(4, 3)
        self.features[2].register_full_backward_hook(self.keep)

    def keep(self, module, of_inputs, of_outputs):
        self.slopes = of_outputs[0]

    def forward(self, x):
        self.head.zero_grad()
        maps = self.features(x)
        self.head(maps.tanh().mean((2, 3))).amax(1).sum().backward()
        return (self.slopes.mean((2, 3), keepdim=True) * maps).sum(1).relu().detach()


def test_backward_with_hooks_is_verified_and_leaves_each_grad_as_it_was():
    model, x = Cam().eval(), torch.randn(2, 2, 6, 6)
    model.head.weight.grad = kept = torch.ones(3, 4)
    model.features[0].bias.grad = torch.ones(4)
    program = exporter.export(model, (x,), dynamic_axes={"x": {0: "batch", 2: "height"}})
    exporter.check(model, program, (x,), derive=False).raise_if_failed()
    assert model.head.weight.grad is kept and bool((kept == 1).all())
    assert model.features[0].bias.grad.tolist() == [1] * 4
    assert model.features[0].weight.grad is None and model.head.bias.grad is None
    other = torch.randn(3, 2, 4, 6)
    torch.testing.assert_close(program(other), model(other))


def test_grad_of_an_input():
    def saliency(x):
        energy(x.requires_grad_()).backward()
        return x.grad

    assert_right_at(saliency, *ROWS)
    field.zero_grad()


def test_input_requires_grad_as_the_example_does():
    def residual(x):
        return autograd.grad(energy(x), x)[0]

    x = torch.randn(5, 3, requires_grad=True)
    program = exporter.export(residual, torch.randn(4, 3, requires_grad=True), dynamic_axes={"x": {0: "n"}})
    torch.testing.assert_close(program(x.detach()), residual(x))


def test_backward_after_a_branch_with_a_hook_on_a_weight():
    weight = torch.ones(3, requires_grad=True)

    def step(x):
        weight.register_hook(lambda grad: grad * 2)
        (x * weight if x.sum() > 0 else (x * weight).sin()).sum().backward()
        return weight.grad

    program = unverified(step, torch.ones(4, 3))
    assert program(torch.ones(2, 3)).tolist() == [4] * 3
    torch.testing.assert_close(program(-torch.ones(1, 3)), step(-torch.ones(1, 3)))


def test_backward_twice_adds_up_once_each():
    def twice(x):
        leaves = [x.requires_grad_()]
        for _ in range(2):
            energy(leaves[0]).backward()
        return leaves[0].grad

    assert_right_at(twice, *ROWS)
    field.zero_grad()


def test_history_is_not_left_in_a_buffer():
    buffer = torch.zeros(3)
    with pytest.raises(exporter.UnsupportedError, match="keep its history"):
        unverified(lambda x: slope(lambda y: buffer.add_(y[0]), x), torch.randn(4, 3))
    assert buffer.grad_fn is None


def test_model_without_gradients_is_traced_once():
    assert unverified(copy.deepcopy(field), torch.randn(4, 3)).ir.retraces == []


def test_gradient_of_any_number_of_scalars():
    @torch.enable_grad()
    def saliency(x):
        weights = torch.tensor([2.0] * len(x))
        return autograd.grad(torch.unbind(x.requires_grad_().sin().sum(1) * weights), x)[0]

    assert_right_at(saliency, (4, 3), (1, 3), (5, 3))


def test_subscripts_that_vary():
    def picked(x):
        y, column = x.sin(), x[0].argmax().item()
        y[len(x) // 2, ..., column] = y[-1, 0] * 3
        return y[..., None, column].sum() + y[len(x) - 1, torch.tensor([0, 0])] * y[None, :, column].sum()

    assert_right_at(lambda x: slope(picked, x), (4, 3), (1, 3), (5, 3), (2, 3))


def test_no_gradient_flows_through_a_deep_copy():
    def product(x):
        twin = copy.deepcopy(x)
        return x * twin * twin.requires_grad

    assert_right_at(lambda x: slope(product, x), *ROWS)
