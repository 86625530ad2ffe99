"""Quantised files beside the best peer's, with real weights."""
