"""The functional SSA form that the tracer records and the passes rewrite."""

from __future__ import annotations

import dataclasses
import enum
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias, TypeVar, cast

import torch

from shape_inference import Expr, RankNeeded, Shape, Size, Symbol, TensorType
from shape_inference.torch_private import OpOverload


class Origin(NamedTuple):
    """Where in the user's model something happened."""

    module: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        """Holds no folder, so that it may be written into a file."""
        return f"{os.path.basename(self.file)}:{self.line}" if self.file else "(no source line)"


class Value:
    """A tensor, or a list of tensors: the output of a node, a parameter of a block, or a constant."""

    __slots__ = ("constant", "dtype", "is_list", "name", "node", "rank", "shape")

    def __init__(
        self,
        dtype: torch.dtype,
        shape: Shape | None,
        *,
        name: str = "",
        constant: torch.Tensor | None = None,
        is_list: bool = False,
        rank: Size = 0,
    ) -> None:
        self.dtype = dtype
        self.shape = shape  # None for an unknown rank. A list has its elements' shape, with None where they differ.
        self.rank = rank if shape is None else len(shape)
        self.name = name  # for inputs and weights
        self.constant = constant
        self.is_list = is_list
        self.node: Node | None = None

    @classmethod
    def of(cls, tensor: torch.Tensor, name: str = "") -> Value:
        return cls(tensor.dtype, tuple(tensor.shape), name=name, constant=tensor)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def sizes(self) -> Shape:
        """The shape, for code that cannot go on without the rank."""
        if self.shape is None:
            raise RankNeeded
        return self.shape

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


class Control(enum.Enum):
    """The ops that are not PyTorch operators."""

    IF = "if"
    """Args: a condition. Blocks: then, else. Outputs: the results of the block that ran."""
    LOOP = "loop"
    """Args: most rounds or None, a condition to start, initial values.
    Block: takes the round and the carried values, gives a condition to go on and the next values."""
    CHECK = "check"
    """Args: a condition that must hold, and a message."""
    READ = "read"
    """Args: a tensor. Gives it back, so that `binds` can name its rank, its sizes or its only element."""
    LIST = "list"
    """Gives an empty list."""
    INSERT = "insert"
    """Args: a list, a tensor, and whether it goes in front rather than at the end. Gives the longer list."""
    AT = "at"
    """Args: a list and an index."""
    JOIN = "join"
    """Args: a list, an axis, and whether to stack rather than concatenate."""


Op: TypeAlias = OpOverload | Control
Attribute: TypeAlias = (
    int
    | float
    | complex
    | str
    | torch.dtype
    | torch.device
    | torch.layout
    | torch.memory_format
    | torch.Generator
    | None
)
"""An argument that is a plain Python value."""
Arg: TypeAlias = "Value | Expr | Attribute | tuple[Arg, ...]"
"""An argument of a node."""
Real: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]
"""What a `Value` holds at run time: a tensor, or the tensors of a list."""
Leaf = TypeVar("Leaf")
Mapped: TypeAlias = "Leaf | Attribute | tuple[Mapped[Leaf], ...]"
"""An `Arg` with something else in place of its values and expressions."""
RealArg: TypeAlias = "Mapped[Real]"
"""What an `Arg` holds at run time."""
Reading: TypeAlias = int | Literal["rank", "item"]
"""What a symbol reads from a tensor: the size of an axis, the rank, or the only element."""
Binding: TypeAlias = tuple[Symbol, int, Reading]
"""The definition of a symbol: the symbol, the position of a tensor among outputs or parameters, and what it reads."""


class Node:
    """One op. `args` follow the operator's schema in full, keyword-only ones included; lists are tuples.

    A node defines its outputs and the symbols in `binds`: each is `(symbol, output index, what)`, where `what` is an
    axis of that output, "rank" or "item" (its only element).
    """

    __slots__ = ("args", "binds", "blocks", "op", "origin", "outputs")

    def __init__(
        self,
        op: Op,
        args: tuple[Arg, ...],
        outputs: tuple[Value, ...],
        origin: Origin,
        binds: tuple[Binding, ...] = (),
        blocks: tuple[Block, ...] = (),
    ) -> None:
        self.op = op
        self.args = args
        self.outputs = outputs
        self.origin = origin
        self.binds = binds
        self.blocks = blocks
        for output in outputs:
            output.node = self

    def operand(self, position: int) -> Value:
        """The argument at a position where the op takes a tensor or a list."""
        return cast(Value, self.args[position])

    def __repr__(self) -> str:
        return f"<{self.op} at {self.origin}>"


@dataclasses.dataclass(eq=False)
class Block:
    """Nodes in order. They may read whatever the blocks around them define; `binds` refer to `params`.

    One node may stand in several blocks, provided that none of them can see another.
    """

    params: list[Value]
    nodes: list[Node]
    results: list[Value]
    binds: tuple[Binding, ...] = ()

    def walk(self) -> Iterator[Node]:
        """Every node, those of inner blocks included."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


class Condition(NamedTuple):
    """A question that Python asked about a size, a rank or a value, and what became of it.

    merged: both answers lead to the same graph. branch, loop: it is an `If` or a `Loop`. precondition: the model
    itself raises otherwise. check: the file fails otherwise. pinned: it fixed a declared axis.
    """

    text: str
    origin: Origin
    outcome: Literal["merged", "branch", "loop", "precondition", "check", "pinned"]
    detail: str = ""


@dataclasses.dataclass(eq=False)
class Graph:
    """A whole model. The inputs are `block.params`, which carry their names."""

    block: Block
    conditions: list[Condition] = dataclasses.field(default_factory=list)
    witnesses: list[dict[Symbol, int]] = dataclasses.field(default_factory=list)
    """Sizes of input axes that take branches which the example does not."""
    retraces: list[str] = dataclasses.field(default_factory=list)
    """Where and why the model had to be traced again."""
    has_non_finite_example: bool = False
    """Whether an example holds NaN or an infinity, so that the file has to pass those on as PyTorch does."""

    def __str__(self) -> str:
        from exporter.ir.dump import dump

        return dump(self)


def leaves(args: Iterable[Arg]) -> Iterator[Value | Expr]:
    """The values and expressions among a node's arguments."""
    for arg in args:
        if isinstance(arg, (Value, Expr)):
            yield arg
        elif type(arg) is tuple:
            yield from leaves(arg)


def map_args(args: tuple[Arg, ...], change: Callable[[Value | Expr], Leaf]) -> tuple[Mapped[Leaf], ...]:
    """The arguments with `change` applied to each value and expression among them."""
    mapped: list[Mapped[Leaf]] = []
    for arg in args:
        if isinstance(arg, (Value, Expr)):
            mapped.append(change(arg))
        elif type(arg) is tuple:
            mapped.append(map_args(arg, change))
        else:
            mapped.append(cast(Attribute, arg))
    return tuple(mapped)


def input_bindings(params: list[Value]) -> tuple[Binding, ...]:
    """Each symbol of the inputs, read from the first place where it stands."""
    found: dict[Symbol, Binding] = {}
    for position, param in enumerate(params):
        places: Iterable[tuple[Reading, Size]]
        places = [("rank", param.rank)] if param.shape is None else enumerate(param.shape)
        for what, size in places:
            if isinstance(size, Symbol):
                found.setdefault(size, (size, position, what))
    return tuple(found.values())
