"""Makes the statements on certain lines replayable, and their loops traceable as loops.

Such a statement becomes a closure over the function's variables, handed to `statements`::

    if x.sum() > 0:           def body():
        x = f(x)       ->         nonlocal x
                                  if x.sum() > 0:
                                      x = f(x)
                              statements.statement(site, body, ...)
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable
from typing import Any

from exporter.tracer.control_flow.statements import BREAK, NEXT, RETURN
from exporter.tracer.rewrite.expressions import Expander
from exporter.tracer.rewrite.liveness import Liveness, assigned, own_nodes
from exporter.tracer.rewrite.pushing import add_pushing_twin
from exporter.tracer.rewrite.templates import Located, Part, expression, template


def _leaves_block(nodes: Iterable[ast.AST]) -> bool:
    """Whether there is a `return` in these, or a `break` or `continue` that belongs to a loop around them."""
    for node in nodes:
        if isinstance(node, ast.Return | ast.Break | ast.Continue):
            return True
        if isinstance(node, ast.For | ast.While):
            if _returns(node.body) or _leaves_block(node.orelse):
                return True
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.expr) and _leaves_block(
            ast.iter_child_nodes(node)
        ):
            return True
    return False


def _returns(nodes: Iterable[ast.AST]) -> bool:
    return any(isinstance(node, ast.Return) for node in own_nodes(nodes))


class Outliner:
    """Rewrites functions of one file in place. The lines of the statements that it outlines join `lines`."""

    def __init__(self, file: str, lines: set[int]) -> None:
        self._file, self._lines = file, lines
        self._regions = 0
        self._helpers = itertools.count()
        self._liveness: Liveness
        self._globals: set[str] = set()

    def _is_marked(self, node: Located) -> bool:
        return any(node.lineno <= line <= (node.end_lineno or node.lineno) for line in self._lines)

    def function(self, node: ast.FunctionDef) -> None:
        own = list(own_nodes(node.body))
        if any(isinstance(n, ast.Await) or getattr(n, "id", "") == "locals" for n in own):
            return
        if any(isinstance(n, ast.Yield | ast.YieldFrom) for n in own):
            if (twin := add_pushing_twin(node, self._lines)) is not None:
                self.function(twin)
            return
        # A `**kwargs` that is made inside the function's region is no state that its sides have to agree on.
        own_copy = template(f"{keywords.arg} = {{**{keywords.arg}}}" if (keywords := node.args.kwarg) else "", node)
        outer = getattr(self, "_liveness", None), self._globals
        self._liveness = Liveness(node)
        self._globals = {name for n in own if isinstance(n, ast.Global) for name in n.names}
        shared = {name for n in own if isinstance(n, ast.Nonlocal) for name in n.names}
        names = assigned([*own_copy, *node.body])
        parameters = [*node.args.posonlyargs, *node.args.args]
        for call in (n for n in ast.walk(node) if isinstance(n, ast.Call) and getattr(n.func, "id", "") == "super"):
            if not call.args and parameters:
                call.args = [expression(name, call) for name in ("__class__", parameters[0].arg)]
        binding = ast.Tuple(
            [ast.Name(name, ast.Store()) for name in sorted(names - self._globals - shared)], ast.Store()
        )
        tested = sorted(self._liveness.tested)
        body = own_copy + self._block(node.body, in_loop=False, in_native_loop=False)
        node.body = [
            *template(f"nonlocal {', '.join(shared)}" if shared else "", node),
            *template("if False: NAMES = ()", node, NAMES=binding),
            *self._closure("body", "", body, names, node),
            *template(f"STATEMENTS.note_tested(body_, {tested})" if tested else "", node),
            *self._call(
                "return STATEMENTS.statement(SITE, body_, DEAD, True)", node, names - self._liveness.at_exit, 0
            ),
        ]
        self._liveness, self._globals = outer  # type: ignore[assignment]

    def _closure(
        self, name: str, parameter: str, body: list[ast.stmt], names: frozenset[str], at: Located
    ) -> list[ast.stmt]:
        declared = {ast.Nonlocal: names - self._globals, ast.Global: self._globals}
        declarations = [kind(sorted(each)) for kind, each in declared.items() if each]
        return template(f"def {name}_({parameter}): BODY", at, BODY=declarations + body)

    def _call(
        self, source: str, at: Located, dead: frozenset[str], regions_before: int, **parts: Part
    ) -> list[ast.stmt]:
        self._lines.add(at.lineno)
        target = ast.unparse(at.target) if isinstance(at, ast.For) else ""  # a comprehension's loops share a place
        site = f"{self._file}:{at.lineno}:{at.col_offset} {type(at).__name__} {target} {source[:24]}"
        constants = {"SITE": site, "DEAD": tuple(sorted(dead)), "INNERMOST": regions_before == self._regions}
        self._regions += 1
        return template(source, at, **{key: ast.Constant(value) for key, value in constants.items()}, **parts)  # type: ignore[arg-type]

    def _block(self, statements: list[ast.stmt], in_loop: bool, in_native_loop: bool) -> list[ast.stmt]:
        return [new for statement in statements for new in self._statement(statement, in_loop, in_native_loop)]

    def _statement(self, node: ast.stmt, in_loop: bool, in_native_loop: bool) -> list[ast.stmt]:
        """`in_loop`: inside the closure of a loop's body, which is left by returning how the round ended."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if isinstance(node, ast.FunctionDef) and self._is_marked(node):
                self.function(node)
            return [node]
        if isinstance(node, ast.Global | ast.Nonlocal):
            return template("pass", node)
        if not self._is_marked(node):
            return self._plain(node, in_loop, in_native_loop)
        before, names, leaves = self._regions, assigned([node]), _leaves_block([node])
        helpers = self._expand_expressions(node)
        if isinstance(node, ast.For | ast.While):
            new = self._loop(node, in_loop, in_native_loop)
        else:
            new = self._plain(node, in_loop, in_native_loop)
        if leaves:
            return helpers + new
        source = "STATEMENTS.statement(SITE, body_, DEAD, INNERMOST)"
        call = self._call(source, node, names - self._liveness.after[node], before)
        return self._closure("body", "", helpers + new, names, node) + call

    def _plain(self, node: Any, in_loop: bool, in_native_loop: bool) -> list[ast.stmt]:
        if isinstance(node, ast.AnnAssign):  # a nonlocal name cannot be annotated
            return [ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)]
        if in_loop and isinstance(node, ast.Return):
            return template(f"return {RETURN}, VALUE", node, VALUE=node.value or ast.Constant(None))
        if in_loop and not in_native_loop and isinstance(node, ast.Break | ast.Continue):
            return template(f"return STATEMENTS.ended({BREAK if isinstance(node, ast.Break) else NEXT})", node)
        for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if hasattr(part, field):
                    inside = in_native_loop or (field == "body" and isinstance(node, ast.For | ast.While))
                    setattr(part, field, self._block(getattr(part, field), in_loop, inside))
        return [node]

    def _loop(self, node: ast.For | ast.While, in_loop: bool, in_native_loop: bool) -> list[ast.stmt]:
        before, returns = self._regions, _returns(node.body)
        names = assigned([node.target, *node.body] if isinstance(node, ast.For) else node.body)
        if isinstance(node, ast.For) and isinstance(node.iter, ast.Name) and node.iter.id in self._liveness.variables:
            names |= {node.iter.id}  # if it is dead, it cannot resume a generator
        dead = names - self._liveness.between_rounds[node]
        is_endless = isinstance(node, ast.While) and getattr(node.test, "value", None) in (True, 1)
        must_return = is_endless and not any(isinstance(inner, ast.Break) for inner in own_nodes(node.body))
        body = self._block(node.body, in_loop=True, in_native_loop=False)
        body += template(f"return STATEMENTS.ended({NEXT})", node)
        if isinstance(node, ast.For):
            first = ast.copy_location(ast.Assign([node.target], expression("item_", node)), node.target)
            new = self._closure("round", "item_", [first, *body], names, node)
            source = "how_, value_ = ITERATION.loop(SITE, ITEMS, round_, DEAD, INNERMOST)"
            new += self._call(source, node, dead, before, ITEMS=node.iter)
        else:
            new = self._closure(
                "test", "", template("return TEST", node.test, TEST=node.test), assigned([node.test]), node
            )
            new += self._closure("round", "", body, names, node)
            new += self._call(
                "how_, value_ = STATEMENTS.while_loop(SITE, test_, round_, DEAD, INNERMOST)", node, dead, before
            )
        if returns:
            leave = self._plain(template("return value_", node)[0], in_loop, in_native_loop)
            new += leave if must_return else template(f"if how_ == {RETURN}: BODY", node, BODY=leave)
        if node.orelse:
            new += template(f"if how_ == {NEXT}: BODY", node, BODY=self._block(node.orelse, in_loop, in_native_loop))
        return new

    def _expand_expressions(self, statement: ast.stmt) -> list[ast.stmt]:
        """The helper functions that the statement now needs before it."""
        helpers: list[ast.stmt] = []

        def define(definition: ast.FunctionDef) -> ast.expr:
            definition.name = f".helper{next(self._helpers)}"
            self.function(definition)
            helpers.append(definition)
            return ast.copy_location(ast.Name(definition.name, ast.Load()), definition)

        Expander(statement, self._is_marked, define).visit(statement)
        return helpers
