"""A symmetric matrix under the sweep operator, with delayed updates.

With the columns A of H swept and the others I, the tableau holds -inv(H_AA), inv(H_AA) H_AI and
the Schur complement of H_AA. Sweeping one column in or out is a rank-one update. Those are queued
and applied together, as one matrix product.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._base import control
from jaxreg._base.numeric import cross, entry, eps, matmul, with_entry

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
        capacity = 16 if control.lockstep() else 64
        diagonal = jnp.maximum(jnp.diagonal(matrix), _MIN_PIVOT * eps(matrix))
        queue = jnp.zeros((capacity, len(matrix)), matrix.dtype)
        return Tableau(matrix, diagonal, queue, jnp.zeros(capacity, matrix.dtype), jnp.int32(0))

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

        def subtract(k: Array, row: Array) -> Array:
            update = entry(self.queue, k)
            return row - update * (entry(update, j) * entry(self.scales, k))

        return lax.fori_loop(jnp.int32(0), self.queued, subtract, entry(self.matrix, j))

    def sweep(self, j: Array, row: Array, wanted: Array) -> "Tableau":
        """Sweep column `j` in or out, given `row(j)`. If not `wanted`, queue an empty update."""
        chosen = (jnp.arange(len(row)) == j) & wanted
        scale = jnp.where(wanted, 1 / entry(self.diagonal, j), 0)
        # With this entry on the diagonal, the one rank-one update also rescales row and column j.
        row = jnp.where(chosen, self.diagonal - jnp.sign(self.diagonal), row)
        diagonal = jnp.where(chosen, -scale, self.diagonal - row * row * scale)
        # A column that the swept ones span has a pivot of 0. Raising it is a minute ridge on that
        # column, which later steps from the true gradient undo.
        floor = _MIN_PIVOT * eps(row)
        diagonal = jnp.where(
            self.swept ^ chosen, jnp.minimum(diagonal, -floor), jnp.maximum(diagonal, floor)
        )
        queue = with_entry(self.queue, self.queued, row)
        scales = with_entry(self.scales, self.queued, scale)
        return Tableau(self.matrix, diagonal, queue, scales, self.queued + 1)

    def flush(self) -> "Tableau":
        matrix = self.matrix - cross(self.queue * self.scales[:, None], self.queue)
        return self._replace(matrix=matrix, scales=jnp.zeros_like(self.scales), queued=jnp.int32(0))

    def times(self, vector: Array) -> Array:
        """The product with a vector that is 0 off the swept columns."""
        weights = matmul(self.queue, vector) * self.scales
        return matmul(self.matrix, vector) - matmul(weights, self.queue) - 2 * vector
