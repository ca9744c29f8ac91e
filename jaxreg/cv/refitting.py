"""Fit and score every split, then the whole data, in one loop."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.status import Status
from jaxreg.cv.measures import is_by_row
from jaxreg.cv.scoring import Outcome, Plan, Scores, Trained, no_scores, score_split
from jaxreg.cv.splits import Splits
from jaxreg.cv.training import make_trainer
from jaxreg.paths import driver
from jaxreg.paths.report import solver_status
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data
from jaxreg.problems.forms import side_by_side
from jaxreg.solvers.base import Solution
from jaxreg.solvers.proximal_gradient import ProximalGradient

T = TypeVar("T")

_MOST_ABREAST = 16  # splits solved together
_AXIS = "jaxreg splits"


def _n_abreast(spec: PathSpec, splits: Splits) -> int:
    """Splits that advance together share each pass over X, or fill an accelerator."""
    if spec.traits.is_wide or (control.on_cpu() and spec.family.quadratic):
        return 1
    if isinstance(spec.method, ProximalGradient) and not spec.family.quadratic:
        return 1  # it has a batch of its own, of all lambdas
    count = len(splits.test) + 1
    return -(-count // -(-count // _MOST_ABREAST))


def _splits_may_be_worse(spec: PathSpec) -> bool:
    """Whether leaving rows out may cost much precision, which it does as they near the columns."""
    n, p = spec.X.shape
    return p / 2 < n < 3 * p


def by_refitting(spec: PathSpec, data: Data, plan: Plan, splits: Splits) -> Outcome:
    trainer, abreast = make_trainer(spec, data, splits), _n_abreast(spec, splits)
    whole = trainer(splits.count).objective
    grid = driver.make_grid(spec, whole)

    def train(split: Array) -> tuple[driver.PathFit, Trained, Array]:
        objective, weight, moments, test_moments = trainer(split)
        if abreast > 1:
            objective = objective._replace(problem=side_by_side(objective.problem, _AXIS))
        if objective.start is not None and not spec.penalty.convex:
            # A start that has seen the held-out rows could steer which stationary point is found.
            objective = objective._replace(start=objective.start * (split >= splits.count))
        check = (split >= splits.count) | _splits_may_be_worse(spec)
        fit = driver.solve(spec, objective, grid.lambdas, check)._replace(spectrum=None)
        status = jnp.where(weight > 0, solver_status(spec, fit.solution), Status.BAD_FOLDS)
        return fit, Trained(fit.solution.coef, objective.scaling, moments, test_moments), status

    def add(total: Scores, member: tuple[Array, Trained, Array]) -> tuple[Scores, None]:
        split, trained, status = member
        tally, kept = score_split(spec, data, plan, trained, split, total.kept)
        # A split with one class has no AUC. It is left out, and the status says so.
        defined = ~jnp.isnan(tally.mean) | is_by_row(plan.measure, spec.family)
        status = jnp.where((status == Status.OK) & ~defined, Status.UNDEFINED_SCORE, status)
        status = jnp.maximum(total.status, jnp.where(tally.weight == 0, Status.OK, status))
        by_split = total.by_split.merge(tally.as_one_term(defined))
        return Scores(by_split, total.by_row.merge(tally), status, kept), None

    def advance(index: Array) -> tuple[Array, driver.PathFit, Trained, Array]:
        """The splits of one turn. Numbers from `count` on stand for all rows."""
        numbers = index * abreast + jnp.arange(abreast, dtype=jnp.int32)
        if abreast > 1:
            return numbers, *control.in_lockstep(train, _AXIS)(numbers)
        fit, trained, status = jax.tree.map(lambda values: values[None], train(index))
        return numbers, fit, trained, status

    def in_turns(update: Callable[[T, Any], tuple[T, None]], start: T) -> tuple[driver.PathFit, T]:
        """The fit to all rows, which is the last, and what `update` makes of each split."""

        def turn(index: Array, carry: tuple[driver.PathFit, T]) -> tuple[driver.PathFit, T]:
            numbers, fits, trained, status = advance(index)
            result, members = carry[1], (numbers, trained, status)
            if abreast == 1:
                result = update(result, jax.tree.map(lambda stack: stack[0], members))[0]
            else:
                result = lax.scan(update, result, members)[0]
            return jax.tree.map(lambda stack: stack[-1], fits), result

        effective_df = lambdas if driver.is_closed_form(spec) else None
        gcv = lambdas if driver.may_interpolate(spec) else None
        fit = driver.PathFit(
            Solution.empty(lambdas, whole.penalty.zeros()), effective_df, None, gcv
        )
        return lax.fori_loop(jnp.int32(0), splits.count // abreast + 1, turn, (fit, start))

    lambdas = grid.lambdas
    scores = no_scores(spec, plan, lambdas, len(splits.order))
    if not control.differentiating():
        return Outcome(whole, grid, *in_turns(add, scores))

    # All splits are solved first. Each is then set up again, with derivatives, and scored.
    def collect(stacks: Any, member: tuple[Array, Trained, Array]) -> tuple[Any, None]:
        split, trained, status = member
        pairs = zip(stacks, (trained.coef, status), strict=True)
        return tuple(stack.at[split].set(new, mode="drop") for stack, new in pairs), None

    def rescore(total: Scores, member: tuple[Array, Array, Array]) -> tuple[Scores, None]:
        split, coef, status = member
        objective, _, moments, test_moments = trainer(split)
        coef = driver.differentiable(spec, objective, lambdas, coef)
        return add(total, (split, Trained(coef, objective.scaling, moments, test_moments), status))

    shape = (len(splits.test), len(lambdas))
    empty = (
        jnp.zeros((*shape, whole.penalty.n_coordinates), lambdas.dtype),
        jnp.zeros(shape, jnp.int32),
    )
    fit, solved = control.constant(lambda: in_turns(collect, empty))
    numbers = jnp.arange(len(splits.test), dtype=jnp.int32)
    scores, _ = lax.scan(control.recomputed(rescore), scores, (numbers, *solved))
    return Outcome(whole, grid, driver.with_derivatives(spec, whole, lambdas, fit), scores)
