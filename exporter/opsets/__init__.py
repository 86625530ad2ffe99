"""Opsets 11 to 16. Op rules write opset 17, and each node that they emit takes a step down to its older form."""

from exporter.opsets.builder import OPSETS, OlderBuilder, builder_for, rules_opset

__all__ = ["OPSETS", "OlderBuilder", "builder_for", "rules_opset"]
