"""The IR as Python-like text."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from exporter.ir.graph import Arg, Binding, Block, Control, Graph, Node, Value
from exporter.ir.operators import signature

_LONGEST_LITERAL = 6


def dump(graph: Graph) -> str:
    printer = _Printer()
    return "\n".join([f"def graph({printer.typed(graph.block.params)}):", *printer.block(graph.block, "return")])


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._numbers = itertools.count()

    def text(self, arg: Arg) -> str:
        if isinstance(arg, tuple):
            return f"[{', '.join(map(self.text, arg))}]"
        if not isinstance(arg, Value):
            return repr(arg)
        if arg.constant is not None and not arg.name:
            return repr(arg.constant.tolist()) if arg.constant.numel() <= _LONGEST_LITERAL else f"constant({arg.type})"
        if arg not in self._names:
            self._names[arg] = arg.name or f"t{next(self._numbers)}"
        return self._names[arg]

    def typed(self, values: Sequence[Value]) -> str:
        return ", ".join(f"{self.text(v)}: {f'list[{v.type}]' if v.is_list else v.type}" for v in values)

    def block(self, block: Block, verb: str) -> Iterator[str]:
        lines = [*self._items(block.binds, block.params), *(line for node in block.nodes for line in self._node(node))]
        for line in [*lines, f"{verb} {', '.join(map(self.text, block.results))}"]:
            yield f"    {line}"

    def _items(self, binds: tuple[Binding, ...], values: Sequence[Value]) -> list[str]:
        return [f"{symbol} = {self.text(values[i])}.item()" for symbol, i, what in binds if what == "item"]

    def _node(self, node: Node) -> Iterator[str]:
        target = f"{self.typed(node.outputs)} = " if node.outputs else ""
        where = f"  # {node.origin.module + ' ' if node.origin.module else ''}{node.origin}"
        if node.op is Control.IF:
            yield f"{target}if {self.text(node.args[0])}:{where}"
            yield from self.block(node.blocks[0], "yield")
            yield "else:"
            yield from self.block(node.blocks[1], "yield")
        elif node.op is Control.LOOP:
            rounds, going, initial = map(self.text, node.args)
            params = self.typed(node.blocks[0].params)
            yield f"{target}for {params} in loop(rounds={rounds}, start={going}, initial={initial}):{where}"
            yield from self.block(node.blocks[0], "yield")
        else:
            yield f"{target}{self._call(node)}{where}"
        yield from self._items(node.binds, node.outputs)

    def _call(self, node: Node) -> str:
        if isinstance(node.op, Control):
            return f"{node.op.value}({', '.join(map(self.text, node.args))})"
        names, defaults, _, _ = signature(node.op)
        parts: list[str] = []
        for position, (name, default, arg) in enumerate(zip(names, defaults, node.args)):
            if arg != default and name not in ("device", "layout", "pin_memory"):
                parts.append(self.text(arg) if len(parts) == position else f"{name}={self.text(arg)}")
        return f"{str(node.op).removeprefix('aten.').removesuffix('.default')}({', '.join(parts)})"
