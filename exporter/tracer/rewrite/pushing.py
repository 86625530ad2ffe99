"""Gives a generator a twin that hands each item to its consumer rather than yielding it."""

from __future__ import annotations

import ast
import copy

from exporter.tracer.rewrite.liveness import own_nodes
from exporter.tracer.rewrite.templates import template

_YIELDS = (ast.Yield, ast.YieldFrom)
_HANDOVER = """
push_ = GENERATORS.take_consumer()
if push_ is not None:
    def pushing_(): BODY
    pushing_()
    return
"""


def add_pushing_twin(node: ast.FunctionDef, marked: set[int]) -> ast.FunctionDef | None:
    """Makes the generator start with a call of its twin, which this gives. The lines that yield join `marked`."""
    if not _only_yields_outwards(node):
        return None
    given = node.args
    names = [
        each.arg for each in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if each
    ]
    marked.update(each.lineno for each in own_nodes(node.body) if isinstance(each, _YIELDS))
    body = _Pusher().visit(ast.Module(copy.deepcopy(node.body), [])).body
    start = template(_HANDOVER, node, BODY=body)
    twin, call, _ = start[1].body
    twin.args.args = [ast.arg(name) for name in names]
    call.value.args = [ast.Name(name, ast.Load()) for name in names]
    node.body = start + node.body
    return twin


def _only_yields_outwards(node: ast.FunctionDef) -> bool:
    """Whether it uses nothing that is sent to it, and has no handler that would get the errors of its consumer."""
    own = list(own_nodes(node.body))
    statements = {id(each.value) for each in own if isinstance(each, ast.Expr)}
    guarded = own_nodes(each for each in own if isinstance(each, ast.Try | ast.TryStar | ast.With))
    if any(isinstance(each, _YIELDS) for each in guarded):
        return False
    return all(id(each) in statements for each in own if isinstance(each, _YIELDS))


class _Pusher(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = visit_FunctionDef

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        if not isinstance(node.value, _YIELDS):
            return node
        source = "if not push_(ITEM): return"
        if isinstance(node.value, ast.YieldFrom):
            source = "for each_ in ITEM:\n if not push_(each_): return"
        return ast.copy_location(template(source, node, ITEM=node.value.value or ast.Constant(None))[0], node)
