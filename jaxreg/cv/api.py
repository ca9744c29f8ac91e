"""`fit_path_cv`, and its shorthands `lasso_cv`, `ridge_cv` and `elastic_net_cv`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg.cv.driver import cross_validate
from jaxreg.cv.measures import Measure, as_loss, check_measure
from jaxreg.cv.result import CrossValidation
from jaxreg.cv.schemes import LeaveOneOut, Scheme, as_scheme
from jaxreg.cv.scoring import Plan
from jaxreg.paths.api import fit_path
from jaxreg.paths.driver import is_closed_form
from jaxreg.paths.result import Path, as_responses
from jaxreg.paths.run import run_to_optimum
from jaxreg.paths.sharing import with_shared_gram
from jaxreg.paths.spec import FamilyLike, PathSpec, make_spec
from jaxreg.penalties import L1, L2, BasePenalty, ElasticNet
from jaxreg.solvers.base import Solver


def _share(batched: Any, spec: PathSpec, plan: Plan) -> Any:
    if any(jax.tree.leaves(batched[1])):
        return None
    shared = with_shared_gram(batched[0], spec, plan.splits.blocks() if plan.splits else None)
    return shared and ([shared[0], batched[1]], (shared[1], plan))


_PROGRAM = Program(cross_validate, differentiable=True, share=_share)


def make_plan(
    spec: PathSpec,
    scheme: Scheme,
    key: Array | None,
    measure: Measure | None,
    keep: bool = False,
    always_refit: bool = False,
) -> Plan:
    n, measure = spec.y.shape[0], check_measure(measure, spec.family)
    if inputs.is_symbolic(n):
        raise ValueError(
            "The folds depend on the number of rows, so under jax.export it must be fixed. Pad X "
            "and y to a fixed length with rows of weight 0."
        )
    one_row_each = isinstance(scheme, LeaveOneOut) and n > 1 and not callable(measure)
    by_leverage = one_row_each and is_closed_form(spec) and not always_refit
    classes = spec.family.strata_for_folds(spec.y)
    splits = None if by_leverage else scheme.layout(n, key, classes)
    return Plan(splits, measure=measure, keep=inputs.flag("keep", keep))


def _with_plain_path(result: CrossValidation) -> CrossValidation:
    fields = {field.name: getattr(result.path, field.name) for field in dataclasses.fields(Path)}
    return dataclasses.replace(result, path=Path(**fields))


@jax.jit
def _best_candidate(results: list[CrossValidation]) -> CrossValidation:
    """The first of those with the best mean, holding all of them as its `candidates`."""
    if results[0].path.per_response:
        each = jax.vmap(_best_candidate, in_axes=-1, out_axes=-1)
        return as_responses(each(as_responses(results, False)))
    stacked = jax.tree.map(lambda *values: jnp.stack(values), *map(_with_plain_path, results))
    losses = as_loss(stacked.measure, stacked.mean)
    least = jnp.where(jnp.isfinite(losses), losses, jnp.inf).reshape(len(results), -1).min(1)
    best = jax.tree.map(lambda values: values[least.argmin()], stacked)
    return dataclasses.replace(
        best, candidates=stacked, index_penalty=least.argmin().astype(jnp.int32)
    )


def run_cv(
    make: Callable[..., PathSpec], penalty: Any, folds: Any, key: Any, measure: Any, keep: bool
) -> CrossValidation:
    """`make(penalty=...)` gives the spec. `penalty` may be a list of candidates."""
    is_search = isinstance(penalty, list | tuple)
    if is_search and not penalty:
        raise ValueError("penalty must be a penalty or a list of at least one.")
    first, *others = penalty if is_search else [penalty]
    spec = make(penalty=first)
    # Candidates are only comparable if all are scored in the same way.
    plan = make_plan(spec, as_scheme(folds), key, measure, keep, always_refit=is_search)
    specs = [spec, *map(spec.with_penalty, others)]
    results = [run_to_optimum(_PROGRAM, each, plan) for each in specs]
    return _best_candidate(results) if is_search else results[0]


def elastic_nets(l1_ratio: ArrayLike) -> ElasticNet | list[ElasticNet]:
    """A candidate for each, if there are several."""
    ratios = inputs.numbers("l1_ratio", l1_ratio)
    return list(map(ElasticNet, ratios)) if ratios.ndim == 1 and len(ratios) else ElasticNet(ratios)


@with_args_of(fit_path)
def fit_path_cv(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    penalty: BasePenalty | Sequence[BasePenalty] = L1(),
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
    measure: Measure | None = None,
    keep: bool = False,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    start: Path | ArrayLike | None = None,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> CrossValidation:
    """Cross-validate `fit_path`. Every split is standardised afresh and solved at every lambda.

    An automatic grid comes from all rows, and a plain call stretches it downwards while the score
    still improves at its end.

    Args:
        penalty: One of `jaxreg.penalties` or a `BasePenalty` of your own. A list tries each on the
            same folds, and returns the best.
        folds: A number of shuffled folds, one fold label per row, or a scheme: `KFold`, `HoldOut`,
            `LeaveOneOut`, `LeaveQOut`, `GroupKFold` or `ForwardInTime`.
        key: A JAX random key for the shuffle. Without one, the shuffle is the same every time.
        measure: "deviance" (the default), "mse", "mae", "class", "auc" or "concordance"; or a
            function of (y, predicted mean, weights) that gives one split's mean loss. Its arrays
            have a fixed length, and are padded with rows of weight 0.
        keep: Whether to return the held-out linear predictors.

    Returns:
        A `CrossValidation`. Its `status` covers the splits as well as the fit to all rows.
    """
    options = dict(locals())
    own = [options.pop(name) for name in ("penalty", "folds", "key", "measure", "keep")]
    return run_cv(functools.partial(make_spec, **options, matrix_y=True), *own)


@with_args_of(fit_path_cv)
def lasso_cv(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
    measure: Measure | None = None,
    keep: bool = False,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    start: Path | ArrayLike | None = None,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> CrossValidation:
    """`fit_path_cv` for `lasso`."""
    return fit_path_cv(**locals(), penalty=L1())


@with_args_of(fit_path_cv)
def ridge_cv(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
    measure: Measure | None = None,
    keep: bool = False,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    start: Path | ArrayLike | None = None,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> CrossValidation:
    """`fit_path_cv` for `ridge`.

    With `folds=LeaveOneOut()`, Gaussian loss, no bounds and the default solver, one factorisation
    gives every held-out error. Those are exact for refits that keep two things as they are on all
    rows: the scales of the columns, and the penalty's size against the *sum* of squares. The
    intercept is refitted. To standardise each training set afresh instead, pass `folds=len(y)`.
    """
    return fit_path_cv(**locals(), penalty=L2())


@with_args_of(fit_path_cv)
def elastic_net_cv(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    l1_ratio: ArrayLike = 0.5,
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
    measure: Measure | None = None,
    keep: bool = False,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    start: Path | ArrayLike | None = None,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
) -> CrossValidation:
    """`fit_path_cv` for `elastic_net`.

    Args:
        l1_ratio: 1 is the lasso; glmnet calls it alpha. A sequence tries each on the same folds,
            and returns the best.
    """
    options = dict(locals())
    return fit_path_cv(penalty=elastic_nets(options.pop("l1_ratio")), **options)
