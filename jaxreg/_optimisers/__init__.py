"""Proximal steps and penalty tuning for optax, which is imported only when they are used."""

from jaxreg._optimisers.penalty import Penalty
from jaxreg._optimisers.transformation import ProximalState, proximal
from jaxreg._optimisers.tuning import Tuning, tune_penalty

__all__ = ["Penalty", "ProximalState", "Tuning", "proximal", "tune_penalty"]
