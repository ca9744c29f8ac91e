"""`best_subsets` and `stepwise`."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.precision import via_float64
from jaxreg._core.program import Program, is_plain_call
from jaxreg._core.status import Status, check_status
from jaxreg.cv.measures import Measure
from jaxreg.cv.schemes import Scheme
from jaxreg.paths.run import raise_if_bad_input
from jaxreg.paths.spec import FamilyLike, PathSpec
from jaxreg.selection import criteria
from jaxreg.selection.arguments import lasso_spec, refitting_plan, scalars, with_lasso_args
from jaxreg.selection.subsets.driver import Search, find_subsets
from jaxreg.selection.subsets.result import Subsets
from jaxreg.selection.subsets.searches import all_subsets
from jaxreg.selection.subsets.terms import Terms, make_terms

MOST_BOUNDED_TERMS = 50  # for branch and bound
MOST_UNBOUNDED_MODELS = 20_000_000  # for least squares where bounds are of no help
MOST_UNBOUNDED_TERMS = 1000
MOST_GLM_MODELS = 2**16
_USUAL_WIDE_GLM_SIZE = 20
_STARTS = {"forward": ["null"], "backward": ["full"], "both": ["null", "full"]}

_PROGRAM = Program(find_subsets)


def _n_models(n_terms: int, sizes: int) -> int:
    # Past 30 the count is over every limit anyway, and slow to compute.
    return sum(math.comb(n_terms, size) for size in range(1, min(sizes, 30) + 1))


def _refuse_if_too_many(spec: PathSpec, terms: Terms, sizes: int) -> None:
    n, t = len(spec.y), terms.n_free
    if not spec.family.is_gaussian:
        most, limit = MOST_GLM_MODELS, f"{MOST_GLM_MODELS:,} models (16 terms) for this family"
    elif t <= MOST_BOUNDED_TERMS and not criteria.can_fit_every_row(spec):
        return
    else:
        most = MOST_UNBOUNDED_MODELS * (t <= MOST_UNBOUNDED_TERMS)
        limit = f"{MOST_BOUNDED_TERMS} terms with more rows than columns, or else "
        limit += f"{MOST_UNBOUNDED_MODELS:,} models of {MOST_UNBOUNDED_TERMS:,} terms"
    if _n_models(t, sizes) > most:
        within = sum(_n_models(t, size) <= most for size in range(1, min(sizes, 30)))
        raise ValueError(
            f"best_subsets is limited to {limit}, and there are {t} terms and {n} rows. Use "
            f"stepwise or lasso_cv{f', or max_size={within}' if within else ''}."
        )


def _sizes(spec: PathSpec, terms: Terms, max_size: int | None) -> int:
    n, p = spec.X.shape
    room = n - (spec.intercept and spec.family.has_intercept) - terms.n_forced_columns
    if room < 1:
        raise ValueError(f"X has {n} rows, too few for any term beyond those that must be in.")
    if max_size is not None:
        room = min(room, inputs.count("max_size", max_size))
    elif p >= n and not spec.family.is_gaussian:
        room = min(room, _USUAL_WIDE_GLM_SIZE)
    return min(terms.n_free, room)


def _find(spec: PathSpec, search: Search) -> Subsets:
    """A plain call turns to float64 where float32 falls short, as it must of fits to every row."""
    if spec.y.dtype != np.float32 or not is_plain_call(spec, search):
        return _PROGRAM(spec, search)
    if search.sizes + spec.intercept < len(spec.y):
        result = _PROGRAM(spec, search)
        if Status.NOT_CONVERGED not in np.asarray(result.models.status):
            return result
    return via_float64(_PROGRAM, spec, search)


def _run(
    *,
    direction: str | None = None,
    start: str | None = None,
    criterion: str | None,
    max_size: int | None,
    terms: Any,
    force: Any,
    requires: Any,
    dispersion: ArrayLike | None,
    ebic_gamma: ArrayLike,
    folds: Any,
    key: Array | None,
    measure: Measure | None,
    **model: Any,
) -> Subsets:
    spec = lasso_spec(**model)
    n, p = spec.X.shape
    if spec.family.target == "multi":
        raise ValueError("family cannot be mgaussian here. Map over the responses with jax.vmap.")
    saturable = criteria.can_fit_every_row(spec)
    usual = "ebic" if saturable else "aic"
    names = [*criteria.NAMES, "cv"]
    criterion = inputs.choice("criterion", usual if criterion is None else criterion, names)
    if criterion != "cv" and any(x is not None for x in (folds, key, measure)):
        raise ValueError("folds, key and measure are for criterion='cv'.")
    if criterion == "cp" and saturable and dispersion is None and spec.family.dispersion:
        raise ValueError(
            f"Cp takes its variance from the fit of all {p} columns, for which {n} rows are too "
            "few. Pass dispersion=, or use criterion='ebic' or 'cv'."
        )
    if start == "full" and saturable:
        raise ValueError(
            f"A search from all {p} columns needs more than {n} rows. Use direction='forward'."
        )

    structure, listed = make_terms(p, terms, force, requires), None
    sizes = _sizes(spec, structure, max_size)
    if direction is None:
        _refuse_if_too_many(spec, structure, sizes)
        if not spec.family.is_gaussian:
            listed = all_subsets(structure, sizes)
    numbers = scalars(spec, criteria.RULES, dispersion=dispersion, ebic_gamma=ebic_gamma)
    folds = 10 if folds is None else folds
    search = Search(
        structure,
        refitting_plan(spec, folds, key, measure) if criterion == "cv" else None,
        listed,  # type: ignore[arg-type]
        **numbers,
        sizes=sizes,
        criterion=criterion,
        direction=direction,
        from_full=start == "full",
    )
    result = _find(spec, search)
    raise_if_bad_input(spec, result.models.status)
    if is_plain_call(spec, result):
        selected = np.asarray(result.models.status)[int(result.size)]
        check_status(selected, subject="The selected model")
    return result


@with_lasso_args()
def best_subsets(
    X: ArrayLike,
    y: ArrayLike,
    *,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    criterion: str | None = None,
    max_size: int | None = None,
    terms: Iterable[Hashable] | None = None,
    force: Iterable[Hashable] | None = None,
    requires: Mapping[Hashable, Iterable[Hashable]] | None = None,
    dispersion: ArrayLike | None = None,
    ebic_gamma: ArrayLike = 1.0,
    folds: int | ArrayLike | Scheme | None = None,
    key: Array | None = None,
    measure: Measure | None = None,
) -> Subsets:
    """The exact best model of each size, as R's `regsubsets` finds it.

    Least squares takes up to 50 terms, by branch and bound. Other families fit every subset, of up
    to 16 terms. A small `max_size` allows more.

    Args:
        family: As in `glm`.
        weights: (n,) weights of the rows, as in `glm`.
        criterion: What selects a size: "aic", "aicc", "bic", "ebic", "cp", "gcv", "adj_r2", or "cv"
            to repeat the search in each of `folds`. By default "aic", or "ebic" if the columns are
            enough to fit every row. Among terms of several columns, it also ranks within a size.
        max_size: The most terms to choose. By default, as many as the rows allow.
        terms: A label for each column. Columns with the same label move together.
        force: The terms that are always in: column numbers, or labels from `terms`.
        requires: For a term, those that must be in whenever it is.
        dispersion: The variance in Cp. By default, that of the model with all terms.
        ebic_gamma: The weight of the extended BIC's penalty for the number of models.
        folds: For `criterion="cv"`: a number, by default 10; a label for each row; or a scheme.

    Returns:
        `Subsets`. A bad value sets `status`, and in a plain call raises. Where float32 cannot tell
        the models apart, a plain call searches in float64, and a traced one is `NOT_CONVERGED`.
    """
    return _run(**locals())


@with_lasso_args(best_subsets)
def stepwise(
    X: ArrayLike,
    y: ArrayLike,
    direction: str = "forward",
    *,
    start: str | None = None,
    family: FamilyLike = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    intercept: bool = True,
    criterion: str | None = None,
    max_size: int | None = None,
    terms: Iterable[Hashable] | None = None,
    force: Iterable[Hashable] | None = None,
    requires: Mapping[Hashable, Iterable[Hashable]] | None = None,
    dispersion: ArrayLike | None = None,
    ebic_gamma: ArrayLike = 1.0,
    folds: int | ArrayLike | Scheme | None = None,
    key: Array | None = None,
    measure: Measure | None = None,
) -> Subsets:
    """Add or drop one term at a time, always by the move that is best for the criterion.

    The selected model is where no move improves the criterion, as with R's `step`. The search then
    goes on to the remaining sizes, as `regsubsets` does. With `criterion="cv"`, moves are ranked by
    AIC.

    Args:
        direction: "forward", "backward" or "both".
        start: For "both": "null" (the default) starts from the forced terms, and "full" from all.

    Returns:
        `Subsets`, with the best model that the search met at each size.
    """
    inputs.choice("direction", direction, _STARTS)
    start = start or _STARTS[direction][0]
    inputs.choice(f"For direction {direction!r}, start", start, _STARTS[direction])
    return _run(**locals())
