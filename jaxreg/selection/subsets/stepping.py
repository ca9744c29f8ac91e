"""The search that adds or drops one term at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.numeric import entry, eps, with_entry
from jaxreg._core.pytree import select
from jaxreg._core.reductions import total
from jaxreg._core.status import Status
from jaxreg.selection.subsets.fitters import ByNewton, Fitter
from jaxreg.selection.subsets.newton import Fitted

# From deviances in the problem's units, ranks and sizes. Less is better, and NaN is undefined.
Loss = Callable[[Array, Array, Array], Array]


class Found(NamedTuple):
    """A model for each size from 0."""

    models: Array  # (sizes + 1, t)
    fits: Fitted  # NaN for a size that has no model
    size: Array | None  # where a stepwise search stopped
    moves: Array | None  # (moves,) that led there: 1 + the term's number, negative for a drop


class _State(NamedTuple):
    memory: Any  # the fitter's
    model: Array
    found: Found  # its size is -1 until the search has stopped
    losses: Array  # (sizes + 1,)
    turns: Array
    running: Array


def most_moves(direction: str, sizes: int) -> int:
    return 4 * sizes + 8 if direction == "both" else sizes


def search(fitter: Fitter, loss: Loss, sizes: int, direction: str, from_full: bool) -> Found:
    """Take the best move while it lowers `loss`, as R's `step` does. Then go on in one direction,
    to find a model for the sizes that are left."""
    terms, adds, drops = fitter.terms, direction != "backward", direction != "forward"
    largest = terms.n_free if from_full else sizes
    limit = most_moves(direction, largest)

    def turn(state: _State) -> _State:
        model, found = state.model, state.found
        assert found.size is not None and found.moves is not None
        memory: Any
        memory, fitted = fitter.move(state.memory, model)
        size, stopped = total(model & ~terms.forced), found.size >= 0
        now = loss(fitted.deviance, fitted.rank, size)
        kept = jax.tree.map(lambda x: entry(x, size), (found.models, found.fits, state.losses))
        kept = select(kept[2] <= now, kept, (model, fitted, now))
        models, fits, losses = jax.tree.map(
            lambda x, new: with_entry(x, size, new), (found.models, found.fits, state.losses), kept
        )

        onward = model == from_full
        movable = jnp.where(model, drops & ~terms.needed(model), adds & ~terms.lacking(model))
        movable &= (model | (size < sizes)) & (onward | ~stopped)
        deviance, rank = fitter.neighbours(memory, model, movable, drops)
        after = loss(deviance, rank, size + jnp.where(model, -1, 1))
        idle = rank == fitted.rank  # the term is aliased: the first to go, and the last to come

        def best(among: Array) -> Array:
            defined = among & ~idle & ~jnp.isnan(after)
            key = jnp.where(defined, after, jnp.inf)
            key = jnp.where(defined.any(), key, jnp.where(among & ~idle, deviance, jnp.inf))
            key = jnp.where(among & idle & model, -jnp.inf, key)
            return jnp.where(key.min() < jnp.inf, key.argmin(), among.argmax()).astype(jnp.int32)

        j = best(movable)
        lower = after[j] < now - 16 * eps(now) * jnp.abs(now)
        lower |= jnp.isnan(now) & model[j]
        improves = movable.any() & (jnp.where(idle[j], model[j], lower) | (size > sizes))
        improves &= ~stopped & (state.turns < limit)
        j = jnp.where(improves, j, best(movable & onward))
        running = improves | (movable & onward).any()
        if isinstance(fitter, ByNewton) and not from_full:  # nothing is left to explain
            spent = fitted.deviance < eps(now) ** 0.5 * fitter.null_deviance
            running &= improves | ~spent | (fitted.status == Status.OK)

        move = jnp.where(improves, jnp.where(model[j], -1, 1) * (j + 1), 0).astype(jnp.int32)
        moves = found.moves.at[state.turns].set(move, mode="drop")
        found = Found(models, fits, jnp.where(stopped | improves, found.size, size), moves)
        model ^= jnp.arange(len(model)) == j
        running &= ~jnp.isnan(fitted.deviance)
        return _State(memory, model, found, losses, state.turns + 1, running)

    memory, model = fitter.start(), terms.forced | from_full
    nothing = jnp.full(largest + 1, jnp.nan, memory.coef.dtype)
    zeros = jnp.zeros(largest + 1, jnp.int32)
    fits = Fitted(nothing[:, None] + memory.coef, nothing, zeros, zeros + Status.SEPARATED)
    found = Found(
        jnp.zeros((largest + 1, len(model)), bool), fits, jnp.int32(-1), jnp.zeros(limit, jnp.int32)
    )
    start = _State(memory, model, found, nothing, jnp.int32(0), jnp.bool_(True))
    found = lax.while_loop(lambda state: state.running, turn, start).found
    models, fits = jax.tree.map(lambda x: x[: sizes + 1], (found.models, found.fits))
    return found._replace(models=models, fits=fits)
