"""Fits to rows that come in chunks, or lie on several devices."""

__all__: list[str] = []
