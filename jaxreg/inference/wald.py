"""Standard errors, intervals and tests, from one fit's classical or robust covariance.

The middle of a robust covariance is in the fit's basis and in units of its dispersion. See
MacKinnon and White (1985), Newey and West (1987), and for clusters in several ways Cameron,
Gelbach and Miller (2011).
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import eigh, eps, matmul, ratio
from jaxreg._core.sums import norm
from jaxreg.inference.basis import inverse_root, orthogonalise
from jaxreg.inference.diagnostics import leverage_noise, leverage_of, present_first
from jaxreg.inference.distributions import StudentT
from jaxreg.inference.results import Estimates, HypothesisTest

_NEGLIGIBLE = 1e-3  # the share of a variance that may come from directions without an estimate


def _robust_noise(fit: Estimates, directions: Array) -> tuple[Array, Array]:
    """For (q, k) unit vectors: a robust variance that is only rounding, and which have none."""
    assert fit.meat is not None
    size = jnp.abs(directions)
    floor = eps(size) * (1 + 16 * (size * matmul(jnp.abs(fit.meat), size)).sum(0))
    if fit.untestable is None:
        return floor, jnp.zeros(floor.shape, bool)
    return floor, (directions * matmul(fit.untestable, directions)).sum(0) > _NEGLIGIBLE


def deviation(fit: Estimates, whitened: Array) -> Array:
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


def standard_errors(fit: Estimates) -> Array:
    se = jnp.where(fit._without_estimate, jnp.nan, deviation(fit, fit.basis.params_root))
    return se.reshape(fit.params.shape)


def covariance_matrix(fit: Estimates) -> Array:
    root, unknown = fit.sigma * fit.basis.params_root, jnp.isnan(fit.se).ravel()
    product = matmul(root.T, root if fit.meat is None else matmul(fit.meat, root))
    return jnp.where(unknown[:, None] | unknown, jnp.nan, product)


def critical_value(fit: Estimates, level: Array) -> Array:
    return StudentT(fit.df_test).isf((1 - level) / 2)


def confint(fit: Estimates, level: Array) -> Array:
    margin = critical_value(fit, level) * fit.se
    return jnp.stack([fit.params - margin, fit.params + margin], axis=1)


def linear_hypothesis(fit: Estimates, matrix: Array, value: Array) -> HypothesisTest:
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


def slopes_are_zero(fit: Estimates) -> HypothesisTest:
    matrix = jnp.diag(~fit.basis.aliased)[int(fit.has_intercept) :].astype(fit.params.dtype)
    return linear_hypothesis(fit, matrix, jnp.zeros_like(matrix[:, 0]))


KINDS = ("HC0", "HC1", "HC2", "HC3")
_BLOCK = 128  # rows


class Sandwich(NamedTuple):
    meat: Array
    untestable: Array  # as in `Estimates`
    df: Array  # for tests


def _scores(fit: Estimates, X: Array) -> tuple[Array, Array, Array]:
    """(q, n) orthonormal weighted rows and their terms of the estimating equations; leverage."""
    whitened = fit.basis.whiten_rows(X)
    rows = whitened * jnp.sqrt(fit.information)
    return rows, rows * ratio(fit.pearson_residuals, fit.sigma), leverage_of(fit, whitened)


def _fixed_by_one_row(rows: Array, leverage: Array) -> Array:
    """The projection on the rows whose residual is 0 whatever y is."""
    index = jnp.nonzero(leverage == 1, size=len(rows), fill_value=-1)[0]
    alone = lax.stop_gradient(rows[:, index] * (index >= 0))
    return matmul(alone, alone.T)


def _fixed_by_one_cluster(rows: Array, codes: Array, noise: Array) -> Array:
    """The projection on the directions that a single cluster informs, whose scores sum to 0.

    The clusters' information matrices add up to the identity. So the sum of their squares has an
    eigenvalue of 1 for just those directions, and only clusters with a trace of 1 or more matter.
    """
    (q, n), rows = rows.shape, lax.stop_gradient(rows)
    large = jax.ops.segment_sum((rows**2).sum(0), codes, n) > 1 - noise
    sizes = jnp.bincount(codes, length=n)
    order, ends, chosen = jnp.argsort(codes), jnp.cumsum(sizes), jnp.nonzero(large, size=q + 1)[0]
    zeros = jnp.zeros((q, q), rows.dtype)

    def add_cluster(k: Array, total: Array) -> Array:
        size, end = sizes[chosen[k]], ends[chosen[k]]

        def add_block(j: Array, information: Array) -> Array:
            places = end - size + j * _BLOCK + jnp.arange(_BLOCK)
            block = rows[:, order[jnp.minimum(places, n - 1)]] * (places < end)
            return information + matmul(block, block.T)

        information = lax.fori_loop(0, -(-size // _BLOCK), add_block, zeros)
        return total + matmul(information, information)

    values, vectors = eigh(lax.fori_loop(0, large.sum(), add_cluster, zeros))
    return matmul(vectors * (values > 1 - 2 * noise), vectors.T)


def heteroskedastic(fit: Estimates, X: Array, kind: str) -> Sandwich:
    rows, scores, leverage = _scores(fit, X)
    if kind in ("HC2", "HC3"):
        scores /= jnp.where(leverage == 1, 1, 1 - leverage) ** (0.5 if kind == "HC2" else 1)
    meat = matmul(scores, scores.T)
    meat = meat * fit.n_obs / fit.df_resid if kind == "HC1" else meat
    return Sandwich(meat, _fixed_by_one_row(rows, leverage), fit.df_test)


def _numbered(groups: Array) -> Array:
    """(n,) numbers from 0 for the distinct rows of (n, ways) labels."""
    order = jnp.lexsort(groups.T)
    is_new = (groups[order[1:]] != groups[order[:-1]]).any(1)
    return jnp.zeros_like(order).at[order[1:]].set(jnp.cumsum(is_new, dtype=order.dtype))


def clustered(fit: Estimates, X: Array, groups: Array, kind: str) -> Sandwich:
    """`groups` is (n, ways). Rows that share a label in any of the ways may be dependent."""
    n, ways = groups.shape
    rows, scores, leverage = _scores(fit, X)
    meat = untestable = jnp.zeros((len(rows), len(rows)), X.dtype)
    fewest, noise = jnp.asarray(jnp.inf, X.dtype), lax.stop_gradient(leverage_noise(fit, leverage))
    for size in range(1, ways + 1):
        for chosen in itertools.combinations(range(ways), size):
            codes = _numbered(groups[:, chosen])
            sums = jax.ops.segment_sum(scores.T, codes, n)
            count = (jax.ops.segment_sum(fit.weights, codes, n) > 0).sum().astype(X.dtype)
            count = jnp.where((count > 1) & (groups == groups).all(), count, jnp.nan)
            meat -= (-1) ** size * matmul(sums.T, sums) * count / (count - 1)
            if size == 1:
                untestable += _fixed_by_one_cluster(rows, codes, noise)
                fewest = jnp.minimum(fewest, count)
    meat = meat * (fit.n_obs - 1) / fit.df_resid if kind == "HC1" else meat
    return Sandwich(meat, untestable, jnp.where(jnp.isinf(fit.df_test), fit.df_test, fewest - 1))


def newey_west(fit: Estimates, X: Array, lags: Array | None) -> Sandwich:
    n = X.shape[0]
    if lags is None:
        lags = jnp.floor(4 * (fit.n_obs / 100) ** (2 / 9)).astype(X.dtype)
    rows, scores, leverage = _scores(fit, X)
    scores = scores.T[present_first(fit.weights)]
    padded = jnp.pad(scores, [(n, 0), (0, 0)])

    def add(lag: Array, past: Array) -> Array:
        return past + (1 - lag / (lags + 1)) * lax.dynamic_slice_in_dim(padded, n - lag, n)

    last = jnp.minimum(jnp.nan_to_num(lags), n).astype(jnp.int32)
    half = matmul(scores.T, lax.fori_loop(jnp.int32(1), last + 1, add, scores / 2))
    meat = jnp.where(jnp.isnan(lags), jnp.nan, half + half.T)
    return Sandwich(meat, _fixed_by_one_row(rows, leverage), fit.df_test)
