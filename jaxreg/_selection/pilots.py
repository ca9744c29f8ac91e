"""First estimates of how much each column matters, as penalty factors for an adaptive lasso."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._base import control, inputs
from jaxreg._base.numeric import eps, power_of_two
from jaxreg._base.program import Program, is_plain_call
from jaxreg._base.pytree import pytree, static
from jaxreg._base.rules import Rule, finite, first_broken
from jaxreg._base.status import Status
from jaxreg._cv.api import lasso_cv, ridge_cv
from jaxreg._cv.schemes import LeaveOneOut
from jaxreg._cv.splits import Splits
from jaxreg._cv.training import make_trainer
from jaxreg._families import Gaussian, Multinomial
from jaxreg._inference import glm, ols
from jaxreg._model.design import mean_and_variance
from jaxreg._model.gram import GramProblem
from jaxreg._model.problems import is_least_squares
from jaxreg._model.scaling import Spread
from jaxreg._path import driver, strategy
from jaxreg._path.request import Request
from jaxreg._selection import refitting
from jaxreg._selection.criteria import can_fit_every_row, row_weights
from jaxreg._selection.deviance import norm
from jaxreg._selection.dispersion import model_options
from jaxreg._selection.frequencies import selection_frequencies
from jaxreg._selection.subsets.sweeps import Sweeps
from jaxreg._selection.subsets.terms import make_terms
from jaxreg._studies import map_batch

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

# From the request for a training set: (p,) how much each column matters, and a status.
_Pilot = Callable[[Request], tuple[Array, Array]]


def _standardised(request: Request, coef: Array) -> Array:
    """(p,) each column's effect per standard deviation. An aliased column has none."""
    weights, X = row_weights(request), request.X
    weights /= weights.sum()
    unit = power_of_two(lax.stop_gradient((jnp.abs(X) * weights[:, None]).sum(0)))
    centred = request.intercept or not request.family.has_intercept
    sd = Spread.of(*mean_and_variance((X / unit).T, weights), unit, centred).scale
    effects = jnp.nan_to_num(coef, nan=0.0).reshape(len(sd), -1) * sd[:, None]
    if isinstance(request.family, Multinomial):
        effects -= effects.mean(1, keepdims=True)
    return jax.vmap(norm)(effects)


def _unpenalised_fit(request: Request) -> Any:
    if not is_least_squares(request.family):
        return glm(request.X, request.y, **model_options(request))
    y = request.y if request.offset is None else request.y - request.offset
    return ols(request.X, y, weights=request.weights, intercept=request.intercept)


def _unpenalised(request: Request) -> tuple[Array, Array]:
    fit = _unpenalised_fit(request)
    coef = fit.params[int(fit.has_intercept) :]
    if isinstance(request.family, Multinomial):
        coef = jnp.pad(coef, [(0, 0), (1, 0)])
    return _standardised(request, coef), fit.status


def _p_values(request: Request) -> tuple[Array, Array]:
    fit = _unpenalised_fit(request)
    slopes = fit.p_value[int(fit.has_intercept) :].reshape(request.X.shape[1], -1)
    least = jnp.minimum(slopes.min(1) * slopes.shape[1], 1)  # over several outputs, by Bonferroni
    return jnp.nan_to_num(1 / jnp.maximum(least, _LEAST_P_VALUE), nan=0.0), fit.status


def _shrinkage_options(request: Request) -> dict[str, Any]:
    return model_options(request) | {"penalty_factor": request.penalty_factor}


def _inner_cv(fit: Callable[..., Any], request: Request, **options: Any) -> Any:
    options = {"folds": min(_INNER_FOLDS, len(request.y))} | _shrinkage_options(request) | options
    return fit(request.X, request.y, **options)


def _chosen(request: Request, cv: Any) -> tuple[Array, Array]:
    best = cv.best()
    status = jnp.where(jnp.isnan(cv.lambda_min), cv.status.max(), best.status)
    return _standardised(request, best.coef), status.astype(jnp.int32)


def _ridge(request: Request) -> tuple[Array, Array]:
    options: dict[str, Any] = {"n_lambdas": 30, "lambda_min_ratio": 1e-6}
    options |= {"folds": LeaveOneOut()} if isinstance(request.family, Gaussian) else {}
    return _chosen(request, _inner_cv(ridge_cv, request, **options))


def _lasso(request: Request) -> tuple[Array, Array]:
    return _chosen(request, _inner_cv(lasso_cv, request))


def _exclusion(request: Request) -> tuple[Array, Array]:
    request = lax.stop_gradient(request)  # counts change only in steps
    options = _shrinkage_options(request)
    options |= {"draws": _HALVES, "resample": "half"}
    cv = _inner_cv(lasso_cv, request)
    counted = selection_frequencies(request.X, request.y, cv.lambda_1se, **options)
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


def _from_coefficients(request: Request, coef: Any) -> tuple[Array, Array]:
    coef, p = coefficients(coef), request.X.shape[1]
    if coef.shape not in [(p,), (p, request.outputs)]:
        raise ValueError(
            f"pilot must give a coefficient for each of {p} columns, not {coef.shape}."
        )
    coef = jnp.asarray(coef, request.y.dtype)
    if isinstance(request.family, Multinomial) and coef.ndim == 1:
        request = dataclasses.replace(request, family=Gaussian(), weights=row_weights(request))
    return _standardised(request, coef), first_broken(RULES, {"pilot": coef})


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

    def factors(self, request: Request, size: Array, status: Array) -> tuple[Array, Array]:
        """With the pilot's `status`, unless the dtype cannot hold the lambdas that go with them."""
        top, tiny = size.max() ** (1 + self.exponent), jnp.finfo(size.dtype).tiny
        beyond = (size.max() > 0) & ((top > 1 / tiny) | (top < tiny / eps(size)))
        beyond &= (status == Status.OK) & finite(self.exponent)
        status = jnp.where(beyond, jnp.int32(Status.BAD_LAMBDAS), status)
        # Infinities stay out of the arithmetic, whose derivatives they would make NaN.
        given = jnp.ones_like(size) if request.penalty_factor is None else request.penalty_factor
        excluded = jnp.isinf(given) | (size == 0)
        factors = jnp.where(excluded, 1, given) * jnp.where(excluded, 1, size) ** -self.exponent
        return jnp.where(given == 0, 0, jnp.where(excluded, jnp.inf, factors)), status


def _for_split(request: Request, job: _Job, split: Array, own: Any = None) -> tuple[Array, Array]:
    """`own` is the user's function."""
    weights = jnp.ones_like(request.X[:, 0]) if request.weights is None else request.weights
    weights, needed = jnp.asarray(weights), jnp.bool_(True)
    if job.splits is not None:
        weights = jax.tree.map(jnp.asarray, job.splits).training_weights(split, weights)
        needed = (split < job.splits.count) | (split == len(job.splits.test))
    rows = dataclasses.replace(request, weights=weights)

    if own is not None:
        # No `Program` stands around the user's function, to trace this again for a derivative.
        coef = own(rows.X, rows.y, weights=weights)
        return job.factors(request, *control.for_derivatives(_from_coefficients)(rows, coef))

    def fit(nothing: tuple[Array, Array]) -> tuple[Array, Array]:
        if job.coefficients is not None:
            return _from_coefficients(rows, job.coefficients)
        return nothing if job.name is None else _BY_NAME[job.name](rows)

    size, status = control.once_if(needed, fit, (jnp.ones_like(request.X[0]), jnp.int32(0)))
    return job.factors(request, size, status)


def _from_moments(given: Request, job: _Job) -> tuple[Array, Array]:
    """Least squares for all splits, from one pass over the rows."""
    (data, status), splits, p = driver.load(given), job.splits, given.X.shape[1]
    request = dataclasses.replace(given, penalty_factor=None, lower=None, upper=None)
    trainer = None if splits is None else make_trainer(request, data, splits)
    terms = make_terms(p, None, None, None)

    def fit(split: Array) -> tuple[Array, Array]:
        if splits is None or trainer is None:
            objective = driver.full_objective(request, data)
        else:
            objective = trainer(jnp.minimum(split, splits.count)).objective
        problem, scaling = objective.problem, objective.scaling
        assert isinstance(problem, GramProblem)
        every = jnp.ones(p, bool)
        coef = control.constant(lambda: Sweeps.of(problem, terms, p).moved_to(every, terms).coef)
        coef = refitting.with_derivatives(request, objective, coef[None])[0]
        return job.factors(given, jnp.abs(coef * scaling.coef_unit) * scaling.x.scale, status)

    return lax.map(control.recomputed(fit), job.numbers)


_FOR_SPLIT = Program(_for_split, differentiable=True)
_FROM_MOMENTS = Program(_from_moments, differentiable=True)


def _run(request: Request, job: _Job) -> tuple[Array, Array]:
    if job.name == "ols" and strategy.uses_moments(request):
        return _FROM_MOMENTS(request, job)
    return jax.vmap(_FOR_SPLIT, (None, None, 0))(request, job, job.numbers)


def penalty_factors(
    request: Request, pilot: Any, exponent: Array, splits: Splits | None
) -> tuple[Array, Array]:
    """(s + 1, p) factors and (s + 1,) statuses: for each split's training rows, then for all."""
    job, (n, p) = _Job(exponent, splits, None, None), request.X.shape
    request = dataclasses.replace(request, lambdas=None)
    if callable(pilot):
        return map_batch(lambda split: _for_split(request, job, split, pilot), job.numbers)
    if pilot is None:
        return _run(request, job)
    if not isinstance(pilot, str):
        given = inputs.as_dtype(coefficients(pilot), request.y.dtype)
        return _run(request, dataclasses.replace(job, coefficients=given))
    name = inputs.choice("pilot", pilot, ["auto", *_BY_NAME])
    if name in ("ols", "p_values") and can_fit_every_row(request):
        raise ValueError(
            f"pilot={name!r} needs more rows than the {n} that there are for {p} columns. Use "
            "'ridge', 'lasso' or 'exclusion'."
        )
    if name == "auto" and n > 2 * (p + 1):
        factors, status = _run(request, dataclasses.replace(job, name="ols"))
        if not is_plain_call(request, status) or Status.SEPARATED not in np.asarray(status):
            return factors, status
    return _run(request, dataclasses.replace(job, name="ridge" if name == "auto" else name))
