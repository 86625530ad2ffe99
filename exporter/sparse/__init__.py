"""Traces sparse tensors as their indices and values, and their products as gathers and sums. Importing it is enough."""

from exporter.sparse import calls

__all__ = ["calls"]
