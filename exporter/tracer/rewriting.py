"""Recompile one function so that the statements on certain lines can be replayed and its loops traced as loops.

Such a statement becomes a closure over the function's variables, handed to `control`::

    if x.sum() > 0:           def body():
        x = f(x)       ->         nonlocal x
                                  if x.sum() > 0:
                                      x = f(x)
                              control.statement(site, body, ...)
"""

from __future__ import annotations

import ast
import inspect
import itertools
import linecache
import types
from collections.abc import Iterable, Iterator
from typing import Any

from exporter.tracer import control, lifting
from exporter.tracer.lessons import REWRITTEN
from exporter.tracer.variables import Liveness, assigned, own_nodes

_RUNTIME = {"<control>": control, "<lifting>": lifting}
"""Constants of the new code, so that it needs no globals of its own."""
_TEMPORARIES = ("body_", "round_", "test_", "item_", "items_", "list_", "how_", "value_")
_EAGER_CONSUMERS = ("sum", "list", "tuple", "min", "max", "any", "all")
_SEE_THEIR_CALLER = ("super", "locals", "vars", "globals", "eval", "exec")


def rewrite(function: types.FunctionType, code: types.CodeType, lines: set[int]) -> types.CodeType:
    """New code for a function whose own is `code`. The lines that the new statements stand on join `lines`."""
    tree = _parse(function, code)
    if tree is None or not _matches(_compile(tree, code), code):
        return _finish(lifting.lift_globals(code, function.__globals__))
    _Outliner(code.co_filename, lines).function(tree)
    new = _compile(_CallLifter().visit(tree), code)
    if new.co_freevars != code.co_freevars:
        return _finish(lifting.lift_globals(code, function.__globals__))
    return _finish(new.replace(co_name=code.co_name))


def _parse(function: types.FunctionType, code: types.CodeType) -> ast.FunctionDef | None:
    source = linecache.getlines(code.co_filename, function.__globals__)
    try:
        if code.co_name == "<lambda>":
            return _find_lambda(ast.parse("".join(source)), code)
        block = "".join(inspect.getblock(source[code.co_firstlineno - 1 :]))
        indented = block[:1].isspace()
        module = ast.parse("\n" * (code.co_firstlineno - 1 - indented) + "if 1:\n" * indented + block)
    except (SyntaxError, IndexError):
        return None
    found = next((node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)), None)
    if found is not None:
        found.decorator_list = []
    return found


def _find_lambda(module: ast.Module, code: types.CodeType) -> ast.FunctionDef | None:
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and (c or d)]
    candidates = [
        node
        for node in ast.walk(module)
        if isinstance(node, ast.Lambda)
        and node.lineno == code.co_firstlineno
        and all(
            (node.body.lineno, node.body.col_offset) <= a and b <= (node.end_lineno, node.end_col_offset)
            for a, b in spans
        )
    ]
    return _as_definition(candidates[-1], "<lambda>") if candidates else None


def _as_definition(node: ast.Lambda, name: str) -> ast.FunctionDef:
    (definition,) = _template("def f(): return VALUE", node, VALUE=node.body)
    definition.name, definition.args = name, node.args
    return definition


def _compile(tree: ast.FunctionDef, original: types.CodeType) -> types.CodeType:
    """Inside a function that has the original's free variables, and a class of its name for `__private` names."""
    parts = original.co_qualname.split(".")
    owner = next((a for a, b in reversed(list(itertools.pairwise(parts))) if "<locals>" not in (a, b)), "_")
    variables = "".join(f"{name} = " for name in original.co_freevars)
    wrapper = _template(f"class {owner}:\n def outer():\n  {variables}None\n  BODY", tree, BODY=[tree])
    tree.name = ".function"
    module = ast.fix_missing_locations(ast.Module(wrapper, []))
    code = compile(module, original.co_filename, "exec", flags=_FUTURE_ANNOTATIONS, dont_inherit=True)
    return next(inner for inner in _all_code(code) if inner.co_name == ".function")


_FUTURE_ANNOTATIONS = annotations.compiler_flag


def _all_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _all_code(constant)


def _matches(recompiled: types.CodeType, running: types.CodeType) -> bool:
    """Guards against a file that was edited after its import. Import hooks, such as pytest's, may have added code."""

    def ingredients(code: types.CodeType) -> set[Any]:
        everything = list(_all_code(code))
        numbers = {repr(c) for inner in everything for c in inner.co_consts if type(c) in (int, float)}
        return numbers | {name for inner in everything for name in inner.co_names}

    return ingredients(recompiled) <= ingredients(running)


def _finish(code: types.CodeType) -> types.CodeType:
    def finished(constant: Any) -> Any:
        if isinstance(constant, types.CodeType):
            return _finish(constant)
        return _RUNTIME.get(constant, constant) if type(constant) is str else constant

    return code.replace(co_consts=tuple(map(finished, code.co_consts)), co_qualname=code.co_qualname + REWRITTEN)


def _template(source: str, at: Any, **parts: Any) -> list[Any]:
    """Parse `source`, placed on the first line of `at`, with trees for its upper-case names."""

    class Fill(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            if f"<{node.id.lower()}>" in _RUNTIME and node.id.isupper():
                return ast.copy_location(ast.Constant(f"<{node.id.lower()}>"), node)
            return parts.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> Any:
            is_block = isinstance(node.value, ast.Name) and isinstance(parts.get(node.value.id), list)
            return parts[node.value.id] if is_block else self.generic_visit(node)  # type: ignore[attr-defined]

    module = ast.parse(source)
    for node in ast.walk(module):
        for field in ("id", "name", "arg"):  # `body_` becomes `.body`, which no variable of the user's can be called
            if str(getattr(node, field, "")) in _TEMPORARIES:
                setattr(node, field, f".{getattr(node, field)[:-1]}")
        if hasattr(node, "lineno"):
            node.lineno = node.end_lineno = at.lineno  # type: ignore[attr-defined]
            node.col_offset = node.end_col_offset = at.col_offset  # type: ignore[attr-defined]
    return Fill().visit(module).body


def _expression(source: str, at: Any, **parts: Any) -> ast.expr:
    return _template(f"_ = {source}", at, **parts)[0].value


class _CallLifter(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        name, owner = getattr(node.func, "id", None), getattr(node.func, "value", None)
        if name not in _SEE_THEIR_CALLER and not isinstance(owner, ast.Constant):
            place = {"lineno": node.lineno, "col_offset": node.col_offset}
            lift = ast.Attribute(ast.Constant("<lifting>"), "callee", ast.Load())
            node.func = ast.Call(lift, [node.func], [], **place, end_lineno=node.lineno, end_col_offset=node.col_offset)
        return node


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


class _Outliner:
    def __init__(self, file: str, lines: set[int]) -> None:
        self._file, self._lines = file, lines
        self._regions = 0
        self._helpers = itertools.count()
        self._liveness: Liveness
        self._globals: set[str] = set()

    def _is_marked(self, node: Any) -> bool:
        return any(node.lineno <= line <= node.end_lineno for line in self._lines)

    def function(self, node: ast.FunctionDef) -> None:
        own = list(own_nodes(node.body))
        if any(isinstance(n, ast.Yield | ast.YieldFrom | ast.Await) or getattr(n, "id", "") == "locals" for n in own):
            return
        outer = getattr(self, "_liveness", None), self._globals
        self._liveness = Liveness(node)
        self._globals = {name for n in own if isinstance(n, ast.Global) for name in n.names}
        shared = {name for n in own if isinstance(n, ast.Nonlocal) for name in n.names}
        names = assigned(node.body)
        parameters = [*node.args.posonlyargs, *node.args.args]
        for call in (n for n in ast.walk(node) if isinstance(n, ast.Call) and getattr(n.func, "id", "") == "super"):
            if not call.args and parameters:
                call.args = [_expression(name, call) for name in ("__class__", parameters[0].arg)]
        binding = ast.Tuple(
            [ast.Name(name, ast.Store()) for name in sorted(names - self._globals - shared)], ast.Store()
        )
        body = self._block(node.body, in_loop=False, in_native_loop=False)
        node.body = [
            *_template(f"nonlocal {', '.join(shared)}" if shared else "", node),
            *_template("if False: NAMES = ()", node, NAMES=binding),
            *self._closure("body", "", body, names, node),
            *self._call("return CONTROL.statement(SITE, body_, DEAD, True)", node, names - self._liveness.at_exit, 0),
        ]
        self._liveness, self._globals = outer  # type: ignore[assignment]

    def _closure(
        self, name: str, parameter: str, body: list[ast.stmt], names: frozenset[str], at: Any
    ) -> list[ast.stmt]:
        declared = {ast.Nonlocal: names - self._globals, ast.Global: self._globals}
        declarations = [kind(sorted(each)) for kind, each in declared.items() if each]
        return _template(f"def {name}_({parameter}): BODY", at, BODY=declarations + body)

    def _call(self, source: str, at: Any, dead: frozenset[str], regions_before: int, **parts: Any) -> list[ast.stmt]:
        self._lines.add(at.lineno)
        target = ast.unparse(at.target) if isinstance(at, ast.For) else ""  # a comprehension's loops share a place
        site = f"{self._file}:{at.lineno}:{at.col_offset} {type(at).__name__} {target} {source}"
        constants = {"SITE": site, "DEAD": tuple(sorted(dead)), "INNERMOST": regions_before == self._regions}
        self._regions += 1
        return _template(source, at, **{key: ast.Constant(value) for key, value in constants.items()}, **parts)  # type: ignore[arg-type]

    def _block(self, statements: list[ast.stmt], in_loop: bool, in_native_loop: bool) -> list[ast.stmt]:
        return [new for statement in statements for new in self._statement(statement, in_loop, in_native_loop)]

    def _statement(self, node: ast.stmt, in_loop: bool, in_native_loop: bool) -> list[ast.stmt]:
        """`in_loop`: inside the closure of a loop's body, which is left by returning how the round ended."""
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if isinstance(node, ast.FunctionDef) and self._is_marked(node):
                self.function(node)
            return [node]
        if isinstance(node, ast.Global | ast.Nonlocal):
            return _template("pass", node)
        is_marked, before = self._is_marked(node), self._regions
        names, leaves = assigned([node]), _leaves_block([node])
        helpers = self._expand_expressions(node) if is_marked else []
        if is_marked and isinstance(node, ast.For | ast.While):
            new = self._loop(node, in_loop, in_native_loop)
        else:
            new = self._plain(node, in_loop, in_native_loop)
        if not is_marked or leaves:
            return helpers + new
        call = self._call(
            "CONTROL.statement(SITE, body_, DEAD, INNERMOST)", node, names - self._liveness.after[node], before
        )
        return self._closure("body", "", helpers + new, names, node) + call

    def _plain(self, node: Any, in_loop: bool, in_native_loop: bool) -> list[ast.stmt]:
        if isinstance(node, ast.AnnAssign):  # a nonlocal name cannot be annotated
            return [ast.copy_location(ast.Assign([node.target], node.value) if node.value else ast.Pass(), node)]
        if in_loop and isinstance(node, ast.Return):
            return _template(f"return {control.RETURN}, VALUE", node, VALUE=node.value or ast.Constant(None))
        if in_loop and not in_native_loop and isinstance(node, ast.Break | ast.Continue):
            return _template(
                f"return CONTROL.ended({control.BREAK if isinstance(node, ast.Break) else control.NEXT})", node
            )
        for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for field in ("body", "orelse", "finalbody"):
                if hasattr(part, field):
                    inside = in_native_loop or (field == "body" and isinstance(node, ast.For | ast.While))
                    setattr(part, field, self._block(getattr(part, field), in_loop, inside))
        return [node]

    def _loop(self, node: ast.For | ast.While, in_loop: bool, in_native_loop: bool) -> list[ast.stmt]:
        before, returns = self._regions, _returns(node.body)
        names = assigned([node.target, *node.body] if isinstance(node, ast.For) else node.body)
        dead = names - self._liveness.between_rounds[node]
        is_endless = isinstance(node, ast.While) and getattr(node.test, "value", None) in (True, 1)
        must_return = is_endless and not any(isinstance(inner, ast.Break) for inner in own_nodes(node.body))
        body = self._block(node.body, in_loop=True, in_native_loop=False)
        body += _template(f"return CONTROL.ended({control.NEXT})", node)
        if isinstance(node, ast.For):
            first = ast.copy_location(ast.Assign([node.target], _expression("item_", node)), node.target)
            new = self._closure("round", "item_", [first, *body], names, node)
            source = "how_, value_ = CONTROL.for_loop(SITE, ITEMS, round_, DEAD, INNERMOST)"
            new += self._call(source, node, dead, before, ITEMS=node.iter)
        else:
            new = self._closure(
                "test", "", _template("return TEST", node.test, TEST=node.test), assigned([node.test]), node
            )
            new += self._closure("round", "", body, names, node)
            new += self._call(
                "how_, value_ = CONTROL.while_loop(SITE, test_, round_, DEAD, INNERMOST)", node, dead, before
            )
        if returns:
            leave = self._plain(_template("return value_", node)[0], in_loop, in_native_loop)
            new += leave if must_return else _template(f"if how_ == {control.RETURN}: BODY", node, BODY=leave)
        if node.orelse:
            new += _template(
                f"if how_ == {control.NEXT}: BODY", node, BODY=self._block(node.orelse, in_loop, in_native_loop)
            )
        return new

    def _expand_expressions(self, statement: ast.stmt) -> list[ast.stmt]:
        """Route a statement's subscripts through `control`, and make functions of its comprehensions and lambdas."""
        outliner = self
        helpers: list[ast.stmt] = []

        def define(definition: ast.FunctionDef) -> ast.expr:
            definition.name = f".helper{next(self._helpers)}"
            self.function(definition)
            helpers.append(definition)
            return ast.copy_location(ast.Name(definition.name, ast.Load()), definition)

        class Expand(ast.NodeTransformer):
            def visit(self, node: Any) -> Any:
                is_inner_block = isinstance(node, ast.stmt) and node is not statement
                if is_inner_block or (isinstance(node, ast.expr) and not outliner._is_marked(node)):
                    return node
                return super().visit(node)

            def visit_Subscript(self, node: ast.Subscript) -> Any:
                self.generic_visit(node)
                if not isinstance(node.ctx, ast.Load) or not isinstance(
                    node.slice, ast.Name | ast.Call | ast.Subscript | ast.BinOp
                ):
                    return node
                return _expression("CONTROL.subscript(A, B)", node, A=node.value, B=node.slice)

            def visit_List(self, node: ast.List | ast.Tuple) -> Any:
                self.generic_visit(node)
                if not isinstance(node.ctx, ast.Load) or not any(isinstance(e, ast.Starred) for e in node.elts):
                    return node
                call: Any = _expression(f"CONTROL.display({type(node).__name__!r})", node)
                call.args += [e.value if isinstance(e, ast.Starred) else ast.List([e], ast.Load()) for e in node.elts]
                return call

            visit_Tuple = visit_List

            def visit_Lambda(self, node: ast.Lambda) -> Any:
                return node if node.args.defaults or node.args.kw_defaults else define(_as_definition(node, ""))

            def visit_Call(self, node: ast.Call) -> Any:
                if (
                    getattr(node.func, "id", "") in _EAGER_CONSUMERS
                    and node.args
                    and isinstance(node.args[0], ast.GeneratorExp)
                ):
                    node.args[0] = ast.copy_location(
                        ast.ListComp(node.args[0].elt, node.args[0].generators), node.args[0]
                    )
                self.generic_visit(node)
                match node:
                    case ast.Call(ast.Name("zip"), [ast.Starred(rows)], []):
                        return _expression("CONTROL.unzipped(ROWS)", node, ROWS=rows)
                return node

            def visit_ListComp(self, node: ast.ListComp) -> Any:
                if any(isinstance(inner, ast.NamedExpr | ast.Await) for inner in ast.walk(node)):
                    return node
                items = self.visit(node.generators[0].iter)
                return _expression("HELPER(ITEMS)", node, HELPER=define(_as_loops(node)), ITEMS=items)

            def visit_GeneratorExp(self, node: ast.expr) -> ast.expr:
                return node  # what is inside sees variables that a helper would not

            visit_SetComp = visit_DictComp = visit_GeneratorExp

        Expand().visit(statement)
        return helpers


def _as_loops(node: ast.ListComp) -> ast.FunctionDef:
    """The function that a comprehension stands for. It takes the outermost iterable, as Python's own does."""

    def spanning(source: str, **parts: Any) -> list[Any]:
        return [ast.copy_location(statement, node) for statement in _template(source, node, **parts)]

    body = spanning("list_.append(ITEM)", ITEM=node.elt)
    for call in body:
        ast.copy_location(call.value, node)
    for depth, generator in reversed(list(enumerate(node.generators))):
        for test in reversed(generator.ifs):
            body = spanning("if TEST: BODY", TEST=test, BODY=body)
        items = generator.iter if depth else _expression("items_", node)
        body = spanning("for TARGET in ITEMS: BODY", TARGET=generator.target, ITEMS=items, BODY=body)
    return spanning("def f(items_):\n list_ = []\n BODY\n return list_", BODY=body)[0]
