"""From a spec to `Subsets`: the search on all rows and in each split, and the choice of size.

Cross-products lose twice the digits that the data do. So in float32 they cannot rank models that
fit very closely, and they hide what nearly collinear columns explain: such sizes are doubtful.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import ratio
from jaxreg._core.pytree import pytree, static
from jaxreg._core.reductions import total
from jaxreg._core.status import Status, nan_if_bad
from jaxreg._core.sums import norm
from jaxreg.cv.refitting import make_trainer, validate
from jaxreg.cv.scoring import Plan
from jaxreg.paths import driver
from jaxreg.paths.objective import Objective, user_fit
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.glm import GlmProblem
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.selection import criteria
from jaxreg.selection.arguments import load
from jaxreg.selection.criteria import CriterionConstants, least, mean_deviances, response_unit
from jaxreg.selection.subsets.fitters import ByNewton, BySweeps, Fitted, Fitter, Refitter
from jaxreg.selection.subsets.result import Submodel, Subsets
from jaxreg.selection.subsets.searches import (
    Found,
    branch_and_bound,
    exhaustive_search,
    stepwise_search,
)
from jaxreg.selection.subsets.sweeps import ACCURACY, Sweeps
from jaxreg.selection.subsets.terms import Terms


def _doubted(fits: Fitted, doubtful: Array) -> Fitted:
    """With `NOT_CONVERGED` in place of OK at the `doubtful` sizes."""
    lowered = doubtful & (fits.status == Status.OK)
    return fits._replace(status=jnp.where(lowered, jnp.int32(Status.NOT_CONVERGED), fits.status))


def _after_a_doubt(fits: Fitted, from_full: bool) -> Array:
    """(sizes + 1,) those that a stepwise search reached by way of a doubtful model."""
    doubtful = (fits.status == Status.NOT_CONVERGED).astype(jnp.int32)
    return lax.cummax(doubtful, reverse=from_full) > 0


def _nearly_collinear(problem: GlmProblem, terms: Terms, model: Array) -> Array:
    """Whether the columns of `model` are, by least squares on the null residuals."""
    n, p = problem.design.n_rows, len(terms.of_column)
    roots = jnp.sqrt(problem.weights / problem.weights.sum())
    residuals = problem.family.residual(problem.offset, problem.response, problem.weights)
    response = ratio(jnp.atleast_2d(residuals)[-1], roots)
    design = dataclasses.replace(problem.design.restrict(jnp.arange(p)), root_weights=roots)
    squares = LeastSquares(design, ratio(response, norm(response)))
    return Sweeps.of(squares, terms, min(n, p)).moved_to(model, terms).rounding > ACCURACY / 10


@pytree
class Search:
    terms: Terms
    plan: Plan | None  # of the cross-validation that chooses the size
    listed: Array | None  # the models of an exhaustive search
    dispersion: Array | None  # for Cp
    ebic_gamma: Array
    sizes: int = static()
    criterion: str = static()
    direction: str | None = static()  # None is the best subset of each size
    from_full: bool = static()


def _fitter(objective: Objective, search: Search) -> Fitter:
    problem, terms = objective.problem, search.terms
    columns = terms.most_columns(terms.n_free if search.from_full else search.sizes)
    if isinstance(problem, GlmProblem):
        return ByNewton(Refitter.of(objective, columns), terms)
    if isinstance(problem, LeastSquares) and search.direction is None:
        problem = problem.narrow(problem.design)
    passes = {"both": 8, "backward": 3}.get(search.direction or "", 1)
    return BySweeps(problem, terms, passes * columns)


def _dispersion(spec: PathSpec, fitter: Fitter, search: Search, n: Array, scale: Array) -> Array:
    """As in Mallows's Cp, that of the model with all terms, if it leaves a residual."""
    (rows, p), one = spec.X.shape, jnp.ones_like(scale)
    if not spec.family.dispersion:
        return one
    if p >= rows:
        return jnp.nan * one
    if isinstance(fitter, BySweeps):
        fitter = fitter._replace(capacity=p)
    else:
        fitter = fitter._replace(refitter=fitter.refitter._replace(capacity=p))
    full = jax.tree.map(lambda x: x[0], fitter.fit_each(jnp.ones_like(search.terms.forced)[None]))
    left = n - full.rank - criteria.n_intercepts(spec)
    return jnp.where(left > 0, ratio(full.deviance * scale, left.astype(scale.dtype)), jnp.nan)


def _search(
    spec: PathSpec, objective: Objective, weights: Array, search: Search
) -> tuple[Found, CriterionConstants]:
    """The deviances come back in the units of the constants."""
    fitter, scaling, terms = _fitter(objective, search), objective.scaling, search.terms
    is_glm, unit = isinstance(fitter, ByNewton), response_unit(objective)
    scale = weights.sum() * (1 / scaling.l1_unit if is_glm else (scaling.unit / unit) ** 2)
    if search.dispersion is None:
        dispersion = _dispersion(spec, fitter, search, total(weights > 0), scale)
    else:
        dispersion = (jnp.sqrt(search.dispersion) / unit) ** 2
    constants = CriterionConstants.of(
        spec,
        weights,
        fitter.refitter.problem.offset if isinstance(fitter, ByNewton) else None,
        fitter.null_deviance * scale,
        unit=unit,
        dispersion=dispersion,
        candidates=terms.n_free,
        ebic_gamma=search.ebic_gamma,
        profiled=True,
    )
    name = "aic" if search.criterion == "cv" else search.criterion

    def loss(deviance: Array, rank: Array, size: Array) -> Array:
        return constants.loss(name, deviance * scale, rank, size)

    def within_size(deviance: Array, rank: Array, size: Array | None = None) -> Array:
        """Among single columns, every criterion prefers the least deviance."""
        return deviance if terms.columns is None else loss(deviance, rank, jnp.zeros_like(rank))

    single, saturable = unit.dtype == jnp.float32, criteria.can_fit_every_row(spec)
    several = jnp.arange(search.sizes + 1) > 1
    if search.direction is not None:
        found = stepwise_search(fitter, loss, search.sizes, search.direction, search.from_full)
        doubtful = _after_a_doubt(found.fits, search.from_full)
    else:
        if isinstance(fitter, ByNewton):
            assert search.listed is not None
            models, exists = exhaustive_search(fitter, search.listed, within_size)
            error = jnp.zeros_like(unit)
        else:
            assert isinstance(fitter.problem, GramProblem)
            models, exists, error = branch_and_bound(
                fitter.problem, terms, search.sizes, within_size, watch=single and saturable
            )
        fits = fitter.fit_each(models)
        fits = fits._replace(
            coef=jnp.where(exists[:, None], fits.coef, jnp.nan),
            deviance=jnp.where(exists, fits.deviance, jnp.nan),
            status=jnp.where(exists, fits.status, jnp.int32(Status.UNDEFINED_SCORE)),
        )
        found = Found(models & exists[:, None], fits, None, None)
        doubtful = several & (error > ACCURACY * fits.deviance)
    if single:
        if isinstance(fitter, ByNewton):
            used = found.models.any(0) | (not saturable)
            doubtful |= several & _nearly_collinear(fitter.refitter.problem, terms, used)
        found = found._replace(fits=_doubted(found.fits, doubtful))
    return found._replace(fits=found.fits._replace(deviance=found.fits.deviance * scale)), constants


def find_subsets(spec: PathSpec, search: Search) -> Subsets:
    (data, status), plan = load(spec, criteria.RULES, vars(search)), search.plan
    weights, scores = criteria.row_weights(spec), None
    if plan is None or plan.splits is None:
        whole = driver.full_objective(spec, data)
        found, constants = _search(spec, whole, weights, search)
    else:
        splits, trainer = plan.splits, make_trainer(spec, data, plan.splits)

        def learn(objective: Objective, split: Array) -> tuple[Array, Array, tuple]:
            result = _search(spec, objective, splits.training_weights(split, weights), search)
            return result[0].fits.coef, result[0].fits.status, result

        scores, (found, constants) = validate(spec, data, plan, trainer, learn, status)
        whole, status = trainer(splits.count).objective, scores.input_status

    fits, sizes = found.fits, jnp.arange(search.sizes + 1, dtype=jnp.int32)
    deviance, codes = fits.deviance, fits.status
    if not isinstance(whole.problem, GlmProblem):
        deviance = mean_deviances(spec, data, whole, fits.coef) * weights.sum()
    values = constants.criteria(deviance, fits.rank, sizes)
    size, size_1se, moves, held_out = found.size, None, found.moves, None
    if scores is not None:
        scores = scores._replace(loss=jnp.where(jnp.isnan(deviance), jnp.nan, scores.loss))
        (size, size_1se), codes = scores.choose(search.sizes - sizes), scores.status(codes)
        moves, held_out = None, jnp.stack([scores.mean, scores.se], axis=1)
    else:
        losses = constants.loss(search.criterion, deviance, fits.rank, sizes)
        size = least(search.criterion, losses) if size is None else size
        undefined = (codes == Status.OK) & jnp.isnan(losses).all()
        codes = jnp.where(undefined, Status.UNDEFINED_SCORE, codes)

    unpenalised = whole._replace(penalty=whole.penalty.as_net(0, 0))
    coef, intercept = user_fit(spec, unpenalised, fits.coef)
    models = Submodel(
        support=search.terms.by_column(found.models),
        coef=coef,
        intercept=intercept,
        deviance=constants.in_units_of_y(deviance),
        df=fits.rank,
        criteria=values,
        status=jnp.where(status == Status.OK, codes, status).astype(jnp.int32),
        family=spec.family,
        has_offset=spec.offset is not None,
    )
    size = jnp.clip(size, 0, search.sizes)
    return nan_if_bad(status, Subsets(models, size, size_1se, held_out, moves, search.criterion))
