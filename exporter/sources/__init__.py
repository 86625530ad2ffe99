"""Where models and their example inputs come from. All knowledge of model libraries is kept here."""

from exporter.sources.bundle import Bundle, Component

__all__ = ["Bundle", "Component"]
