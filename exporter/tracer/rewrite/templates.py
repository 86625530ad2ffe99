"""Syntax trees from snippets of Python."""

from __future__ import annotations

import ast
import textwrap
from typing import Any

from exporter.tracer.control_flow import generators, iteration, statements
from exporter.tracer.proxies import tables, text
from exporter.tracer.rewrite import identity, replacements

Located = ast.stmt | ast.expr
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Part = ast.AST | list[ast.stmt]

_MODULES = {
    "STATEMENTS": statements,
    "ITERATION": iteration,
    "GENERATORS": generators,
    "BUILTINS": replacements,
    "IDENTITY": identity,
    "TABLES": tables,
    "TEXT": text,
}
RUNTIME = {f"<runtime {name}>": module for name, module in _MODULES.items()}
"""The modules that rewritten code calls. They become constants of it, so that it needs no globals of its own."""
_TEMPORARIES = ("body_", "round_", "test_", "item_", "items_", "list_", "how_", "value_", "push_", "pushing_", "each_")


def runtime_module(name: str) -> ast.Constant:
    return ast.Constant(f"<runtime {name}>")


class _Filler(ast.NodeTransformer):
    def __init__(self, parts: dict[str, Part]) -> None:
        self._parts = parts

    def visit_Name(self, node: ast.Name) -> Part:
        if node.id in _MODULES:
            return ast.copy_location(runtime_module(node.id), node)
        return self._parts.get(node.id, node)

    def visit_Expr(self, node: ast.Expr) -> Part:
        block = self._parts.get(node.value.id) if isinstance(node.value, ast.Name) else None
        return block if isinstance(block, list) else self.generic_visit(node)


def template(source: str, at: Located, **parts: Part) -> list[Any]:
    """Parses `source`, placed on the first line of `at`, with trees for its upper-case names."""
    module = ast.parse(source)
    for node in ast.walk(module):
        for field in ("id", "name", "arg"):  # `body_` becomes `.body`, which no variable of the user's can be called
            if str(getattr(node, field, "")) in _TEMPORARIES:
                setattr(node, field, f".{getattr(node, field)[:-1]}")
        if hasattr(node, "lineno"):
            node.lineno = node.end_lineno = at.lineno  # type: ignore[attr-defined]
            node.col_offset = node.end_col_offset = at.col_offset  # type: ignore[attr-defined]
    return _Filler(parts).visit(module).body


def expression(source: str, at: Located, **parts: Part) -> ast.expr:
    return template(f"_ = {source}", at, **parts)[0].value


def as_definition(node: ast.Lambda, name: str) -> ast.FunctionDef:
    (definition,) = template("def f(): return VALUE", node, VALUE=node.body)
    definition.name, definition.args = name, node.args
    return definition


def as_loops(node: Comprehension, each: str, around: str) -> ast.FunctionDef:
    """The function that a comprehension stands for. It takes the outermost iterable, as Python's own does.

    It does `each` with every ITEM, and `around` is its body, with the loops as BODY.
    """

    def spanning(source: str, **parts: Part) -> list[Any]:
        return [ast.copy_location(statement, node) for statement in template(source, node, **parts)]

    item = expression("K, V", node, K=node.key, V=node.value) if isinstance(node, ast.DictComp) else node.elt
    body = spanning(each, ITEM=item)
    if isinstance(body[0], ast.Expr):
        ast.copy_location(body[0].value, node)
    for depth, generator in reversed(list(enumerate(node.generators))):
        for test in reversed(generator.ifs):
            body = spanning("if TEST: BODY", TEST=test, BODY=body)
        items = generator.iter if depth else expression("items_", node)
        body = spanning("for TARGET in ITEMS: BODY", TARGET=generator.target, ITEMS=items, BODY=body)
    return spanning(f"def f(items_):\n{textwrap.indent(around, ' ')}", BODY=body)[0]
