"""Searches over subsets: stepwise, exhaustive, and for least squares by branch and bound.

In branch and bound (Furnival and Wilson, 1974), a node is a pair of models: the terms that are
`inside` all of its subsets, and the terms that are `allowed`. One tableau fits each. The first
gives the exact fit of every subset with one more term. The second bounds the rest: a subset that
adds r terms lacks one of the r + 1 that cost most to drop, so it fits no better than `allowed`
without the cheapest of those.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.native import native
from jaxreg._core.numeric import bits, entry, eps, once, with_entry
from jaxreg._core.pytree import select
from jaxreg._core.reductions import argmax_abs, total
from jaxreg._core.status import Status
from jaxreg.problems.least_squares import GramProblem
from jaxreg.selection.subsets.fitters import ByNewton, Fitted, Fitter
from jaxreg.selection.subsets.sweeps import ACCURACY, Marks, Sweeps
from jaxreg.selection.subsets.terms import Terms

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


def stepwise_search(
    fitter: Fitter, loss: Loss, sizes: int, direction: str, from_full: bool
) -> Found:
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


def all_subsets(terms: Terms, sizes: int) -> np.ndarray:
    """(models, sizes) the terms that each adds to the forced ones, padded with -1."""
    free = np.flatnonzero(~np.asarray(terms.forced)).astype(np.int32)
    level, levels = np.arange(len(free))[:, None], []
    for size in range(1, sizes + 1):
        levels.append(np.pad(free[level], [(0, 0), (0, sizes - size)], constant_values=-1))
        if size < sizes:
            parent, later = np.nonzero(level[:, -1:] < np.arange(len(free)))
            level = np.column_stack([level[parent], later])
    listed = np.concatenate(levels)
    if terms.requires is None:
        return listed
    needs = np.pad(np.asarray(terms.requires) & ~np.asarray(terms.forced), (0, 1))
    met = needs[listed[:, :, None], listed[:, None]].sum((1, 2))
    return listed[met == needs.sum(1)[listed].sum(1)]


def exhaustive_search(fitter: ByNewton, listed: Array, loss: Loss) -> tuple[Array, Array]:
    """(sizes + 1, t) the model of least `loss` for each size from 0, and whether there is one."""
    terms, (count, sizes) = fitter.terms, listed.shape
    batch = min(fitter.refitter.batch, count)

    def as_model(added: Array) -> Array:
        return terms.forced | (added[:, None] == jnp.arange(len(terms.forced))).any(0)

    def loss_of(added: Array) -> Array:
        fitted = fitter.refitter.fit(terms.by_column(as_model(added)), thrifty=True)
        return loss(fitted.deviance, fitted.rank, (added >= 0).sum())

    padded = jnp.take(listed, jnp.arange(-(-count // batch) * batch), axis=0, mode="clip")
    batches = lax.map(
        control.in_lockstep(loss_of, "jaxreg subsets"), padded.reshape(-1, batch, sizes)
    )
    losses = batches.ravel()[:count]
    own = ((listed >= 0).sum(1) == jnp.arange(1, sizes + 1)[:, None]) & ~jnp.isnan(losses)
    models = jax.vmap(as_model)(listed[jnp.where(own, losses, jnp.inf).argmin(1)])
    return jnp.concatenate([terms.forced[None], models]), jnp.append(True, own.any(1))


# From (t,) shares of the null RSS and (t,) ranks. It must rise with both.
_RisingLoss = Callable[[Array, Array], Array]


class _Node(NamedTuple):
    inside: Array  # (t,)
    allowed: Array  # (t,)
    small: Marks
    large: Marks


class _Frontier(NamedTuple):
    inside: Array
    allowed: Array
    small: Sweeps
    large: Sweeps
    stack: _Node  # of the nodes that are still to be visited, before their last drop
    depth: Array  # -1 when the search is over
    least: Array  # (sizes + 1,) the best loss so far
    models: Array  # (sizes + 1, t)
    rounding: Array | None  # the most of any node, if that is watched


def _record(state: _Frontier, losses: Array, size: Array) -> _Frontier:
    """Keep the best of the models with one more term than `inside`, if it is the best so far."""
    before = entry(state.least, size)
    j = jnp.argmin(jnp.where(losses < before, losses, jnp.inf)).astype(jnp.int32)
    better = entry(losses, j) < before
    model = state.inside | (jnp.arange(len(losses), dtype=jnp.int32) == j)
    return state._replace(
        least=with_entry(state.least, size, jnp.where(better, entry(losses, j), before)),
        models=with_entry(state.models, size, jnp.where(better, model, entry(state.models, size))),
    )


def _visit(terms: Terms, loss: _RisingLoss, noise: Array, state: _Frontier) -> _Frontier:
    inside, allowed = state.inside, state.allowed
    small, large = state.small.moved_to(inside, terms), state.large.moved_to(allowed, terms)
    index = jnp.arange(len(inside), dtype=jnp.int32)
    free = allowed & ~inside & ~terms.lacking(allowed)
    size, rank, last = total(inside & ~terms.forced), total(small.swept), len(state.least) - 1

    gain, more = small.changes(inside, terms)
    wanting = total(terms.needed(inside) & ~inside)
    admissible = free & ~terms.lacking(inside) & (wanting == terms.needed(inside))
    losses = jnp.where(admissible & (size < last), loss(small.rss + gain, rank + more), jnp.inf)
    state = _record(state, once(losses), jnp.minimum(size + 1, last))
    if state.rounding is not None:
        state = state._replace(rounding=jnp.maximum(state.rounding, small.rounding))

    # Without these margins, rounding would have the search visit every one of many exact ties.
    floor = jnp.maximum(large.rss + 8 * eps(noise), noise)
    entangled = large.entangled(allowed, terms)
    cost = once(jnp.where(free & ~entangled, large.changes(allowed, terms)[0], 0))
    # The last bits break ties, so that the free terms take the places 0, 1, 2, ...
    mask = (1 << len(index).bit_length()) - 1
    order = once(jnp.where(free, (bits(cost) | mask) - index, -1))
    place = once(total(order[:, None] > order, axis=0))
    # The subset of all free terms has no term to answer for it, and is left to the costliest.
    added = jnp.where(place == 0, total(free), place)
    bound = loss(floor + jnp.where(place == 0, 0, cost), rank + added)
    promising = free & (added >= 2) & (size + added <= last)
    promising &= bound < jnp.take(state.least, size + added, mode="clip")
    alive = (total(promising) > 0) & (total(inside & terms.lacking(allowed)) == 0)

    # Bounds are weak until the aliased terms are decided, so those come first.
    j = argmax_abs(jnp.where(free, jnp.where(entangled, 2 - gain, cost + 1e-30), 0))
    chosen = index == j
    without = loss(floor + entry(cost, j), rank + 2)
    sizes = jnp.arange(last + 1, dtype=jnp.int32)
    worthwhile = (sizes >= size + 2) & (sizes < size + total(free)) & (without < state.least)
    pushed = alive & (total(worthwhile) > 0)

    dropped = _Node(inside, allowed & ~chosen, small.marks, large.marks)
    stack = jax.tree.map(lambda x, new: with_entry(x, state.depth, new), state.stack, dropped)
    depth = jnp.where(alive, state.depth + pushed, state.depth - 1)
    # Either go on from this node, which was just stored, or from the one below it.
    slot = jnp.where(alive, state.depth, jnp.maximum(depth, 0))
    node = jax.tree.map(lambda x: entry(x, slot), stack)
    return state._replace(
        inside=node.inside | (chosen & alive),
        allowed=node.allowed | (chosen & alive),
        small=small.back_at(node.small),
        large=large.back_at(node.large),
        stack=stack,
        depth=depth,
    )


def branch_and_bound(
    problem: GramProblem, terms: Terms, sizes: int, loss: _RisingLoss, watch: bool
) -> tuple[Array, Array, Array]:
    """(sizes + 1, t) the model of least `loss` for each size from 0, and whether there is one.

    The third result is about the error in a share of the null RSS. The model with all terms shows
    it, unless that fits every row: then `watch` each node.
    """
    p, everything = len(problem.gram), jnp.ones_like(terms.forced)
    small = Sweeps.of(problem, terms, p)
    large = Sweeps.of(problem, terms, 2 * p).moved_to(everything, terms)
    large = large._replace(tableau=large.tableau.flush())
    root = _Node(terms.forced, everything, small.marks, large.marks)
    stack = jax.tree.map(lambda x: jnp.zeros((sizes + 1, *x.shape), x.dtype), root)
    least = jnp.full(sizes + 1, jnp.inf, problem.gram.dtype)
    models = jnp.broadcast_to(terms.forced, (sizes + 1, len(everything)))
    depth = jnp.where(jnp.isfinite(large.rss + large.cross.sum()), 0, -1).astype(jnp.int32)

    noise = 32 * eps(least) * (1 + total(large.coef**2))
    visit = functools.partial(_visit, terms, loss, noise)

    @native
    def run(state: _Frontier) -> tuple[Array, Array, Array | None]:
        end = lax.while_loop(lambda state: state.depth >= 0, visit, state)
        return end.models, end.least, end.rounding

    rounding = ACCURACY * noise if watch else None  # fits that are closer than `noise` tie
    start = _Frontier(terms.forced, everything, small, large, stack, depth, least, models, rounding)
    models, least, rounding = run(start)
    error = large.rounding if rounding is None else rounding
    return models, (least < jnp.inf).at[0].set(True), error
