"""Fits from moments, gathered over chunks of rows or over devices."""

from jaxreg._streaming.linear import MomentFit
from jaxreg._streaming.reading import moments, moments_of_chunks
from jaxreg._streaming.result import Moments
from jaxreg._streaming.sharding import shard_rows

__all__ = ["MomentFit", "Moments", "moments", "moments_of_chunks", "shard_rows"]
