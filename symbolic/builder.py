"""The builder through which symbolic functions emit ONNX."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, cast

import torch

from shape_inference import Expr, Number, Shape, Size, Symbol, TensorType, algebra, kind_of
from shape_inference.broadcasting import broadcast_shapes
from symbolic import kernels, scalars, schemas
from symbolic.complex_pairs import as_stored
from symbolic.dialect import STANDARD, Dialect, replaceable
from symbolic.exposure import Exposure
from symbolic.values import ONNX_TYPES, OnnxNode, Operand, Subgraph, Unsupported, Value, Wire

INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)
SMALL = 64
"""Constants of up to this many elements are compared by content, and converted on the spot."""

_ELEMENTWISE = frozenset(
    "Abs Add And Cast Ceil Cos Div Equal Erf Exp Floor Greater GreaterOrEqual Identity IsInf IsNaN Less LessOrEqual "  # noqa: SIM905
    "Log Max Min Mod Mul Neg Not Or Pow Reciprocal Relu Round Sigmoid Sign Sin Sqrt Sub Tanh Where Xor".split()
)
_RANDOM = frozenset(
    {"Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
"""Two such nodes differ although their inputs are the same."""

Input = Operand | Sequence[Number] | None
Reading = int | Literal["rank", "item"]


class Builder:
    """`g.Add(x, 1)` emits a node, or finds the same one emitted before, and returns its typed output.

    An input may be a value, a number or expression (it takes the dtype of the operands beside it), a list of sizes, or
    None. Keywords are attributes, except `dtype=` and `shape=`, which describe the result where the builder cannot
    tell, and `outputs=`, which asks for a tuple of that many results.
    """

    def __init__(self, opset: int, dialect: Dialect = STANDARD) -> None:
        self.opset = opset
        self.dialect = dialect
        self.nodes: list[OnnxNode] = []
        self.notes: list[str] = []
        self.module = ""
        self.expected: Sequence[TensorType] = ()
        """The types that PyTorch gives the results of the operator at hand; a size that no rule gives is None."""
        self.number_gate: Callable[[Value], Value] | None = None
        """What each expression passes through as it is used, so that a node can be made to wait for another."""
        self.exposure = Exposure()
        """Whether the operator at hand needs its exact form."""
        self._emitted: dict[Hashable, list[Wire]] = {}
        self._vectors: dict[Expr, Value] = {}
        self._constants: dict[Hashable, Value] = {}
        self._sources: dict[Symbol, tuple[Value, Reading]] = {}

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the operator's first result, which settles type promotion."""
        return self.expected[0].dtype

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if not op[0].isupper():
            raise AttributeError(op)
        emit = self.__dict__[op] = functools.partial(self.op, op)
        return emit

    def op(self, op: str, *inputs: Input, **keywords: object) -> Any:
        """A standard operator, as the dialect spells it. Gives a value, or with `outputs=` a tuple of values."""

        def plain(g: Builder, /, *inputs: Input, **keywords: Any) -> Value | tuple[Value, ...]:
            return g._plain(op, *inputs, **keywords)

        return self.dialect.spelling(op, plain)(self, *inputs, **keywords)

    def _plain(
        self,
        op: str,
        *inputs: Input,
        dtype: torch.dtype | None = None,
        shape: Shape | None = None,
        outputs: int | None = None,
        **attributes: object,
    ) -> Value | tuple[Value, ...]:
        attributes = {name: value for name, value in attributes.items() if value is not None}
        signature = schemas.require(op, self.opset, attributes)
        wanted = {signature.input(i): x.dtype for i, x in reversed(list(enumerate(inputs))) if isinstance(x, Value)}
        used = {name: kernels.computing_dtype(self, op, own, signature.dtypes[name]) for name, own in wanted.items()}
        values = [self._input(x, signature, signature.input(i), used) for i, x in enumerate(inputs)]
        if shape is None and op in _ELEMENTWISE and all(x is not None and x.shape is not None for x in values):
            shape = broadcast_shapes(*(x.sizes for x in values if x is not None))
        results = []
        for i, wire in enumerate(self.emit(op, values, attributes, outputs or 1)):
            name = signature.output(i)
            natural = used.get(name) or (signature.dtypes[name][0] if len(signature.dtypes[name]) == 1 else dtype)
            if natural is None:
                raise TypeError(f"pass dtype= for the result of {op}")
            results.append(self.cast(Value(wire, natural, None if i else shape), wanted.get(name, natural)))
        return results[0] if outputs is None else tuple(results)

    def _input(self, x: Input, signature: schemas.Signature, name: str, used: dict[str, torch.dtype]) -> Value | None:
        if x is None:
            return None
        if isinstance(x, Value):
            return self.cast(x, used[name])
        if name not in used:
            first = next(iter(x), 0) if isinstance(x, Sequence) else x
            natural = {int: torch.int64, float: torch.float32, bool: torch.bool}[kind_of(first)]
            used[name] = natural if natural in signature.dtypes[name] else signature.dtypes[name][0]
        return self.numbers(x, used[name]) if isinstance(x, Sequence) else self.cast(x, used[name])

    def emit(
        self,
        op: str,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, object],
        count: int = 1,
        domain: str = "",
    ) -> list[Wire]:
        """One node, exactly as given."""
        if not domain:
            self.dialect.kernels.require(op, self.opset)
        wires = [None if x is None else x.wire for x in inputs]
        while wires and wires[-1] is None:
            wires.pop()
        frozen = ((name, id(v) if isinstance(v, Subgraph) else _frozen(v)) for name, v in attributes.items())
        key = (op, domain, count, *wires, *frozen)
        if key not in self._emitted or op in _RANDOM:
            node = OnnxNode(op, domain, wires, dict(attributes), [], self.module)
            node.outputs = self._emitted[key] = [Wire(node) for _ in range(count)]
            self.nodes.append(node)
        return self._emitted[key]

    def foreign(self, domain: str, op: str, *inputs: Value | None, **attributes: object) -> list[Value]:
        """A node from another operator set, whose outputs are the results of the operator at hand."""
        wires = self.emit(op, inputs, attributes, len(self.expected), domain)
        return [Value(wire, result.dtype) for wire, result in zip(wires, self.expected)]

    def const(
        self, data: torch.Tensor | complex | Sequence[object], dtype: torch.dtype | None = None, name: str = ""
    ) -> Value:
        """A constant from a tensor, a number or nested lists of numbers."""
        if not isinstance(data, torch.Tensor):
            key = (repr(data), dtype)
            if key not in self._constants:
                is_real = dtype and (dtype.is_floating_point or isinstance(data, float))
                exact = torch.tensor(data, dtype=torch.float64 if is_real else None)
                self._constants[key] = self.const(exact, dtype)
            return self._constants[key]
        tensor = as_stored(data.detach() if dtype is None else data.detach().to(dtype))
        made = Value(Wire(constant=tensor, name=name), tensor.dtype, tuple(tensor.shape))
        if tensor.numel() > SMALL:
            return made
        return self._constants.setdefault((repr(tensor.tolist()), made.dtype, made.shape), made)

    def cast(self, x: Operand, dtype: torch.dtype) -> Value:
        """A value, number or expression as a value of this dtype."""
        if isinstance(x, Expr):
            x = self.Gather(self.vector(x), 0, shape=())
        elif not isinstance(x, Value):
            return self.const(x, dtype)
        assert isinstance(x, Value)
        if x.dtype == dtype:
            return x
        if x.constant is not None and x.constant.numel() <= SMALL:
            return self.const(x.constant, dtype)
        if dtype not in ONNX_TYPES:
            raise Unsupported(f"ONNX has no {dtype}")
        return Value(self.emit("Cast", [x], {"to": ONNX_TYPES[dtype]})[0], dtype, x.shape)

    def vector(self, x: Number) -> Value:
        """A number or expression as an int64, float64 or bool vector of one element."""
        if not isinstance(x, Expr):
            return self.const([x], scalars.KIND_DTYPES[type(x)])
        gate = self.number_gate
        if x not in self._vectors:
            self.number_gate = None
            self._vectors[x] = self._read(x) if isinstance(x, Symbol) else scalars.compute(self, x)
            self.number_gate = gate
        return self._vectors[x] if gate is None else gate(self._vectors[x].shaped((1,)))

    def numbers(self, numbers: Sequence[Number], dtype: torch.dtype = torch.int64) -> Value:
        """Numbers and expressions as one vector."""
        parts: list[Value] = []
        for dynamic, group in itertools.groupby(numbers, key=lambda x: isinstance(x, Expr)):
            run = list(group)
            parts += [self.cast(self.vector(x), dtype) for x in run] if dynamic else [self.const(run, dtype)]
        if len(parts) > 1:
            return self.Concat(*parts, axis=0, shape=(len(numbers),))
        return parts[0] if parts else self.const([], dtype)

    def bind(self, symbol: Symbol, source: Value, what: Reading) -> Symbol:
        """Say where a symbol is read if it is needed: from an axis of `source`, its "rank" or its only "item"."""
        self._sources[symbol] = (source, what)
        return symbol

    def _read(self, symbol: Symbol) -> Value:
        source, what = self._sources[symbol]
        if what == "item":
            return self.cast(self.Reshape(source, [1], shape=(1,)), scalars.KIND_DTYPES[symbol.kind])
        if what == "rank":
            return self.Shape(self.Shape(source), shape=(1,))
        return self.Shape(source, start=what or None, end=what + 1 or None, shape=(1,))

    def size(self, x: Value, axis: int) -> Size:
        """The size of an axis, whether or not the shape is known."""
        return x.shape[axis] if x.shape is not None else self.bind(Symbol("size"), x, axis)

    def rank(self, x: Value) -> Size:
        return len(x.shape) if x.shape is not None else self.bind(Symbol("rank"), x, "rank")

    def item(self, x: Value) -> Expr:
        """The only element of `x`, for arithmetic with sizes."""
        kind = bool if x.dtype == torch.bool else float if x.dtype.is_floating_point else int
        return self.bind(Symbol.unbounded("item", kind), x, "item")

    def shape(self, x: Value, start: int = 0, end: int | None = None) -> Value:
        """`x.shape[start:end]` as a vector."""
        sizes = None if x.shape is None else x.shape[start:end]
        if sizes is not None and not any(isinstance(size, Expr) for size in sizes):
            return self.numbers(sizes)
        return self.Shape(x, start=start or None, end=end, shape=None if sizes is None else (len(sizes),))

    def numel(self, x: Value) -> Size:
        return algebra.prod(x.shape) if x.shape is not None else algebra.maximum(self.item(self.Size(x)), 0)

    def reshape(self, x: Value, sizes: Sequence[Size] | Value) -> Value:
        """As PyTorch's: a size of 0 means 0. The target is constant wherever one can stand for the sizes."""
        if isinstance(sizes, Value):
            return self.Reshape(x, sizes, allowzero=1)
        shape = tuple(sizes)
        if shape == x.shape:
            return x
        copied = [
            0 if x.shape and x.shape[i : i + 1] == (n,) and isinstance(n, Expr) else n for i, n in enumerate(shape)
        ]
        known = None if -1 in shape else shape
        if 0 not in shape and -1 not in shape and not any(isinstance(size, Expr) for size in copied):
            return self.Reshape(x, copied, shape=known)
        dynamic = [size for size in shape if isinstance(size, Expr) or size <= 0]
        if len(dynamic) == 1 and dynamic != [0]:
            return self.Reshape(x, [-1 if size == dynamic[0] else size for size in shape], shape=known)
        return self.Reshape(x, shape, allowzero=1, shape=known)

    def reduce(
        self, op: str, x: Value, axes: Sequence[Size] | None, keepdims: bool = False, shape: Shape | None = None
    ) -> Value:
        """A `Reduce...` over these axes, or over all for None. They were an attribute before opset 18."""
        if axes is not None and schemas.has_attribute(op, self.opset, "axes"):
            return self.op(op, x, axes=list(axes), keepdims=int(keepdims), shape=shape)
        return self.op(op, x, axes, keepdims=int(keepdims), shape=shape)

    def subgraph(self, params: list[Value], build: Callable[..., Sequence[Value]]) -> Subgraph:
        """The graph of a branch or a loop's body. It may use the nodes around it, but they cannot use its own."""
        outer = self.nodes, self._emitted, self._vectors
        self.nodes, self._emitted, self._vectors = [], dict(self._emitted), dict(self._vectors)
        try:
            return Subgraph(params, self.nodes, list(build(*params)))
        finally:
            self.nodes, self._emitted, self._vectors = outer

    def afresh(self, build: Callable[[], Sequence[Value]]) -> Subgraph:
        """Nodes to be put into a finished graph. They use no node emitted before, as that may come later there."""
        outer = self._emitted, self._vectors
        self._emitted, self._vectors = {}, {}
        try:
            return self.subgraph([], build)
        finally:
            self._emitted, self._vectors = outer

    def branch(
        self, condition: Operand, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """An `If`, or just one side where the condition is a plain bool."""
        if not isinstance(condition, Value | Expr):
            return list(then() if condition else otherwise())
        test = self.vector(condition) if isinstance(condition, Expr) else condition

        def side(build: Callable[[], Sequence[Value]], taken: bool) -> Subgraph:
            return self.subgraph([], lambda: [side_result(self, x, test, taken) for x in build()])

        sides = {"then_branch": side(then, True), "else_branch": side(otherwise, False)}
        pairs = list(zip(*(side.results for side in sides.values()), strict=True))
        wires = self.emit("If", [test], sides, len(pairs))
        return [
            Value(w, a.dtype, a.shape if a.shape == b.shape else None, a.is_list) for w, (a, b) in zip(wires, pairs)
        ]

    def loop(
        self,
        rounds: Operand | None,
        condition: Operand,
        initial: Sequence[Value],
        body: Callable[..., Sequence[Operand]],
        scanned: int = 0,
    ) -> list[Value]:
        """A `Loop`. `body(round, *carried)` gives whether to go on, the next values, and `scanned` more to stack.

        The carried values keep the shapes of `initial`: pass `x.shaped(None)` for one whose shape changes.
        """
        params = [Value(Wire(), torch.int64, ()), Value(Wire(), torch.bool, ())]
        params += [Value(Wire(), x.dtype, x.shape, x.is_list) for x in initial]

        def build(index: Value, going: Value, *carried: Value) -> list[Value]:
            again, *rest = body(index, *carried)
            return [going if again is True else self.cast(again, torch.bool), *cast(list[Value], rest)]

        graph = self.subgraph(params, build)
        inputs = [None if rounds is None else self.cast(rounds, torch.int64), self.cast(condition, torch.bool)]
        inputs += [initial_state(self, x) for x in initial]
        wires = self.emit("Loop", inputs, {"body": graph}, len(initial) + scanned)
        shapes = [x.shape for x in initial] + [None] * scanned
        return [Value(w, x.dtype, shape, x.is_list) for w, x, shape in zip(wires, graph.results[1:], shapes)]


@replaceable
def side_result(g: Builder, x: Value, condition: Value, taken: bool) -> Value:
    """A result of the side of an `If` that runs where `condition` is `taken`."""
    return x


@replaceable
def initial_state(g: Builder, x: Value) -> Value:
    """What a carried value of a `Loop` starts as."""
    return x


def _frozen(attribute: object) -> str:
    return repr(attribute.tolist()) + str(attribute.dtype) if isinstance(attribute, torch.Tensor) else repr(attribute)
