"""Expressions as the Python text that would compute them; it doubles as an axis name."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from shape_inference.expr import Number, Symbol

_ATOM, _POWER, _PRODUCT, _SUM, _COMPARISON, _LOGIC = range(6)
_INFIX = {
    "floordiv": ("//", _PRODUCT),
    "truediv": ("/", _PRODUCT),
    "mod": ("%", _PRODUCT),
    "pow": ("**", _POWER),
    "eq": (" == ", _COMPARISON),
    "lt": (" < ", _COMPARISON),
    "le": (" <= ", _COMPARISON),
    "and": (" and ", _LOGIC),
    "or": (" or ", _LOGIC),
}
_NEGATED = {"eq": "!=", "le": ">"}
_DEEPEST = 12


def text(x: Number) -> str:
    return _write(x, _DEEPEST)[0]


def _write(x: Number, depth: int) -> tuple[str, int]:
    """The text, and how loosely it binds."""
    if isinstance(x, int | float):
        return repr(x), _ATOM if x >= 0 else _PRODUCT
    if x.op == "symbol":
        return cast("Symbol", x).name, _ATOM
    if not depth:
        return "...", _ATOM

    def inner(arg: Number, loosest: int) -> str:
        written, binding = _write(arg, depth - 1)
        return f"({written})" if binding > loosest else written

    if x.op == "add":
        terms = [inner(arg, _PRODUCT) for arg in sorted(x.args, key=lambda arg: isinstance(arg, int))]
        return " + ".join(sorted(terms, key=lambda term: term[0] == "-")).replace("+ -", "- "), _SUM
    if x.op == "mul":
        sign = "-" if x.args[0] == -1 else ""
        factors = x.args[1:] if x.args[0] in (1, -1) else x.args
        return sign + "*".join(repr(f) if isinstance(f, int) else inner(f, _POWER) for f in factors), _PRODUCT
    if x.op == "not":
        (test,) = x.args
        if test.op in _NEGATED and isinstance(test.args[1], int):
            return f"{inner(test.args[0], _SUM)} {_NEGATED[test.op]} {test.args[1]}", _COMPARISON
        return f"not {inner(test, _ATOM)}", _COMPARISON
    if x.op in _INFIX:
        sign, binding = _INFIX[x.op]
        return sign.join(inner(arg, binding - 1) for arg in x.args), binding
    return f"{x.op}({', '.join(inner(arg, _LOGIC) for arg in x.args)})", _ATOM
