"""The one form that every cross-validation scheme is reduced to."""

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import entry
from jaxreg._core.pytree import pytree, static
from jaxreg.problems.data import Rows


@pytree
class Splits:
    """Ranges within one list of row numbers, so that no scheme needs a mask or a copy per split.

    A split holds out the rows in its `test` range. It trains on the other rows in its `train`
    range, or on all other rows if there is none.
    """

    order: Array  # (m,) row numbers
    test: Array  # (s, 2) start and stop within `order`
    train: Array | None  # (s, 2)
    # Edges of disjoint blocks that cover the data, where every range is a run of blocks. Sums over
    # each block then serve all splits.
    edges: Array | None
    count: Array  # () the splits that are in use; the rest are empty
    valid: Array  # ()
    typical: int = static()  # rows in a test range or a block
    largest: int = static()  # no test range is longer
    held_out: tuple[int, int] = static()  # the range of `order` that is ever held out

    def test_rows(self, split: Array) -> Rows:
        start, stop = entry(self.test, split)
        return Rows(self.order, start, stop, self.typical, self.largest)

    def are_too_small(self, present: Array | float = 1.0) -> Array:
        """Whether a standard error must come from single rows: as in glmnet, when folds are tiny.

        `present` is the share of the rows that have a positive weight.
        """
        held_out = self.held_out[1] - self.held_out[0]
        return (held_out * present < 3 * self.count) | (self.count == 1)

    def blocks(self) -> Rows | None:
        """The rows between the `edges`, with a vector of starts and one of stops."""
        if self.edges is None:
            return None
        most = self.largest if self.held_out == (0, len(self.order)) else None
        return Rows(self.order, self.edges[:-1], self.edges[1:], self.typical, most)

    def trains_at(self, split: Array, position: Array) -> Array:
        """Whether the rows at these positions of `order` train `split`. At `count`, all do."""

        def inside(ranges: Array) -> Array:
            start, stop = entry(ranges, split)
            return (position >= start) & (position < stop)

        trains = ~inside(self.test) if self.train is None else inside(self.train)
        return trains | (split >= self.count)

    def training_weights(self, split: Array, weights: Array) -> Array:
        """(n,) `weights`, with 0 for the rows that do not train `split`."""
        if len(self.order) <= len(weights):
            trains = self.trains_at(split, jnp.arange(len(self.order)))
            return weights.at[self.order].multiply(trains.astype(weights.dtype))
        # Rows recur in `order`. Such schemes have no test range longer than the typical one.
        start, stop = entry(self.test, split)
        position = start + jnp.arange(self.typical)
        kept = (position >= stop) | (split >= self.count)
        return weights.at[self.order[position]].multiply(kept.astype(weights.dtype))
