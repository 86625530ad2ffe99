"""Random numbers that the model draws from a seed of its own. They are the same in each call, and so are constants."""

from __future__ import annotations

from collections.abc import Callable

import torch

from exporter.errors import UnsupportedError
from exporter.ir.graph import leaves
from exporter.ir.operators import is_draw
from exporter.python.untraced import untraced
from exporter.tracer.core import values
from exporter.tracer.core.context import Context, current
from exporter.tracer.dispatch.calls import Args, Call, traits
from shape_inference import Expr, torch_private
from shape_inference.torch_private import OpOverload

aten = torch.ops.aten

_TAKE_ONLY_A_SHAPE = (
    *(aten.rand_like, aten.randn_like, aten.randint_like, aten.uniform, aten.normal_functional, aten.random),
    *(aten.exponential, aten.geometric, aten.cauchy, aten.log_normal),
)


def _note_seeding(is_seeded: bool) -> None:
    ctx = current()
    if is_seeded or ctx.is_seeded:
        _leave_regions(ctx)
    ctx.is_seeded, ctx.session.has_drawn = is_seeded, True


def _manual_seed(original: Callable[[int], torch.Generator], seed: int) -> torch.Generator:
    _note_seeding(True)
    return untraced(original, int(seed))


def _get_state(original: Callable[[], torch.Tensor]) -> torch.Tensor:
    ctx, state = current(), untraced(original)
    if not ctx.is_seeded:
        ctx.unseeded_states.append(state)
    return state


def _set_state(original: Callable[[torch.Tensor], None], new_state: torch.Tensor) -> None:
    _note_seeding(not any(new_state is each for each in current().unseeded_states))
    untraced(original, new_state)


WATCHERS: dict[Callable[..., object], Callable[..., object]] = {
    torch.manual_seed: _manual_seed,
    torch.get_rng_state: _get_state,
    torch.set_rng_state: _set_state,
}
"""Each takes the original function, then its arguments."""


def _leave_regions(ctx: Context) -> None:
    """A generator's state is not merged or carried, so it may only change where each path is run from the start."""
    inner = [region for region in ctx.conditions.regions[1:] if not region.is_operator]
    if inner:
        inner[-1].on_conflict()


def as_constant(ctx: Context, op: OpOverload, args: Args) -> object:
    """The results of a seeded draw, and NotImplemented for any other call."""
    if not traits(op).is_random or not is_draw(op, args):
        return NotImplemented
    ctx.session.has_drawn = True
    generator = next((arg for arg in args if isinstance(arg, torch.Generator)), None)
    if not ctx.is_seeded and (generator is None or torch_private.is_same_generator(generator, torch.default_generator)):
        return NotImplemented
    _leave_regions(ctx)
    why = "random numbers from a fixed seed are stored in the file"
    call = Call(ctx, op, args)
    for position, slot in enumerate(call.inputs):
        is_shape_only = position == 0 and (op.overloadpacket in _TAKE_ONLY_A_SHAPE or op is aten.bernoulli.p)
        if not is_shape_only and not ctx.recorder.is_constant(slot.value):
            raise UnsupportedError(
                f"{op} at {ctx.origin} draws from a fixed seed by values that depend on the inputs, and no runtime "
                "has PyTorch's generator. Draw the noise with torch.rand and compute the rest, or drop the seed."
            )
        for size in values.sizes(ctx, slot):
            ctx.conditions.pin(size, why)
    for leaf in leaves(call.ir_args):
        if isinstance(leaf, Expr):
            ctx.conditions.pin(leaf, why)
    return Call(ctx, op, args).as_drawn_constants()
