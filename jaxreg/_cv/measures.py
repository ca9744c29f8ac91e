"""What is measured on held-out rows. `eta` is the linear predictor at one lambda."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
from jax import Array

from jaxreg._base import inputs
from jaxreg._cv.ranking import auc, concordance
from jaxreg._families import Binomial, Cox, Family, Multinomial

# A name, or a function of (y, predicted mean, weights) that gives a mean loss.
Measure: TypeAlias = str | Callable[[Array, Array, Array], Array]


def _errors(family: Family, eta: Array, y: Array, size: Callable[[Array], Array]) -> Array:
    errors = size(family.response(y) - family.mean(eta))
    if isinstance(family, Binomial):
        return 2 * errors  # both classes count, as in glmnet
    return errors if errors.ndim == 1 else errors.sum(0)


def _misclassified(family: Family, eta: Array, y: Array) -> Array:
    if isinstance(family, Binomial):
        return jnp.where(eta > 0, 1 - y, y)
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
    names = ["deviance", "concordance"] if isinstance(family, Cox) else ["deviance", "mse", "mae"]
    names += ["class"] if isinstance(family, Binomial | Multinomial) else []
    names += ["auc"] if isinstance(family, Binomial) else []
    argument = f"For the {type(family).__name__} family, measure"
    return inputs.choice(argument, "deviance" if measure is None else measure, names)


def higher_is_better(measure: Measure) -> bool:
    return measure in ("auc", "concordance")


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
    assert isinstance(family, Cox)
    return concordance(eta, y, weights, None if family.strata is None else family.strata[rows])
