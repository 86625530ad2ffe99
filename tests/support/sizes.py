"""An unverified export whose axes vary wherever the given shapes differ, against the eager function at each."""

import torch

import exporter


def assert_right_at(function, *shapes, tolerance=1e-4):
    """The first shape is the example's. A tensor may stand in place of a shape."""
    torch.manual_seed(0)
    inputs = [shape if torch.is_tensor(shape) else torch.randn(shape) for shape in shapes]
    axes = {axis: f"n{axis}" for axis in range(inputs[0].dim()) if len({x.shape[axis] for x in inputs}) > 1}
    program = exporter.export(function, (inputs[0].clone(),), input_names=["x"], dynamic_axes={"x": axes}, verify=False)
    for x in inputs:
        torch.testing.assert_close(program(x), function(x.clone()), equal_nan=True, rtol=tolerance, atol=tolerance)
    return program
