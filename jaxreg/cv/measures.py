"""What is measured on held-out rows. `eta` is the linear predictor at one lambda."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg.families import Family
from jaxreg.families.risk_sets import running_sum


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
    """How often an event scores higher than a row still at risk after it (Harrell et al., 1982).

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


# A name, or a function of (y, predicted mean, weights) that gives a mean loss.
Measure: TypeAlias = str | Callable[[Array, Array, Array], Array]


def _errors(family: Family, eta: Array, y: Array, size: Callable[[Array], Array]) -> Array:
    errors = size(family.response(y) - family.mean(eta))
    if family.target == "binary":
        return 2 * errors  # both classes count, as in glmnet
    return errors if errors.ndim == 1 else errors.sum(0)


def _misclassified(family: Family, eta: Array, y: Array) -> Array:
    if family.target == "binary":
        return jnp.where(family.decision(eta) > 0, 1 - y, y)
    return 1 - jnp.take_along_axis(family.response(y), eta.argmax(0)[None], axis=0)[0]


_ROW_LOSSES: dict[Measure, Callable[[Family, Array, Array], Array]] = {
    "deviance": lambda family, eta, y: family.held_out_deviance(eta, family.response(y)),
    "mse": lambda family, eta, y: _errors(family, eta, y, jnp.square),
    "mae": lambda family, eta, y: _errors(family, eta, y, jnp.abs),
    "class": _misclassified,
}


def check_measure(measure: Any, family: Family) -> Measure:
    if callable(measure):
        return measure
    names = (
        ["deviance", "concordance"] if family.target == "survival" else ["deviance", "mse", "mae"]
    )
    names += ["class"] if family.classifies else []
    names += ["auc"] if family.target == "binary" else []
    argument = f"For the {type(family).__name__} family, measure"
    return inputs.choice(argument, "deviance" if measure is None else measure, names)


def higher_is_better(measure: Measure) -> bool:
    return measure in ("auc", "concordance")


def as_loss(measure: Measure, score: Any) -> Any:
    """`score`, turned so that less is better."""
    return -score if higher_is_better(measure) else score


def is_by_row(measure: Measure, family: Family) -> bool:
    """Whether the measure is a weighted mean of a loss for each row."""
    return measure in _ROW_LOSSES and not family.couples_rows


def row_losses(measure: Measure, family: Family, eta: Array, y: Array) -> Array:
    return _ROW_LOSSES[measure](family, eta, y)


def split_score(
    measure: Measure, family: Family, eta: Array, y: Array, weights: Array, rows: Array
) -> Array:
    """A measure that needs all of a split's held-out `rows` at once."""
    if callable(measure):
        score = jnp.asarray(measure(y, family.mean(eta).T, weights), eta.dtype)
        if score.ndim:
            raise ValueError(f"measure must return a single number, not shape {score.shape}.")
        return score
    if measure == "auc":
        return auc(eta, y, weights)
    strata = getattr(family, "strata", None)
    return concordance(eta, y, weights, None if strata is None else strata[rows])
