"""The baseline hazard and survival curves of a Cox fit (Breslow, 1972)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import control, inputs, sparse
from jaxreg._core.inputs import ArrayLike, is_traced
from jaxreg._core.pytree import pytree
from jaxreg._core.status import RULES, Rule, Status, finite, first_broken, raise_if_broken
from jaxreg.families import Cox

_TIMES = Rule("times", Status.BAD_Y, "be finite", finite)


@pytree
class BaselineHazard:
    """The cumulative hazard of a row of zeros, by Breslow's or Efron's estimator as in the fit."""

    times: Array  # (t,)
    # In logs, because columns far from 0 put the baseline beyond the range of floats.
    log_cumulative: Array  # ([strata,] [k,] t)
    fit: Any  # a `Path` or a `GLMFit`

    @property
    def cumulative(self) -> Array:
        return jnp.exp(self.log_cumulative)

    def survival(
        self, X: ArrayLike, *, offset: ArrayLike | None = None, strata: ArrayLike | None = None
    ) -> Array:
        """(n, [k,] t) the chance that each row of X outlives each of `times`."""
        eta, baseline = self.fit.predict(X, offset=offset), self.log_cumulative
        names = getattr(self.fit.family, "stratum_names", None)
        if (names is None) != (strata is None):
            raise ValueError("strata must be given if, and only if, the fit had strata.")
        if names is not None:
            labels, codes = inputs.labels("strata", strata, len(eta))
            for label in set(labels.tolist()) - set(names):
                raise ValueError(f"strata holds {label!r}, but the fit has only {list(names)}.")
            baseline = baseline[np.array([names.index(label) for label in labels.tolist()])[codes]]
        return jnp.exp(-jnp.exp(baseline + eta[..., None]))


@jax.jit
def _log_cumulative(family: Cox, etas: Array, y: Array, weights: Array, times: Array) -> Array:
    """(strata, k, t) from the (n, k) linear predictors."""
    sets, order = family.response(y), jnp.argsort(times)
    stratum = jnp.zeros_like(sets.row) if sets.stratum is None else sets.stratum
    period = jnp.searchsorted(times[order], sets.time)

    def one(eta: Array) -> Array:
        events, _, denominator, shift = family.hazards(eta, sets, weights)
        steps = jnp.zeros((len(family.stratum_names or [None]), len(times)), eta.dtype)
        steps = steps.at[stratum, period].add(events.weight / denominator, mode="drop")
        return jnp.log(steps.cumsum(1))[:, jnp.argsort(order)] - shift

    return control.each(one, etas.T, entries=len(y)).swapaxes(0, 1)


def baseline_hazard(
    fit: Any,
    X: ArrayLike,
    y: ArrayLike,
    times: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
) -> BaselineHazard:
    """The baseline hazard of a Cox `fit`, at each of its lambdas if it has any.

    Args:
        fit: The result of `glm` on arrays, or a `Path` such as `cv.best()`.
        X, y, weights, offset: As they were given to the fit.
        times: At which to evaluate it. By default, the distinct times of events.
    """
    if getattr(getattr(fit, "family", None), "target", None) != "survival":
        raise TypeError(
            "fit must be a Path or a GLMFit of the Cox family, made from arrays. From a "
            "cross-validation, use .best(); for a formula, take the arrays from model_matrix."
        )
    eta = fit.predict(sparse.checked("X", X), offset=offset)
    n, dtype = len(eta), eta.dtype
    design = sparse.as_dtype("X", sparse.checked("X", X), dtype)
    family, response = fit.family.check(y, n)
    if family.strata is not None and family.stratum_names is None:
        raise TypeError("The fit's strata must be concrete, as their number sets a shape.")
    if times is None:
        if is_traced(response):
            raise TypeError(
                "Under jit and vmap, times must be given, as their number sets a shape."
            )
        known = np.asarray(response)
        times = np.unique(known[known[:, -1] > 0, -2])
    given = {
        "y": inputs.as_dtype(response, dtype),
        "weights": inputs.as_dtype(
            np.ones(n) if weights is None else inputs.vector("weights", weights, n, "row"), dtype
        ),
        "times": inputs.as_dtype(inputs.numbers("times", times).ravel(), dtype),
    }
    rules = (*family.rules(), *RULES, _TIMES)
    raise_if_broken(
        rules, {name: v for name, v in (given | {"X": design}).items() if not inputs.any_traced(v)}
    )
    logs = _log_cumulative(family, eta.reshape(n, -1), *given.values())
    logs = jnp.where(first_broken(rules, given) == Status.OK, logs, jnp.nan)
    logs = logs if eta.ndim > 1 else logs[:, 0]
    logs = logs[0] if family.strata is None else logs
    return BaselineHazard(jnp.asarray(given["times"]), logs, fit)
