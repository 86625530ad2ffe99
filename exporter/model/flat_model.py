"""A model as a function from a flat list of tensors to a flat list, which is how a file sees it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from exporter.api.options import check_examples
from exporter.errors import UnsupportedError, UsageError
from exporter.model import trees
from exporter.model.signature import Signature, assign_names, name_list, output_name, parameters_of
from exporter.model.state_inputs import State
from exporter.model.unwrap import unwrap
from exporter.python.preserve import preserved


class Request(NamedTuple):
    """A model, and what the user said about its inputs and outputs."""

    model: Any
    args: Any
    kwargs: Mapping[str, Any] | None
    input_names: Sequence[str] | None
    output_names: Sequence[str] | None
    dynamic_axes: Mapping[str, Any] | None
    examples: Sequence[Any] | None

    def completed(self) -> Request:
        """With example arguments, which are worked out from the model if there are none."""
        examples = check_examples(self.examples)
        if isinstance(self.args, str | os.PathLike) and str(self.args).endswith(".onnx"):
            raise UsageError(f"The second argument is the example input. Pass the path as f={str(self.args)!r}.")
        if self.args is not None or self.kwargs:
            return self._replace(args=() if self.args is None else self.args, examples=examples)
        if examples:
            return self._replace(args=examples[0], examples=examples[1:])
        if type(self.model).__name__ == "ExportedProgram":
            return self._replace(args=self.model.example_inputs[0], kwargs=self.model.example_inputs[1])
        function = unwrap(self.model)[0]
        if not parameters_of(function).parameters:
            return self._replace(args=())
        if not isinstance(function, torch.nn.Module):
            raise UsageError("Pass example arguments for the function as `args`.")
        from exporter.sources import infer_example

        found = infer_example(function)
        return Request(
            found.model,
            found.args,
            found.kwargs,
            self.input_names or found.input_names,
            self.output_names or found.output_names,
            self.renamed(found) if self.dynamic_axes is None else self.dynamic_axes,
            found.examples,
        )

    def renamed(self, found: Any) -> dict[str, Any]:
        """The inferred axes, under the user's names."""
        names = dict(zip(found.input_names or found.kwargs, name_list(self.input_names, "input_names")))
        names |= dict(zip(found.output_names or (), name_list(self.output_names, "output_names")))
        return {names.get(name, name): axes for name, axes in found.dynamic_axes.items()}


class FlatModel:
    """Its inputs are the tensors among the arguments, then the state. So are its outputs, among the results.

    With `feed_weights`, the parameters and buffers are inputs too, after all others.
    """

    def __init__(self, request: Request, state: Sequence[str] | None = None, feed_weights: bool = False) -> None:
        self.function, self.root = unwrap(request.model)
        self.state = State(self.root, name_list(state, "state"))
        self.state.initial = [each.clone() for each in self.state.initial]  # the model may go on streaming
        self.weights = State.of_weights(self.root, but=self.state) if feed_weights else State(self.root, [])
        names = name_list(request.input_names, "input_names")
        extra = [*self.state.names, *self.weights.names]
        self.signature = Signature(self.function, request.args, request.kwargs, names, spare=len(extra))
        self.default_names = [*map(trees.dotted, self.signature.paths), *extra]
        self.input_names = assign_names(names, self.default_names, "input_names")
        self.given = self.signature.split(request.args, request.kwargs)
        self.examples = [self.tensors(*self.given, self.state.initial)]
        for number, example in enumerate(request.examples or ()):
            try:
                self.examples.append(self.tensors(*self.signature.split(example, None), self.state.initial))
            except UsageError as error:
                raise UsageError(f"examples[{number}] is not built like the first example. {error}") from None
        self.result: trees.Tree | None = None
        """The structure of the result, once it has been traced."""
        self.numbers: list[bool] = []
        """Which outputs are Python numbers."""

    def tensors(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], state: list[Any]) -> list[torch.Tensor]:
        return self.signature.tensors(args, kwargs) + state + self.weights.initial

    def fed_weights(self) -> dict[str, torch.Tensor]:
        """The weights that are inputs, by the names of those."""
        return dict(zip(self.input_names[len(self.input_names) - len(self.weights.names) :], self.weights.initial))

    def copies(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """For a run, which may write to its inputs. Writes to weights are undone as any other to the model."""
        weights = {id(weight) for weight in self.weights.initial}
        return [tensor if id(tensor) in weights else tensor.clone() for tensor in tensors]

    def run(self, tensors: Sequence[Any]) -> tuple[dict[trees.Path, Any], trees.Tree, list[Any]]:
        first = len(self.signature.paths)
        last = first + len(self.state.names)
        args, kwargs = self.signature.arguments(tensors[:first])
        with self.state.set_to(tensors[first:last]), self.weights.set_to(tensors[last:]):
            try:
                result = self.function(*args, **kwargs)
            except TypeError as error:  # not checked beforehand, since hooks and decorators may take other arguments
                if self.signature.accepts(args, kwargs):
                    raise
                raise UsageError(f"The arguments do not fit {self.signature}: {error}") from None
            known = set(trees.paths(self.result)) if self.result else ()
            return *trees.flatten(result, numbers=True, also=known), self.state.leaves()

    def traced(self, *tensors: torch.Tensor) -> list[Any]:
        """What the tracer calls, once for each way through the model."""
        leaves, tree, state = self.run(tensors)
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
        return [leaf.item() if issubclass(type(leaf), trees.NUMPY_NUMBERS) else leaf for leaf in outputs]

    def eager(self, tensors: Sequence[torch.Tensor], *contexts: Any) -> dict[trees.Path, torch.Tensor]:
        """What PyTorch returns, when run inside these contexts. The model and the inputs stay as they were."""
        copies = self.copies(tensors)
        with preserved(self.function), torch.no_grad():
            with contextlib.ExitStack() as stack:
                for context in contexts:
                    stack.enter_context(context)
                leaves, _, state = self.run(copies)
            leaves |= {(f"{name}_next",): leaf for name, leaf in zip(self.state.names, state)}
            # An output may be a buffer, whose values are about to be put back.
            return {path: torch.as_tensor(leaf).detach().to("cpu", copy=True) for path, leaf in leaves.items()}

    def output_names(self, given: list[str]) -> list[str]:
        assert self.result is not None
        defaults = [*map(output_name, trees.paths(self.result)), *(f"{name}_next" for name in self.state.names)]
        return assign_names(given, defaults, "output_names", taken=self.input_names)
