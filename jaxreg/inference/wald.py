"""Standard errors, intervals and tests from the covariance of one fit's estimates."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import eps, matmul, ratio
from jaxreg.inference.cholesky import inverse_root
from jaxreg.inference.distributions import StudentT
from jaxreg.inference.orthogonal import orthogonalise
from jaxreg.inference.reports import HypothesisTest
from jaxreg.inference.sums import norm

if TYPE_CHECKING:
    from jaxreg.inference.fit import Fit

_NEGLIGIBLE = 1e-3  # the share of a variance that may come from directions without an estimate


def _robust_noise(fit: "Fit", directions: Array) -> tuple[Array, Array]:
    """For (q, k) unit vectors: a robust variance that is only rounding, and which have none."""
    assert fit.meat is not None
    size = jnp.abs(directions)
    floor = eps(size) * (1 + 16 * (size * matmul(jnp.abs(fit.meat), size)).sum(0))
    if fit.untestable is None:
        return floor, jnp.zeros(floor.shape, bool)
    return floor, (directions * matmul(fit.untestable, directions)).sum(0) > _NEGLIGIBLE


def deviation(fit: "Fit", whitened: Array) -> Array:
    """The standard errors of the combinations that are the columns of `whitened`."""
    length = norm(whitened, axis=0)
    if fit.meat is None:
        return fit.sigma * length
    unit = ratio(whitened, length)
    variance = (unit * matmul(fit.meat, unit)).sum(0)
    floor, untestable = _robust_noise(fit, unit)
    known = (variance > floor) & ~untestable
    se = fit.sigma * length * jnp.sqrt(jnp.where(known, variance, 1))
    return jnp.where(known | (length == 0), se, jnp.nan)


def standard_errors(fit: "Fit") -> Array:
    se = jnp.where(fit._without_estimate, jnp.nan, deviation(fit, fit.basis.params_root))
    return se.reshape(fit.params.shape)


def covariance(fit: "Fit") -> Array:
    root, unknown = fit.sigma * fit.basis.params_root, jnp.isnan(fit.se).ravel()
    product = matmul(root.T, root if fit.meat is None else matmul(fit.meat, root))
    return jnp.where(unknown[:, None] | unknown, jnp.nan, product)


def critical_value(fit: "Fit", level: Array) -> Array:
    return StudentT(fit.df_test).isf((1 - level) / 2)


def confint(fit: "Fit", level: Array) -> Array:
    margin = critical_value(fit, level) * fit.se
    return jnp.stack([fit.params - margin, fit.params + margin], axis=1)


def linear_hypothesis(fit: "Fit", matrix: Array, value: Array) -> HypothesisTest:
    """Rows of 0 are left out. Dependent rows, and whatever has no variance, give NaN."""
    aliased, used = fit.basis.aliased, (matrix != 0).any(1)
    gap = matmul(matrix, jnp.where(aliased, 0, fit.params.ravel())) - value
    whitened = matmul(matrix, fit.basis.params_root.T)
    length = norm(whitened)
    directions, root, dropped = orthogonalise(ratio(whitened, length[:, None]), used * 1.0)
    distance = matmul(root, ratio(gap, length)) / fit.sigma
    testable = (dropped != used).all() & (used | (gap == 0)).all()
    testable &= ~(fit._without_estimate & (matrix != 0)).any()
    if fit.meat is not None:
        spread = matmul(matmul(directions, fit.meat), directions.T) + jnp.diag(dropped)
        root, inflation = inverse_root(spread)
        distance = matmul(root, distance)
        floor, untestable = _robust_noise(fit, directions.T)
        testable &= (inflation.max() < eps(root) ** -0.75) & ~untestable.any()
        testable &= (root**2 * floor).sum(0).max() < 1
    chi_squared = jnp.where(testable, (distance**2).sum(), jnp.nan)
    return HypothesisTest.of(chi_squared, used.sum(dtype=jnp.int32), fit.df_test)


def slopes_are_zero(fit: "Fit") -> HypothesisTest:
    matrix = jnp.diag(~fit.basis.aliased)[int(fit.has_intercept) :].astype(fit.params.dtype)
    return linear_hypothesis(fit, matrix, jnp.zeros_like(matrix[:, 0]))
