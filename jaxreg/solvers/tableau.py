"""A symmetric matrix under the sweep operator (Goodnight, 1979), with delayed updates.

With the columns A of H swept and the others I, the tableau holds -inv(H_AA), inv(H_AA) H_AI and
the Schur complement of H_AA. Sweeping one column in or out is a rank-one update. Those are queued
and applied together, as one matrix product.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.numeric import cross, diagonal, entry, eps, once, with_entry
from jaxreg._core.reductions import combine_rows, total

_UNROLL = 2  # queued updates applied to a row per pass over it
_MIN_PIVOT = 32  # in eps, for a matrix whose diagonal is near 1


class Tableau(NamedTuple):
    matrix: Array  # (p, p) as of the last flush; too large by 2 on the diagonal where swept
    diagonal: Array  # (p,) up to date: negative where swept, positive elsewhere
    queue: Array  # (capacity, p) the tableau is matrix - queue' diag(scales) queue
    scales: Array  # (capacity,) 0 beyond `queued`
    queued: Array  # ()

    @staticmethod
    def of(matrix: Array) -> "Tableau":
        """`matrix` with no column swept."""
        capacity = 64 if not control.lockstep() else 32 if len(matrix) > 256 else 16
        pivots = jnp.maximum(diagonal(matrix), _MIN_PIVOT * eps(matrix))
        queue = jnp.zeros((capacity, len(matrix)), matrix.dtype)
        return Tableau(matrix, pivots, queue, jnp.zeros(capacity, matrix.dtype), jnp.int32(0))

    @property
    def swept(self) -> Array:
        return self.diagonal < 0

    @property
    def full(self) -> Array:
        return self.queued == len(self.queue)

    def row(self, j: Array) -> Array:
        """Row `j`, right everywhere but on the diagonal."""
        if control.lockstep():
            weights = entry(self.queue.T, j) * self.scales
            return entry(self.matrix, j) - (weights[:, None] * self.queue).sum(0)

        def subtract(turn: Array, row: Array) -> Array:
            for k in range(_UNROLL):
                update, scale = (entry(x, _UNROLL * turn + k) for x in (self.queue, self.scales))
                row -= update * (entry(update, j) * scale)
            return row

        turns = lax.div(self.queued + _UNROLL - 1, jnp.int32(_UNROLL))
        return lax.fori_loop(jnp.int32(0), turns, subtract, entry(self.matrix, j))

    def sweep(self, j: Array, row: Array, wanted: Array) -> "Tableau":
        """Sweep column `j` in or out, given `row(j)`. If not `wanted`, queue an empty update."""
        chosen = (jnp.arange(len(row), dtype=jnp.int32) == j) & wanted
        scale = jnp.where(wanted, 1 / entry(self.diagonal, j), 0)
        # With this entry on the diagonal, the one rank-one update also rescales row and column j.
        row = jnp.where(chosen, self.diagonal - jnp.sign(self.diagonal), row)
        pivots = jnp.where(chosen, -scale, self.diagonal - row * row * scale)
        # A column that the swept ones span has a pivot of 0. Raising it is a minute ridge on that
        # column, which later steps from the true gradient undo.
        floor = jnp.where(self.swept ^ chosen, -_MIN_PIVOT * eps(row), _MIN_PIVOT * eps(row))
        pivots = jnp.where(pivots * floor > floor * floor, pivots, floor)
        queue = with_entry(self.queue, self.queued, row)
        scales = with_entry(self.scales, self.queued, scale)
        return Tableau(self.matrix, pivots, queue, scales, self.queued + 1)

    def flush(self) -> "Tableau":
        matrix = self.matrix - cross(self.queue * self.scales[:, None], self.queue)
        return self._replace(matrix=matrix, scales=jnp.zeros_like(self.scales), queued=jnp.int32(0))

    def times(self, vector: Array) -> Array:
        """The product with a vector that is 0 off the swept columns."""
        vector = once(vector)
        weights = once(total(self.queue * vector) * self.scales)
        # The matrix is symmetric, so either axis will do.
        product = (
            total(self.matrix * vector) if control.lockstep() else combine_rows(vector, self.matrix)
        )
        return product - combine_rows(weights, self.queue) - 2 * vector
