"""The objective on each split's training rows, without a copy of X per split."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import control
from jaxreg._core.numeric import entry
from jaxreg._core.pytree import select
from jaxreg._core.reductions import total
from jaxreg.cv.splits import Splits
from jaxreg.paths.driver import by_weights, whole_moments
from jaxreg.paths.objective import Objective, objective
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.data import Data, Rows
from jaxreg.problems.least_squares import gram_problem
from jaxreg.problems.moments import CentredMoments, moments_by_block, moments_of, pool

_LEAST_SHARE = 1 / 16  # of a column's scatter that must remain for subtraction to be accurate


class Training(NamedTuple):
    objective: Objective
    weight: Array  # the training rows' share of the total weight
    moments: CentredMoments | None  # of the training rows
    test_moments: CentredMoments | None  # of the held-out rows; weight 0 if they are not at hand


# Takes a split's number; `Splits.count` stands for all rows.
Trainer: TypeAlias = Callable[[Array], Training]


def make_trainer(spec: PathSpec, data: Data, splits: Splits) -> Trainer:
    """Do the work that all splits share."""
    if not spec.uses_moments:
        return _from_columns(spec, data, splits)

    def training(train: CentredMoments, test: CentredMoments) -> Training:
        problem = gram_problem(train, data.size, spec.intercept)
        return Training(objective(spec, *problem), train.weight, train, test)

    if (rows := splits.blocks()) is None:
        moments = _by_subtraction(data, splits, whole_moments(spec, data))
    else:
        blocks = moments_by_block(data, rows) if spec.shared is None else spec.shared.blocks()
        moments = _by_pooling(splits, blocks)
    return lambda split: training(*moments(split))


def _from_columns(spec: PathSpec, data: Data, splits: Splits) -> Trainer:
    weighted = by_weights(spec, data)

    def trainer(split: Array) -> Training:
        weights = splits.training_weights(split, data.weights)
        return Training(weighted(weights), weights.sum(), None, None)

    return trainer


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
            rows = dataclasses.replace(data, weights=splits.training_weights(split, data.weights))
            return moments_of(rows, Rows.all(data))

        return control.once_if(afresh, from_rows, train), test

    return moments
