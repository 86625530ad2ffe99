"""Which variables a piece of Python assigns, and which are still needed after each statement."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from exporter.tracer.rewrite.templates import Comprehension

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
Names = frozenset[str]


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all inside them, except inside nested functions and classes."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def assigned(nodes: Iterable[ast.AST]) -> Names:
    names: set[str | None] = set()
    for node in own_nodes(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, Function | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar):
            names.add(node.name)
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest)
    return frozenset(filter(None, names))


def _read(*nodes: ast.AST) -> Names:
    names: set[str] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, _COMPREHENSIONS):
            names |= _read_inside(node)
            pending.append(node.generators[0].iter)
            continue
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names.add(node.target.id)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            names.add(node.id)
        pending += ast.iter_child_nodes(node)
    return frozenset(names)


def _read_inside(node: Comprehension) -> Names:
    """Of the variables around a comprehension, those that its own scope reads. Its first iterable is not in that."""
    first = node.generators[0]
    inside = (part for part in ast.iter_child_nodes(node) if part is not first)
    return _read(*inside, first.target, *first.ifs) - assigned(each.target for each in node.generators)


def _read_in_case_unbound(node: ast.AST) -> Names:
    """The variables that a `try` or `with` reads, if the model may count on the error that an unbound one raises."""
    if isinstance(node, ast.Try | ast.TryStar):
        kinds = _read(*(handler.type or ast.Name("Exception", ast.Load()) for handler in node.handlers))
    elif isinstance(node, ast.With):
        kinds = _read(*node.items)
    else:
        return frozenset()
    if kinds & {"NameError", "UnboundLocalError"}:
        return _read(*node.body)
    return _read(*node.body) - assigned(node.body) if kinds & {"Exception", "BaseException"} else frozenset()


class _Exits(NamedTuple):
    """What is live where `break` and `continue` go, and what is live wherever we are."""

    after_loop: Names
    next_round: Names
    always: Names


class Liveness:
    """The variables of a function that may still be read at each point. It errs on the side of live."""

    def __init__(self, function: Function) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.between_rounds: dict[ast.stmt, Names] = {}
        own = list(own_nodes(function.body))
        captured = _read(*(node for node in own if isinstance(node, _SCOPES)))
        captured = captured.union(*(_read_inside(node) for node in own if isinstance(node, ast.GeneratorExp)))
        shared = {name for node in own if isinstance(node, ast.Nonlocal | ast.Global) for name in node.names}
        parameters = {node.arg for node in own_nodes([function.args]) if isinstance(node, ast.arg)}
        self.variables = (assigned(function.body) | parameters) - shared
        self.at_exit = captured | shared
        at_entry = self._block(function.body, self.at_exit, _Exits(frozenset(), frozenset(), self.at_exit))
        deleted = assigned(node for node in own if isinstance(node, ast.Delete))
        guarded = frozenset().union(*map(_read_in_case_unbound, ast.walk(function)))
        self.tested = guarded & self.variables & (at_entry - parameters | deleted)
        """Those for which it may matter whether they are bound."""

    def _block(self, statements: list[ast.stmt], live: Names, exits: _Exits) -> Names:
        for statement in reversed(statements):
            self.after[statement] = live = live | exits.always
            live = self._before(statement, live, exits)
        return live | exits.always

    def _before(self, node: ast.stmt, live: Names, exits: _Exits) -> Names:
        match node:
            case ast.If():
                return _read(node.test) | self._block(node.body, live, exits) | self._block(node.orelse, live, exits)
            case ast.For() | ast.While():
                return self._loop(node, live, exits)
            case ast.With():  # it may swallow an error, and so end anywhere
                return _read(*node.items) | self._block(node.body, live, exits._replace(always=exits.always | live))
            case ast.Try() | ast.TryStar() | ast.Match():
                everything = exits._replace(always=exits.always | live | _read(node))
                parts = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
                for block in (getattr(part, name, []) for part in parts for name in ("body", "orelse", "finalbody")):
                    self._block(block, live, everything)
                return everything.always | exits.after_loop | exits.next_round
            case ast.Break():
                return exits.after_loop
            case ast.Continue():
                return exits.next_round
            case ast.Return() | ast.Raise():
                return _read(node)
            case ast.Assign():
                return live - assigned(node.targets) | _read(node)
        return live | _read(node)

    def _loop(self, node: ast.For | ast.While, live: Names, exits: _Exits) -> Names:
        is_for = isinstance(node, ast.For)
        target = [node.target] if isinstance(node, ast.For) else []
        header = _read(node.iter if isinstance(node, ast.For) else node.test)
        head = self._block(node.orelse, live, exits) | (frozenset() if is_for else header)
        while True:
            body = self._block(node.body, head, exits._replace(after_loop=live, next_round=head))
            needed = body - assigned(target) | _read(*target)
            if needed <= head:
                break
            head |= needed
        self.between_rounds[node] = head | live
        return head | header
