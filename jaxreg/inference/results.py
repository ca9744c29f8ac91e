"""The arrays that fits, tests, intervals and diagnostics return."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxreg._core.pytree import pytree, static
from jaxreg.inference.basis import Basis
from jaxreg.inference.distributions import FisherF


@pytree
class Estimates:
    """The fields of a `Fit`, from which its covariances and diagnostics are computed."""

    params: Array  # (q,) the intercept first, if there is one; NaN where aliased
    se: Array  # (q,)
    sigma: Array  # () the square root of the dispersion
    rank: Array  # ()
    n_obs: Array  # () rows of positive weight
    df_resid: Array  # ()
    df_test: Array  # () of the t distribution in tests and intervals; infinite for the normal
    status: Array  # () a `Status` code
    weights: Array  # (n,)
    basis: Basis
    meat: Array | None  # (q, q) a robust covariance in `basis`, over the dispersion
    estimates_dispersion: bool = static()
    _: dataclasses.KW_ONLY
    # (q, q) the projection on what a single row or cluster decides, of whose noise `meat` has none
    untestable: Array | None = None

    _iterative: ClassVar[bool] = False

    if TYPE_CHECKING:

        @property
        def information(self) -> Array: ...
        @property
        def pearson_residuals(self) -> Array: ...
        @property
        def deviance_residuals(self) -> Array: ...
        @property
        def deviance(self) -> Array: ...
        @property
        def log_likelihood(self) -> Array: ...

    @property
    def has_intercept(self) -> bool:
        return self.basis.centre is not None

    @property
    def _without_estimate(self) -> Array:
        """(q,) for one fit."""
        return self.basis.aliased


@pytree
class HypothesisTest:
    """An F statistic, or a chi-squared one if `df_denominator` is infinite."""

    statistic: Array
    df: Array
    df_denominator: Array
    p_value: Array

    @staticmethod
    def of(chi_squared: Array, df: Array, df_denominator: Array | float) -> "HypothesisTest":
        """From a sum of squares in units of the variance, which has `df_denominator` degrees."""
        f = jnp.where(df > 0, chi_squared / df, jnp.nan)
        denominator = jnp.broadcast_to(df_denominator, f.shape).astype(f.dtype)
        statistic = jnp.where(jnp.isinf(denominator) & (df > 0), chi_squared, f)
        return HypothesisTest(statistic, df, denominator, FisherF(df, denominator).sf(f))


@pytree
class Interval:
    """Predictions for n rows."""

    fit: Array  # (n,)
    se: Array  # (n,) of `fit`, without the noise of a new observation
    lower: Array  # (n,)
    upper: Array  # (n,)


@pytree
class Influence:
    """How much each of n rows matters. All are 0 at weight 0; all but leverage are NaN at 1."""

    leverage: Array  # (n,)
    standardized: Array  # (n,) residuals over their standard deviation
    studentized: Array  # (n,) the same, with the variance estimated without the row
    cooks_distance: Array  # (n,)
    press: Array  # () the weighted sum of squared leave-one-out errors; one-step for a GLM


@pytree
class Inflation:
    """Variance inflation factors of g terms."""

    vif: Array  # (g,) generalised, for a term of several columns
    df: Array  # (g,) the term's columns that are not aliased
    adjusted: Array  # (g,) vif^(1 / (2 df)), the factor on a standard error


@pytree
class Anova:
    """Each of k models against the one before; the first has NaN for that comparison."""

    df_resid: Array  # (k,)
    deviance: Array  # (k,) for least squares, the residual sum of squares
    df: Array  # (k,)
    reduction: Array  # (k,) in deviance
    statistic: Array  # (k,) F, or chi-squared if the dispersion is known
    p_value: Array  # (k,)
