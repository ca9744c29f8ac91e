"""Penalties for models that are trained by gradient steps."""

__all__: list[str] = []
