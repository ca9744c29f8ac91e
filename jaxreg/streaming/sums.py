"""The sums that least squares needs of [X, Y]: how a block of rows gives them, and how they add.

Centred sums are pooled as in Chan, Golub and LeVeque (1983), and their triangular roots as in the
tall-skinny QR of Demmel, Grigori, Hoemmen and Langou (2012).
"""

import dataclasses
import functools
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import diagonal, nan_if, power_of_two, ratio
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Status, first_broken
from jaxreg.inference.arguments import LEAST_SQUARES_RULES
from jaxreg.problems.data import Data, Rows
from jaxreg.problems.moments import CentredMoments, moments_of, pool


@pytree
class Sums:
    """For the q columns of [X, Y] in each of k folds. Each is measured in its own `unit`."""

    unit: Array  # (q,) a power of two near the column's size, so that no square overflows
    weight: Array  # (k,)
    anchor: Array  # (k, q) a row of the data
    shift: Array  # (k, q) the mean less that row
    scatter: Array  # (k, q, q) the sum of weight * deviation * deviation
    # An upper triangle whose square is the scatter of all rows. It keeps the digits that squaring
    # takes from nearly dependent columns.
    root: Array  # (q, q)
    n_obs: Array  # () rows of positive weight
    log_weights: Array  # () the sum over those rows
    whole_weights: Array  # () whether every weight is a whole number
    status: Array  # () a `Status` code
    n_columns: int = static()  # of X
    has_offset: bool = static()

    @property
    def by_fold(self) -> CentredMoments:
        return CentredMoments(self.weight, self.anchor, self.shift, self.scatter)

    @property
    def pooled(self) -> CentredMoments:
        return _pooled(self.by_fold)

    def in_units(self, unit: Array) -> Self:
        factor = self.unit / unit
        return dataclasses.replace(
            self,
            unit=unit,
            anchor=self.anchor * factor,
            shift=self.shift * factor,
            scatter=self.scatter * factor[:, None] * factor,
            root=self.root * factor,
        )


def _pooled(by_fold: CentredMoments) -> CentredMoments:
    return pool(by_fold, jnp.ones(len(by_fold.weight), bool))


def add(first: Sums, second: Sums) -> Sums:
    unit = jnp.maximum(first.unit, second.unit)
    first, second = first.in_units(unit), second.in_units(unit)
    a, b = first.pooled, second.pooled
    gap = b.mean_from(a) * jnp.sqrt(a.weight * ratio(b.weight, a.weight + b.weight))
    return dataclasses.replace(
        first,
        **vars(jax.vmap(CentredMoments.__add__)(first.by_fold, second.by_fold)),
        root=jnp.linalg.qr(jnp.concatenate([first.root, second.root, gap[None]]), mode="r"),
        n_obs=first.n_obs + second.n_obs,
        log_weights=first.log_weights + second.log_weights,
        whole_weights=first.whole_weights & second.whole_weights,
        status=jnp.maximum(first.status, second.status),
    )


@jax.jit
def select(sums: Sums, columns: Array) -> Sums:
    kept = jnp.append(columns, jnp.arange(sums.n_columns, len(sums.unit)))
    return dataclasses.replace(
        sums,
        unit=sums.unit[kept],
        anchor=sums.anchor[:, kept],
        shift=sums.shift[:, kept],
        scatter=sums.scatter[:, kept[:, None], kept],
        root=jnp.linalg.qr(sums.root[:, kept], mode="r"),
        n_columns=len(columns),
    )


@pytree
class Block:
    """Rows that may end in padding, which is finite and has weight 0."""

    X: Array  # (n, p)
    Y: Array  # (n, responses)
    weights: Array  # (n,)
    offset: Array | None  # (n, responses)
    order: Array  # (n,) the rows, fold by fold
    edges: Array  # (k + 1,) of the folds in `order`; the last is where the padding starts


# One block may have no weight at all.
RULES = tuple(rule for rule in LEAST_SQUARES_RULES if rule.expected != "not all be 0")


def of_block(block: Block) -> Sums:
    (n, p), weights = block.X.shape, block.weights
    Y = block.Y if block.offset is None else block.Y - block.offset
    X = block.X if Y.shape[1] == 1 else jnp.concatenate([block.X, Y[:, :-1]], axis=1)
    weight = weights.sum()
    data = Data.of(X, Y[:, -1], jnp.where(weight > 0, weights, 1))
    data = dataclasses.replace(data, weights=jnp.where(weight > 0, data.weights, 0))
    # The columns' sizes stand in for X, which spares a pass over it.
    status = first_broken(RULES, vars(block) | {"X": data.size[:p], "y": block.Y})
    overflowed = (status == Status.OK) & ~jnp.isfinite(data.size).all()
    status = jnp.where(overflowed, Status.BAD_Y, status)

    typical = -(-n // (len(block.edges) - 1))
    by_fold = lax.map(
        lambda ends: moments_of(data, Rows(block.order, ends[0], ends[1], typical)),
        (block.edges[:-1], block.edges[1:]),
    )
    root = _root(data, Rows(None, 0, block.edges[-1], n), _pooled(by_fold))
    spoil = functools.partial(nan_if, status != Status.OK)
    return Sums(
        unit=power_of_two(jnp.where(weight > 0, data.size, 0)),
        weight=spoil(by_fold.weight * weight),
        anchor=by_fold.anchor,
        shift=spoil(by_fold.shift),
        scatter=spoil(by_fold.scatter * weight),
        root=spoil(root * jnp.sqrt(weight)),
        n_obs=jnp.count_nonzero(weights),
        log_weights=jnp.log(jnp.where(weights > 0, weights, 1)).sum(),
        whole_weights=(weights == jnp.round(weights)).all(),
        status=status,
        n_columns=p,
        has_offset=block.offset is not None,
    )


def correlations(scatter: Array) -> tuple[Array, Array]:
    """`scatter` with a diagonal of 1, and the columns' norms. A constant column stands alone."""
    norms = jnp.sqrt(diagonal(scatter))
    inverse = ratio(1.0, norms)
    return scatter * inverse[:, None] * inverse + jnp.diag(norms == 0), norms


def _root(data: Data, rows: Rows, whole: CentredMoments) -> Array:
    """By Cholesky, or from the rows by QR if the columns are too nearly dependent for that."""
    matrix, norms = correlations(whole.scatter)
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)
    identity = jnp.eye(len(lower), dtype=lower.dtype)
    inverse = lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
    inflation = (inverse**2).sum(0)
    reliable = inflation.max() < (1e4 if lower.dtype == jnp.float64 else 1e2)
    shrink = 1 / power_of_two(data.size)

    def absorb(root: Array, first: Array) -> Array:
        chunk = rows.chunk(data, first)
        deviations = jnp.column_stack([chunk.X, chunk.y]) * shrink - whole.anchor - whole.shift
        roots = jnp.sqrt(chunk.weights)[:, None]
        return jnp.linalg.qr(jnp.vstack([root, jnp.where(roots > 0, deviations * roots, 0)]), "r")

    unless_reliable = dataclasses.replace(rows, stop=jnp.where(reliable, 0, rows.stop))
    by_qr = unless_reliable.reduce(data, absorb, jnp.zeros_like(lower))
    return jnp.where(reliable, lower.T * norms, by_qr)
