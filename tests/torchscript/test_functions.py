"""Scripted and traced functions: their branches, loops, containers and numbers."""

import inspect
from typing import NamedTuple

import pytest
import torch
from torch import Tensor

import exporter
from exporter.errors import ExportError, UnsupportedError
from exporter.ir import Control
from exporter.torchscript import codegen
from tests.support.ops import check, count

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated", "ignore::torch.jit.TracerWarning")


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def early_return(x: Tensor):
    if x.size(0) > 2:
        if bool(x.sum() > 0):
            return x.relu()
        x = x * 2
    return x - 1


def running_sum(x: Tensor):
    total, totals = torch.zeros(4), [torch.ones(4)]
    for row in x:
        total = total * 0.5 + row
        totals.append(total)
    return torch.stack(totals)


def break_and_continue(x: Tensor):
    total = torch.zeros(4)
    for i in range(x.size(0)):
        if i % 3 == 1:
            continue
        if bool(total.abs().sum() > 5):
            break
        total += x[i]
    return total


def return_from_loop(x: Tensor):
    for i in range(1, x.size(0), 2):
        if bool(x[i].sum() > 0):
            return x[i], i
    return x.sum(0), -1


def halving(x: Tensor):
    steps, is_odd = 0, False
    while bool(x.abs().sum() > 1):
        x, steps, is_odd = x / 2, steps + 1, not is_odd
    return -x if is_odd else x, steps


@pytest.mark.parametrize(
    ("function", "control"),
    [
        (early_return, Control.IF),
        (running_sum, Control.LOOP),
        (break_and_continue, Control.LOOP),
        (return_from_loop, Control.LOOP),
        (halving, Control.LOOP),
    ],
)
def test_branches_and_loops_become_graph(function, control):
    others = [(torch.ones(9, 4),), (-torch.ones(9, 4),)]
    assert count(check(torch.jit.script(function), "n, 4", others=others), control)


def size_arithmetic(x: Tensor):
    n = x.size(0)
    numbers = [n // 2, (-n) // 2, (n - 5) % 3, min(n, 3), max([n, 2]), abs(2 - n), int(n / 2), len(x), x.numel()]
    return torch.tensor(numbers), torch.tensor([n / 2, n**2, round(n / 2), float(n > 2), float(not n > 1)])


def containers(x: Tensor):
    named = {"first": x, "second": x + 1}
    named["third"] = torch.cat(list(named.values()))
    parts = list(x.chunk(2, 1))
    parts.insert(0, parts.pop())
    sizes = list(x.shape)
    sizes[-1] = 2
    return named, torch.cat(parts[::-1] + [x], 1), torch.ones(sizes + [1], dtype=x.dtype, device=x.device)


def varying_list(x: Tensor):
    rows = x.unbind()
    return torch.stack(rows + [torch.ones(4)]), len(rows)


def conversions(x: Tensor):
    whole = x.to(torch.int32)
    empty: list[int] = []
    return whole.to(x.dtype), x.to(dtype=torch.float64), torch.tensor(empty), x.T, x[:, 1::2][..., None]


class Pair(NamedTuple):
    values: Tensor
    rest: tuple[int, Tensor]


def named_result(x: Tensor):
    return Pair(x + 1, (x.size(0), x))


@pytest.mark.parametrize("function", [size_arithmetic, containers, varying_list, conversions, named_result])
def test_numbers_and_containers_follow_torchscript(function):
    check(torch.jit.script(function), "n, 4")


def test_parameters_and_fields_name_the_ports():
    program = exporter.export(torch.jit.script(named_result), torch.ones(2))
    assert [port.name for port in program.inputs + program.outputs] == ["x", "values", "rest.0", "rest.1"]


def test_a_python_model_calls_a_scripted_function_with_sizes_and_keywords():
    @torch.jit.script
    def scaled(x: Tensor, sizes: list[int], by: float = 2.0, shift: Tensor | None = None):
        sizes.append(1)
        return x.reshape(sizes) * by if shift is None else x + shift

    def model(x):
        sizes = [x.shape[0] * 2, 2]
        return scaled(x, sizes), scaled(x, x.shape, by=x.shape[0]), scaled(x, sizes, shift=x), len(sizes)

    check(model, "n, 4")


def test_a_trace_keeps_its_sizes_symbolic():
    def fold(x):
        return (x * 0.5).view(x.size(0) * 4 // 2, x.size(1) - 2) + torch.arange(x.size(1) // 2)

    check(torch.jit.trace(fold, torch.ones(3, 4)), "n, 4", infers="2*n, 2")


def test_a_traced_number_promotes_as_a_number():
    program = check(torch.jit.trace(lambda x: x * 0.5, torch.ones(3, dtype=torch.int64)), "n:int64")
    assert program.outputs[0].dtype == torch.float32


def guarded(x: Tensor):
    if x.size(0) > 100:
        raise ValueError("{} rows are too many".format(x.size(0)))  # noqa: UP032
    return x.sin()


def test_a_raise_is_a_precondition_at_its_own_line():
    program = check(torch.jit.script(guarded), "n")
    (condition,) = program.ir.conditions
    assert (condition.outcome, condition.origin[1:]) == ("precondition", (__file__, line_of(guarded, "if x.size")))
    assert program.ir.block.nodes[-1].origin.line == line_of(guarded, "sin")
    with pytest.raises(ExportError, match=f"ValueError at .*:{line_of(guarded, 'raise')}: 101 rows are too many"):
        exporter.export(torch.jit.script(guarded), torch.ones(101), dynamic_axes={"x": [0]})


def saving(x: Tensor, path: str):
    if x.size(0) > 5:
        torch.save(x, path)
    return x + 1


def test_an_operator_with_an_effect_never_runs(tmp_path):
    path = tmp_path / "saved"
    with pytest.raises(UnsupportedError, match=f"aten::save at test_functions.py:{line_of(saving, 'torch.save')}"):
        exporter.export(torch.jit.script(saving), (torch.ones(6), str(path)))
    assert not path.exists()


def test_no_text_of_the_model_is_compiled(monkeypatch):
    sources = []

    def noting(source, *rest):
        sources.append(source)
        return compile(source, *rest)

    monkeypatch.setattr(codegen, "compile", noting, raising=False)

    def lookup(conspicuous: Tensor):
        return {"conspicuous'\n)": conspicuous + 1}["conspicuous'\n)"]

    check(torch.jit.script(lookup), "n")
    assert sources
    assert not any("conspicuous" in source for source in sources)


def test_the_process_is_left_as_it_was():
    before = vars(torch.jit.ScriptFunction)["__call__"], vars(torch.ScriptMethod)["__call__"]
    with pytest.raises(ExportError):
        exporter.export(torch.jit.script(guarded), torch.ones(101))
    assert before == (vars(torch.jit.ScriptFunction)["__call__"], vars(torch.ScriptMethod)["__call__"])


def test_an_operator_on_numbers_with_two_results():
    def quotient_and_rest(x: Tensor):
        quotient, rest = divmod(-x.size(0), 3)
        return x * quotient + rest

    check(torch.jit.script(quotient_and_rest), "n, 4")
