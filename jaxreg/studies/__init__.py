"""Batches in chunks, simulation studies and their summaries."""

from jaxreg._core.registry import publish
from jaxreg.studies.api import map_batch, shard_batch, simulate
from jaxreg.studies.summaries import (
    EstimationError,
    MonteCarlo,
    SupportRecovery,
    coverage,
    estimation_error,
    monte_carlo,
    support_recovery,
)

__all__ = [
    "EstimationError",
    "MonteCarlo",
    "SupportRecovery",
    "coverage",
    "estimation_error",
    "map_batch",
    "monte_carlo",
    "shard_batch",
    "simulate",
    "support_recovery",
]
publish(globals(), as_they_are=["shard_batch", "simulate"])
