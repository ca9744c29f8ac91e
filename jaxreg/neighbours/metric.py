"""The scale of each column in the distance between rows."""

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import entry, ratio
from jaxreg._core.sums import norm
from jaxreg.neighbours.search import Candidates, padded_length


def candidates(X: Array, y: Array, trains: Array, standardize: bool, k: int) -> Candidates:
    """The rows where `trains` holds, on scales that come from those rows alone."""
    # Measured from one of the rows, a constant column is exactly 0.
    deviations = jnp.where(trains, (X - entry(X, jnp.argmax(trains))).T, 0)
    count = trains.sum().astype(X.dtype)
    deviations = jnp.where(trains, deviations - (deviations / count).sum(1, keepdims=True), 0)
    sd = norm(deviations) / jnp.sqrt(count)
    # One scale for all columns changes no neighbour, but keeps the squares in range.
    scale = ratio(1.0, sd) if standardize else jnp.where(sd > 0, ratio(1.0, sd.max()), 0)
    extra = (0, padded_length(len(y), k) - len(y))
    barred = jnp.where(jnp.pad(trains, extra), 0, jnp.inf).astype(X.dtype)
    return Candidates(jnp.pad(X.T, [(0, 0), extra]), jnp.pad(y, extra), scale, barred)
