"""The result of `ols`."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Rule, Status, checked
from jaxreg.families.divergence import gaussian_log_likelihood
from jaxreg.inference import diagnostics, wald
from jaxreg.inference.batching import derived, per_fit
from jaxreg.inference.fit import Fit
from jaxreg.inference.reports import HypothesisTest, Interval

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
