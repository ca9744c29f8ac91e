"""Follow the exact minimiser of a quadratic with L1 weights and bounds as the problem moves.

The linear term and the L1 weights are linear in a parameter s, which falls to 0. A coefficient is
either pinned, and then its score must stay inside an interval, or swept, and then the coefficient
must. Both are linear in s until one reaches the end of its interval. That is an event: one pivot
of the tableau swaps the column's role, and the next linear piece begins (Osborne, Presnell and
Turlach, 2000).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.native import native
from jaxreg._core.numeric import clip, cross, diagonal, entry, eps, once, with_entry
from jaxreg._core.reductions import argmax_abs, combine_rows, total

_UNROLL = 2  # queued updates applied to a row per pass over it
_MIN_PIVOT = 32  # in eps, for a matrix whose diagonal is near 1


class Tableau(NamedTuple):
    """A symmetric matrix under the sweep operator (Goodnight, 1979), with delayed updates.

    With the columns A of H swept and the others I, it holds -inv(H_AA), inv(H_AA) H_AI and the
    Schur complement of H_AA. Sweeping one column in or out is a rank-one update. Those are queued
    and applied together, as one matrix product.
    """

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


class Line(NamedTuple):
    """The vector end + s * rate."""

    end: Array
    rate: Array


class Course(NamedTuple):
    """What stays fixed along the way."""

    l1: Line
    lower: Array
    upper: Array
    slack: Array  # (p,) by how much a score must overshoot its interval to count
    reach: Array  # () the largest violation that the whole move resolves


class Position(NamedTuple):
    value: Line  # the coefficient where swept, the score where pinned
    held: Array  # the coefficient's sign where swept, the coefficient where pinned
    s: Array


class _State(NamedTuple):
    tableau: Tableau
    position: Position
    pieces: Line  # (capacity, p) the coefficients before each queued pivot
    knots: Array  # (capacity,) the s at which each of those pieces ends
    pivots: Array


def _coefficients(swept: Array, position: Position) -> Line:
    value = position.value
    return Line(jnp.where(swept, value.end, position.held), jnp.where(swept, value.rate, 0))


def _event(pivot: Array, position: Position, course: Course) -> tuple[Array, Array]:
    """For each column, the s of its next event (0 if there is none), and its `held` after that."""
    (end, rate), held, now = position
    l1, swept = course.l1, pivot < 0

    has_kink = l1.end + l1.rate > 0
    floor = jnp.where(has_kink & (held > 0), 0, course.lower)
    ceiling = jnp.where(has_kink & (held < 0), 0, course.upper)
    score_floor = jnp.where(held <= course.lower, -jnp.inf, jnp.where(held > 0, l1.end, -l1.end))
    score_ceiling = jnp.where(held >= course.upper, jnp.inf, jnp.where(held < 0, -l1.end, l1.end))
    over = end - jnp.where(swept, ceiling, score_ceiling)
    under = jnp.where(swept, floor, score_floor) - end
    rising = over > under
    positive = (held > 0) | (rising & (held == 0))

    # Rounding alone must not bring in a column that the swept ones (nearly) span. If it is needed
    # after all, its violation is the `reach` of a later move.
    root_eps = eps(end) ** 0.5
    slack = course.slack + jnp.where(pivot < root_eps, 30 * root_eps * course.reach, 0)
    excess = jnp.where(rising, over, under) - jnp.where(swept, 0, slack)
    drift = rate - jnp.where(swept, 0, jnp.where(positive, l1.rate, -l1.rate))
    closing = jnp.where(rising, -drift, drift)
    crossing = jnp.where(closing * now > excess, excess / closing, now)
    next_held = jnp.where(swept, jnp.where(rising, ceiling, floor), jnp.where(positive, 1, -1))
    return jnp.where(excess > 0, crossing, 0), next_held


def _pivot(tableau: Tableau, position: Position, course: Course) -> tuple[Tableau, Position]:
    j = once(argmax_abs(_event(tableau.diagonal, position, course)[0]))
    # From here on, these three are scalars that belong to column j.
    pivot, (value, held, _), limits = column = jax.tree.map(
        lambda x: entry(x, j) if x.ndim else x, (tableau.diagonal, position, course)
    )
    s, next_held = _event(*column)
    live, leaving = s > 0, pivot < 0

    def swap(value: Array, l1: Array, pin: Array | float, next_pin: Array | float) -> list[Array]:
        """Hold `value` at the limit that it has reached, and release the other quantity."""
        step = (value - jnp.where(leaving, next_pin, next_held * l1)) / pivot
        released = jnp.where(leaving, held * l1 - step, pin + step)
        return [jnp.where(live, step, 0), jnp.where(live, released, value)]

    end_step, end, rate_step, rate, held, s = once(
        jnp.stack(
            [
                *swap(value.end, limits.l1.end, held, next_held),
                *swap(value.rate, limits.l1.rate, 0.0, 0.0),
                jnp.where(live, next_held, held),
                s,
            ]
        )
    )
    row, chosen = tableau.row(j), jnp.arange(len(position.held), dtype=jnp.int32) == j
    moved = Line(
        jnp.where(chosen, end, position.value.end - row * end_step),
        jnp.where(chosen, rate, position.value.rate - row * rate_step),
    )
    return tableau.sweep(j, row, s > 0), Position(moved, jnp.where(chosen, held, position.held), s)


def follow(
    tableau: Tableau, position: Position, course: Course, stops: Array | None = None
) -> tuple[Tableau, Array, Array]:
    """Move to s = 0. Returns the tableau, the coefficients (at each of `stops`, if any) and score.

    Degenerate ties could cycle, so the number of pivots is limited: check the result.
    """
    capacity, p = tableau.queue.shape
    most_pivots = 20 * p + 200

    def moving(state: _State) -> Array:
        return (state.position.s > 0) & (state.pivots < most_pivots)

    def pivot(state: _State) -> _State:
        tableau, position = _pivot(state.tableau, state.position, course)
        pieces, knots, slot = state.pieces, state.knots, state.tableau.queued
        if stops is not None:
            end, rate = _coefficients(state.tableau.swept, state.position)
            pieces = Line(with_entry(pieces.end, slot, end), with_entry(pieces.rate, slot, rate))
            knots = with_entry(knots, slot, position.s)
        # The last turn only finds that no event is left, and need not take up room in the queue.
        queued = jnp.where(control.any_in_batch(position.s > 0), tableau.queued, slot)
        return _State(tableau._replace(queued=queued), position, pieces, knots, state.pivots + 1)

    @native
    def fill_queue(before: _State, path: Array) -> tuple[_State, Array]:
        state = before._replace(knots=jnp.zeros_like(before.knots))
        state = control.while_any(lambda state: moving(state) & ~state.tableau.full, pivot, state)
        if stops is not None:
            piece = total(state.knots > stops[:, None])
            end, rate = (jnp.take(part, piece, axis=0, mode="clip") for part in state.pieces)
            reached = (stops < before.position.s) & (piece < capacity)
            coef = clip(end + stops[:, None] * rate, course.lower, course.upper)
            path = jnp.where(reached[:, None], coef, path)
        return state, path

    def block(carry: tuple[_State, Array]) -> tuple[_State, Array]:
        state, path = fill_queue(*carry)
        tableau = control.once_if(state.tableau.full, Tableau.flush, state.tableau)
        return state._replace(tableau=tableau), path

    def zeros(*shape: int) -> Array:
        return jnp.zeros(shape, tableau.matrix.dtype)

    slots, n_stops = (0, 0) if stops is None else (capacity, len(stops))
    pieces = Line(zeros(slots, p), zeros(slots, p))
    start = _State(tableau, position, pieces, zeros(slots), jnp.int32(0))
    state, path = control.while_any(
        lambda carry: moving(carry[0]), block, (start, zeros(n_stops, p))
    )
    end = clip(_coefficients(state.tableau.swept, state.position).end, course.lower, course.upper)
    score = jnp.where(
        state.tableau.swept, state.position.held * course.l1.end, state.position.value.end
    )
    return state.tableau, end if stops is None else path, score
