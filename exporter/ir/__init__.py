"""The intermediate representation: its data types, a printer, a verifier, an interpreter, and dead code removal."""

from exporter.ir.graph import Arg, Block, Condition, Control, Graph, Node, Op, Origin, Real, RealArg, Value

__all__ = ["Arg", "Block", "Condition", "Control", "Graph", "Node", "Op", "Origin", "Real", "RealArg", "Value"]
