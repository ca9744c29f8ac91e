"""Penalties. `BasePenalty` says how to add one; a solver sees it as a `ScaledPenalty`."""

from jaxreg._core.registry import publish
from jaxreg.penalties.base import BasePenalty
from jaxreg.penalties.elastic_net import L1, L2, ElasticNet
from jaxreg.penalties.scaled import ScaledPenalty

__all__ = ["L1", "L2", "BasePenalty", "ElasticNet", "ScaledPenalty"]
publish(globals(), as_they_are=__all__)
