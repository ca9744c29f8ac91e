"""What a way of cross-validating hands back, before it is summarised."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._cv.scoring import Plan
from jaxreg._cv.tally import Tally
from jaxreg._path import driver
from jaxreg._path.grid import Grid
from jaxreg._path.objective import Objective
from jaxreg._path.request import Request


class Scores(NamedTuple):
    by_split: Tally
    by_row: Tally  # complete only where `scores_each_row` holds
    status: Array  # (k,) the worst over the splits
    kept: Array | None  # (positions, k[, outputs]) linear predictors


class Outcome(NamedTuple):
    whole: Objective
    grid: Grid
    fit: driver.Fit
    scores: Scores


def no_scores(request: Request, plan: Plan, lambdas: Array, n_positions: int) -> Scores:
    outputs = request.family.n_outputs(request.y)
    shape = (n_positions, len(lambdas), *([] if outputs is None else [outputs]))
    empty = Tally.empty(lambdas)
    kept = jnp.zeros(shape, lambdas.dtype) if plan.keep else None
    status = jnp.zeros_like(lambdas, jnp.int32)
    return Scores(empty.as_one_term(status == 0), empty, status, kept)
