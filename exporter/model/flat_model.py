"""A model as a function from a flat list of tensors to a flat list, which is how a file sees it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch

from exporter import torchscript
from exporter.errors import ExportError, UnsupportedError, UsageError
from exporter.model import trees
from exporter.model.loose_inputs import Loose
from exporter.model.signature import Signature, assign_names, name_list, output_name
from exporter.model.state_inputs import State, quantised_modules
from exporter.model.unwrap import Model, unwrap
from exporter.python import frames
from exporter.python.grad_mode import lacks_grad_mode
from exporter.python.preserve import Observer, preserved
from exporter.python.snapshot import Snapshot
from exporter.runtime.interface import Feed

Context = contextlib.AbstractContextManager[object]


class Request(NamedTuple):
    """A model, and what the user said about its inputs and outputs. The fields are `export`'s arguments."""

    model: Model
    args: object
    kwargs: Mapping[str, object] | None
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None
    dynamic_axes: Mapping[str, object] | None
    examples: Sequence[object] | None


class ModelError(ExportError):
    """The model's own code raised in an eager run. The original exception is the cause."""


class EagerRun(NamedTuple):
    """What PyTorch returned, on the CPU, and whether it drew random numbers for that."""

    outputs: dict[trees.Path, torch.Tensor]
    drew: bool


class FlatModel:
    """A model with flat inputs and outputs: the tensors among its arguments or results, and then the state.

    With `feed_weights`, the parameters and buffers are inputs too, after all others. `varying` are the places of the
    Python numbers among the arguments that are inputs.
    """

    def __init__(
        self,
        request: Request,
        state: Sequence[str] | None = None,
        feed_weights: bool = False,
        varying: Collection[trees.Path] = (),
    ) -> None:
        self.function, self.root = unwrap(request.model)
        self.state = State(self.root, name_list(state, "state"))
        self.state.initial = [each.clone() for each in self.state.initial]  # the model may go on streaming
        self.weights = State.of_weights(self.root, but=self.state) if feed_weights else State(self.root, [])
        self.unfed = quantised_modules(self.root) if feed_weights else []
        """The modules with weights that were to be inputs, and cannot."""
        names = name_list(request.input_names, "input_names")
        extra = [*self.state.names, *self.weights.names]
        self.signature = Signature(
            self.function, request.args, request.kwargs, names, len(extra), request.examples or (), varying
        )
        self.default_names = [*map(trees.dotted, self.signature.paths), *extra]
        self.input_names = assign_names(names, self.default_names, "input_names")
        count = len(self.signature.paths)
        companions = [f"{self._name_of(path)}:{loose.companion}" for path, loose in self.signature.loose.items()]
        self.input_names[count:count] = self.default_names[count:count] = companions
        self.given = self.signature.split(request.args, request.kwargs)
        self.examples = [self.tensors(*self.given, self.state.initial)]
        for number, example in enumerate(request.examples or ()):
            try:
                self.examples.append(self.tensors(*self.signature.split(example, None), self.state.initial))
            except UsageError as error:
                raise UsageError(f"examples[{number}] is not built like the first example. {error}") from None
        if self.signature.loose:  # what the traced example lacks would have to be made up
            self.examples.sort(key=lambda tensors: sum(not each.any() for each in tensors[count:][: len(companions)]))
        self.result: trees.Tree | None = None
        """The structure of the result, once it has been traced."""
        self.numbers: list[bool] = []
        """Which outputs are Python numbers."""
        self.needs_grad_mode = False
        """Whether the model differentiates, and leaves it to its caller to turn grad mode on."""

    def tensors(
        self, args: tuple[object, ...], kwargs: Mapping[str, object], state: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        """The file's inputs for a call with these arguments."""
        return self.signature.tensors(args, kwargs) + state + self.weights.initial

    @functools.cached_property
    def snapshot(self) -> Snapshot:
        """All that a run can change: the model, and objects among the arguments that are passed on as they are."""
        return Snapshot(self.given, self.function)

    def _name_of(self, path: trees.Path) -> str:
        return self.input_names[self.signature.paths.index(path)]

    def loose_inputs(self) -> list[tuple[str, str, Loose]]:
        """Each optional and sequence, after the names of its values and of their companion."""
        companions = self.input_names[len(self.signature.paths) :]
        return [
            (self._name_of(path), name, loose) for (path, loose), name in zip(self.signature.loose.items(), companions)
        ]

    def feeds(self, tensors: Sequence[torch.Tensor]) -> dict[str, Feed]:
        """The inputs by name as the file takes them: a sequence as a list, and nothing for an absent optional."""
        named = dict(zip(self.input_names, tensors))
        decoded = {name: loose.decode(named[name], named.pop(other)) for name, other, loose in self.loose_inputs()}
        return {name: feed for name, feed in (named | decoded).items() if feed is not None}

    def fed_weights(self) -> dict[str, torch.Tensor]:
        """The weights that are inputs, by the names of those."""
        return dict(zip(self.input_names[len(self.input_names) - len(self.weights.names) :], self.weights.initial))

    def copies(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """For a run, which may write to its inputs. Writes to weights are undone as any other to the model."""
        weights = {id(weight) for weight in self.weights.initial}
        return [tensor if id(tensor) in weights else tensor.clone() for tensor in tensors]

    def _run(
        self, tensors: Sequence[torch.Tensor], around_call: Context
    ) -> tuple[dict[trees.Path, object], trees.Tree, list[object]]:
        """The leaves of the result, its structure, and the leaves of the next state."""
        first = len(self.signature.paths) + len(self.signature.loose)
        last = first + len(self.state.names)
        args, kwargs = self.signature.arguments(tensors[:first])
        with self.state.set_to(tensors[first:last]), self.weights.set_to(tensors[last:]):
            with around_call:
                result = self._call(args, kwargs)
            known = set(trees.paths(self.result)) if self.result else ()
            return *trees.flatten(result, numbers=True, also=known), self.state.leaves()

    def _call(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> object:
        try:
            return self.function(*args, **kwargs)
        except TypeError as error:  # not checked beforehand, since hooks and decorators may take other arguments
            if self.signature.accepts(args, kwargs):
                raise
            raise UsageError(f"The arguments do not fit {self.signature}: {error}") from None
        except RuntimeError as error:
            if "already associated to a python object" not in str(error):
                raise
            raise UnsupportedError(
                f"{frames.origin_of_error(error)} passes a tensor to the constructor of a subclass of Tensor, which "
                "PyTorch cannot run while it is traced or watched. Write `tensor.as_subclass(cls)` in its place."
            ) from error

    def traced(self, *tensors: torch.Tensor) -> list[torch.Tensor | float]:
        """What the tracer calls, once for each way through the model."""
        self.needs_grad_mode = torch.is_grad_enabled()
        leaves, tree, state = self._run(tensors, contextlib.nullcontext())
        if self.result is not None and tree != self.result:
            path, first, second = trees.first_difference(self.result, tree)
            raise UnsupportedError(
                f"{f'`{trees.dotted(path)}` of the result' if path else 'The result'} is {first} for some inputs "
                f"and {second} for others, but a file has one fixed list of outputs."
            )
        if not leaves and not state:
            raise UnsupportedError(f"The model returns {tree}, which holds no tensor or number to export.")
        outputs = [*leaves.values(), *state]
        if self.result is None:
            self.result, self.numbers = tree, [not isinstance(leaf, torch.Tensor) for leaf in outputs]
        return [_as_python_number(leaf) for leaf in outputs]

    def eager(self, tensors: Sequence[torch.Tensor], *contexts: Context) -> dict[trees.Path, torch.Tensor]:
        """What PyTorch returns, when run inside these contexts. The model and the inputs stay as they were."""
        try:
            return self.eager_on(self.copies(tensors), contexts).outputs
        except ModelError as error:
            if contexts or not self.turns_to_grad_mode(error):
                raise
        return self.eager(tensors)

    def turns_to_grad_mode(self, error: ModelError) -> bool:
        """Whether a run that failed like this is worth another, as it lacked the grad mode that later runs get."""
        if self.needs_grad_mode or not lacks_grad_mode(error):
            return False
        self.needs_grad_mode = True
        return True

    def eager_on(
        self, copies: Sequence[torch.Tensor], contexts: Sequence[Context], observe: Observer | None = None
    ) -> EagerRun:
        """Like `eager`, for inputs that the model may overwrite."""
        with torchscript.unchanged(self.root), preserved(self.snapshot, observe=observe) as watch:
            with torch.set_grad_enabled(self.needs_grad_mode), contextlib.ExitStack() as stack:
                for context in contexts:
                    stack.enter_context(context)
                leaves, _, state = self._run(copies, _model_errors())
            leaves |= {(f"{name}_next",): leaf for name, leaf in zip(self.state.names, state)}
            # An output may be a buffer, whose values are about to be put back.
            outputs = {
                path: torch.as_tensor(leaf).as_subclass(torch.Tensor).detach().to("cpu", copy=True)
                for path, leaf in leaves.items()
            }
        return EagerRun(outputs, watch.drew)

    def output_names(self, given: list[str]) -> list[str]:
        """The given names, then the defaults, for a model that has been traced."""
        assert self.result is not None
        defaults = [*map(output_name, trees.paths(self.result)), *(f"{name}_next" for name in self.state.names)]
        return assign_names(given, defaults, "output_names", taken=self.input_names)


@contextlib.contextmanager
def _model_errors() -> Iterator[None]:
    try:
        yield
    except ExportError:
        raise
    except (Exception, SystemExit) as error:
        raise ModelError(f"{type(error).__name__}: {error}") from error


def _as_python_number(leaf: object) -> torch.Tensor | float:
    # By its real type, since a traced number answers `isinstance` as the number that it stands for would.
    is_numpy = issubclass(type(leaf), trees.NUMPY_NUMBERS)
    return cast(torch.Tensor | float, cast(np.generic, leaf).item() if is_numpy else leaf)
