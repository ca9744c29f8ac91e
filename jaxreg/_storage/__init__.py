"""Saving and loading results."""

from jaxreg._storage.archive import load, save
from jaxreg._storage.stand_in import StandIn

__all__ = ["StandIn", "load", "save"]
