"""`lasso_cv`, `ridge_cv` and `elastic_net_cv`."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg.cv.driver import cross_validate
from jaxreg.cv.measures import Measure, check_measure, higher_is_better
from jaxreg.cv.result import CrossValidation
from jaxreg.cv.schemes import LeaveOneOut, Scheme, as_scheme
from jaxreg.cv.scoring import Plan
from jaxreg.paths.api import spec_with_defaults
from jaxreg.paths.result import Path, as_responses
from jaxreg.paths.run import run_to_optimum
from jaxreg.paths.sharing import with_shared_gram
from jaxreg.paths.spec import RIDGE, PathSpec
from jaxreg.paths.strategy import is_closed_form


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


def elastic_net_cv(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    folds: int | ArrayLike | Scheme = 10,
    key: Array | None = None,
    measure: Measure | None = None,
    keep: bool = False,
    **options: Any,
) -> CrossValidation:
    """Cross-validate `elastic_net`. Every split is standardised afresh and solved at every lambda.

    Args:
        X, y, lambdas, **options: As in `elastic_net`. An automatic grid comes from all rows, and a
            plain call stretches it downwards while the score still improves at its end.
            A sequence as `l1_ratio` tries each on the same folds, and returns the best.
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
    l1_ratios = inputs.numbers("l1_ratio", options.pop("l1_ratio", 0.5))
    is_search = l1_ratios.ndim == 1 and len(l1_ratios) > 0
    first, *others = l1_ratios if is_search else [l1_ratios]
    spec = spec_with_defaults(X, y, lambdas, options | {"l1_ratio": first, "_matrix_y": True})
    specs = [spec, *map(spec.with_l1_ratio, others)]
    # Candidates are only comparable if all are scored in the same way.
    plan = make_plan(spec, as_scheme(folds), key, measure, keep, always_refit=is_search)
    results = [run_to_optimum(_PROGRAM, each, plan) for each in specs]
    return best_candidate(results) if is_search else results[0]


def lasso_cv(
    X: ArrayLike, y: ArrayLike, lambdas: ArrayLike | None = None, **options: Any
) -> CrossValidation:
    """`elastic_net_cv` with `l1_ratio=1`."""
    return elastic_net_cv(X, y, lambdas, l1_ratio=1.0, **options)


def ridge_cv(
    X: ArrayLike, y: ArrayLike, lambdas: ArrayLike | None = None, **options: Any
) -> CrossValidation:
    """`elastic_net_cv` for `ridge`.

    With `folds=LeaveOneOut()`, Gaussian loss, no bounds and the default solver, one factorisation
    gives every held-out error. Those are exact for refits that keep two things as they are on all
    rows: the scales of the columns, and the penalty's size against the *sum* of squares. The
    intercept is refitted. To standardise each training set afresh instead, pass `folds=len(y)`.
    """
    return elastic_net_cv(X, y, lambdas, **RIDGE, **options)


def _with_plain_path(result: CrossValidation) -> CrossValidation:
    fields = {field.name: getattr(result.path, field.name) for field in dataclasses.fields(Path)}
    return dataclasses.replace(result, path=Path(**fields))


@jax.jit
def best_candidate(results: list[CrossValidation]) -> CrossValidation:
    """The first of those with the best mean, holding all of them as its `candidates`."""
    if results[0].path.per_response:
        each = jax.vmap(best_candidate, in_axes=-1, out_axes=-1)
        return as_responses(each(as_responses(results, False)))
    stacked = jax.tree.map(lambda *values: jnp.stack(values), *map(_with_plain_path, results))
    losses = -stacked.mean if higher_is_better(stacked.measure) else stacked.mean
    least = jnp.where(jnp.isfinite(losses), losses, jnp.inf).reshape(len(results), -1).min(1)
    best = jax.tree.map(lambda values: values[least.argmin()], stacked)
    return dataclasses.replace(best, candidates=stacked)
