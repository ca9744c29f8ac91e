"""Tests between nested models, and the adjustment of p-values for multiple testing.

The adjustments are those of Holm (1979), and of Benjamini and Hochberg (1995)."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import eps
from jaxreg._core.status import Rule, Status, checked
from jaxreg.inference.fit import Fit
from jaxreg.inference.glm import GLMFit
from jaxreg.inference.ols import LinearFit
from jaxreg.inference.results import Anova, HypothesisTest


def estimates_theta(fit: Fit) -> bool:
    return getattr(fit, "theta_se", None) is not None


def comparable_deviance(fit: Fit) -> Array:
    """Deviances at different thetas have different origins, so minus twice the log-likelihood."""
    return -2 * fit.log_likelihood if estimates_theta(fit) else fit.deviance


def _response_summary(fit: Fit) -> list[Array]:
    """What two fits to the same data must share."""
    if isinstance(fit, GLMFit):
        return [fit.weights, fit.y]
    assert isinstance(fit, LinearFit)
    return [fit.weights, fit.response_norm]


@jax.jit
def _same_data(fits: tuple[Fit, ...]) -> Array:
    """For each member of the batch."""
    batch = fits[0].status.shape
    same = jnp.ones(batch, bool)
    for fit in fits[1:]:
        for a, b in zip(_response_summary(fits[0]), _response_summary(fit), strict=True):
            differs = jnp.abs(a - b) > eps(a) ** 0.5 * jnp.abs(a)
            same &= ~differs.reshape(*batch, -1).any(-1)
    return same


def _comparable(fits: tuple[Fit, ...]) -> Array:
    """Raise if the fits cannot be compared; or where only traced values show that, say so."""
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("fits must be two or more results of ols, or of glm.")
    kinds = {
        (type(getattr(fit, "family", fit)), fit.estimates_dispersion, estimates_theta(fit))
        for fit in fits
    }
    if len(kinds) > 1:
        raise ValueError("fits must all come from ols, or from glm with one family and dispersion.")
    if any(fit.meat is not None for fit in fits):
        raise ValueError("fits must not have robust covariances: test those with .hypothesis.")
    if len({tuple(x.shape for x in _response_summary(fit)) for fit in fits}) == 1:
        same = _same_data(fits)
        if inputs.is_traced(same) or same.ndim or np.asarray(same):
            return same
    raise ValueError("fits must all have the same rows, y and weights.")


def _stack(values: list[Array], like: Array) -> Array:
    """Models along a last axis, with an axis for responses where `like` has one."""
    widened = [x.reshape(x.shape + (1,) * (like.ndim - x.ndim)) for x in values]
    return jnp.stack([jnp.broadcast_to(x, like.shape) for x in widened], axis=-1)


def _test(gain: Array, df: Array, df_test: Array | float, noise: Array) -> HypothesisTest:
    """A larger model that fits worse, by more than rounding, is not nested: that gives NaN."""
    gain = gain * jnp.sign(df)
    gain = jnp.where(gain >= -noise, jnp.maximum(gain, 0), jnp.nan)
    return HypothesisTest.of(gain, jnp.abs(df), df_test)


def deviance_test(
    reduction: Array, df: Array, deviance: Array, dispersion: Array, df_test: Array
) -> HypothesisTest:
    """Of a `reduction` that leaves `deviance`, for `df` parameters. All arguments broadcast."""
    noise = eps(deviance) ** 0.5 * deviance / dispersion
    return _test(reduction / dispersion, df, df_test, noise)


@jax.jit
def stepwise_aic(rss: Array, n_obs: Array, rank: Array) -> Array:
    """A linear model's AIC as R's `drop1` and `step` print it, without the constant."""
    return n_obs * jnp.log(rss / n_obs) + 2 * rank


@jax.jit
def _anova(fits: tuple[Fit, ...], same: Array) -> Anova:
    like = fits[0].sigma
    deviance = _stack([comparable_deviance(fit) for fit in fits], like)
    df_resid, df_test, dispersion = (
        _stack([getattr(fit, name) for fit in fits], like)
        for name in ("df_resid", "df_test", "dispersion")
    )
    largest = df_resid.argmin(-1, keepdims=True)
    df_test, dispersion = (jnp.take_along_axis(x, largest, -1) for x in (df_test, dispersion))
    dispersion = jnp.where(_stack([same], like), dispersion, jnp.nan)
    df, reduction = (-jnp.diff(x.astype(like.dtype), prepend=jnp.nan) for x in (df_resid, deviance))
    test = deviance_test(reduction, df, deviance, dispersion, df_test)
    return Anova(df_resid, deviance, df, reduction, test.statistic, test.p_value)


def anova(*fits: Fit) -> Anova:
    """Compare each of several nested fits with the one before, as R's `anova` does.

    The test is F, with the dispersion of the largest model, or chi-squared if the dispersion is
    known. That the models are nested is the caller's to ensure. Fits that each estimate theta are
    compared by minus twice their log-likelihoods.

    Args:
        fits: Results of `ols` or of `glm`, on the same rows.
    """
    same = _comparable(fits)
    if isinstance(fits[0], GLMFit) and not estimates_theta(fits[0]):
        families = [vars(fit)["family"].constants(same.ndim) for fit in fits]
        for name in families[0]:
            values = jnp.stack([family[name] for family in families])
            same &= (values == values[0]).all(0)
            if not inputs.is_traced(same) and not same.ndim and not same:
                raise ValueError(f"fits must have one {name}, or their deviances do not compare.")
    return _anova(fits, same)


@jax.jit
def _likelihood_ratio(smaller: Fit, larger: Fit, same: Array) -> HypothesisTest:
    gain = 2 * (larger.log_likelihood - smaller.log_likelihood)
    df, same = (_stack([x], gain)[..., 0] for x in (larger.rank - smaller.rank, same))
    noise = eps(gain) ** 0.5 * jnp.abs(larger.log_likelihood)
    return _test(jnp.where(same, gain, jnp.nan), df, jnp.inf, noise)


def likelihood_ratio(smaller: Fit, larger: Fit) -> HypothesisTest:
    """Twice the gain in log-likelihood between nested fits, against chi-squared.

    Args:
        smaller, larger: Results of `ols` or of `glm`, on the same rows.
    """
    return _likelihood_ratio(smaller, larger, _comparable((smaller, larger)))


_PROBABILITIES = Rule("p_values", Status.BAD_Y, "lie in [0, 1]", lambda p: ~((p < 0) | (p > 1)))


def p_adjust(p_values: ArrayLike, method: str = "holm") -> Array:
    """Adjust p-values for multiple testing.

    Args:
        p_values: Each family of tests lies along the last axis. NaN is no test, and stays NaN.
        method: "holm" (Holm, 1979) bounds the chance of any false rejection. "BH" (Benjamini and
            Hochberg, 1995) bounds the expected share of false ones among the rejections.
    """
    method = inputs.choice("method", method, ["holm", "BH"])
    array = inputs.numbers("p_values", p_values)
    if not array.ndim:
        raise ValueError("p_values must be a vector of tests, not a single number.")
    array = checked(_PROBABILITIES, inputs.as_dtype(array, inputs.float_dtype(array)))
    return _adjust(array, method)


@functools.partial(jax.jit, static_argnums=1)
def _adjust(p_values: Array, method: str) -> Array:
    axis, missing = p_values.ndim - 1, jnp.isnan(p_values)
    filled = jnp.where(missing, jnp.inf, p_values)
    order = jnp.argsort(filled)
    rising = jnp.take_along_axis(filled, order, axis)
    count = (~missing).sum(axis, keepdims=True).astype(rising.dtype)
    place = jnp.arange(1, rising.shape[axis] + 1, dtype=rising.dtype)
    if method == "holm":
        adjusted = lax.cummax(rising * jnp.maximum(count - place + 1, 1), axis)
    else:
        adjusted = lax.cummin(rising * count / place, axis, reverse=True)
    adjusted = jnp.take_along_axis(jnp.minimum(adjusted, 1), jnp.argsort(order), axis)
    return jnp.where(missing, jnp.nan, adjusted)
