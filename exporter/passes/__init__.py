"""Rewrites of the IR that keep its meaning."""

import dataclasses

from exporter.ir.graph import Graph
from exporter.ir.liveness import prune


def optimize(graph: Graph, *, target: str, opset: int) -> Graph:
    return dataclasses.replace(graph, block=prune(graph.block))
