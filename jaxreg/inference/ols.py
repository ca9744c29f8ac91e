"""`ols` and its result."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import present, ratio
from jaxreg._core.program import Program, is_plain_call, with_fallback
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Rule, Status, check_status, checked, first_broken, nan_if_bad
from jaxreg._core.sums import norm
from jaxreg.families.divergence import gaussian_log_likelihood
from jaxreg.inference import diagnostics, least_squares, wald
from jaxreg.inference.arguments import (
    LEAST_SQUARES_RULES,
    Observations,
    derived,
    per_fit,
    responses,
)
from jaxreg.inference.fit import Fit
from jaxreg.inference.results import HypothesisTest, Interval

_NEW_WEIGHTS = Rule("weights", Status.BAD_WEIGHTS, "be positive", lambda w: w > 0)


@pytree
class LinearFit(Fit):
    """A least-squares fit. With m responses, what depends on them has a last axis of m."""

    residuals: Array  # (n,) y less the fitted values
    residual_norm: Array  # () the root of the weighted residual sum of squares
    explained_norm: Array  # () about the mean, or about 0 without an intercept
    response_norm: Array  # () of y itself, by which `anova` knows fits to other data

    @property
    def per_response(self) -> tuple[str, ...]:
        names: tuple[str, ...] = ("params", "se", "sigma", "meat", "untestable", "residuals")
        names += ("residual_norm", "explained_norm", "response_norm")
        return names if self.sigma.ndim > self.status.ndim else ()

    @property
    def n_parameters(self) -> Array:
        return self.rank + 1

    @property
    def information(self) -> Array:
        return self.weights

    @property
    def rss(self) -> Array:
        return self.residual_norm**2

    deviance = rss

    @derived
    def pearson_residuals(self) -> Array:
        """(n,) residuals times the root of their weights."""
        return jnp.where(self.weights == 0, 0, self.residuals * jnp.sqrt(self.weights))

    deviance_residuals = pearson_residuals

    @derived
    def effects(self) -> Array:
        """(p,) each one's square is what its column explains after the columns before it."""
        start = int(self.has_intercept)
        aliased = self.basis.aliased[start:]
        root = self.basis.root[start:, start:] + jnp.diag(aliased)
        coef = jnp.where(aliased, 0, self.params[start:])
        return solve_triangular(root, coef, trans="T", lower=True)

    @property
    def r2(self) -> Array:
        """Uncentred without an intercept. NaN for a constant response."""
        return 1 / (1 + (self.residual_norm / self.explained_norm) ** 2)

    @derived
    def adj_r2(self) -> Array:
        total = jnp.hypot(self.residual_norm, self.explained_norm)
        return 1 - (self.sigma / total) ** 2 * (self.n_obs - self.has_intercept)

    @derived
    def overall_test(self) -> HypothesisTest:
        """The F test that every slope is 0."""
        if self.meat is not None:
            return wald.slopes_are_zero(self)
        chi_squared = (self.explained_norm / self.sigma) ** 2
        return HypothesisTest.of(chi_squared, self.rank - self.has_intercept, self.df_test)

    @property
    def f_statistic(self) -> Array:
        return self.overall_test.statistic

    @property
    def f_p_value(self) -> Array:
        return self.overall_test.p_value

    @derived
    def log_likelihood(self) -> Array:
        return gaussian_log_likelihood(self.residual_norm, self.weights)

    @derived
    def durbin_watson(self) -> Array:
        """() for rows in time order; near 2 without autocorrelation."""
        return diagnostics.durbin_watson(self)

    def breusch_pagan(self, X: ArrayLike) -> HypothesisTest:
        """Koenker's test that the variance does not depend on X, the fit's own or any other."""
        rows, n = inputs.numbers("X", X), self.weights.shape[-1]
        if rows.ndim < 2 or rows.shape[-2] != n or not rows.size:
            raise ValueError(f"X must have shape ({n}, columns), not {rows.shape}.")
        return per_fit(diagnostics.breusch_pagan, self, self._argument("X", rows, 2))

    def predict(self, X: ArrayLike) -> Array:
        """(n,) predictions for the rows of X. Aliased columns count as 0."""
        return per_fit(Fit._linear_predictor, self, self._new_rows(X))

    def interval(
        self,
        X: ArrayLike,
        level: ArrayLike = 0.95,
        *,
        kind: str = "confidence",
        weights: ArrayLike = 1.0,
    ) -> Interval:
        """Limits for the mean at each row of X, or with `kind="prediction"` for a new y there.

        `weights` are those of the new rows, whose variance is sigma^2 / weight.
        """
        rows = self._new_rows(X)
        precision = checked(_NEW_WEIGHTS, inputs.numbers("weights", weights))
        arguments = rows, self._level(level), self._per_new_row("weights", precision, rows)
        kind = inputs.choice("kind", kind, ["confidence", "prediction"])
        return per_fit(_interval, self, *arguments, kind=kind)


def _interval(fit: LinearFit, X: Array, level: Array, weights: Array, kind: str) -> Interval:
    mean, se = fit._linear_predictor(X), wald.deviation(fit, fit.basis.whiten_rows(X))
    spread = se if kind == "confidence" else jnp.hypot(se, fit.sigma / jnp.sqrt(weights))
    margin = wald.critical_value(fit, level) * spread
    return Interval(mean, se, mean - margin, mean + margin)


ADVICE = {
    Status.NOT_CONVERGED: (
        "The columns of X are too nearly dependent for float32: the fit may lack three right "
        "digits, or have dropped a column that is not truly aliased. Centre the columns before "
        "taking their powers or products, or pass float64 data."
    )
}


def _fit(sample: Observations, fallback: bool) -> LinearFit:
    X, Y = sample.X, sample.y.reshape(sample.y.shape[0], -1)
    weights = jnp.ones(X.shape[0], X.dtype) if sample.weights is None else present(sample.weights)
    projection, params, residuals, residual_norm, needs_fallback = least_squares.solve(
        X, Y, weights, sample.intercept, fallback
    )
    # The means stand in for X, which spares a pass over it.
    status = first_broken(LEAST_SQUARES_RULES, vars(sample) | {"X": projection.x_mean})
    is_rough = projection.is_rough if fallback else needs_fallback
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
    joint = _fit(dataclasses.replace(sample, y=jnp.where(good, sample.y.T, 0)), fallback=True)

    def member(good: Array, own: dict[str, Any]) -> LinearFit:
        status = jnp.where(good, joint.status, jnp.int32(Status.BAD_Y))
        return nan_if_bad(status, dataclasses.replace(joint, **own, status=status))

    return jax.vmap(member, (0, -1))(good, {key: getattr(joint, key) for key in joint.per_response})


def _at_once(batched: Any, sample: Observations) -> LinearFit | None:
    only_y = batched[0].y and not batched[0].X and not batched[0].weights
    return _AS_RESPONSES(sample) if only_y and sample.y.ndim == 2 and sample.y.shape[0] else None


_AS_RESPONSES = Program(_as_responses)
_COMPLETE = Program(functools.partial(_fit, fallback=True), differentiable=True, at_once=_at_once)
_FAST_PATH = Program(functools.partial(_fit, fallback=False))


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
    fit = with_fallback(
        lambda fallback: (_COMPLETE if fallback else _FAST_PATH)(sample),
        fast_first=is_plain_call(sample) and design.shape[0] > design.shape[1],
    )
    check_status(fit.status, LEAST_SQUARES_RULES, vars(sample), advice=ADVICE)
    return fit
