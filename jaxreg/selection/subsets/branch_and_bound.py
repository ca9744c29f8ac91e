"""The exact least-squares subset of each size.

A node of the search is a pair of models: the terms that are `inside` all of its subsets, and the
terms that are `allowed`. One tableau fits each. The first gives the exact fit of every subset with
one more term. The second bounds the rest: a subset that adds r terms lacks one of the r + 1 that
cost most to drop, so it fits no better than `allowed` without the cheapest of those.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.native import native
from jaxreg._core.numeric import bits, entry, eps, once, with_entry
from jaxreg._core.reductions import argmax_abs, total
from jaxreg.problems.least_squares import GramProblem
from jaxreg.selection.subsets.sweeps import ACCURACY, Marks, Sweeps
from jaxreg.selection.subsets.terms import Terms

# From (t,) shares of the null RSS and (t,) ranks. It must rise with both.
Loss = Callable[[Array, Array], Array]


class _Node(NamedTuple):
    inside: Array  # (t,)
    allowed: Array  # (t,)
    small: Marks
    large: Marks


class _State(NamedTuple):
    inside: Array
    allowed: Array
    small: Sweeps
    large: Sweeps
    stack: _Node  # of the nodes that are still to be visited, before their last drop
    depth: Array  # -1 when the search is over
    least: Array  # (sizes + 1,) the best loss so far
    models: Array  # (sizes + 1, t)
    rounding: Array | None  # the most of any node, if that is watched


def _record(state: _State, losses: Array, size: Array) -> _State:
    """Keep the best of the models with one more term than `inside`, if it is the best so far."""
    before = entry(state.least, size)
    j = jnp.argmin(jnp.where(losses < before, losses, jnp.inf)).astype(jnp.int32)
    better = entry(losses, j) < before
    model = state.inside | (jnp.arange(len(losses), dtype=jnp.int32) == j)
    return state._replace(
        least=with_entry(state.least, size, jnp.where(better, entry(losses, j), before)),
        models=with_entry(state.models, size, jnp.where(better, model, entry(state.models, size))),
    )


def _visit(terms: Terms, loss: Loss, noise: Array, state: _State) -> _State:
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
    hopeful = free & (added >= 2) & (size + added <= last)
    hopeful &= bound < jnp.take(state.least, size + added, mode="clip")
    alive = (total(hopeful) > 0) & (total(inside & terms.lacking(allowed)) == 0)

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


def search(
    problem: GramProblem, terms: Terms, sizes: int, loss: Loss, watch: bool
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
    def run(state: _State) -> tuple[Array, Array, Array | None]:
        end = lax.while_loop(lambda state: state.depth >= 0, visit, state)
        return end.models, end.least, end.rounding

    rounding = ACCURACY * noise if watch else None  # fits that are closer than `noise` tie
    start = _State(terms.forced, everything, small, large, stack, depth, least, models, rounding)
    models, least, rounding = run(start)
    error = large.rounding if rounding is None else rounding
    return models, (least < jnp.inf).at[0].set(True), error
