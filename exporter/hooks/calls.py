"""One call of a hook: traced as a node, or computed for the reference."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import onnx
import torch

from exporter.errors import UnsupportedError
from exporter.hooks import operator
from exporter.hooks.fragment import Fragment, ResultType, Tensors, assemble, opsets_of, type_of, typed
from exporter.hooks.hook import Args, Dim, Hook, Operand, as_placeholder, leaves_of, map_leaves
from exporter.ir.graph import Origin
from exporter.python import frames
from exporter.python.untraced import untraced
from exporter.tracer.core import values
from exporter.tracer.core.context import Context, active, handle
from exporter.tracer.core.failures import acts_for_model, summary
from exporter.tracer.core.recorder import SMALL_CONSTANT
from exporter.tracer.core.slots import Slot
from exporter.tracer.proxies import numbers
from exporter.tracer.proxies.convert import to_slot, to_tensor
from shape_inference import Expr, Size, torch_private


class Outcome(NamedTuple):
    """What a hook's eager code returned, and for each tensor in that, the operand that it overwrote to make it."""

    returned: object
    tensors: Tensors
    overwritten: list[int | None]


class StandIn(NamedTuple):
    """A call in which the placeholder stood in for nodes that ONNX Runtime cannot run."""

    hook: str
    origin: Origin
    operands: Tensors
    results: Tensors


class _Arguments:
    """A call's arguments with operands in place of its tensors and varying numbers. The numbers come last."""

    def __init__(self, args: Args, ctx: Context | None) -> None:
        self.operands: list[Operand] = []
        self.reals: Tensors = []
        self.slots: list[Slot] = []
        self.constants: dict[Operand, torch.Tensor] = {}
        self.sizes: dict[Expr, str] = {}
        self._ctx = ctx
        self.template = map_leaves(self._number, map_leaves(self._tensor, args))

    def _tensor(self, leaf: object) -> object:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return (
            self._add(leaf.detach(), leaf.shape, True) if self._ctx is None else self._traced(to_slot(self._ctx, leaf))
        )

    def _number(self, leaf: object) -> object:
        if self._ctx is None or not numbers.is_symbolic(leaf):
            return leaf
        number = numbers.expression(leaf)
        operand = self._traced(values.scalar(self._ctx, number))
        operand.size = str(self._dim(number))
        return operand

    def _traced(self, slot: Slot) -> Operand:
        ctx = cast(Context, self._ctx)
        shape = values.sizes(ctx, slot)
        value, real, *_ = ctx.memory.read(slot)
        self.slots.append(slot)
        return self._add(real, shape, ctx.recorder.is_constant(value))

    def _add(self, real: torch.Tensor, shape: Sequence[Size], is_constant: bool) -> Operand:
        operand = Operand(len(self.operands), real.dtype, tuple(map(self._dim, shape)))
        self.operands.append(operand)
        self.reals.append(real)
        if is_constant and real.numel() <= SMALL_CONSTANT:
            self.constants[operand] = real
        return operand

    def _dim(self, size: Size) -> Dim:
        return self.sizes.setdefault(size, f"size_{len(self.sizes)}") if isinstance(size, Expr) else size

    def size_of(self, dim: Dim) -> Size:
        if isinstance(dim, int):
            return dim
        return next((size for size, name in self.sizes.items() if name == dim), operator.UNKNOWN)


class Calls:
    """Answers the calls of hooks in one export."""

    def __init__(self, opset: int, domains: Mapping[str, int]) -> None:
        self._opset, self._domains = opset, domains
        self._held: dict[tuple[str, bytes], operator.Held] = {}
        self.stand_ins: list[StandIn] = []
        """Those of the latest eager run."""

    def __call__(self, hook: Hook, args: Args) -> object:
        """What the model gets: the results of the hook's nodes, nested as those of its eager code are."""
        args = cast(Args, map_leaves(lambda leaf: leaf, args))  # a list of varying length is read out while tracing
        if active.context is None:
            results, outcome = untraced(self._computed, hook, args)
        else:
            results, outcome = handle(self._traced, hook, args)
        tensors = [leaf for leaf in leaves_of(args) if isinstance(leaf, torch.Tensor)]
        pairs = zip(results, outcome.overwritten)
        remaining = iter([result if place is None else tensors[place].copy_(result) for result, place in pairs])
        return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, torch.Tensor) else leaf, outcome.returned)

    def versions(self) -> dict[str, int]:
        """The version of each domain that the traced hooks use."""
        return dict(sorted(item for each in self._held.values() for item in opsets_of(each.fragment.model).items()))

    def is_fragile(self) -> bool:
        """Whether a traced hook has a node that must not be run on an empty batch."""
        return any(each.fragment.is_fragile for each in self._held.values())

    def _computed(self, hook: Hook, args: Args) -> tuple[Tensors, Outcome]:
        origin = frames.origin(None, {})
        arguments, model, _ = self._write(hook, args, None, origin)
        outcome = _run_eagerly(hook, arguments.template, arguments.operands, arguments.reals)
        _require_results(hook, origin, model, outcome)
        fragment = Fragment(hook.name, model, lambda _: outcome.tensors)
        results = fragment.compute(arguments.reals)
        if not fragment.runs:
            operands, kept = ([each.clone() for each in tensors] for tensors in (arguments.reals, results))
            self.stand_ins.append(StandIn(hook.name, origin, operands, kept))
        return results, outcome

    def _traced(self, ctx: Context, hook: Hook, args: Args) -> tuple[Tensors, Outcome]:
        arguments, model, types = self._write(hook, args, ctx, ctx.origin)
        eagerly = functools.partial(_run_eagerly, hook, arguments.template, arguments.operands)
        try:
            outcome = eagerly(arguments.reals)
        except Exception:
            ctx.session.skipper.require_real_values(f"{hook.name} failed")
            raise
        _require_results(hook, ctx.origin, model, outcome)
        content = hook.name, model.SerializeToString()
        if content not in self._held:
            self._held[content] = operator.Held.of(Fragment(hook.name, model, lambda reals: eagerly(reals).tensors))
        fragment, key = self._held[content]
        shapes = _shapes(ctx, fragment, arguments, types, outcome)
        ranks = tuple(operator.UNKNOWN if shape is None else len(shape) for shape in shapes)
        sizes = tuple(size for shape in shapes for size in shape or ())
        op = operator.RANDOM_HOOK if fragment.draws else operator.HOOK
        [slots] = ctx.ops.call_many(op, tuple(arguments.slots), key, ranks, sizes)
        return [to_tensor(ctx, slot) for slot in cast("tuple[Slot, ...]", slots)], outcome

    def _write(
        self, hook: Hook, args: Args, ctx: Context | None, origin: Origin
    ) -> tuple[_Arguments, onnx.ModelProto, list[ResultType]]:
        """The hook is first given only types. If it needs more, it gets the values of constants, then of numbers."""
        arguments = _Arguments(args, ctx)
        for attempt in ("types", "constants", "numbers"):
            if attempt == "numbers" and ctx is not None:
                arguments = _Arguments(cast(Args, map_leaves(functools.partial(_pinned, ctx, hook), args)), ctx)
            for operand, constant in arguments.constants.items():
                operand.constant = None if attempt == "types" else constant
            try:
                written = hook.write(cast(Args, arguments.template), self._opset)
                model = assemble(written, arguments.operands, self._opset, self._domains)
                for operand, constant in arguments.constants.items():
                    operand.constant = constant
                known = typed(model, [operand.initializer() for operand in arguments.constants])
                return arguments, model, [*map(type_of, known.graph.output)]
            except Exception as error:
                failure = error
        raise UnsupportedError(
            f"{hook.name}, used at {origin}, gives no valid ONNX at opset {self._opset}: {type(failure).__name__}: "
            f"{summary(failure)} Mend it or pass the opset_version that it was written for. Without it, the eager "
            "code would be exported."
        ) from failure


def _pinned(ctx: Context, hook: Hook, leaf: object) -> object:
    if not numbers.is_symbolic(leaf):
        return leaf
    return ctx.conditions.pin(numbers.expression(leaf), f"{hook.name} needs a constant")


@acts_for_model
def _run_eagerly(hook: Hook, template: object, operands: list[Operand], reals: Tensors) -> Outcome:
    with torch.inference_mode(False), torch.no_grad(), as_placeholder():
        copies = [real.clone() for real in reals]
        given = {operand: copy.item() if operand.size else copy for operand, copy in zip(operands, copies)}
        args = map_leaves(lambda leaf: given[leaf] if isinstance(leaf, Operand) else leaf, template)
        with torch_private.counting_writes():
            returned = hook.eager(*cast(Args, args))
    tensors = [leaf for leaf in leaves_of(returned) if isinstance(leaf, torch.Tensor)]
    written = [place for place, copy in enumerate(copies) if torch_private.version_of(copy)]
    overwritten = [next((place for place in written if tensor.is_set_to(copies[place])), None) for tensor in tensors]
    return Outcome(returned, tensors, overwritten)


def _require_results(hook: Hook, origin: Origin, model: onnx.ModelProto, outcome: Outcome) -> None:
    if len(model.graph.output) != len(outcome.tensors) or not outcome.tensors:
        raise UnsupportedError(
            f"{hook.name}, used at {origin}, gives {len(model.graph.output)} values where PyTorch gives "
            f"{len(outcome.tensors)} tensors. Return one value for each."
        )


def _shapes(
    ctx: Context, fragment: Fragment, arguments: _Arguments, types: list[ResultType], outcome: Outcome
) -> list[tuple[Size, ...] | None]:
    """The sizes that ONNX or the hook gives. A placeholder lends only its rank, where ONNX does not define a node."""
    stated = [None if each.shape is None else tuple(map(arguments.size_of, each.shape)) for each in types]
    if fragment.is_standard and fragment.runs:
        return stated
    reals = fragment.compute(arguments.reals) if fragment.runs else outcome.tensors

    def fits(shape: tuple[Size, ...] | None, real: torch.Tensor) -> bool:
        if shape is None or len(shape) != real.dim():
            return False
        return all(ctx.recorder.number(size) in (operator.UNKNOWN, got) for size, got in zip(shape, real.shape))

    return [shape if fits(shape, real) else (operator.UNKNOWN,) * real.dim() for shape, real in zip(stated, reals)]
