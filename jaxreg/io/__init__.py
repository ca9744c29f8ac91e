"""Saving and loading results."""

from jaxreg._core.registry import publish
from jaxreg.io.archive import load, save
from jaxreg.io.catalogue import StandIn

__all__ = ["StandIn", "load", "save"]
publish(globals(), as_they_are=["load", "save"])
