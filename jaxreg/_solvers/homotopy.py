"""Follow the exact minimiser of a quadratic with L1 weights and bounds as the problem moves.

The linear term and the L1 weights are linear in a parameter s, which falls to 0. A coefficient is
either pinned, and then its score must stay inside an interval, or swept, and then the coefficient
must. Both are linear in s until one reaches the end of its interval. That is an event: one pivot
of the tableau swaps the column's role, and the next linear piece begins.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import argmax_abs, entry, eps, with_entry
from jaxreg._solvers.tableau import Tableau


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


def _next_event(tableau: Tableau, position: Position, course: Course) -> tuple[Array, Array, Array]:
    """The column of the next event, its s (0 if none is left), and each column's next `held`."""
    (end, rate), held, now = position
    l1, swept = course.l1, tableau.swept

    has_kink = (l1.end > 0) | (l1.rate > 0)
    floor = jnp.where(has_kink & (held > 0), 0, course.lower)
    ceiling = jnp.where(has_kink & (held < 0), 0, course.upper)
    sign_up, sign_down = jnp.where(held < 0, -1.0, 1.0), jnp.where(held > 0, 1.0, -1.0)
    score_floor = jnp.where(held <= course.lower, -jnp.inf, sign_down * l1.end)
    score_ceiling = jnp.where(held >= course.upper, jnp.inf, sign_up * l1.end)

    over = end - jnp.where(swept, ceiling, score_ceiling)
    under = jnp.where(swept, floor, score_floor) - end
    rising = over > under
    next_held = jnp.where(
        swept, jnp.where(rising, ceiling, floor), jnp.where(rising, sign_up, sign_down)
    )
    # Rounding alone must not bring in a column that the swept ones (nearly) span. If it is needed
    # after all, its violation is the `reach` of a later move.
    root_eps = eps(end) ** 0.5
    spanned = tableau.diagonal < root_eps
    slack = jnp.maximum(course.slack, jnp.where(spanned, 30 * root_eps * course.reach, 0))
    excess = jnp.maximum(over, under) - jnp.where(swept, 0, slack)
    drift = rate - jnp.where(swept, 0, next_held * l1.rate)
    closing = jnp.where(rising, -drift, drift)
    crossing = jnp.where(closing > 0, jnp.minimum(excess / closing, now), now)
    crossing = jnp.where(excess > 0, crossing, 0)
    j = argmax_abs(crossing)
    return j, entry(crossing, j), next_held


def _pivot(tableau: Tableau, position: Position, course: Course) -> tuple[Tableau, Position]:
    j, s, next_held = _next_event(tableau, position, course)
    live = s > 0
    chosen = (jnp.arange(len(next_held)) == j) & live
    row = tableau.row(j)

    def move(value: Array, l1: Array, pin: Array | float, next_pin: Array | float) -> Array:
        """Hold column j's value at the limit it has reached, and release its other quantity."""
        limit = jnp.where(tableau.swept, next_pin, next_held * l1)
        step = jnp.where(live, entry((value - limit) / tableau.diagonal, j), 0)
        released = jnp.where(tableau.swept, position.held * l1 - step, pin + step)
        return jnp.where(chosen, released, value - row * step)

    value = Line(
        move(position.value.end, course.l1.end, position.held, next_held),
        move(position.value.rate, course.l1.rate, 0.0, 0.0),
    )
    held = jnp.where(chosen, next_held, position.held)
    return tableau.sweep(j, row, live), Position(value, held, s)


def follow(
    tableau: Tableau, position: Position, course: Course, stops: Array | None = None
) -> tuple[Tableau, Array]:
    """Move to s = 0. Returns the tableau there, and the coefficients there or at each of `stops`.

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

    @control.native
    def fill_queue(state: _State) -> _State:
        return control.while_any(lambda state: moving(state) & ~state.tableau.full, pivot, state)

    def block(carry: tuple[_State, Array]) -> tuple[_State, Array]:
        before, path = carry
        state = fill_queue(before._replace(knots=jnp.zeros_like(before.knots)))
        if stops is not None:
            piece = (state.knots > stops[:, None]).sum(1, dtype=jnp.int32)
            end, rate = (jnp.take(part, piece, axis=0, mode="clip") for part in state.pieces)
            reached = (stops < before.position.s) & (piece < capacity)
            path = jnp.where(reached[:, None], end + stops[:, None] * rate, path)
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
    coef = _coefficients(state.tableau.swept, state.position).end if stops is None else path
    return state.tableau, jnp.clip(coef, course.lower, course.upper)
