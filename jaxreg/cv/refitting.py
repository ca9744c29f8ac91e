"""The fold loop, and the objective on each split's training rows without a copy of X."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.numeric import entry
from jaxreg._core.pytree import select
from jaxreg._core.reductions import total
from jaxreg._core.status import Status
from jaxreg.cv.measures import is_by_row
from jaxreg.cv.scoring import (
    FoldScores,
    FoldSummary,
    Plan,
    Trained,
    no_scores,
    score_split,
    summarise,
)
from jaxreg.cv.splits import Splits
from jaxreg.paths import driver
from jaxreg.paths.driver import solver_status
from jaxreg.paths.objective import Grid, Objective, objective
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data, Rows
from jaxreg.problems.forms import side_by_side
from jaxreg.problems.least_squares import gram_problem
from jaxreg.problems.moments import CentredMoments, moments_by_block, moments_of, pool
from jaxreg.solvers.base import Solution
from jaxreg.solvers.proximal_gradient import ProximalGradient

T = TypeVar("T")
U = TypeVar("U")

_MOST_ON_CPU, _MOST_ON_ACCELERATOR = 16, 256  # splits that are solved together
_AXIS = "jaxreg splits"
_LEAST_SHARE = 1 / 16  # of a column's scatter that must remain for subtraction to be accurate


class Training(NamedTuple):
    objective: Objective
    weight: Array  # the training rows' share of the total weight
    moments: CentredMoments | None  # of the training rows
    test_moments: CentredMoments | None  # of the held-out rows; weight 0 if they are not at hand


# Takes a split's number; `Splits.count` stands for all rows.
Trainer: TypeAlias = Callable[[Array], Training]
# From a split's objective and number: (k, coordinates) fits, their (k,) status, and anything else.
Learner = Callable[[Objective, Array], tuple[Array, Array, T]]


def make_trainer(spec: PathSpec, data: Data, splits: Splits) -> Trainer:
    """Do the work that all splits share."""
    if not spec.uses_moments:
        weighted = driver.by_weights(spec, data)

        def from_columns(split: Array) -> Training:
            weights = splits.training_weights(split, data.weights)
            return Training(weighted(weights), weights.sum(), None, None)

        return from_columns

    def training(train: CentredMoments, test: CentredMoments) -> Training:
        problem = gram_problem(train, data.size, spec.intercept)
        return Training(objective(spec, *problem), train.weight, train, test)

    if (rows := splits.blocks()) is None:
        moments = _by_subtraction(data, splits, driver.whole_moments(spec, data))
    else:
        blocks = moments_by_block(data, rows) if spec.shared is None else spec.shared.blocks()
        moments = _by_pooling(splits, blocks)
    return lambda split: training(*moments(split))


def _by_pooling(
    splits: Splits, blocks: CentredMoments
) -> Callable[[Array], tuple[CentredMoments, CentredMoments]]:
    """One pass over the rows gave each block's moments, and training sets add them up."""
    edges = jnp.asarray(splits.edges)
    starts, stops = edges[:-1], edges[1:]

    def moments(split: Array) -> tuple[CentredMoments, CentredMoments]:
        start, stop = entry(splits.test, split)
        block = total(starts < start)
        test = jax.tree.map(lambda stack: entry(stack, block), blocks)
        test = dataclasses.replace(
            test, weight=jnp.where(entry(stops, block) == stop, test.weight, 0)
        )
        return pool(blocks, splits.trains_at(split, starts)), test

    return moments


def _by_subtraction(
    data: Data, splits: Splits, whole: CentredMoments
) -> Callable[[Array], tuple[CentredMoments, CentredMoments]]:
    """For many splits: take each held-out set from the total, unless that would cancel digits."""

    def moments(split: Array) -> tuple[CentredMoments, CentredMoments]:
        test = moments_of(data, splits.test_rows(split))
        is_split = split < splits.count
        train = select(is_split, whole - test, whole)
        cancelled = (train.weight < _LEAST_SHARE) | jnp.any(
            jnp.diagonal(train.scatter) < _LEAST_SHARE * jnp.diagonal(whole.scatter)
        )
        afresh = is_split & (cancelled | (splits.train is not None))

        def from_rows(train: CentredMoments) -> CentredMoments:
            # No share exceeds 1, but using `train` keeps XLA from hoisting this out of its loop.
            same = split + (train.weight > 2)
            rows = dataclasses.replace(data, weights=splits.training_weights(same, data.weights))
            return moments_of(rows, Rows.all(data))

        return control.once_if(afresh, from_rows, train), test

    return moments


def fold_loop(
    splits: Splits,
    fit: Callable[[Array], tuple[T, Any]],
    update: Callable[[U, Array, Any], U],
    start: tuple[T, U],
    batch: int = 1,
) -> tuple[T, U]:
    """Fit every split and then all rows, for which the numbers from `splits.count` on stand.

    Args:
        fit: From a split's number, a result and what `update` takes.
        update: From a total, a split's number and that, the next total.
        start: Something of the result's shape, or None to skip that last fit; and the first total.
        batch: How many splits to fit in lockstep.

    Returns:
        The result for all rows, and the last total.
    """

    def turn(index: Array, carry: tuple[T, U]) -> tuple[T, U]:
        if batch == 1:
            result, member = fit(index)
            return result, update(carry[1], index, member)
        numbers = index * batch + jnp.arange(batch, dtype=jnp.int32)
        results, members = control.in_lockstep(fit, _AXIS)(numbers)
        end, _ = lax.scan(lambda sofar, x: (update(sofar, *x), None), carry[1], (numbers, members))
        return jax.tree.map(lambda stack: stack[-1], results), end

    whole = start[0] is not None
    if not control.differentiating():
        turns = splits.count + whole if batch == 1 else splits.count // batch + 1
        return lax.fori_loop(jnp.int32(0), turns, turn, start)
    # A derivative needs a loop of known length.
    indices = jnp.arange(-(-(len(splits.test) + whole) // batch), dtype=jnp.int32)
    step = control.recomputed(lambda carry, index: (turn(index, carry), None))
    return lax.scan(step, start, indices)[0]


def _equal_batches(splits: Splits, most: int) -> int:
    count = len(splits.test) + 1
    return -(-count // -(-count // most))


def _as_many_as_fit(splits: Splits, fit: Callable[[Array], Any]) -> int:
    """How many splits an accelerator is to `fit` together."""
    wanted = _equal_batches(splits, _MOST_ON_ACCELERATOR)
    return _equal_batches(splits, min(control.most_together(fit, wanted, jnp.int32(0)), wanted))


def _train(trainer: Trainer, learn: Learner[T], split: Array) -> tuple[T, tuple[Trained, Array]]:
    objective, weight, moments, test_moments = trainer(split)
    coef, status, result = learn(objective, split)
    status = jnp.where(weight > 0, status, jnp.int32(Status.BAD_FOLDS))
    return result, (Trained(coef, objective.scaling, moments, test_moments), status)


def _scorer(
    spec: PathSpec, data: Data, plan: Plan, may_be_missing: bool = False
) -> Callable[[FoldScores, Array, tuple[Trained, Array]], FoldScores]:
    def add(scores: FoldScores, split: Array, member: tuple[Trained, Array]) -> FoldScores:
        trained, status = member
        losses, kept = score_split(spec, data, plan, trained, split, scores.kept)
        # A split with one class has no AUC, and is only left out.
        counted = ~jnp.isnan(losses.mean) | is_by_row(plan.measure, spec.family)
        if may_be_missing:  # but a fit that does not exist in some split has no score
            missing = jnp.isnan(trained.coef[:, 0])
            mean = jnp.where(missing & (losses.weight > 0), jnp.nan, losses.mean)
            losses, counted = losses._replace(mean=mean), counted | missing
        return scores._replace(kept=kept).add(losses, status, counted)

    return add


def validate(
    spec: PathSpec, data: Data, plan: Plan, trainer: Trainer, learn: Learner[T], status: Array
) -> tuple[FoldSummary, T]:
    """The held-out scores, and what `learn` makes of all rows. `status` is that of the input."""
    assert plan.splits is not None
    # Under `jit`, finding its shapes does not trace it a second time.
    train = jax.jit(lambda split: _train(trainer, learn, split))
    result, (trained, _) = jax.tree.map(jnp.zeros_like, train.eval_shape(jnp.int32(0)))
    start = result, no_scores(spec, plan, trained.coef[:, 0])
    in_turn = control.on_cpu() or control.differentiating()
    batch = 1 if in_turn else _as_many_as_fit(plan.splits, train)
    result, scores = fold_loop(plan.splits, train, _scorer(spec, data, plan, True), start, batch)
    return summarise(spec, data, plan, scores, status), result


def _batch_size(spec: PathSpec, splits: Splits, fit: Callable[[Array], Any]) -> int:
    """On a CPU, splits advance together only to share each pass over X."""
    if not control.on_cpu():
        return _as_many_as_fit(splits, fit)
    # Proximal gradient has a batch of its own, of all lambdas.
    is_alone = spec.family.quadratic or isinstance(spec.method, ProximalGradient)
    return 1 if is_alone or spec.traits.is_wide else _equal_batches(splits, _MOST_ON_CPU)


def _splits_may_be_worse(spec: PathSpec) -> bool:
    """Whether leaving rows out may cost much precision, which it does as they near the columns."""
    n, p = spec.X.shape
    return p / 2 < n < 3 * p


def by_refitting(
    spec: PathSpec, data: Data, plan: Plan, splits: Splits
) -> tuple[Objective, Grid, driver.PathFit, FoldScores]:
    """The objective, grid and path of all rows, and the scores of each split's path."""
    trainer = make_trainer(spec, data, splits)
    whole = trainer(splits.count).objective
    grid = driver.make_grid(spec, whole)
    lambdas = grid.lambdas

    def learn(
        together: bool, objective: Objective, split: Array
    ) -> tuple[Array, Array, driver.PathFit]:
        if together and not spec.traits.is_wide:  # where each has a working set of its own
            objective = objective._replace(problem=side_by_side(objective.problem, _AXIS))
        if objective.start is not None and not spec.penalty.convex:
            # A start that has seen the held-out rows could steer which stationary point is found.
            objective = objective._replace(start=objective.start * (split >= splits.count))
        check = (split >= splits.count) | _splits_may_be_worse(spec)
        fit = driver.solve(spec, objective, lambdas, check)._replace(spectrum=None)
        return fit.solution.coef, solver_status(spec, fit.solution), fit

    def train(together: bool) -> Callable[[Array], Any]:
        return functools.partial(_train, trainer, functools.partial(learn, together))

    def solve(update: Callable[[U, Array, Any], U], start: U) -> tuple[driver.PathFit, U]:
        effective_df = lambdas if driver.is_closed_form(spec) else None
        gcv = lambdas if driver.may_interpolate(spec) else None
        empty = Solution.empty(lambdas, whole.penalty.zeros())
        fit = driver.PathFit(empty, effective_df, None, gcv)
        batch = _batch_size(spec, splits, train(False))
        return fold_loop(splits, train(batch > 1), update, (fit, start), batch)

    add, scores = _scorer(spec, data, plan), no_scores(spec, plan, lambdas)
    if not control.differentiating():
        return whole, grid, *solve(add, scores)

    # All splits are solved first. Each is then set up again, with derivatives, and scored.
    def collect(stacks: Any, split: Array, member: tuple[Trained, Array]) -> Any:
        pairs = zip(stacks, (member[0].coef, member[1]), strict=True)
        return tuple(stack.at[split].set(new, mode="drop") for stack, new in pairs)

    shape = (len(splits.test), len(lambdas))
    coef = jnp.zeros((*shape, whole.penalty.n_coordinates), lambdas.dtype)
    fit, solved = control.constant(lambda: solve(collect, (coef, jnp.zeros(shape, jnp.int32))))

    def relearn(objective: Objective, split: Array) -> tuple[Array, Array, None]:
        coef, status = (entry(stack, split) for stack in solved)
        return driver.differentiable(spec, objective, lambdas, coef), status, None

    _, scores = fold_loop(splits, functools.partial(_train, trainer, relearn), add, (None, scores))
    return whole, grid, driver.with_derivatives(spec, whole, lambdas, fit), scores
