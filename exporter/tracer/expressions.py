"""Expressions that need the tracer's help, as calls to it and as functions whose loops can be outlined."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from exporter.tracer.templates import as_definition, as_loops, expression

_EAGER_CONSUMERS = ("sum", "list", "tuple", "min", "max", "any", "all")


class Expander(ast.NodeTransformer):
    """Works on the marked expressions of one statement. `define` takes a helper function and gives its name."""

    def __init__(
        self, statement: ast.stmt, is_marked: Callable[[Any], bool], define: Callable[[ast.FunctionDef], ast.expr]
    ) -> None:
        self._statement, self._is_marked, self._define = statement, is_marked, define

    def visit(self, node: Any) -> Any:
        is_inner_block = isinstance(node, ast.stmt) and node is not self._statement
        if is_inner_block or (isinstance(node, ast.expr) and not self._is_marked(node)):
            return node
        return super().visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or not isinstance(
            node.slice, ast.Name | ast.Call | ast.Subscript | ast.BinOp
        ):
            return node
        return expression("CONTROL.subscript(A, B)", node, A=node.value, B=node.slice)

    def visit_List(self, node: ast.List | ast.Tuple) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or not any(isinstance(e, ast.Starred) for e in node.elts):
            return node
        call: Any = expression(f"CONTROL.display({type(node).__name__!r})", node)
        call.args += [e.value if isinstance(e, ast.Starred) else ast.List([e], ast.Load()) for e in node.elts]
        return call

    visit_Tuple = visit_List

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        return node if node.args.defaults or node.args.kw_defaults else self._define(as_definition(node, ""))

    def visit_Call(self, node: ast.Call) -> Any:
        if (
            getattr(node.func, "id", "") in _EAGER_CONSUMERS
            and node.args
            and isinstance(node.args[0], ast.GeneratorExp)
        ):
            node.args[0] = ast.copy_location(ast.ListComp(node.args[0].elt, node.args[0].generators), node.args[0])
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("zip"), [ast.Starred(rows)], []):
                return expression("CONTROL.unzipped(ROWS)", node, ROWS=rows)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        if any(isinstance(inner, ast.NamedExpr | ast.Await) for inner in ast.walk(node)):
            return node
        items = self.visit(node.generators[0].iter)
        return expression("HELPER(ITEMS)", node, HELPER=self._define(as_loops(node)), ITEMS=items)

    def visit_GeneratorExp(self, node: ast.expr) -> ast.expr:
        return node  # what is inside sees variables that a helper would not

    visit_SetComp = visit_DictComp = visit_GeneratorExp
