"""A proxy class for each subclass, and the calls that make its instances."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from exporter.errors import UnsupportedError
from exporter.tracer.core.context import active, current
from exporter.tracer.core.failures import acts_for_model
from exporter.tracer.dispatch.substitutes import FINDERS, Function
from exporter.tracer.proxies.tensor import TracedTensor
from exporter.tracer.rewrite.replacements import REPLACEMENTS
from shape_inference import torch_private

_GIVING_TENSORS = ("__getitem__", "__setitem__", "split", "chunk", "unbind")
"""The methods that a plain proxy answers itself, and that a subclass has to hear of."""
_classes: weakref.WeakValueDictionary[int, type[SubclassTensor]] = weakref.WeakValueDictionary()


class SubclassTensor(TracedTensor):
    """It stands last among the bases of a proxy class, in the place of `Tensor`."""

    eager_type: type[Tensor]
    __torch_function__ = vars(Tensor)["__torch_function__"]


for _name in _GIVING_TENSORS:
    setattr(SubclassTensor, _name, getattr(Tensor, _name))


def _proxy_class(kind: type[Tensor]) -> type[SubclassTensor]:
    if kind.__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise UnsupportedError(
            f"{current().origin} makes a {kind.__name__}, whose `__torch_dispatch__` cannot be traced. "
            "Use plain tensors there."
        )
    if (found := _classes.get(id(kind))) is None:
        members = {"eager_type": kind, "__class__": kind, "__module__": __name__}
        members["__torch_function__"] = classmethod(_outside_modes)
        found = _classes[id(kind)] = cast(Any, type(kind))(kind.__name__, (kind, SubclassTensor), members)
    return found


@acts_for_model
def _outside_modes(
    own: type[SubclassTensor],
    function: Function,
    types: Sequence[type],
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
) -> object:
    return _through_subclasses(types, function, *args, **(kwargs or {}))


@acts_for_model
def as_subclass(x: Tensor, kind: type[Tensor]) -> Tensor:
    """An alias, which autograd follows as any other."""
    with torch_private.subclasses_off():
        alias = torch.ops.aten.alias.default(x)
    if active.context is None:
        return alias.as_subclass(kind)
    kind = getattr(kind, "eager_type", kind)
    if kind is not Tensor:
        alias.become(_proxy_class(kind))
    return alias


def _make_subclass(kind: type[Tensor], data: Tensor, require_grad: bool = False) -> Tensor:
    with torch_private.subclasses_off():
        return as_subclass(data.detach(), kind).requires_grad_(require_grad)


@acts_for_model
def _through_subclasses(types: Sequence[type], function: Function, /, *args: object, **kwargs: object) -> object:
    """PyTorch asks a mode before the subclasses. Here they come first, so that the tracer sees what they do."""
    kinds: tuple[Any, ...] = tuple(getattr(kind, "eager_type", kind) for kind in types)
    for kind in kinds:
        if kind.__torch_function__ is torch_private.no_torch_function:
            with torch_private.subclasses_off():
                return function(*args, **kwargs)
        if (result := kind.__torch_function__(function, kinds, args, kwargs)) is not NotImplemented:
            return result
    raise TypeError(f"no implementation found for {function} on types that implement __torch_function__: {kinds}")


def _find(function: Function, types: Sequence[type]) -> Callable[..., object] | None:
    if types and torch_private.are_subclasses_on() and any(issubclass(kind, SubclassTensor) for kind in types):
        return functools.partial(_through_subclasses, [kind for kind in types if kind not in (Tensor, TracedTensor)])
    return None


FINDERS.append(_find)
TracedTensor.as_subclass = as_subclass  # type: ignore[method-assign, assignment]
REPLACEMENTS[id(Tensor.as_subclass)] = as_subclass
REPLACEMENTS[id(torch_private.make_subclass)] = _make_subclass
