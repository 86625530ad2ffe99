"""Under a handler that would catch it, looks for an error of an operator whose requirements are not written down.

The call is tried at other sizes and values. A runtime might not fail where PyTorch does, so the file has to.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Arg, Value, leaves
from exporter.ir.operators import invoke, signature
from exporter.ir.resize import crop_and_tile
from exporter.tracer.core.context import Context
from exporter.tracer.dispatch.calls import Call
from shape_inference import Expr, Symbol, algebra, evaluate, symbols

_SMALL = (-1, 0, 1, 2, 3)
_LARGE = 2**17
"""No dtype of 16 bits holds it."""
_FILLS = (-1, 0, 2**20)
Change = Callable[[torch.Tensor], torch.Tensor]


def rule_out(ctx: Context, call: Call, errors: tuple[type[Exception], ...]) -> None:
    """Checks that the sizes are not ones for which the call raises what the model catches."""

    def is_caught_at(numbers: Mapping[Symbol, float], change: Change = torch.clone) -> bool:
        error = _error_at(ctx, call, numbers, change)
        if isinstance(error, torch.linalg.LinAlgError):  # the decompositions raise these themselves
            return False
        return isinstance(error, errors) and ctx.catching.is_caught(type(error))

    if is_caught_at({}):
        return  # the call itself is about to fail
    why = f"the model would catch an error of {call.op}"
    scalars = (arg for kind, arg in zip(signature(call.op).types, call.ir_args) if kind == "number")
    may_overflow = {symbol for arg in scalars if isinstance(arg, Expr) for symbol in symbols(arg)}
    may_overflow -= {symbol for arg in call.ir_args if not isinstance(arg, Expr) for symbol in _integers_in(arg)}
    for symbol in _integers_in(call.ir_args):
        now = ctx.recorder.number(symbol)
        possible = [n for n in (*_SMALL, now + 1) if ctx.recorder.facts.settle(algebra.eq(symbol, n)) is not False]
        failing = [n for n in possible if n != now and is_caught_at({symbol: n})]
        overflows = symbol in may_overflow and is_caught_at({symbol: _LARGE})
        if overflows or (now + 1 in failing and now + 1 not in _SMALL):
            ctx.conditions.check(algebra.eq(symbol, now), why)
        elif failing:
            bounds = (algebra.le(0, symbol) if n < 0 else algebra.ne(symbol, n) for n in failing)
            ctx.conditions.check(algebra.all_of(*bounds), why)
    if not call.is_constant and any(is_caught_at({}, _filling(fill)) for fill in _FILLS):
        raise UnsupportedError(
            f"The model catches an error that {call.op} raises at {ctx.origin} for some values only, which "
            "the file cannot test for. Test for those values with `if`."
        )


def _filling(fill: int) -> Change:
    return lambda x: torch.full(x.shape, fill, device=x.device).to(x.dtype)


def _integers_in(arg: Arg) -> list[Symbol]:
    def numbers() -> Iterator[Any]:
        for leaf in leaves([arg]):
            yield from (leaf.shape or ()) if isinstance(leaf, Value) else [leaf]

    found = {symbol for number in numbers() for symbol in symbols(number) if symbol.kind is int}
    return sorted(found, key=lambda symbol: symbol.order)


def _error_at(ctx: Context, call: Call, changed: Mapping[Symbol, float], change: Change) -> Exception | None:
    """It is asked on the CPU, where a bad index does no harm."""
    numbers = {key: number for key, number in ctx.recorder.numbers.items() if isinstance(key, Symbol)} | dict(changed)

    def made(ir: object, real: Any) -> object:
        if type(ir) is tuple:
            return tuple(map(made, ir, real))
        if isinstance(ir, Expr):
            return evaluate(ir, numbers)
        if not isinstance(ir, Value) or ctx.recorder.is_constant(ir):
            return real.to("cpu", copy=True) if isinstance(ir, Value) else real
        return change(crop_and_tile(real, [evaluate(size, numbers) for size in ir.sizes]).cpu())

    try:
        args = tuple(map(made, call.ir_args, call.real_args))
    except (ArithmeticError, ValueError, RuntimeError):
        return None  # an earlier operator has failed at these sizes
    try:
        invoke(call.op, call.op, args)
    except Exception as error:
        return error
    return None
