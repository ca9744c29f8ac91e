"""Standardised sparse columns. Centring stays implicit, so that they stay sparse."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, implicit
from jaxreg._core.numeric import eps, once, power_of_two
from jaxreg._core.packed import Packed
from jaxreg._core.pytree import pytree
from jaxreg._core.sparse import SparseMatrix
from jaxreg.problems.design import DesignOperator

MOST_DENSE = 2**22  # entries of a working set that is quicker to use as a dense matrix


@pytree
class SparseColumns:
    """As `Columns`. Only a column with no zeros has an origin."""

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
