"""Least squares on a changing set of columns, by sweeps (Goodnight, 1979) of the tableau of [X, y].

The queue of updates is never flushed. A move then costs one row of the tableau, wide data need no
Gram matrix, and a search backtracks by shortening the queue.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import entry, eps, matmul, once
from jaxreg._core.reductions import first, max_abs, total
from jaxreg.problems.least_squares import GramProblem, LeastSquares
from jaxreg.selection.subsets.terms import Terms
from jaxreg.solvers.homotopy import Tableau

ACCURACY = 2e-3  # relative, that a float32 search must reach for its status to be OK


def least_pivot(x: Array) -> float:
    """A column is aliased if the others leave less than this share of its variance."""
    return eps(x) ** 0.7


class Marks(NamedTuple):
    """All that changes with a sweep, apart from the queue's contents."""

    diagonal: Array  # (p + 1,) ends with the residual sum of squares
    queued: Array
    cross: Array  # (p + 1,) the row of y: coefficients where swept, scores elsewhere
    blocks: Array | None  # (width, width, t) each term's own entries, off the diagonal


class Sweeps(NamedTuple):
    tableau: Tableau
    cross: Array
    blocks: Array | None
    rows: Array | None  # (p + 1, n) [X, y] transposed, if they stand in for the tableau's matrix

    @staticmethod
    def of(problem: GramProblem | LeastSquares, terms: Terms, capacity: int) -> "Sweeps":
        """With no column swept, and room for `capacity` sweeps."""
        cross, columns = jnp.pad(problem.null_score, (0, 1), constant_values=1), terms.columns
        blocks = rows = None
        if isinstance(problem, GramProblem):
            matrix = jnp.block([[problem.gram, cross[:-1, None]], [cross]])
            diagonal = Tableau.of(matrix).diagonal
            if columns is not None:
                blocks = matrix[columns.T[:, None], columns.T]
        else:
            rows = once(jnp.concatenate([problem.design.dense(), problem.response[None]]))
            matrix = jnp.zeros_like(cross)[None]
            diagonal = jnp.maximum(total(rows**2), eps(rows))
            if columns is not None:
                blocks = jnp.einsum("tan,tbn->abt", *[rows[columns]] * 2, precision="highest")
        queue = jnp.zeros((capacity + 2, len(cross)), cross.dtype)
        return Sweeps(
            Tableau(matrix, diagonal, queue, queue[:, 0], jnp.int32(0)), cross, blocks, rows
        )

    @property
    def marks(self) -> Marks:
        return Marks(self.tableau.diagonal, self.tableau.queued, self.cross, self.blocks)

    def back_at(self, marks: Marks) -> "Sweeps":
        """As when `marks` were taken, if the queue has been no shorter since."""
        scales = self.tableau.scales
        scales = jnp.where(jnp.arange(len(scales), dtype=jnp.int32) < marks.queued, scales, 0)
        tableau = self.tableau._replace(diagonal=marks.diagonal, scales=scales, queued=marks.queued)
        return Sweeps(tableau, marks.cross, marks.blocks, self.rows)

    @property
    def swept(self) -> Array:
        return self.tableau.swept[:-1]

    @property
    def rss(self) -> Array:
        """As a share of the null model's."""
        return self.tableau.diagonal[-1]

    @property
    def coef(self) -> Array:
        return jnp.where(self.swept, self.cross[:-1], 0)

    @property
    def rounding(self) -> Array:
        """About the error in `rss`, and in what one more column would make of it.

        It is infinite if the coefficients keep under about three digits.
        """
        pivots, cross, unit = self.tableau.diagonal[:-1], self.cross[:-1], eps(self.cross)
        entering = jnp.where(pivots < 0, 1, pivots)
        # A column that passes for aliased should have no score. If it has, all its gain is lost.
        size = jnp.where((pivots < 0) | (pivots > least_pivot(cross)), cross / entering, 0)
        lost = jnp.where((pivots > 0) & (pivots <= least_pivot(cross)), cross, 0)
        error = 4 * unit * (1 + max_abs(size) ** 2) + max_abs(lost) ** 2 / unit
        inflation = max_abs(jnp.where(pivots < 0, pivots, 0))
        return jnp.where(inflation * unit < ACCURACY, error, jnp.inf)

    def row(self, j: Array) -> Array:
        row = self.tableau.row(j)
        return row if self.rows is None else row + matmul(self.rows, entry(self.rows, j))

    def _sweep(self, j: Array, terms: Terms) -> "Sweeps":
        tableau = self.tableau.sweep(j, self.row(j), jnp.bool_(True))
        update, scale = (entry(x, tableau.queued - 1) for x in (tableau.queue, tableau.scales))
        blocks = self.blocks
        if blocks is not None and terms.columns is not None:
            own = jnp.take(update, terms.columns.T, mode="clip")
            blocks -= own[:, None] * (own * scale)
        return Sweeps(tableau, self.cross - update * (update[-1] * scale), blocks, self.rows)

    def moved_to(self, model: Array, terms: Terms) -> "Sweeps":
        """The fit of `model`. Of its columns, those that earlier ones span stay unswept."""
        wanted = terms.by_column(model)
        p = len(wanted)

        def due(state: Sweeps) -> Array:
            """The next column to sweep out, or else p plus the next to sweep in; 2 p if none."""
            pivots = state.tableau.diagonal[:-1]
            leaving = first((pivots < 0) & ~wanted)
            return jnp.where(
                leaving < p, leaving, p + first(wanted & (pivots > least_pivot(pivots)))
            )

        def step(carry: tuple[Sweeps, Array]) -> tuple[Sweeps, Array]:
            state = carry[0]._sweep(jnp.where(carry[1] < p, carry[1], carry[1] - p), terms)
            return state, due(state)

        def unfinished(carry: tuple[Sweeps, Array]) -> Array:
            return (carry[1] < 2 * p) & (carry[0].tableau.queued < len(self.tableau.queue) - 1)

        return lax.while_loop(unfinished, step, (self, due(self)))[0]

    def changes(self, model: Array, terms: Terms) -> tuple[Array, Array]:
        """(t,) what adding or dropping each term does to `rss` and to the rank.

        For a term that is `entangled`, both are too large in size.
        """

        def sweep(pivots: Array, cross: Array) -> tuple[Array, Array]:
            """The reciprocal of each pivot that is to be used, and the change in `rss`."""
            scale = jnp.where(
                jnp.where(model, pivots < 0, pivots > least_pivot(cross)), 1 / pivots, 0
            )
            return scale, -cross * cross * scale

        if terms.columns is None or self.blocks is None:
            scale, change = sweep(self.tableau.diagonal[:-1], self.cross[:-1])
            return change, jnp.sign(scale).astype(jnp.int32)

        def eliminate(k: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            blocks, pivots, cross, change, rank = carry
            scale, more = sweep(entry(pivots, k), entry(cross, k))
            row = entry(blocks, k)
            return (
                blocks - row[:, None] * (row * scale),
                jnp.where(usable, pivots - row * row * scale, 0),
                cross - row * (entry(cross, k) * scale),
                change + more,
                rank + jnp.sign(scale).astype(jnp.int32),
            )

        index = terms.columns.T
        pivots, cross = (
            jnp.take(x, index, mode="clip") for x in (self.tableau.diagonal, self.cross)
        )
        usable = (index >= 0) & ((pivots < 0) == model)
        start: tuple[Array, ...] = (self.blocks, jnp.where(usable, pivots, 0), cross)
        start += (jnp.zeros_like(cross[0]), jnp.zeros_like(index[0]))
        *_, change, rank = lax.fori_loop(jnp.int32(0), jnp.int32(len(index)), eliminate, start)
        return change, rank

    def entangled(self, model: Array, terms: Terms) -> Array:
        """(t,) whether another term's aliased column would step in if this term were dropped."""
        pivots = self.tableau.diagonal[:-1]
        index = jnp.arange(len(pivots), dtype=jnp.int32)
        aliased = terms.by_column(model) & (pivots > 0)

        def add(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            k, found = carry
            steps_in = (pivots < 0) & (self.row(k)[:-1] ** 2 > -pivots * least_pivot(pivots) / 4)
            found |= steps_in & (terms.of_column != entry(terms.of_column, k))
            return first(aliased & (index > k)), found

        start = (first(aliased), jnp.zeros_like(aliased))
        return terms.by_term(lax.while_loop(lambda c: c[0] < len(index), add, start)[1]) > 0
