"""Nearest-neighbour regression."""

__all__: list[str] = []
