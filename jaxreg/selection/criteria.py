"""Information criteria, and the deviances and estimates of the noise that go into them.

They are those of Akaike (1974), Hurvich and Tsai (1989), Schwarz (1978), Chen and Chen (2008),
Mallows (1973) and Craven and Wahba (1979).

Estimates of the noise do not depend on the model at hand. They are standard deviations, since a
variance can overflow or underflow where y does not. For wide data see Reid, Tibshirani and Friedman
(2016).
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, inputs
from jaxreg._core.numeric import eps, once, power_of_two
from jaxreg._core.program import evictable
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import total
from jaxreg._core.result import namespace
from jaxreg._core.status import Rule, Status, finite
from jaxreg._core.sums import norm
from jaxreg.cv.api import lasso_cv
from jaxreg.cv.result import CrossValidation
from jaxreg.cv.scoring import choose, predictor
from jaxreg.families.divergence import gaussian_log_likelihood, stirling_error
from jaxreg.inference.glm import glm
from jaxreg.inference.ols import ols
from jaxreg.paths.objective import Objective
from jaxreg.paths.result import Path
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data, Rows
from jaxreg.problems.glm import GlmProblem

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
        """A criterion, turned so that less is better.

        Args:
            name: That of one of the fields.
        """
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
        constants = CriterionConstants(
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
        constant = jnp.nan_to_num(-2 * attained - constants._misfit(deviance), nan=0.0)
        constant += 2 * constants.mass * jnp.log(unit)
        return dataclasses.replace(constants, constant=constant)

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


def least(name: str, losses: Array) -> Array:
    """The first position of the least along the last axis, or its length if all are NaN."""
    xp = namespace(losses)
    defined = ~xp.isnan(losses)
    if losses.ndim == 1 and not inputs.is_traced(losses) and not defined.any():
        cause = ", or the square of y is out of range" if name == "gcv" else ""
        raise ValueError(f"{name} is undefined for every model: there are too few rows{cause}.")
    position = xp.where(defined, losses, xp.inf).argmin(-1)
    return xp.where(defined.any(-1), position, losses.shape[-1]).astype(xp.int32)


def response_unit(objective: Objective) -> Array:
    """() about the spread of y in least squares, and otherwise 1."""
    return power_of_two(objective.scaling.unit.max())


def mean_deviances(spec: PathSpec, data: Data, objective: Objective, coef: Array) -> Array:
    """(k,) per unit of weight, of y over `response_unit`.

    For a close least-squares fit, only the rows give it accurately.
    """
    problem, rows = objective.problem, Rows.all(data)
    if isinstance(problem, GlmProblem):
        deviances = control.each(problem.deviance, coef, entries=problem.offset.size)
        return deviances / objective.scaling.l1_unit

    def add(sofar: Array, first: Array) -> Array:
        chunk = rows.chunk(data, first)
        residuals = spec.y[chunk.index].T - predictor(spec, objective.scaling, coef, chunk)
        residuals /= response_unit(objective)
        squares = jnp.where(chunk.weights > 0, residuals**2 * chunk.weights, 0)
        return sofar + total(squares.reshape(len(coef), -1))

    return rows.reduce(data, add, jnp.zeros_like(coef[:, 0]))


_ENOUGH = 20  # residual degrees of freedom
_LEAST_SHARE = 0.1  # of the rows, for those of a lasso


def model_options(spec: PathSpec) -> dict[str, Any]:
    """What any fit to the same rows takes."""
    names = ("family", "weights", "offset", "intercept")
    return {name: getattr(spec, name) for name in names}


def unpenalised_fit(spec: PathSpec) -> Any:
    if not spec.family.quadratic:
        return glm(spec.X, spec.y, **model_options(spec))
    y = spec.y if spec.offset is None else spec.y - spec.offset
    return ols(spec.X, y, weights=spec.weights, intercept=spec.intercept)


@evictable
@jax.jit
def left_by(spec: PathSpec, fit: Path) -> tuple[Array, Array]:
    """The root of Pearson's dispersion about a lasso fit, and its residual degrees of freedom."""
    weights, family = row_weights(spec), spec.family
    eta = fit.predict(spec.X, offset=spec.offset)
    if family.quadratic:
        residuals = (spec.y - eta).T * jnp.sqrt(weights)
    else:
        information = family.information(eta, spec.y, weights)
        residuals = family.residual(eta, spec.y, weights) / jnp.sqrt(information)
    left = ((weights > 0).sum() - fit.df) * spec.outputs - n_intercepts(spec)
    left = jnp.where(left > 0, left, jnp.nan).astype(eta.dtype)
    return norm(jnp.where(weights > 0, residuals, 0).ravel()) / jnp.sqrt(left), left


@evictable
@jax.jit
def best_with_residuals(spec: PathSpec, cv: CrossValidation) -> Path:
    """The best of the fits that leave enough residual degrees of freedom to estimate the noise."""
    rows = (row_weights(spec) > 0).sum()
    roomy = rows - cv.path.df - spec.intercept >= _LEAST_SHARE * rows
    best = choose(cv.lambdas, jnp.where(roomy | ~roomy.any(), cv.mean, jnp.nan), cv.se)[0]
    status = jnp.where(best < len(cv.mean), cv.status[best], cv.status.max())
    return dataclasses.replace(cv.path.at(best), status=status)


def leaves_enough_rows(n: int, p: int) -> bool:
    return n - p - 1 >= min(_ENOUGH, n / 2)


def estimate_sigma(spec: PathSpec) -> Array:
    """From the fit of all columns, if it leaves enough rows, and else from a lasso's."""
    X, y, (n, p) = spec.X, spec.y, spec.X.shape
    if not leaves_enough_rows(n, p):
        cv = lasso_cv(X, y, folds=min(10, n), **model_options(spec))
        return left_by(spec, best_with_residuals(spec, cv))[0]
    fit = unpenalised_fit(spec)
    if not spec.family.quadratic:
        return jnp.sqrt(fit.dispersion)
    return norm(fit.sigma) / len(fit.sigma) ** 0.5 if fit.sigma.ndim else fit.sigma
