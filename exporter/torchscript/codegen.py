"""Writes a TorchScript graph as a Python function, with its branches and loops as statements.

The source holds only fixed words and numbered names. Every string, number and operator of the graph is an object among
the function's globals, so no text from a model's file is ever compiled.
"""

from __future__ import annotations

import contextlib
import itertools
import linecache
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import cast

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import Origin
from exporter.python import frames
from exporter.python.holders import ABSENT
from exporter.torchscript import graphs, numbers
from exporter.torchscript.operators import Function, function_for, script_error

_ENDLESS = 2**63 - 1
"""The number of rounds that a `while` loop is given."""
_file_numbers = itertools.count()


def as_function(graph: torch.Graph, call_method: Function) -> Function:
    """`call_method(name, module, *arguments)` runs the methods of modules that the graph calls."""
    writer = _Writer(graph, call_method)
    file, source = f"<TorchScript {next(_file_numbers)}>", "".join(writer.lines)
    is_layer = all(map(graphs.is_in_torch, writer.origins))
    namespace = {**writer.objects, "__name__": "torch.nn" if is_layer else "script", frames.SOURCE_MAP: writer.origins}
    try:
        exec(compile(source, file, "exec"), namespace)
    except SyntaxError as error:
        raise UnsupportedError(
            f"The TorchScript at {writer.origins[0]} nests branches or loops deeper than Python can. Export its parts."
        ) from error
    function = cast(Function, namespace["function"])
    linecache.cache[file] = len(source), None, writer.lines, file  # the tracer rewrites functions from their source
    weakref.finalize(function, linecache.cache.pop, file, None)
    return function


class _Writer:
    """`lines` is the source, `origins` the model's own line for each of them, and `objects` its globals."""

    def __init__(self, graph: torch.Graph, call_method: Function) -> None:
        self.lines: list[str] = []
        self.origins: list[Origin] = []
        self.objects: dict[str, object] = {}
        self._call_method = call_method
        self._expressions: dict[int, str] = {}
        self._boxed = graphs.maybe_unset(graph)
        """These are held in a tuple of one item, in which the tracer can merge `ABSENT` with anything."""
        self._depth = 0
        self._origin = next(filter(None, map(graphs.origin_of, graphs.nodes_in(graph))), Origin())
        with self._suite(f"def function({', '.join(map(_name, graph.inputs()))}):"):
            self._nodes(graph)
            self._line(f"return {self._reads(graph.outputs())}")

    def _line(self, text: str) -> None:
        self.lines.append(f"{' ' * self._depth}{text}\n")
        self.origins.append(self._origin)

    @contextlib.contextmanager
    def _suite(self, header: str) -> Iterator[None]:
        self._line(header)
        self._depth += 1
        first = len(self.lines)
        yield
        if len(self.lines) == first:
            self._line("pass")
        self._depth -= 1

    def _object(self, item: object) -> str:
        name = f"g{len(self.objects)}"
        self.objects[name] = item
        return name

    def _stored(self, value: torch.Value) -> str:
        return self._expressions.get(value.unique()) or _name(value)

    def _read(self, value: torch.Value) -> str:
        return f"{self._stored(value)}[0]" if value.unique() in self._boxed else self._stored(value)

    def _reads(self, values: Iterable[torch.Value]) -> str:
        return ", ".join(map(self._read, values))

    def _copy(self, source: torch.Value, target: torch.Value) -> str:
        """The expression to assign to `target`."""
        if target.unique() in self._boxed and source.unique() not in self._boxed:
            return f"({self._stored(source)},)"
        return self._stored(source)

    def _assign(self, targets: Sequence[str], sources: Sequence[str]) -> None:
        if targets:
            self._line(f"{', '.join(targets)} = {', '.join(sources)}")

    def _nodes(self, block: torch.Graph | torch.Block) -> None:
        for node in block.nodes():
            if node.kind() not in ("prim::Constant", "prim::Uninitialized"):
                self._move_to(graphs.origin_of(node))
            _STATEMENTS.get(node.kind(), _Writer._call)(self, node)

    def _move_to(self, origin: Origin | None) -> None:
        """A function of PyTorch's that was inlined counts as the line that calls it."""
        if origin and (not graphs.is_in_torch(origin) or graphs.is_in_torch(self._origin)):
            self._origin = origin

    def _call(self, node: torch.Node) -> None:
        call = f"{self._object(function_for(node, self._origin))}({self._reads(node.inputs())})"
        outputs = list(map(_name, node.outputs()))
        self._line(f"{', '.join(outputs)} = {call}" if outputs else call)

    def _method_call(self, node: torch.Node) -> None:
        arguments = f"{self._object(node.s('name'))}, {self._reads(node.inputs())}"
        self._line(f"{_name(node.output())} = {self._object(self._call_method)}({arguments})")

    def _constant(self, node: torch.Node) -> None:
        output = node.output()
        if output.type().kind() != "FunctionType":
            self._expressions[output.unique()] = self._object(output.toIValue())

    def _unset(self, node: torch.Node) -> None:
        output = node.output()
        self._expressions[output.unique()] = self._object(False if graphs.is_bool(output) else (ABSENT,))

    def _same_object(self, node: torch.Node) -> None:
        self._expressions[node.output().unique()] = self._read(node.inputsAt(0))

    def _cast(self, node: torch.Node) -> None:
        self._assign([_name(node.output())], [self._read(node.inputsAt(0))])

    def _list_update(self, node: torch.Node) -> None:
        """Gives no second name to the list, since a loop has to replace it with one that grows."""
        self._line(f"{self._read(node.inputsAt(0))}.append({self._read(node.inputsAt(1))})")
        self._same_object(node)

    def _list(self, node: torch.Node) -> None:
        self._assign([_name(node.output())], [f"[{self._reads(node.inputs())}]"])

    def _unpack(self, node: torch.Node) -> None:
        self._assign([f"[{', '.join(map(_name, node.outputs()))}]"], [self._read(node.input())])

    def _raise(self, node: torch.Node) -> None:
        self._line(f"raise {self._object(script_error)}({self._reads(node.inputs())})")

    def _if(self, node: torch.Node) -> None:
        origin, outputs = self._origin, list(node.outputs())
        for header, block in zip((f"if {self._read(node.input())}:", "else:"), node.blocks()):
            self._origin = origin
            with self._suite(header):
                self._nodes(block)
                if not graphs.always_raises(block):
                    self._assign(list(map(_name, outputs)), list(map(self._copy, block.outputs(), outputs)))
        self._origin = origin

    def _loop(self, node: torch.Node) -> None:
        origin, (body,) = self._origin, node.blocks()
        rounds, starts, *initial = node.inputs()
        index, *carried = body.inputs()
        goes_on, *updated = body.outputs()
        is_counted = graphs.is_constant(starts, True) and graphs.is_constant(goes_on, True)
        is_endless = graphs.is_constant(rounds, _ENDLESS)
        # The tracer carries numbers from round to round, but not Python's bools.
        encode, decode = self._object(numbers.as_int), self._object(numbers.as_bool)
        state = [f"s{value.unique()}" if graphs.is_bool(value) else _name(value) for value in carried]

        def store(sources: Sequence[torch.Value], condition: torch.Value, position: str) -> None:
            names, values = list(state), list(map(self._copy, sources, carried))
            values = [f"{encode}({x})" if graphs.is_bool(each) else x for x, each in zip(values, carried)]
            if not is_counted or is_endless:
                names, values = [*names, f"going{index.unique()}"], [*values, f"{encode}({self._read(condition)})"]
                if index.uses():
                    names, values = [*names, _name(index)], [*values, position]
            self._assign(names, values)

        def load(targets: Iterable[torch.Value]) -> None:
            for name, value, target in zip(state, carried, targets):
                if name != _name(target):
                    self._assign([_name(target)], [f"{decode}({name})" if graphs.is_bool(value) else name])

        store(initial, starts, "0")
        counting = f"for {_name(index)} in {self._object(numbers.counting)}({self._read(rounds)}):"
        with self._suite(f"while going{index.unique()}:" if is_endless else counting):
            if not is_counted and not is_endless:
                self._line(f"if not going{index.unique()}: break")
            load(carried)
            self._nodes(body)
            self._origin = origin
            store(updated, goes_on, f"{_name(index)} + 1")
        load(node.outputs())


def _name(value: torch.Value) -> str:
    return f"v{value.unique()}"


_STATEMENTS: dict[str, Callable[[_Writer, torch.Node], None]] = {
    graphs.CALL_SITE: lambda writer, node: None,
    graphs.MODULE_CALL: _Writer._method_call,
    "aten::append": _Writer._list_update,
    "prim::CallMethod": _Writer._method_call,
    "prim::Constant": _Writer._constant,
    "prim::If": _Writer._if,
    "prim::ListConstruct": _Writer._list,
    "prim::ListUnpack": _Writer._unpack,
    "prim::Loop": _Writer._loop,
    "prim::RaiseException": _Writer._raise,
    "prim::TupleUnpack": _Writer._unpack,
    "prim::Uninitialized": _Writer._unset,
    "prim::unchecked_cast": _Writer._cast,
}
