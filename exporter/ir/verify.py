"""The IR's invariants, and a verifier that checks them."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence

import torch

from exporter.errors import InternalError
from exporter.ir.graph import Arg, Attribute, Binding, Block, Control, Node, Value, leaves
from exporter.ir.operators import infer_shapes, signature
from shape_inference import AtMost, Expr, Size, Symbol, Unranked, algebra, kind_of, symbols, torch_private
from shape_inference.registry import InferredShape
from shape_inference.torch_private import OpOverload

SWITCH = "ONNX_EXPORTER_VERIFY_IR"
"""The environment variable which, set to 1, has every export verify its IR after tracing and after each pass."""

Scope = set[Value | Symbol]
"""The values and symbols that may be read at some point in a block."""

_ARGUMENTS_AND_BLOCKS = {
    Control.IF: (1, 2),
    Control.LOOP: (3, 1),
    Control.CHECK: (2, 0),
    Control.READ: (1, 0),
    Control.LIST: (0, 0),
    Control.INSERT: (3, 0),
    Control.AT: (2, 0),
    Control.JOIN: (3, 0),
}


class _Fault(Exception):
    """A broken invariant."""


def verify(block: Block, stage: str) -> None:
    """Raises an `InternalError` for the first invariant that a graph's outermost block breaks after this stage.

    - Each value and symbol is defined before it is read, in the same block or one around it, and only once there.
    - An operator has the arguments and results of its schema, and no shape that contradicts its shape rule.
    - The blocks of an `If` or a `Loop` take and give what the node does, in number, dtype and shape.
    - Lists reach only the list ops, `If` and `Loop`.
    """
    try:
        _block(block, set())
    except _Fault as fault:
        raise InternalError(f"the IR is malformed after {stage}: {fault}") from None


def verify_if_enabled(block: Block, stage: str) -> None:
    if os.environ.get(SWITCH) == "1":
        verify(block, stage)


def _block(block: Block, outer: Scope) -> None:
    scope = set(outer)
    _define(block.params, block.binds, scope)
    for node in block.nodes:
        try:
            _node(node, scope)
        except _Fault as fault:
            raise _Fault(f"{node}: {fault}") from None
    for result in block.results:
        _read(result, scope)


def _node(node: Node, scope: Scope) -> None:
    _plain_arguments(node.args)
    for leaf in leaves(node.args):
        _read(leaf, scope)
    for block in node.blocks:
        _block(block, scope)
    if isinstance(node.op, Control):
        _control(node, node.op)
    else:
        _schema(node, node.op)
        _shapes(node, node.op)
    _define(node.outputs, node.binds, scope)


def _plain_arguments(args: tuple[Arg, ...]) -> None:
    for arg in args:
        if type(arg) is tuple:
            _plain_arguments(arg)
        elif not isinstance(arg, Value | Expr | Attribute):
            raise _Fault(f"a {type(arg).__name__} cannot be an argument")


def _read(leaf: Value | Expr, scope: Scope) -> None:
    if isinstance(leaf, Expr):
        if missing := leaf.symbols - scope:
            raise _Fault(f"the symbol {min(map(str, missing))} is read where it is not defined")
    elif leaf.constant is None:
        if leaf not in scope:
            raise _Fault(f"{leaf} is read where it is not defined")
    elif leaf.type != (leaf.constant.dtype, tuple(leaf.constant.shape)):
        raise _Fault(f"the constant {leaf} holds {Value.of(leaf.constant).type}")


def _define(values: Sequence[Value], binds: Sequence[Binding], scope: Scope) -> None:
    definitions: list[Value | Symbol] = [*values, *(symbol for symbol, _, _ in binds)]
    for defined in definitions:
        if defined in scope or (isinstance(defined, Value) and defined.constant is not None):
            raise _Fault(f"{defined} is defined twice")
        scope.add(defined)
    for binding in binds:
        _binding(binding, values)
    for value in values:
        for size in (value.rank, *(value.shape or ())):
            if missing := symbols(size) - scope:
                raise _Fault(f"the type of {value} has the symbol {min(map(str, missing))}, which is not defined")
            if kind_of(size) is not int and not (size is None and value.is_list):
                raise _Fault(f"{value} has {size!r} for a size")


def _binding(binding: Binding, values: Sequence[Value]) -> None:
    symbol, position, what = binding
    if position >= len(values) or values[position].is_list:
        raise _Fault(f"the symbol {symbol} is bound to no tensor")
    value = values[position]
    if what == "item":
        fits = not any(_differ(size, 1) for size in value.shape or ())
    elif what == "rank":
        fits = value.rank is symbol
    else:
        fits = value.shape is None or (-len(value.shape) <= what < len(value.shape) and value.shape[what] is symbol)
    if not fits:
        raise _Fault(f"the symbol {symbol} cannot be bound to {what!r} of {value}")


def _schema(node: Node, op: OpOverload) -> None:
    schema = torch_private.schema(op)
    _count("arguments", node.args, len(schema.arguments))
    _count("blocks", node.blocks, 0)
    for name, parameter, arg in zip(signature(op).names, schema.arguments, node.args):
        if not _fits(arg, parameter.type):
            raise _Fault(f"`{name}` is {arg}, and has to be {parameter.type}")
    if not any(isinstance(result.type, torch.ListType | torch.OptionalType) for result in schema.returns):
        _count("outputs", node.outputs, sum(isinstance(result.type, torch.TensorType) for result in schema.returns))
    if any(output.is_list for output in node.outputs):
        raise _Fault("an operator cannot give a list")


def _fits(arg: Arg, wanted: object) -> bool:
    """Whether tensors stand where the schema has them, and only there. PyTorch lets a number stand for a tensor."""
    if isinstance(wanted, torch.OptionalType):
        return arg is None or _fits(arg, wanted.getElementType())
    if isinstance(wanted, torch.ListType):
        return all(_fits(item, wanted.getElementType()) for item in (arg if isinstance(arg, tuple) else [arg]))
    if isinstance(wanted, torch.TensorType):
        return _is_tensor(arg) or isinstance(arg, int | float | complex | Expr)
    return not isinstance(arg, Value | tuple)


def _shapes(node: Node, op: OpOverload) -> None:
    inferred = infer_shapes(op, node.args)
    if inferred is None:
        return
    _count("outputs", node.outputs, len(inferred))
    for output, shape in zip(node.outputs, inferred):
        if _contradicts(output, shape):
            raise _Fault(f"it gives {output.type}, but its shape rule {shape}")


def _contradicts(value: Value, shape: InferredShape) -> bool:
    """Sizes that merely cannot be proved equal do not count: they may be equal on every path that gets here."""
    if isinstance(shape, Unranked):
        return _differ(value.rank, shape.rank)
    return _differ(value.rank, len(shape)) or any(map(_differ, value.shape or (), shape))


def _differ(a: Size | None, b: Size | AtMost | None) -> bool:
    if a is None or b is None or a == b:
        return False
    if isinstance(b, AtMost):
        return algebra.le(a, b.limit) is False
    return algebra.eq(a, algebra.maximum(b, 0)) is False


def _control(node: Node, op: Control) -> None:
    arguments, blocks = _ARGUMENTS_AND_BLOCKS[op]
    _count("arguments", node.args, arguments)
    _count("blocks", node.blocks, blocks)
    match op, node.args, node.outputs:
        case Control.IF, (condition,), outputs if _is_condition(condition):
            for side in node.blocks:
                _count("parameters in a branch", side.params, 0)
                _flow("results of a branch", side.results, outputs)
        case Control.LOOP, (rounds, condition, tuple() as initial), _ if _is_condition(condition):
            _loop(node, rounds, initial)
        case Control.CHECK, (condition, str()), () if _is_condition(condition):
            pass
        case Control.READ, (Value(is_list=False),), outputs:
            _flow("arguments", node.args, outputs)
        case Control.LIST, (), (Value(is_list=True),):
            pass
        case Control.INSERT, (Value(is_list=True), Value(is_list=False), bool()), (Value(is_list=True),):
            _one_dtype(node.operand(0), node.operand(1), *node.outputs)
        case Control.AT, (Value(is_list=True), int() | Expr() | Value(is_list=False)), (Value(is_list=False),):
            _one_dtype(node.operand(0), *node.outputs)
        case Control.JOIN, (Value(is_list=True), int(), bool()), (Value(is_list=False),):
            _one_dtype(node.operand(0), *node.outputs)
        case _:
            raise _Fault(f"it cannot take {node.args} and give {node.outputs}")


def _loop(node: Node, rounds: Arg, initial: tuple[Arg, ...]) -> None:
    (body,) = node.blocks
    if rounds is not None and not (isinstance(rounds, int | Expr) and kind_of(rounds) is int):
        raise _Fault(f"{rounds} is no number of rounds")
    if not body.params or body.params[0].type != (torch.int64, ()):
        raise _Fault("its body does not take the round first")
    if not body.results or not _is_condition(body.results[0]):
        raise _Fault("its body does not give a condition first")
    _flow("initial values", initial, body.params[1:])
    rebound = {symbol for symbol, _, _ in body.binds}
    _flow("next values", body.results[1:], body.params[1:], rebound)
    _flow("carried values", body.params[1:], node.outputs)


def _flow(what: str, sources: Sequence[Arg], targets: Sequence[Value], rebound: Collection[Symbol] = ()) -> None:
    """Checks that each source can become its target, which gives the `rebound` symbols new values."""
    _count(what, sources, len(targets))
    for source, target in zip(sources, targets):
        if not isinstance(source, Value) or source.is_list != target.is_list or source.dtype != target.dtype:
            raise _Fault(f"{source}, one of the {what}, cannot become {target}")
        if source.shape is None or target.shape is None:
            continue
        kept = tuple(size if symbols(size).isdisjoint(rebound) else None for size in target.shape)
        if _contradicts(source, kept):
            raise _Fault(f"{source}, one of the {what}, does not have the shape of {target}")


def _count(what: str, found: Sequence[object], wanted: int) -> None:
    if len(found) != wanted:
        raise _Fault(f"it has {len(found)} {what} instead of {wanted}")


def _one_dtype(*values: Value) -> None:
    if len({value.dtype for value in values}) > 1:
        raise _Fault(f"a list and its elements differ in dtype: {values}")


def _is_tensor(arg: Arg) -> bool:
    return isinstance(arg, Value) and not arg.is_list


def _is_condition(arg: Arg) -> bool:
    if isinstance(arg, Value):
        return _is_tensor(arg) and arg.dtype == torch.bool and not any(_differ(size, 1) for size in arg.shape or ())
    return isinstance(arg, bool | Expr) and kind_of(arg) is bool
