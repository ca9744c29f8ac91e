"""First estimates of how much each column matters, as penalty factors for an adaptive lasso."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import control, inputs
from jaxreg._core.numeric import eps, power_of_two
from jaxreg._core.program import Program, is_plain_call
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Rule, Status, finite, first_broken
from jaxreg._core.sums import norm
from jaxreg.cv.api import lasso_cv, ridge_cv
from jaxreg.cv.refitting import make_trainer
from jaxreg.cv.schemes import LeaveOneOut
from jaxreg.cv.splits import Splits
from jaxreg.families import Gaussian
from jaxreg.paths import driver
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.design import mean_and_variance
from jaxreg.problems.least_squares import GramProblem
from jaxreg.problems.scaling import Spread
from jaxreg.selection.criteria import can_fit_every_row, model_options, row_weights, unpenalised_fit
from jaxreg.selection.relaxed import differentiable_refits
from jaxreg.selection.stability import selection_frequencies
from jaxreg.selection.subsets.sweeps import Sweeps
from jaxreg.selection.subsets.terms import make_terms
from jaxreg.studies.api import map_batch

RULES = (
    Rule(
        "exponent",
        Status.BAD_PENALTY_FACTOR,
        "be positive and finite",
        lambda g: finite(g) & (g > 0),
    ),
    Rule("pilot", Status.BAD_PENALTY_FACTOR, "be finite", finite),
)
_LEAST_P_VALUE = 1e-4  # smaller ones would leave the other columns off the end of any grid
_INNER_FOLDS, _HALVES = 5, 100

# From the spec for a training set: (p,) how much each column matters, and a status.
_Pilot = Callable[[PathSpec], tuple[Array, Array]]


def _standardised(spec: PathSpec, coef: Array) -> Array:
    """(p,) each column's effect per standard deviation. An aliased column has none."""
    weights, X = row_weights(spec), spec.X
    weights /= weights.sum()
    unit = power_of_two(lax.stop_gradient((jnp.abs(X) * weights[:, None]).sum(0)))
    centred = spec.intercept or not spec.family.has_intercept
    sd = Spread.of(*mean_and_variance((X / unit).T, weights), unit, centred).scale
    effects = jnp.nan_to_num(coef, nan=0.0).reshape(len(sd), -1) * sd[:, None]
    if spec.family.shift_invariant:
        effects -= effects.mean(1, keepdims=True)
    return norm(effects)


def _unpenalised(spec: PathSpec) -> tuple[Array, Array]:
    fit = unpenalised_fit(spec)
    coef = fit.params[int(fit.has_intercept) :]
    if spec.family.shift_invariant:
        coef = jnp.pad(coef, [(0, 0), (1, 0)])
    return _standardised(spec, coef), fit.status


def _p_values(spec: PathSpec) -> tuple[Array, Array]:
    fit = unpenalised_fit(spec)
    slopes = fit.p_value[int(fit.has_intercept) :].reshape(spec.X.shape[1], -1)
    least = jnp.minimum(slopes.min(1) * slopes.shape[1], 1)  # over several outputs, by Bonferroni
    return jnp.nan_to_num(1 / jnp.maximum(least, _LEAST_P_VALUE), nan=0.0), fit.status


def _shrinkage_options(spec: PathSpec) -> dict[str, Any]:
    return model_options(spec) | {"penalty_factor": spec.penalty_factor}


def _inner_cv(fit: Callable[..., Any], spec: PathSpec, **options: Any) -> Any:
    options = {"folds": min(_INNER_FOLDS, len(spec.y))} | _shrinkage_options(spec) | options
    return fit(spec.X, spec.y, **options)


def _chosen(spec: PathSpec, cv: Any) -> tuple[Array, Array]:
    best = cv.best()
    status = jnp.where(jnp.isnan(cv.lambda_min), cv.status.max(), best.status)
    return _standardised(spec, best.coef), status.astype(jnp.int32)


def _ridge(spec: PathSpec) -> tuple[Array, Array]:
    options: dict[str, Any] = {"n_lambdas": 30, "lambda_min_ratio": 1e-6}
    options |= {"folds": LeaveOneOut()} if spec.family.is_gaussian else {}
    return _chosen(spec, _inner_cv(ridge_cv, spec, **options))


def _lasso(spec: PathSpec) -> tuple[Array, Array]:
    return _chosen(spec, _inner_cv(lasso_cv, spec))


def _exclusion(spec: PathSpec) -> tuple[Array, Array]:
    spec = lax.stop_gradient(spec)  # counts change only in steps
    options = _shrinkage_options(spec)
    options |= {"draws": _HALVES, "resample": "half"}
    cv = _inner_cv(lasso_cv, spec)
    counted = selection_frequencies(spec.X, spec.y, cv.lambda_1se, **options)
    status = jnp.where(jnp.isnan(cv.lambda_1se), cv.status.max(), counted.status[0])
    return 1 / jnp.maximum(1 - counted.frequency[0], 1 / _HALVES), status


_BY_NAME: dict[str, _Pilot] = {
    "ols": _unpenalised,
    "ridge": _ridge,
    "lasso": _lasso,
    "p_values": _p_values,
    "exclusion": _exclusion,
}


def coefficients(pilot: Any) -> Any:
    """From an array, or a fit."""
    return inputs.numbers("pilot", getattr(pilot, "coef", pilot))


def _from_coefficients(spec: PathSpec, coef: Any) -> tuple[Array, Array]:
    coef, p = coefficients(coef), spec.X.shape[1]
    if coef.shape not in [(p,), (p, spec.outputs)]:
        raise ValueError(
            f"pilot must give a coefficient for each of {p} columns, not {coef.shape}."
        )
    coef = jnp.asarray(coef, spec.y.dtype)
    if spec.family.shift_invariant and coef.ndim == 1:
        spec = dataclasses.replace(spec, family=Gaussian(), weights=row_weights(spec))
    return _standardised(spec, coef), first_broken(RULES, {"pilot": coef})


@pytree
class _Job:
    exponent: Array
    splits: Splits | None
    coefficients: Array | None  # the user's, in place of a `name`
    name: str | None = static()  # with neither, every column matters alike

    @property
    def numbers(self) -> Array:
        """Of the splits. The last stands for all rows."""
        return jnp.arange(1 if self.splits is None else len(self.splits.test) + 1, dtype=jnp.int32)

    def factors(self, spec: PathSpec, size: Array, status: Array) -> tuple[Array, Array]:
        """With the pilot's `status`, unless the dtype cannot hold the lambdas that go with them."""
        top, tiny = size.max() ** (1 + self.exponent), jnp.finfo(size.dtype).tiny
        beyond = (size.max() > 0) & ((top > 1 / tiny) | (top < tiny / eps(size)))
        beyond &= (status == Status.OK) & finite(self.exponent)
        status = jnp.where(beyond, jnp.int32(Status.BAD_LAMBDAS), status)
        # Infinities stay out of the arithmetic, whose derivatives they would make NaN.
        given = jnp.ones_like(size) if spec.penalty_factor is None else spec.penalty_factor
        excluded = jnp.isinf(given) | (size == 0)
        factors = jnp.where(excluded, 1, given) * jnp.where(excluded, 1, size) ** -self.exponent
        return jnp.where(given == 0, 0, jnp.where(excluded, jnp.inf, factors)), status


def _for_split(spec: PathSpec, job: _Job, split: Array, own: Any = None) -> tuple[Array, Array]:
    """`own` is the user's function."""
    weights = jnp.ones_like(spec.X[:, 0]) if spec.weights is None else spec.weights
    weights, needed = jnp.asarray(weights), jnp.bool_(True)
    if job.splits is not None:
        weights = jax.tree.map(jnp.asarray, job.splits).training_weights(split, weights)
        needed = (split < job.splits.count) | (split == len(job.splits.test))
    rows = dataclasses.replace(spec, weights=weights)

    if own is not None:
        # No `Program` stands around the user's function, to trace this again for a derivative.
        coef = own(rows.X, rows.y, weights=weights)
        return job.factors(spec, *control.for_derivatives(_from_coefficients)(rows, coef))

    def fit(nothing: tuple[Array, Array]) -> tuple[Array, Array]:
        if job.coefficients is not None:
            return _from_coefficients(rows, job.coefficients)
        return nothing if job.name is None else _BY_NAME[job.name](rows)

    size, status = control.once_if(needed, fit, (jnp.ones_like(spec.X[0]), jnp.int32(0)))
    return job.factors(spec, size, status)


def _from_moments(given: PathSpec, job: _Job) -> tuple[Array, Array]:
    """Least squares for all splits, from one pass over the rows."""
    (data, status), splits, p = driver.load(given), job.splits, given.X.shape[1]
    spec = dataclasses.replace(given, penalty_factor=None, lower=None, upper=None)
    trainer = None if splits is None else make_trainer(spec, data, splits)
    terms = make_terms(p, None, None, None)

    def fit(split: Array) -> tuple[Array, Array]:
        if splits is None or trainer is None:
            objective = driver.full_objective(spec, data)
        else:
            objective = trainer(jnp.minimum(split, splits.count)).objective
        problem, scaling = objective.problem, objective.scaling
        assert isinstance(problem, GramProblem)
        every = jnp.ones(p, bool)
        coef = control.constant(lambda: Sweeps.of(problem, terms, p).moved_to(every, terms).coef)
        coef = differentiable_refits(spec, objective, coef[None])[0]
        return job.factors(given, jnp.abs(coef * scaling.coef_unit) * scaling.x.scale, status)

    return lax.map(control.recomputed(fit), job.numbers)


_FOR_SPLIT = Program(_for_split, differentiable=True)
_FROM_MOMENTS = Program(_from_moments, differentiable=True)


def _run(spec: PathSpec, job: _Job) -> tuple[Array, Array]:
    if job.name == "ols" and spec.uses_moments:
        return _FROM_MOMENTS(spec, job)
    return jax.vmap(_FOR_SPLIT, (None, None, 0))(spec, job, job.numbers)


def penalty_factors(
    spec: PathSpec, pilot: Any, exponent: Array, splits: Splits | None
) -> tuple[Array, Array]:
    """(s + 1, p) factors and (s + 1,) statuses: for each split's training rows, then for all."""
    job, (n, p) = _Job(exponent, splits, None, None), spec.X.shape
    spec = dataclasses.replace(spec, lambdas=None)
    if callable(pilot):
        return map_batch(lambda split: _for_split(spec, job, split, pilot), job.numbers)
    if pilot is None:
        return _run(spec, job)
    if not isinstance(pilot, str):
        given = inputs.as_dtype(coefficients(pilot), spec.y.dtype)
        return _run(spec, dataclasses.replace(job, coefficients=given))
    name = inputs.choice("pilot", pilot, ["auto", *_BY_NAME])
    if name in ("ols", "p_values") and can_fit_every_row(spec):
        raise ValueError(
            f"pilot={name!r} needs more rows than the {n} that there are for {p} columns. Use "
            "'ridge', 'lasso' or 'exclusion'."
        )
    if name == "auto" and n > 2 * (p + 1):
        factors, status = _run(spec, dataclasses.replace(job, name="ols"))
        if not is_plain_call(spec, status) or Status.SEPARATED not in np.asarray(status):
            return factors, status
    return _run(spec, dataclasses.replace(job, name="ridge" if name == "auto" else name))
