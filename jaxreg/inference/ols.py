"""`ols`."""

import dataclasses
import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import present, ratio
from jaxreg._core.program import Program, is_plain_call, mended_if_need_be
from jaxreg._core.status import Status, first_broken, nan_if_bad, raise_if_bad, warn
from jaxreg.inference import least_squares
from jaxreg.inference.linear_fit import LinearFit
from jaxreg.inference.sample import LEAST_SQUARES_RULES, Observations, responses
from jaxreg.inference.sums import norm

F = TypeVar("F", bound=LinearFit)

_ROUGH = (
    "The columns of X are too nearly dependent for float32: the fit may lack three right digits, "
    "or have dropped a column that is not truly aliased; see .status. Centre the columns before "
    "taking their powers or products, or pass float64 data."
)


def _fit(sample: Observations, mend: bool) -> LinearFit:
    X, Y = sample.X, sample.y.reshape(sample.y.shape[0], -1)
    weights = jnp.ones(X.shape[0], X.dtype) if sample.weights is None else present(sample.weights)
    projection, params, residuals, residual_norm, needs_mending = least_squares.solve(
        X, Y, weights, sample.intercept, mend
    )
    # The means stand in for X, which spares a pass over it.
    status = first_broken(LEAST_SQUARES_RULES, vars(sample) | {"X": projection.x_mean})
    is_rough = projection.is_rough if mend else needs_mending
    status = jnp.where((status == Status.OK) & is_rough, Status.NOT_CONVERGED, status)

    basis = projection.basis
    rank, n_obs = (~basis.aliased).sum(dtype=jnp.int32), (weights > 0).sum(dtype=jnp.int32)
    df = (n_obs - rank).astype(X.dtype)
    sigma = ratio(residual_norm, jnp.sqrt(df))
    aliased, spread = basis.aliased[:, None], norm(basis.params_root, axis=0)[:, None]
    by_response = {
        "params": jnp.where(aliased, jnp.nan, params),
        "se": jnp.where(aliased | (df == 0), jnp.nan, spread * sigma),
        "sigma": jnp.where(df > 0, sigma, jnp.nan),
        "residuals": residuals,
        "residual_norm": residual_norm,
        "explained_norm": norm(projection.effects[int(sample.intercept) :], axis=0),
        "response_norm": norm(Y, axis=0),
    }
    fit = LinearFit(
        **{name: x if sample.y.ndim == 2 else x[..., 0] for name, x in by_response.items()},
        rank=rank,
        n_obs=n_obs,
        df_resid=n_obs - rank,
        df_test=df,
        status=status,
        weights=weights,
        basis=basis,
        meat=None,
        estimates_dispersion=True,
    )
    return nan_if_bad(status, fit)


def _as_responses(sample: Observations) -> LinearFit:
    """A batch of fits to the rows of `sample.y`, from one factorisation."""
    good = jnp.isfinite(sample.y).all(1)
    joint = _fit(dataclasses.replace(sample, y=jnp.where(good, sample.y.T, 0)), mend=True)

    def member(good: Array, own: dict[str, Any]) -> LinearFit:
        status = jnp.where(good, joint.status, jnp.int32(Status.BAD_Y))
        return nan_if_bad(status, dataclasses.replace(joint, **own, status=status))

    return jax.vmap(member, (0, -1))(good, {key: getattr(joint, key) for key in joint.per_response})


def _at_once(batched: Any, sample: Observations) -> LinearFit | None:
    only_y = batched[0].y and not batched[0].X and not batched[0].weights
    return _AS_RESPONSES(sample) if only_y and sample.y.ndim == 2 and sample.y.shape[0] else None


_AS_RESPONSES = Program(_as_responses)
_COMPLETE = Program(functools.partial(_fit, mend=True), differentiable=True, at_once=_at_once)
_HOPEFUL = Program(functools.partial(_fit, mend=False))


def ols(
    X: ArrayLike, y: ArrayLike, *, weights: ArrayLike | None = None, intercept: bool = True
) -> LinearFit:
    """Minimise sum_i weights_i (y_i - intercept - x_i coef)^2, as R's `lm` does.

    Args:
        X: (n, p) predictors, without an intercept column. A column that earlier ones span is
            aliased: its estimate is NaN, and it takes no degree of freedom.
        y: (n,) response, or (n, m) for several that share one factorisation.
        weights: (n,) inverse variances, up to a factor. A row of weight 0 counts as absent.
        intercept: Whether to fit one.

    Returns:
        A `LinearFit`. A bad value sets `status` and makes every number NaN; in a plain call it
        raises. Columns too nearly dependent for float32 give `NOT_CONVERGED`, and a warning.
    """
    design = inputs.matrix("X", X)
    sample = Observations.of(design, responses(y, design.shape[0]), weights, None, intercept)
    fit = mended_if_need_be(
        lambda mend: (_COMPLETE if mend else _HOPEFUL)(sample),
        hopeful=is_plain_call(sample) and design.shape[0] > design.shape[1],
    )
    raise_if_bad(fit.status, LEAST_SQUARES_RULES, vars(sample))
    return warned_if_rough(fit)


def warned_if_rough(fit: F) -> F:
    if not inputs.is_traced(fit.status) and np.asarray(fit.status) == Status.NOT_CONVERGED:
        warn(_ROUGH)
    return fit
