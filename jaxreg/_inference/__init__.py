"""Least squares and GLMs with their inference."""

__all__: list[str] = []
