"""How well scores put rows in order: the area under the ROC curve, and concordance."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._families.risk_sets import running_sum


def _pairs(group: Array, score: Array, high: Array, low: Array) -> tuple[Array, Array]:
    """Over pairs in one group, weighted high_i * low_j: the weight with score_i > score_j, and all.

    Ties count half.
    """
    group, score, high, low = lax.sort((group, score, high, low), num_keys=2)
    changes = (group[1:] != group[:-1]) | (score[1:] != score[:-1])
    tie = jnp.append(0, jnp.cumsum(changes))
    # The running sum counts the ties up to a row in full, and the later ones not at all.
    tied_before = running_sum(low, tie)
    tied_after = running_sum(low[::-1], -tie[::-1])[::-1] - low
    up_to = running_sum(low, group)
    beyond = running_sum(low[::-1], -group[::-1])[::-1] - low
    return (high * (up_to + (tied_after - tied_before) / 2)).sum(), (high * (up_to + beyond)).sum()


def auc(score: Array, y: Array, weights: Array) -> Array:
    """NaN unless both classes are present."""
    ordered, all_pairs = _pairs(jnp.zeros(len(y), jnp.int32), score, weights * y, weights * (1 - y))
    return ordered / all_pairs


def concordance(score: Array, y: Array, weights: Array, strata: Array | None) -> Array:
    """Harrell's C: how often an event scores higher than a row still at risk after it.

    Times are replaced by ranks. Any two ranks first differ in one binary digit, so counting pairs
    digit by digit takes O(n log^2 n) rather than n^2 operations.
    """
    event = y[:, -1] > 0
    time, high, low, late = y[:, -2], weights * event, weights, ~event
    stratum = jnp.zeros(len(y), jnp.int32) if strata is None else strata
    if y.shape[1] == 3:  # a second entry takes a row out again for events up to its start
        time, late = jnp.append(time, y[:, 0]), jnp.append(late, jnp.ones_like(late))
        high, low = jnp.append(high, 0 * high), jnp.append(low, -low)
        score, stratum = jnp.tile(score, 2), jnp.tile(stratum, 2)
    stratum, time, late, order = lax.sort((stratum, time, late, jnp.arange(len(time))), num_keys=3)
    new_stratum = stratum[1:] != stratum[:-1]
    rank = jnp.append(
        0, jnp.cumsum(new_stratum | (time[1:] != time[:-1]) | (late[1:] != late[:-1]))
    )
    score, high, low = score[order], high[order], low[order]

    def add(digit: Array, sums: Array) -> Array:
        prefix, later = rank >> (digit + 1), (rank >> digit) & 1 == 1
        group = jnp.append(0, jnp.cumsum(new_stratum | (prefix[1:] != prefix[:-1])))
        return sums + jnp.stack(_pairs(group, score, high * ~later, low * later))

    ordered, all_pairs = lax.fori_loop(0, len(time).bit_length(), add, jnp.zeros(2, score.dtype))
    # Entries that cancel leave rounding, not an exact 0.
    has_pairs = all_pairs > 64 * jnp.finfo(score.dtype).eps * high.sum() * weights.sum()
    return jnp.where(has_pairs, ordered / all_pairs, jnp.nan)
