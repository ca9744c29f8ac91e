"""Proximal steps and penalty tuning for optax, which is imported only when they are used."""

from jaxreg._core.registry import publish
from jaxreg.optax.penalty import Penalty
from jaxreg.optax.transformation import ProximalState, proximal
from jaxreg.optax.tuning import Tuning, tune_penalty

__all__ = ["Penalty", "ProximalState", "Tuning", "proximal", "tune_penalty"]
publish(globals(), as_they_are=["Penalty", "proximal"])
