"""Comparisons in which every element counts by itself, however small it is beside the others."""

import math
import warnings

import pytest
import torch

import exporter

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
_RELATIVE = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def awkward(dtype):
    """Zeros, ones, halves, extremes and their neighbours."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        sizes = [0, 1e-7, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7.25, 17, 40, math.inf]
        return torch.tensor([*sizes, *(-size for size in sizes[1:]), math.nan], dtype=dtype)
    info = torch.iinfo(dtype)
    return torch.tensor([0, 1, 2, 3, 7, 100, -1, -2, -7, info.min + 1, info.max, info.max - 2]).to(dtype)


def pairs(dtype):
    values = awkward(dtype)
    return values[:, None], values


def named(text, *namespaces):
    """The functions of these names, each from the first namespace that has it."""
    homes = namespaces or (torch, torch.nn.functional, torch.special)
    return {name: next(getattr(home, name) for home in homes if hasattr(home, name)) for name in text.split()}


def same_elements(functions, *inputs, rtol=None, atol=0.0, **options):
    """Export all the functions that PyTorch has for these inputs as one model, and compare each element."""
    wanted = {}
    for name, function in functions.items():
        try:
            wanted[name] = function(*inputs)
        except (RuntimeError, TypeError):
            continue
    assert wanted
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", exporter.ExportWarning)
        program = exporter.export(lambda *xs: {n: functions[n](*xs) for n in wanted}, inputs, verify=False, **options)
    got, faults = program(*inputs), []
    for name, want in wanted.items():
        dtype = (want if isinstance(want, torch.Tensor) else want[0]).dtype
        tolerance = {"rtol": rtol or _RELATIVE[dtype], "atol": atol} if dtype.is_floating_point else {}
        try:
            torch.testing.assert_close(got[name], want, equal_nan=True, **tolerance)
        except AssertionError as error:
            faults.append(f"{name}: {' '.join(str(error).split())}")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    return program


def operators(program):
    return [node.op_type for node in program.proto.graph.node]
