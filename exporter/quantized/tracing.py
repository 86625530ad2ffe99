"""What the substitutes need of the tracer that PyTorch code cannot say."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn, TypeVar

from torch import Tensor

from exporter.ir.graph import Value
from exporter.tracer.core.context import Context, current, handle
from exporter.tracer.core.slots import Content, Slot, real_layout
from exporter.tracer.proxies.composite import refuse_use
from exporter.tracer.proxies.convert import read, to_slot, to_tensor
from shape_inference.torch_private import OpOverload

Result = TypeVar("Result")


def refuse(what: str, remedy: str = "Leave that layer in floats, or dequantize() before it.") -> NoReturn:
    refuse_use(what, remedy)


def once(owner: object, what: str, make: Callable[[], Result]) -> Result:
    """`make()`, computed with tracing off, and once for each owner: a layer that is called twice has one weight."""
    return handle(lambda ctx: ctx.recorder.once((id(owner), what), lambda: (owner, make()))[1])


def name_of(tensor: Tensor | None = None) -> str:
    """The model's name for a tensor, or else that of the running layer's weight."""
    ctx = current()
    return ctx.session.tensor_names.get(id(tensor)) or f"{ctx.origin.module}.weight".lstrip(".")


def constant(real: Tensor, name: str) -> Tensor:
    """A traced tensor that the file stores under this name. `real` must come from `once`."""

    def make(ctx: Context) -> Tensor:
        value = once(real, "value", lambda: Value.of(real, name))
        return to_tensor(ctx, Slot(Content(value, real), real_layout(real)))

    return handle(make)


def is_constant(x: Tensor) -> bool:
    return current().recorder.is_constant(handle(read, x).value)


def is_differentiating() -> bool:
    return current().autograd is not None


def is_result_of(op: OpOverload, x: Tensor) -> bool:
    node = handle(read, x).value.node
    return node is not None and node.op is op


def overwrite(target: Tensor, source: Tensor) -> None:
    """`target.copy_(source)` for tensors of one type, without a node."""
    handle(lambda ctx: ctx.memory.write(to_slot(ctx, target), to_slot(ctx, source)))
