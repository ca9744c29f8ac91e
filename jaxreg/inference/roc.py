"""The receiver operating characteristic of scores for two classes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Roc(NamedTuple):
    """Rates among the rows that score at least as high as each, from the highest score down."""

    false_positive: Array  # (n,)
    true_positive: Array  # (n,)
    area: Array  # ()


@jax.jit
def roc(score: Array, y: Array, weights: Array) -> Roc:
    """y is 0, 1 or a proportion. Tied rows share one point. NaN unless both classes have weight."""
    rank, no, yes = lax.sort((-score, weights * (1 - y), weights * y), num_keys=1)
    last_tied = jnp.searchsorted(rank, rank, side="right") - 1
    false, true = (jnp.cumsum(x)[last_tied] / x.sum() for x in (no, yes))
    return Roc(false, true, jnp.trapezoid(jnp.append(0, true), jnp.append(0, false)))
