"""Recompiles one function from its source, with its marked lines outlined and its builtins replaced."""

from __future__ import annotations

import ast
import inspect
import itertools
import linecache
import types

from exporter.python.bytecode import nested_code
from exporter.python.same_code import is_same_code, is_same_outside
from exporter.tracer.rewrite.outline import Outliner
from exporter.tracer.rewrite.templates import RUNTIME, as_definition, expression, runtime_module, template

_SEE_THEIR_CALLER = ("super", "locals", "vars", "globals", "eval", "exec")


def recompile(function: types.FunctionType, code: types.CodeType, lines: set[int]) -> types.CodeType | None:
    """New code for a function whose own is `code`, or None if its source is not to be had.

    The lines that the new statements stand on join `lines`.
    """
    tree = _parse(function, code)
    if tree is None or not _is_source_of(tree, code):
        return None
    Outliner(code.co_filename, lines).function(tree)
    new = _compile(_Interposer().visit(tree), code)
    if new.co_freevars != code.co_freevars:
        return None
    return _link(new.replace(co_name=code.co_name))


def _parse(function: types.FunctionType, code: types.CodeType) -> ast.FunctionDef | None:
    source = linecache.getlines(code.co_filename, function.__globals__)
    try:
        if code.co_name == "<lambda>":
            return _find_lambda(ast.parse("".join(source)), code)
        block = "".join(inspect.getblock(source[code.co_firstlineno - 1 :]))
        opening = "if 1:\n" if block[:1].isspace() else ""
        module = ast.parse("\n" * (code.co_firstlineno - 1 - opening.count("\n")) + opening + block)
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
    return as_definition(candidates[-1], "<lambda>") if candidates else None


def _compile(tree: ast.FunctionDef, original: types.CodeType) -> types.CodeType:
    """Inside a function that has the original's free variables, and a class of its name for `__private` names."""
    parts = original.co_qualname.split(".")
    owner = next((a for a, b in reversed(list(itertools.pairwise(parts))) if "<locals>" not in (a, b)), "_")
    variables = "".join(f"{name} = " for name in original.co_freevars)
    wrapper = template(f"class {owner}:\n def outer():\n  {variables}None\n  BODY", tree, BODY=[tree])
    tree.name = ".function"
    module = ast.fix_missing_locations(ast.Module(wrapper, []))
    flags = original.co_flags & annotations.compiler_flag
    code = compile(module, original.co_filename, "exec", flags=flags, dont_inherit=True)
    return next(inner for inner in nested_code(code) if inner.co_name == ".function")


def _is_source_of(tree: ast.FunctionDef, running: types.CodeType) -> bool:
    """False for a file that was edited after its import. Only pytest's import hook is allowed for."""
    recompiled = _compile(tree, running)
    names = {name for inner in nested_code(running) for name in inner.co_names}
    if "@pytest_ar" not in names:
        return is_same_code(recompiled, running)
    asserts = [node for node in ast.walk(tree) if isinstance(node, ast.Assert)]
    lines = {line for node in asserts for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)}
    return is_same_outside(recompiled, running, lines)


def _link(code: types.CodeType) -> types.CodeType:
    """Puts the runtime's modules in place of the constants that name them."""

    def linked(constant: object) -> object:
        if isinstance(constant, types.CodeType):
            return _link(constant)
        return RUNTIME.get(constant, constant) if type(constant) is str else constant

    return code.replace(co_consts=tuple(map(linked, code.co_consts)))


class _Interposer(ast.NodeTransformer):
    """Puts the tracer in between wherever Python would not tell a proxy what is asked of it."""

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        is_with_none = any(isinstance(each, ast.Constant) and each.value is None for each in operands)
        if is_with_none or not any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            return node
        if len(node.ops) == 1:
            negation = "not " if isinstance(node.ops[0], ast.IsNot) else ""
            return expression(f"{negation}IDENTITY.identical(A, B)", node, A=operands[0], B=operands[1])
        node.left, *node.comparators = (expression("IDENTITY.real(X)", each, X=each) for each in operands)
        return node

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> ast.pattern:
        if node.value is None:
            return node
        singleton = ast.Attribute(runtime_module("IDENTITY"), str(node.value).upper(), ast.Load())
        return ast.copy_location(ast.MatchValue(singleton), node)

    def visit_Match(self, node: ast.Match) -> ast.Match:
        self.generic_visit(node)
        classes = (each.cls for each in ast.walk(node) if isinstance(each, ast.MatchClass))
        if any(getattr(each, "id", "") == "list" for each in classes):
            node.subject = expression("IDENTITY.subject(X)", node.subject, X=node.subject)
        return node

    def visit_Call(self, node: ast.Call) -> ast.Call:
        """`f(x)` -> `BUILTINS.callee(f)(x)`."""
        self.generic_visit(node)
        name, owner = getattr(node.func, "id", None), getattr(node.func, "value", None)
        if name not in _SEE_THEIR_CALLER and not isinstance(owner, ast.Constant):
            place = {"lineno": node.lineno, "col_offset": node.col_offset}
            wrapper = ast.Attribute(runtime_module("BUILTINS"), "callee", ast.Load())
            node.func = ast.Call(
                wrapper, [node.func], [], **place, end_lineno=node.lineno, end_col_offset=node.col_offset
            )
        return node
