"""Cross-validate any rule that turns a training set into a list of fits."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.pytree import select
from jaxreg._core.status import Status
from jaxreg.cv.api import make_plan as plan_for
from jaxreg.cv.measures import higher_is_better, is_by_row
from jaxreg.cv.schemes import as_scheme
from jaxreg.cv.scores import RunningMoments
from jaxreg.cv.scoring import Plan, Trained, score_split, scores_each_row
from jaxreg.cv.training import Trainer
from jaxreg.paths.objective import Objective
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data

T = TypeVar("T")

# From a split's objective and number: (k, coordinates) fits, their (k,) status, and anything else.
Learner = Callable[[Objective, Array], tuple[Array, Array, T]]


class Scores(NamedTuple):
    mean: Array  # (k,)
    se: Array  # (k,)
    loss: Array  # (k,) the mean, turned so that less is better
    status: Array  # (k,) the worst over the splits
    input_status: Array  # () with bad folds counted in


def make_plan(spec: PathSpec, folds: Any, key: Array | None, measure: Any) -> Plan:
    return plan_for(spec, as_scheme(folds), key, measure, always_refit=True)


def validate(
    spec: PathSpec, data: Data, plan: Plan, trainer: Trainer, learn: Learner[T], status: Array
) -> tuple[Scores, T]:
    """The held-out scores, and what `learn` makes of all rows. `status` is that of the input."""
    splits = plan.splits
    assert splits is not None

    @jax.jit  # so that finding its shapes does not trace it a second time
    def train(split: Array) -> tuple[Trained, Array, T]:
        objective, weight, moments, test_moments = trainer(split)
        coef, status, rest = learn(objective, split)
        status = jnp.where(weight > 0, status, jnp.int32(Status.BAD_FOLDS))
        return Trained(coef, objective.scaling, moments, test_moments), status, rest

    def add(
        split: Array, sofar: tuple[RunningMoments, RunningMoments, Array, T]
    ) -> tuple[RunningMoments, RunningMoments, Array, T]:
        (by_split, by_row, worst, _), (trained, status, rest) = sofar, train(split)
        tally, _ = score_split(spec, data, plan, trained, split, None)
        defined = ~jnp.isnan(tally.mean) | is_by_row(plan.measure, spec.family)
        # A fit that does not exist has no score. A split without an AUC is only left out.
        missing = jnp.isnan(trained.coef[:, 0])
        tally = tally._replace(mean=jnp.where(missing & (tally.weight > 0), jnp.nan, tally.mean))
        counted = defined | missing
        status = jnp.where((status == Status.OK) & ~counted, Status.UNDEFINED_SCORE, status)
        worst = jnp.maximum(worst, jnp.where(tally.weight == 0, Status.OK, status))
        return by_split.merge(tally.as_one_term(counted)), by_row.merge(tally), worst, rest

    first = jnp.int32(0)
    trained, worst, rest = jax.tree.map(jnp.zeros_like, train.eval_shape(first))
    empty = RunningMoments.empty(trained.coef[:, 0])
    start = (empty.as_one_term(worst == 0), empty, worst, rest)
    # Numbers from `count` on stand for all rows, so that fit comes last.
    if control.differentiating():  # which needs a loop of known length
        numbers = jnp.arange(len(splits.test) + 1, dtype=jnp.int32)
        step = control.recomputed(lambda sofar, split: (add(split, sofar), None))
        end = lax.scan(step, start, numbers)[0]
    else:
        end = lax.fori_loop(first, splits.count + 1, add, start)
    by_split, by_row, worst, rest = end

    sound = (worst != Status.BAD_FOLDS).all() & (by_row.weight > 0) & splits.valid
    status = jnp.where((status == Status.OK) & ~sound, Status.BAD_FOLDS, status)
    tally = select(scores_each_row(spec, data, plan), by_row, by_split)
    usable = (status == Status.OK) & (tally.weight > 0)
    mean, se = (jnp.where(usable, x, jnp.nan) for x in (tally.mean, tally.standard_error()))
    loss = -mean if higher_is_better(plan.measure) else mean
    return Scores(mean, se, loss, worst, status), rest
