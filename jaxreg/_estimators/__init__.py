"""Stateful wrappers: formulas, data frames, summaries and plots."""

__all__: list[str] = []
