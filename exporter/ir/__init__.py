"""The intermediate representation: its data types, a printer, an interpreter, and dead code removal."""

from exporter.ir.graph import Block, Condition, Control, Graph, Node, Origin, Value

__all__ = ["Block", "Condition", "Control", "Graph", "Node", "Origin", "Value"]
