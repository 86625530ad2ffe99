"""Where models and their example inputs come from. All knowledge of model libraries is kept here."""

from exporter.sources.bundle import Bundle, Component, TaskMismatch
from exporter.sources.table import find_source, infer_example, load_source

TRACED_AS = "model"
"""The wrappers in this package are traced as part of the model."""

__all__ = ["Bundle", "Component", "TaskMismatch", "find_source", "infer_example", "load_source"]
