"""Gives the model and the file the same random numbers, so that a random model can be compared like any other.

On both sides, element `i` of each uniform or normal draw becomes entry `i` of one fixed table. That needs no agreement
on the order of the draws, which pruning, branches and loops would upset.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Literal, cast

import onnx
import torch
from onnx import helper, numpy_helper

from exporter.errors import internal_errors
from exporter.ir.graph import Graph
from exporter.ir.operators import in_schema_order, is_draw, signature
from exporter.onnx_file.subgraphs import all_graphs
from exporter.python.eager_mode import Args, EagerMode, Kwargs
from shape_inference.torch_private import OpOverload
from symbolic.registry import find_decomposition

aten = torch.ops.aten
Kind = Literal["uniform", "normal"]

_TABLE_SIZE = 65_521
_PRIMITIVES: dict[object, Kind] = {
    aten.rand: "uniform",
    aten.rand_like: "uniform",
    aten.randn: "normal",
    aten.randn_like: "normal",
}
_OUT_OF_PLACE = {
    aten.uniform_.default: aten.uniform.default,
    aten.normal_.default: aten.normal_functional.default,
    aten.log_normal_.default: aten.log_normal.default,
    aten.exponential_.default: aten.exponential.default,
    aten.cauchy_.default: aten.cauchy.default,
    aten.geometric_.default: aten.geometric.default,
    aten.bernoulli_.float: aten.bernoulli.p,
    aten.bernoulli_.Tensor: aten.bernoulli.Tensor,
    aten.random_.to: aten.random.to,
    getattr(aten.random_, "from"): getattr(aten.random, "from"),
}
_ONNX_PRIMITIVES: dict[str, Kind] = {
    "RandomUniform": "uniform",
    "RandomUniformLike": "uniform",
    "RandomNormal": "normal",
    "RandomNormalLike": "normal",
}
_ALLOWZERO_OPSET, _CAST_LIKE_OPSET = 14, 15


@functools.cache
def _table(kind: Kind) -> torch.Tensor:
    draw = torch.rand if kind == "uniform" else torch.randn
    return draw(_TABLE_SIZE, generator=torch.Generator().manual_seed(0), dtype=torch.float32, device="cpu")


@contextlib.contextmanager
def fresh_seed() -> Iterator[None]:
    """Other draws than before, for one run under `preserved`, which puts the generators back."""
    seed = torch.default_generator.seed()
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    yield


class FixedDraws:
    """Makes the contexts in which PyTorch draws from the tables, and notes what it could not treat that way.

    A draw that the model has seeded, by a generator of its own or by `manual_seed`, is not random and stays as it is.
    """

    def __init__(self) -> None:
        self.seeded = False
        self.derived = False
        """Whether some distribution was made from the tables in the way that our own files make it."""
        self.missed = False
        """Whether some draw could not be made from the tables at all."""

    def are_shared_with(self, graph: Graph | None) -> bool:
        """Whether the file of this graph, or else another exporter's, makes the same of the tables as the runs did."""
        if graph is None:
            return not self.missed and not self.derived
        calls = [(node.op, node.args) for node in graph.block.walk() if isinstance(node.op, OpOverload)]
        return not self.missed and all(op.overloadpacket in _PRIMITIVES for op, args in calls if is_draw(op, args))

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with fresh_seed(), _FromTables(self, torch.initial_seed()):  # only a new seed shows that the model sets one
            yield


class _FromTables(EagerMode):
    def __init__(self, record: FixedDraws, seed: int) -> None:
        super().__init__()
        self._record, self._seed = record, seed

    def call(self, op: OpOverload, args: Args, kwargs: Kwargs) -> object:
        result = super().call(op, args, kwargs)
        ordered = in_schema_order(op, args, kwargs)
        if not is_draw(op, ordered):
            return result
        generator = dict(zip(signature(op).names, ordered)).get("generator")
        seed = generator.initial_seed() if isinstance(generator, torch.Generator) else torch.initial_seed()
        if seed != self._seed:
            self._record.seeded = True
            return result
        with internal_errors("verifying"):
            replacement = self._replacement(op, ordered, result)
            if replacement is NotImplemented:
                self._record.missed = True
                return result
            return cast(torch.Tensor, result).copy_(replacement)

    def _replacement(self, op: OpOverload, args: Args, result: object) -> torch.Tensor:
        if not isinstance(result, torch.Tensor) or result.is_complex():
            return NotImplemented
        if kind := _PRIMITIVES.get(op.overloadpacket):
            values = _table(kind)[torch.arange(result.numel(), device="cpu") % _TABLE_SIZE].view(result.shape)
            return values.clamp(max=1 - torch.finfo(result.dtype).eps / 2) if kind == "uniform" else values
        if (rule := find_decomposition(_OUT_OF_PLACE.get(op, op))) is None:
            return NotImplemented
        self._record.derived = True
        with self:
            return cast(torch.Tensor, rule.function(*args[: rule.arity]))


def fix_draws(model: onnx.ModelProto) -> None:
    """Replaces each node that draws uniform or normal numbers by a look-up in the table."""
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    for graph in all_graphs(model.graph):
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            nodes += _look_up(node, opset) if node.op_type in _ONNX_PRIMITIVES else [node]
        if len(nodes) != len(graph.node):
            replaced = onnx.GraphProto(node=nodes)
            graph.ClearField("node")
            graph.MergeFrom(replaced)


def _look_up(node: onnx.NodeProto, opset: int) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}

    def emit(op: str, *inputs: str, **attributes: object) -> str:
        make: Callable[..., onnx.NodeProto] = helper.make_node
        nodes.append(make(op, inputs, [f"{node.output[0]}/fixed_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(value: object) -> str:
        return emit("Constant", value=numpy_helper.from_array(torch.as_tensor(value, device="cpu").numpy()))

    if _ONNX_PRIMITIVES[node.op_type] == "uniform":
        table = given.get("low", 0) + (given.get("high", 1) - given.get("low", 0)) * _table("uniform")
    else:
        table = given.get("mean", 0) + given.get("scale", 1) * _table("normal")
    shape = emit("Shape", node.input[0]) if node.input else constant(torch.tensor(given["shape"], dtype=torch.int64))
    count = emit("Size", emit("ConstantOfShape", shape))
    places = emit("Mod", emit("Range", constant(0), count, constant(1)), constant(_TABLE_SIZE))
    keeps_zeros = {"allowzero": 1} if opset >= _ALLOWZERO_OPSET else {}
    values = emit("Reshape", emit("Gather", constant(table), places), shape, **keeps_zeros)
    if "dtype" in given:
        emit("Cast", values, to=given["dtype"])
    elif node.input and opset >= _CAST_LIKE_OPSET:
        emit("CastLike", values, node.input[0])
    nodes[-1].output[0] = node.output[0]
    return nodes
