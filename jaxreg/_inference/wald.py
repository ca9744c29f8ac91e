"""Standard errors, intervals and tests from the covariance of one fit's estimates."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import eps, matmul, ratio
from jaxreg._inference.cholesky import inverse_root
from jaxreg._inference.distributions import StudentT
from jaxreg._inference.orthogonal import orthogonalise
from jaxreg._inference.reports import HypothesisTest
from jaxreg._inference.sums import norm

if TYPE_CHECKING:
    from jaxreg._inference.fit import Fit


def deviation(fit: "Fit", whitened: Array) -> Array:
    """The standard errors of the combinations that are the columns of `whitened`."""
    length = norm(whitened, axis=0)
    if fit.meat is None:
        return fit.sigma * length
    unit = ratio(whitened, length)
    return fit.sigma * length * jnp.sqrt(jnp.maximum((unit * matmul(fit.meat, unit)).sum(0), 0))


def standard_errors(fit: "Fit") -> Array:
    se = jnp.where(fit.basis.aliased, jnp.nan, deviation(fit, fit.basis.params_root))
    return se.reshape(fit.params.shape)


def covariance(fit: "Fit") -> Array:
    root, aliased = fit.sigma * fit.basis.params_root, fit.basis.aliased
    product = matmul(root.T, root if fit.meat is None else matmul(fit.meat, root))
    return jnp.where(aliased[:, None] | aliased, jnp.nan, product)


def critical_value(fit: "Fit", level: Array) -> Array:
    return StudentT(fit.df_test).isf((1 - level) / 2)


def confint(fit: "Fit", level: Array) -> Array:
    margin = critical_value(fit, level) * fit.se
    return jnp.stack([fit.params - margin, fit.params + margin], axis=1)


def linear_hypothesis(fit: "Fit", matrix: Array, value: Array) -> HypothesisTest:
    """Rows of 0 are left out. Dependent rows and aliased parameters give NaN."""
    aliased, used = fit.basis.aliased, (matrix != 0).any(1)
    gap = matmul(matrix, jnp.where(aliased, 0, fit.params.ravel())) - value
    whitened = matmul(matrix, fit.basis.params_root.T)
    length = norm(whitened)
    directions, root, dropped = orthogonalise(ratio(whitened, length[:, None]), used * 1.0)
    distance = matmul(root, ratio(gap, length)) / fit.sigma
    testable = (dropped != used).all() & (used | (gap == 0)).all()
    testable &= ~(aliased & (matrix != 0)).any()
    if fit.meat is not None:
        spread = matmul(matmul(directions, fit.meat), directions.T) + jnp.diag(dropped)
        root, inflation = inverse_root(spread)
        distance = matmul(root, distance)
        testable &= inflation.max() < eps(root) ** -0.75
    chi_squared = jnp.where(testable, (distance**2).sum(), jnp.nan)
    return HypothesisTest.of(chi_squared, used.sum(dtype=jnp.int32), fit.df_test)


def slopes_are_zero(fit: "Fit") -> HypothesisTest:
    matrix = jnp.diag(~fit.basis.aliased)[int(fit.has_intercept) :].astype(fit.params.dtype)
    return linear_hypothesis(fit, matrix, jnp.zeros_like(matrix[:, 0]))
