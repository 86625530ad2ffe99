"""An unverified export against the eager function, so that only the tracer can get it right."""

import pytest
import torch

import exporter


def unverified(function, *example):
    """The first axis of the first input is dynamic."""
    return exporter.export(function, example, input_names=["x"], dynamic_axes={"x": {0: "n"}}, verify=False)


def assert_right(function, example, *others):
    """Each is a tensor or a tuple of them. The file gives the eager result for all."""
    calls = [each if isinstance(each, tuple) else (each,) for each in (example, *others)]
    program = unverified(function, *calls[0])
    for inputs in calls:
        torch.testing.assert_close(program(*inputs), function(*(x.clone() for x in inputs)), equal_nan=True)
    return program


def assert_stops(program, *inputs, match="assumes"):
    with pytest.raises(exporter.ExportError, match=match):
        program(*inputs)
