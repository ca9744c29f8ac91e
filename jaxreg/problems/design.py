"""Standardised columns as a linear operator. Nothing of size p by p is formed."""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, implicit, shards
from jaxreg._core.inputs import is_symbolic
from jaxreg._core.numeric import cross, eps, matmul, once, power_of_two
from jaxreg._core.pytree import pytree
from jaxreg._core.reductions import argmax_abs, combine_rows, total
from jaxreg._core.sparse import Packed, SparseMatrix
from jaxreg.problems.data import Data

_ENTRIES_PER_BLOCK = 2**21
_ROWS_IN_CACHE = 4096
# XLA copies the long rows of a product's right operand, and a large copy gets new pages each time.
_MOST_ON_THE_RIGHT = 2**21
_KERNEL_BLOCK = 128  # columns per product


@pytree
class Columns:
    """X / power_of_two(size) - origin, transposed. All folds share this one copy."""

    x: Array  # (p, n), and a last row of zeros if the intercept is to be a coordinate
    origin: Array

    @staticmethod
    def of(data: Data, with_intercept: bool) -> "Columns":
        # Folds correct for their own mean after each product, so the origin must be near the mean
        # of every fold. Unlike the mean, a median of three rows is, in spite of an outlier.
        present = data.weights > 0
        rank = jnp.cumsum(shards.whole(present, data.X))
        picks = jnp.argmax(rank > (rank[-1] * jnp.arange(1, 6, 2) // 6)[:, None], axis=1)
        shrink = once(1 / power_of_two(data.size[:-1]))
        a, b, c = lax.stop_gradient(data.X)[picks] * shrink
        origin = once(jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c)))
        given = data.X, shrink, origin, present
        x = control.constant(lambda: _in_blocks(*given, with_intercept))
        if control.differentiating():
            x = implicit.moving_as(functools.partial(_at_once, with_intercept), x, *given)
        return Columns(x, origin)

    def mean_and_variance(self, weights: Array) -> tuple[Array, Array]:
        return mean_and_variance(self.x, weights)

    def design(self, centre: Array, factors: Array) -> "DesignOperator":
        return DesignOperator(self.x, centre, factors, None)


def _at_once(with_intercept: bool, X: Array, shrink: Array, origin: Array, present: Array) -> Array:
    x = jnp.where(present, X.T * shrink[:, None] - origin[:, None], 0)
    return jnp.pad(x, [(0, 1), (0, 0)]) if with_intercept else x


def _in_blocks(
    X: Array, shrink: Array, origin: Array, present: Array, with_intercept: bool
) -> Array:
    """XLA would otherwise transpose all of X into a second temporary copy."""
    n, p = X.shape
    if is_symbolic(n):
        return _at_once(with_intercept, X, shrink, origin, present)
    size = min(max(_ENTRIES_PER_BLOCK // n, 16), p)

    def fill(k: Array, x: Array) -> Array:
        start = jnp.minimum(k * size, p - size)
        block, scale, shift = (
            lax.dynamic_slice_in_dim(part, start, size, axis=-1) for part in (X, shrink, origin)
        )
        block = _at_once(False, block, scale, shift, present)
        return lax.dynamic_update_slice_in_dim(x, block, start, axis=0)

    return lax.fori_loop(0, -(-p // size), fill, jnp.zeros((p + with_intercept, n), X.dtype))


def mean_and_variance(values: Array, weights: Array) -> tuple[Array, Array]:
    """Of each row of `values`, under weights that sum to 1."""
    # Measured from one of its own values, a constant row has a variance of exactly 0.
    anchor = once(shards.pick(lax.stop_gradient(values), argmax_abs(weights), axis=1)[:, None])
    shift = once(total((values - anchor) * weights))[:, None]
    return (anchor + shift)[:, 0], total((values - anchor - shift) ** 2 * weights)


@pytree
class DesignOperator:
    """Z = root_weights * (x.T - centre) * factors."""

    x: Array  # (q, n)
    centre: Array  # (q,)
    factors: Array  # (q,)
    root_weights: Array | None  # (n,)

    @property
    def n_rows(self) -> int:
        return self.x.shape[1]

    def _weigh(self, values: Array) -> Array:
        return values if self.root_weights is None else values * self.root_weights

    def _combine(self, coef: Array) -> Array:
        if coef.ndim > 1 or control.lockstep() or is_symbolic(self.n_rows):
            return matmul(coef, self.x)
        if self.n_rows <= _ROWS_IN_CACHE:
            return combine_rows(coef, self.x)
        # XLA's product with one row is slower than with two.
        return once(matmul(once(jnp.stack([coef, coef])), self.x))[0]

    def _inner(self, residual: Array) -> Array:
        if residual.ndim == 1 and not control.lockstep():
            return total(self.x * residual)
        is_long = not is_symbolic(self.n_rows) and self.n_rows > _ROWS_IN_CACHE
        if is_long and self.x.size > _MOST_ON_THE_RIGHT:
            return jnp.moveaxis(once(jnp.inner(self.x, residual, precision="highest")), 0, -1)
        return jnp.inner(residual, self.x, precision="highest")

    def times(self, coef: Array) -> Array:
        """Z coef, for `coef` of shape (..., q)."""
        coef = once(coef * self.factors)
        return self._weigh(once(self._combine(coef)) - total(coef * self.centre)[..., None])

    def correlate(self, residual: Array) -> Array:
        """Z' residual, for `residual` of shape (..., n)."""
        residual = once(self._weigh(residual))
        products = once(self._inner(residual))
        return (products - total(residual)[..., None] * self.centre) * self.factors

    def dense(self) -> Array:
        """(q, n) Z transposed."""
        return self._weigh((self.x - self.centre[:, None]) * self.factors[:, None])

    def restrict(self, index: Array) -> "DesignOperator":
        """The columns in `index` alone."""
        x, centre, factors = (
            once(jnp.take(values, index, axis=0, mode="clip"))
            for values in (self.x, self.centre, self.factors)
        )
        return dataclasses.replace(self, x=x, centre=centre, factors=factors)

    def kernel(self, diagonal: Array) -> Array:
        """(n, n) Z diag(diagonal) Z', in time proportional to the nonzeros of `diagonal`."""
        q, n = self.x.shape
        block = min(q, _KERNEL_BLOCK)
        count = jnp.count_nonzero(diagonal)
        (order,) = jnp.nonzero(diagonal, size=q + block)

        def add(k: Array, sofar: Array) -> Array:
            index = lax.dynamic_slice_in_dim(order, k * block, block)
            weights = jnp.where(k * block + jnp.arange(block) < count, diagonal[index], 0)
            columns = self.restrict(index).dense()
            return sofar + cross(columns, columns * once(weights)[:, None])

        return lax.fori_loop(0, -(-count // block), add, jnp.zeros((n, n), diagonal.dtype))


MOST_DENSE = 2**22  # entries of a working set that is quicker to use as a dense matrix


@pytree
class SparseColumns:
    """As `Columns`. Centring stays implicit, so only a column with no zeros has an origin."""

    x: Packed
    rows: Packed  # the same by row
    origin: Array

    @staticmethod
    def of(matrix: SparseMatrix, size: Array, with_intercept: bool) -> "SparseColumns":
        (n, p), row, column, order = matrix.shape, matrix.row, matrix.column, matrix.by_column
        values = matrix.values * once(1 / power_of_two(size)).at[column].get(mode="clip")
        count = jnp.zeros(p, jnp.int32).at[column].add(jnp.int32(1), mode="drop")
        first = jnp.cumsum(count) - count
        a, b, c = lax.stop_gradient(values)[order[first + n * jnp.arange(1, 6, 2)[:, None] // 6]]
        origin = once(jnp.where(count == n, jnp.clip(a, jnp.minimum(b, c), jnp.maximum(b, c)), 0))
        values = once(values - origin.at[column].get(mode="fill", fill_value=0))
        q, line = p + with_intercept, jnp.where(column < p, column, p + 1)[order]
        by_column = Packed.of(line, row[order], values[order], (q, n))
        return SparseColumns(by_column, Packed.of(row, column, values, (n, q)), origin)

    def mean_and_variance(self, weights: Array) -> tuple[Array, Array]:
        moments = control.constant(lambda: self._accurate_moments(weights))
        return implicit.moving_as(_plain_moments, moments, self.x, weights)

    def _accurate_moments(self, weights: Array) -> tuple[Array, Array]:
        present, mean = (weights > 0).astype(weights.dtype), once(self.x.inner(weights))
        stored = self.x.map(lambda values: (values != 0).astype(values.dtype))
        weight, count = stored.inner(jnp.stack([weights, present]))
        of_zeros = jnp.where(count == present.sum(), 0, jnp.maximum(weights.sum() - weight, 0))

        def moment(power: int) -> Array:
            def term(value: Array, weight: Array, mean: Array) -> Array:
                return weight * jnp.where(weight > 0, value - mean, 0) ** power

            return self.x.sums(term, weights, mean) + of_zeros * (-mean) ** power

        variance = moment(2) - moment(1) ** 2
        # All that is left of a constant column is the rounding of its mean.
        return mean, jnp.where(variance < (4 * eps(mean) * mean) ** 2, 0, variance)

    def design(self, centre: Array, factors: Array) -> "SparseOperator":
        return SparseOperator(self.x, centre, factors, None, self.rows)


def _plain_moments(x: Packed, weights: Array) -> tuple[Array, Array]:
    mean = x.inner(weights)
    return mean, x.map(jnp.square).inner(weights) - mean**2


@pytree
class SparseOperator(DesignOperator):
    x: Packed  # type: ignore[assignment]
    rows: Packed  # the same by row, perhaps with one more column that is to be left out

    def _combine(self, coef: Array) -> Array:
        spare = [(0, 0)] * (coef.ndim - 1) + [(0, self.rows.width - len(self.x))]
        return self.rows.inner(jnp.pad(coef, spare))

    def _inner(self, residual: Array) -> Array:
        return self.x.inner(residual)

    def dense(self) -> Array:
        return DesignOperator(self.x.dense(), self.centre, self.factors, self.root_weights).dense()

    def restrict(self, index: Array) -> DesignOperator:
        x, centre, factors = self.x.take(index), self.centre[index], self.factors[index]
        if len(index) * self.n_rows <= MOST_DENSE:
            return DesignOperator(x.dense(), centre, factors, self.root_weights)
        return SparseOperator(x, centre, factors, self.root_weights, self.rows.take_across(index))

    def sandwich(
        self, hessian_times: Callable[[Array], Array], outputs: tuple[int, ...] = ()
    ) -> Array:
        """Z' B Z, where `hessian_times` multiplies (*outputs, n) linear predictors by B."""
        coordinates = jnp.arange(len(self.x) * max((1, *outputs)))

        def column(j: Array) -> Array:
            unit = (coordinates == j).astype(self.centre.dtype).reshape(*outputs, -1)
            return self.correlate(hessian_times(self.times(unit))).ravel()

        matrix = control.each(column, coordinates, entries=min(max(self.n_rows, 2**15), 2**17))
        return (matrix + matrix.T) / 2
