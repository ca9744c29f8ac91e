"""Fits from moments, gathered over chunks of rows or over devices."""

from jaxreg._core.registry import publish
from jaxreg.streaming.fits import MomentFit
from jaxreg.streaming.reading import moments, moments_of_chunks
from jaxreg.streaming.result import Moments
from jaxreg.streaming.sharding import shard_rows

__all__ = ["MomentFit", "Moments", "moments", "moments_of_chunks", "shard_rows"]
publish(globals(), as_they_are=["moments_of_chunks", "shard_rows"])
