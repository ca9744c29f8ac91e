"""Choosing among models, and inference after the choice."""

__all__: list[str] = []
