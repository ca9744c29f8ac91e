"""Resamples as weight vectors: how many times each row is drawn."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.program import evictable
from jaxreg._core.pytree import pytree


@pytree
class Population:
    """The m units that are drawn: rows, or groups of rows. Each draw stays within its stratum.

    Units without a row of positive weight form a last stratum, and so take no real unit's place.
    """

    unit_of_row: Array | None  # (n,) None if the units are the rows
    order: Array  # (m,) the units, by stratum
    start: Array  # (m,) for each position in `order`, where its stratum begins
    size: Array  # (m,) and how many units that has
    count: Array  # () the units that have weight

    def _by_row(self, counts: Array) -> Array:
        return counts if self.unit_of_row is None else counts[self.unit_of_row]

    def bootstrap(self, key: Array) -> Array:
        """(n,) counts, from as many draws with replacement as there are units."""
        # One 32-bit number per draw. Its remainder is uneven by under size / 2^32.
        draws = jax.random.bits(key, self.order.shape, jnp.uint32) % self.size.astype(jnp.uint32)
        drawn = self.order[self.start + draws.astype(jnp.int32)]
        return self._by_row(jnp.zeros_like(self.order).at[drawn].add(1))

    def half(self, key: Array, second: Array) -> Array:
        """(n,) 1 for one of two disjoint random halves, and 0 elsewhere."""
        shuffle = jax.random.bits(key, self.order.shape, jnp.uint32)
        shuffled = lax.sort((self.start, shuffle, self.order), num_keys=2)[2]
        position = jnp.arange(len(shuffled))
        taken = (position % 2 == second) & (position < self.count // 2 * 2)
        return self._by_row(jnp.zeros_like(self.order).at[shuffled].set(taken.astype(jnp.int32)))

    def without(self, block: Array, n_blocks: int) -> Array:
        """(n,) 0 for one of `n_blocks` even shares of the units, and 1 elsewhere."""
        position = jnp.arange(len(self.order))
        kept = (position % n_blocks != block).astype(jnp.int32)
        return self._by_row(jnp.zeros_like(self.order).at[self.order].set(kept))


@evictable
@jax.jit
def _arrange(unit_of_row: Any, strata: Array, weights: Any) -> Population:
    present = jnp.ones(len(strata), bool)
    if weights is not None:
        rows = jnp.arange(len(weights)) if unit_of_row is None else unit_of_row
        present = (~present).at[rows].max(weights > 0)
    keys = jnp.where(present, strata.astype(float), jnp.inf)
    order = jnp.argsort(keys).astype(jnp.int32)
    start, stop = (jnp.searchsorted(keys[order], keys[order], side=x) for x in ("left", "right"))
    return Population(unit_of_row, order, start, stop - start, present.sum(dtype=jnp.int32))


def population(n: int, weights: Any, groups: Any, strata: Any) -> Population:
    """`strata` may be traced, unless there are `groups`."""
    if strata is None:
        strata = np.zeros(n, np.int32)
    elif inputs.is_traced(strata) and groups is None:
        strata = inputs.vector("strata", strata, n, "row")
    else:
        strata = inputs.labels("strata", strata, n)[1].astype(np.int32)
    if groups is None:
        return _arrange(None, strata, weights)
    names, codes = inputs.labels("groups", groups, n)
    if len(names) < 2:
        raise ValueError("groups must hold at least two different labels.")
    of_group = np.zeros(len(names), np.int32)
    of_group[codes] = strata
    if (split := of_group[codes] != strata).any():
        raise ValueError(f"The group {names[codes[split.argmax()]]} lies in more than one stratum.")
    return _arrange(codes.astype(np.int32), of_group, weights)


def repeated(counts: Array, size: int) -> tuple[Array, Array]:
    """`size` row numbers and their weights, 1 or 0. If that is too few, counts stay as weights."""
    copies = jnp.where(counts.sum() <= size, counts, counts > 0)
    rows = jnp.repeat(jnp.arange(len(counts)), copies, total_repeat_length=size)
    return rows, jnp.where(jnp.arange(size) < copies.sum(), counts[rows] // copies[rows], 0)


def has_rows(family: Any) -> bool:
    """Whether it may hold something for each row, as Cox's strata are."""
    return any(np.ndim(leaf) for leaf in jax.tree.leaves(family))


def random_key(key: Any) -> Array:
    """Without a key, the draws are the same in every call."""
    if key is None:
        return jax.random.key(0)
    if isinstance(key, Array | np.ndarray) and key.dtype == np.uint32 and key.ndim == 1:
        return jax.random.wrap_key_data(jnp.asarray(key))
    if not isinstance(key, Array) or not jnp.issubdtype(key.dtype, jax.dtypes.prng_key) or key.ndim:
        raise TypeError(f"key must be a JAX random key such as jax.random.key(0), not {key!r}.")
    return key
