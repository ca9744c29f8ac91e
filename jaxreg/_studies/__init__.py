"""Batches in chunks, simulation studies and their summaries."""

from jaxreg._studies.api import map_batch, simulate
from jaxreg._studies.sharded import shard_batch
from jaxreg._studies.summaries import (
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
