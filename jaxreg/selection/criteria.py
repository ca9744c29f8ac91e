"""Information criteria, from a model's deviance and degrees of freedom."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import eps, once
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Rule, Status, finite
from jaxreg.families.divergence import gaussian_log_likelihood, stirling_error
from jaxreg.paths.spec import PathSpec

RULES = (
    Rule("dispersion", Status.BAD_FAMILY, "be positive and finite", lambda d: finite(d) & (d > 0)),
    Rule(
        "ebic_gamma", Status.BAD_TOL, "be finite and not negative", lambda g: finite(g) & (g >= 0)
    ),
)


@pytree
class Criteria:
    """Each is NaN where a model leaves it too few residual degrees of freedom."""

    aic: Array
    aicc: Array
    bic: Array
    ebic: Array
    cp: Array
    gcv: Array
    adj_r2: Array  # the only one of which more is better

    def loss(self, name: str) -> Array:
        """The criterion `name`, turned so that less is better."""
        return -self.adj_r2 if name == "adj_r2" else getattr(self, name)


NAMES = tuple(field.name for field in dataclasses.fields(Criteria))


def can_fit_every_row(spec: PathSpec) -> bool:
    return spec.X.shape[1] + spec.intercept >= len(spec.y)


def least_deviance(null_deviance: Array) -> Array:
    """Models that fit exactly would be ranked by their rounding errors below this."""
    return 64 * eps(null_deviance) * null_deviance + jnp.finfo(null_deviance.dtype).tiny ** 0.5


def row_weights(spec: PathSpec) -> Array:
    """(n,) as the user gave them. Unlike a fit, a likelihood depends on their size."""
    weights = spec.family.row_weights(spec.y, spec.weights)
    return jnp.ones(len(spec.y), spec.y.dtype) if weights is None else weights


def n_intercepts(spec: PathSpec) -> int:
    outputs = spec.outputs - spec.family.shift_invariant
    return outputs * (spec.intercept and spec.family.has_intercept)


@pytree
class CriterionConstants:
    """What the criteria of all models for the same rows have in common.

    Its deviances and its dispersion are those of y / `unit`. The criteria are those of y.
    """

    n: Array  # observations: the rows of positive weight, times the responses
    n_bic: Array  # what BIC counts: rows, events, or a multinomial's weights
    mass: Array  # the number of observations, as the likelihood of the dispersion counts them
    constant: Array  # minus twice the log likelihood, less `_misfit`
    unit: Array
    null_deviance: Array
    dispersion: Array
    candidates: Array  # the terms that there are to choose from
    ebic_gamma: Array
    intercepts: int = static()
    kind: str = static()  # "unit", "normal" or "gamma": how the likelihood treats the dispersion
    profiled: bool = static()  # whether each model's likelihood takes its own best dispersion

    @staticmethod
    def of(
        spec: PathSpec,
        weights: Array,
        eta: Array | None,
        null_deviance: Array,
        *,
        unit: Array,
        dispersion: Array | float,
        candidates: Array | int,
        ebic_gamma: Array,
        profiled: bool,
    ) -> "CriterionConstants":
        """`eta` is any linear predictor with a finite likelihood; least squares needs none."""
        family, dtype = spec.family, weights.dtype
        rows = (weights > 0).sum().astype(dtype)
        responses = spec.outputs if family.quadratic else 1
        yardstick = CriterionConstants(
            n=rows * responses,
            n_bic=family.sample_size(spec.y, weights).astype(dtype),
            mass=weights.sum() if family.dispersion == "gamma" else rows * responses,
            constant=jnp.zeros((), dtype),
            unit=unit,
            null_deviance=null_deviance,
            dispersion=jnp.asarray(dispersion, dtype),
            candidates=jnp.asarray(candidates, dtype),
            ebic_gamma=ebic_gamma,
            intercepts=n_intercepts(spec),
            kind=family.dispersion or "unit",
            profiled=profiled,
        )
        if eta is None:
            deviance = jnp.asarray(responses, dtype)
            attained = responses * gaussian_log_likelihood(jnp.ones((), dtype), weights)
        else:
            y = family.response(spec.y)
            deviance = family.deviance(eta, y, weights)
            attained = family.log_likelihood(eta, y, weights)
        # A family without a likelihood, such as Tweedie's, has criteria up to a constant.
        constant = jnp.nan_to_num(-2 * attained - yardstick._misfit(deviance), nan=0.0)
        constant += 2 * yardstick.mass * jnp.log(unit)
        return dataclasses.replace(yardstick, constant=constant)

    def in_units_of_y(self, squares: Array) -> Array:
        return once(squares * self.unit) * self.unit

    def loss(self, name: str, deviance: Array, df: Array, size: Array) -> Array:
        """What ranks models as the criterion does, with no digits spent on the units of y."""
        one = jnp.ones_like(self.unit)
        bare = dataclasses.replace(self, constant=0 * one, unit=one)
        return bare.criteria(deviance, df, size).loss(name)

    def relative_loss(self, name: str, deviance: Array, df: Array, size: Array) -> Array:
        """`loss`, shifted so that it changes by about the same share as a prediction error."""
        loss = self.loss(name, deviance, df, size)
        if name in ("gcv", "adj_r2"):
            return loss + (name == "adj_r2")
        return loss - jnp.nanmin(loss) + self.n

    def _misfit(self, deviance: Array) -> Array:
        """Minus twice the log likelihood at the best dispersion, up to a constant."""
        if self.kind == "unit":
            return deviance
        skew = 2 * stirling_error(self.mass / deviance) if self.kind == "gamma" else 0
        return self.mass * (jnp.log(deviance) + skew)

    def criteria(self, deviance: Array, df: Array, size: Array | None = None) -> Criteria:
        """`df` leaves out the intercept. `size` is the number of terms chosen, if not `df`."""
        free, n = self.kind != "unit", self.n
        deviance = jnp.maximum(deviance, least_deviance(self.null_deviance))
        mean_df = df.astype(n.dtype) + self.intercepts
        left = jnp.where(n - mean_df > 1e3 * eps(n) * n, n - mean_df, jnp.nan)
        if free and self.profiled:
            misfit, count = self._misfit(deviance) + 0 * left, mean_df + 1
        else:
            misfit, count = deviance / self.dispersion, mean_df
            misfit += self._misfit(self.mass * self.dispersion) - self.mass
        misfit += self.constant
        aic, bic = misfit + 2 * count, misfit + jnp.log(self.n_bic) * count
        chosen = jnp.minimum((df if size is None else size).astype(n.dtype), self.candidates)
        ways = lax.lgamma(self.candidates + 1) - lax.lgamma(chosen + 1)
        ways -= lax.lgamma(self.candidates - chosen + 1)
        spare = jnp.where(self.n_bic - count > 1, self.n_bic - count - 1, jnp.nan)
        # Values that all overflow, or that underflow, would rank the models wrongly.
        info = jnp.finfo(n.dtype)
        in_range = (self.unit < info.max**0.5) & (self.unit > (info.tiny / info.eps) ** 0.5)
        return Criteria(
            aic=aic,
            aicc=aic + 2 * count * (count + 1) / spare,
            bic=bic,
            ebic=bic + 2 * self.ebic_gamma * ways,
            cp=deviance / self.dispersion - n + 2 * mean_df,
            gcv=jnp.where(in_range, self.in_units_of_y(deviance * n / left**2), jnp.nan),
            adj_r2=1 - deviance / left / (self.null_deviance / (n - self.intercepts)),
        )
