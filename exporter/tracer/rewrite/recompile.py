"""Recompiles one function from its source, with its marked lines outlined and its builtins replaced."""

from __future__ import annotations

import ast
import itertools
import linecache
import types

from exporter.python.bytecode import nested_code
from exporter.python.same_code import is_same_code, is_same_outside
from exporter.tracer.rewrite.outline import Outliner
from exporter.tracer.rewrite.templates import RUNTIME, as_definition, expression, runtime_module, template

_SEE_THEIR_CALLER = ("super", "locals", "vars", "globals", "eval", "exec")


class Source:
    """The source of a function whose own code is `code`."""

    def __init__(self, function: types.FunctionType, code: types.CodeType) -> None:
        self.code, self._globals = code, function.__globals__
        self._file = linecache.getlines(code.co_filename, function.__globals__)
        self.lines = range(code.co_firstlineno, _last_line(code, self._file) + 1)
        self._unused = self._parse()
        self.is_known = self._unused is not None and self._is_what_runs(self._unused)
        """False if there is none, or if the file was edited after its import."""

    def rewritten(self, marked: set[int]) -> types.CodeType | None:
        """New code, or None if there can be none. The lines that the new statements stand on join `marked`."""
        if not self.is_known:
            return None
        tree, self._unused = self._unused or self._parse(), None
        assert tree is not None
        Outliner(self.code.co_filename, marked).function(tree)
        new = self._compile(ast.fix_missing_locations(_Interposer().visit(tree)))
        return _link(new.replace(co_name=self.code.co_name)) if new.co_freevars == self.code.co_freevars else None

    def _parse(self) -> ast.FunctionDef | None:
        first = self.lines.start
        block = "".join(self._file[first - 1 : self.lines.stop - 1])
        opening = "if 1:\n" if block[:1].isspace() else ""
        try:
            if self.code.co_name == "<lambda>":
                return _find_lambda(ast.parse("".join(self._file)), self.code)
            module = ast.parse("\n" * (first - 1 - opening.count("\n")) + opening + block)
        except SyntaxError:
            return None
        found = next((node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)), None)
        if found is not None:
            found.decorator_list = []
        return found

    def _compile(self, tree: ast.FunctionDef) -> types.CodeType:
        """In a function that has the original's free variables, and a class of its name for `__private` names.

        The compiler calls a module's functions in another way if it sees the import.
        """
        original = self.code
        parts = original.co_qualname.split(".")
        owner = next((a for a, b in reversed(list(itertools.pairwise(parts))) if "<locals>" not in (a, b)), "_")
        variables = "".join(f"{name} = " for name in original.co_freevars)
        modules = [name for name in original.co_names if type(self._globals.get(name)) is types.ModuleType]
        imports = "".join(f"import {name}\n" for name in modules if name.isidentifier())
        wrapper = template(f"{imports}class {owner}:\n def outer():\n  {variables}None\n  BODY", tree, BODY=[tree])
        tree.name = ".function"
        flags = original.co_flags & annotations.compiler_flag
        code = compile(ast.Module(wrapper, []), original.co_filename, "exec", flags=flags, dont_inherit=True)
        return next(inner for inner in nested_code(code) if inner.co_name == ".function")

    def _is_what_runs(self, tree: ast.FunctionDef) -> bool:
        """Only pytest's import hook is allowed for."""
        recompiled = self._compile(tree)
        if not any("@pytest_ar" in inner.co_names for inner in nested_code(self.code)):
            return is_same_code(recompiled, self.code)
        asserts = [node for node in ast.walk(tree) if isinstance(node, ast.Assert)]
        lines = {line for node in asserts for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)}
        return is_same_outside(recompiled, self.code, lines)


def _last_line(code: types.CodeType, file: list[str]) -> int:
    """That of the last instruction, or of what follows it indented, such as a closing bracket."""
    first = code.co_firstlineno
    last = max(first, *(end or 0 for _, end, _, _ in code.co_positions()))
    while last < len(file) and (_indent(file[last]) > _indent(file[first - 1]) or file[last].strip()[:1] in "#)]}"):
        last += 1
    return last


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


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


def _link(code: types.CodeType) -> types.CodeType:
    """Puts the runtime's modules in place of the constants that name them."""

    def linked(constant: object) -> object:
        if isinstance(constant, types.CodeType):
            return _link(constant)
        return RUNTIME.get(constant, constant) if type(constant) is str else constant

    return code.replace(co_consts=tuple(map(linked, code.co_consts)))


class _Interposer(ast.NodeTransformer):
    """Puts the tracer in between wherever Python would not tell a proxy what is asked of it."""

    def visit_Name(self, node: ast.Name) -> ast.Name:
        """The function's variables are now those of closures, for which Python raises the more general error."""
        return ast.copy_location(ast.Name("NameError", node.ctx), node) if node.id == "UnboundLocalError" else node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        is_with_none = any(isinstance(each, ast.Constant) and each.value is None for each in operands)
        if is_with_none or not any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            return node
        if len(node.ops) == 1:
            negation = "not " if isinstance(node.ops[0], ast.IsNot) else ""
            return expression(f"{negation}IDENTITY.identical(A, B)", node, A=operands[0], B=operands[1])
        node.left, *node.comparators = (expression("IDENTITY.in_chain(X)", each, X=each) for each in operands)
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
