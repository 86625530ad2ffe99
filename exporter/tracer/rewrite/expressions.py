"""Expressions that need the tracer's help, as calls to it and as functions whose loops can be outlined."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from exporter.tracer.rewrite.templates import Comprehension, Located, as_definition, as_loops, expression

_EAGER_CONSUMERS = ("sum", "list", "tuple", "min", "max")
_SEARCHES = {"any": ("if ITEM: return 1", "HELPER(ITEMS) == 1"), "all": ("if not ITEM: return 1", "HELPER(ITEMS) == 0")}
"""These stop at the first item that settles them. Unlike flags, numbers merge."""
_COMPREHENSIONS = {
    ast.ListComp: ("list_.append(ITEM)", "list_ = []\nBODY\nreturn list_"),
    ast.SetComp: ("list_.add(ITEM)", "list_ = {*()}\nBODY\nreturn list_"),
    ast.DictComp: ("list_.update([ITEM])", "list_ = {}\nBODY\nreturn list_"),
    ast.GeneratorExp: ("yield ITEM", "BODY"),
}
"""What each does with an item, and the function around its loops."""


def _has_effects(node: ast.expr) -> bool:
    return any(isinstance(inner, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom) for inner in ast.walk(node))


def _may_be_key(subscript: ast.expr) -> bool:
    """Whether it may hold a size, and is no slice."""
    return any(isinstance(inner, ast.Name) for inner in ast.walk(subscript)) and not isinstance(subscript, ast.Slice)


class Expander(ast.NodeTransformer):
    """Rewrites the marked expressions of one statement. `define` takes a helper function and gives its name."""

    def __init__(
        self, statement: ast.stmt, is_marked: Callable[[Located], bool], define: Callable[[ast.FunctionDef], ast.expr]
    ) -> None:
        self._statement, self._is_marked, self._define = statement, is_marked, define

    def visit(self, node: ast.AST) -> Any:
        is_inner_block = isinstance(node, ast.stmt) and node is not self._statement
        if is_inner_block or (isinstance(node, ast.expr) and not self._is_marked(node)):
            return node
        return super().visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if _may_be_key(node.slice) and not isinstance(node.ctx, ast.Del):
            node.value = expression("TABLES.searched(A)", node.value, A=node.value)
        if not isinstance(node.ctx, ast.Load) or not isinstance(
            node.slice, ast.Name | ast.Call | ast.Subscript | ast.BinOp
        ):
            return node
        return expression("ITERATION.subscript(A, B)", node, A=node.value, B=node.slice)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ops[-1], ast.In | ast.NotIn):
            node.comparators[-1] = expression("TABLES.searched(A)", node, A=node.comparators[-1])
        return node

    def visit_List(self, node: ast.List | ast.Tuple) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or not any(isinstance(e, ast.Starred) for e in node.elts):
            return node
        call: Any = expression(f"ITERATION.display({isinstance(node, ast.List)})", node)
        call.args += [e.value if isinstance(e, ast.Starred) else ast.List([e], ast.Load()) for e in node.elts]
        return call

    visit_Tuple = visit_List

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return node if node.args.defaults or node.args.kw_defaults else self._define(as_definition(node, ""))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("any" | "all" as name), [ast.GeneratorExp() as items], []) if not _has_effects(
                items
            ):
                each, call = _SEARCHES[name]
                return self._as_call(items, call, each, "BODY\nreturn 0")
        if (
            getattr(node.func, "id", "") in _EAGER_CONSUMERS
            and node.args
            and isinstance(node.args[0], ast.GeneratorExp)
        ):
            node.args[0] = ast.copy_location(ast.ListComp(node.args[0].elt, node.args[0].generators), node.args[0])
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("zip"), [ast.Starred(rows)], []):
                return expression("ITERATION.unzipped(BUILTINS.callee(zip), ROWS)", node, ROWS=rows)
        return node

    def visit_ListComp(self, node: Comprehension) -> ast.expr:
        return node if _has_effects(node) else self._as_call(node, "HELPER(ITEMS)", *_COMPREHENSIONS[type(node)])

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        """An f-string is built where the tracer can see which numbers go into it."""
        return node if _has_effects(node) else expression("TEXT.f_string(lambda: STRING)", node, STRING=node)

    def _as_call(self, node: Comprehension, call: str, each: str, around: str) -> ast.expr:
        items = self.visit(node.generators[0].iter)
        return expression(call, node, HELPER=self._define(as_loops(node, each, around)), ITEMS=items)
