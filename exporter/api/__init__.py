"""The functions and classes that `exporter` makes public."""
