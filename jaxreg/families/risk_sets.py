"""Sums over the risk sets of survival data, in time linear in the number of rows."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core.inputs import is_symbolic
from jaxreg._core.numeric import matmul
from jaxreg._core.pytree import pytree

_BLOCK = 32


def running_sum(values: Array, segment: Array | None = None) -> Array:
    """Cumulative sums along the last axis, which start afresh where the sorted `segment` changes.

    Products with triangular blocks are several times quicker than `cumsum`, and no segment's sum
    passes through another's.
    """
    *batch, n = values.shape
    if is_symbolic(n):
        return _one_by_one(values, jnp.zeros(n, jnp.int32) if segment is None else segment)
    size, n_blocks = min(n, _BLOCK), -(-n // _BLOCK)
    padding = (0, n_blocks * size - n)
    blocks = jnp.pad(values, [(0, 0)] * len(batch) + [padding]).reshape(*batch, n_blocks, size)
    triangle = jnp.tri(size, dtype=values.dtype).T
    if segment is None:
        labels, sums = None, matmul(blocks, triangle)
    else:
        labels = jnp.pad(segment, padding, mode="edge").reshape(n_blocks, size)
        same = labels[:, :, None] == labels[:, None, :]
        sums = jnp.einsum("...bi,bij->...bj", blocks, triangle * same, precision="highest")
    if n_blocks > 1:
        carried = running_sum(sums[..., :-1, -1], None if labels is None else labels[:-1, -1])
        carried = jnp.pad(carried, [(0, 0)] * len(batch) + [(1, 0)])[..., None]
        if labels is not None:
            carried = jnp.where(labels == jnp.roll(labels[:, -1:], 1, axis=0), carried, 0)
        sums += carried
    return sums.reshape(*batch, -1)[..., :n]


def _one_by_one(values: Array, segment: Array) -> Array:
    """`running_sum` for a length that `jax.export` leaves open, which sets no number of levels."""

    def add(total: Array, entry: tuple[Array, Array]) -> tuple[Array, Array]:
        total = jnp.where(entry[1], total, 0) + entry[0]
        return total, total

    entries = jnp.moveaxis(values, -1, 0), segment == jnp.append(segment[:1], segment[:-1])
    return jnp.moveaxis(lax.scan(add, jnp.zeros_like(values[..., 0]), entries)[1], 0, -1)


def _take(values: Array, index: Array) -> Array:
    return jnp.take(values, index, axis=-1, mode="clip")


@pytree
class RiskSets:
    """The rows as a sequence of entries, by stratum and then backwards in time.

    A row enters at its stop time. With start times it has a second entry, where it leaves again.
    At one time, entries of those who are at risk but have no event come first, so that the running
    sum before a group of tied events is the rest of their risk set.
    """

    row: Array  # (m,) of each entry
    sign: Array  # (m,) 1 to enter, -1 to leave
    is_event: Array  # (m,)
    time: Array  # (m,)
    stratum: Array | None  # (m,)
    tie: Array  # (m,) the position of the first entry of the same kind, time and stratum
    tie_end: Array  # (m,) and of the last
    position: Array  # (m,) of each row's first entry, then of each row's second

    @staticmethod
    def of(y: Array, strata: Array | None) -> "RiskSets":
        """From (n, 2) time and event, or (n, 3) start, stop and event."""
        n, time, is_event = y.shape[0], y[:, -2], y[:, -1] > 0
        if y.shape[1] == 3:
            time, is_event = jnp.append(time, y[:, 0]), jnp.append(is_event, jnp.zeros(n, bool))
        index = jnp.arange(time.shape[0], dtype=jnp.int32)
        stratum = jnp.zeros_like(index) if strata is None else strata[index % n]
        stratum, earliness, is_event, entry = lax.sort(
            (stratum, -time, is_event, index), num_keys=3
        )
        keys = (stratum, earliness, is_event)
        changes = jnp.stack([key[1:] != key[:-1] for key in keys]).any(0)
        return RiskSets(
            row=entry % n,
            sign=jnp.where(entry < n, 1, -1).astype(y.dtype),
            is_event=is_event,
            time=-earliness,
            stratum=None if strata is None else stratum,
            tie=lax.cummax(jnp.where(jnp.append(True, changes), index, 0)),
            tie_end=lax.cummin(
                jnp.where(jnp.append(changes, True), index, index.shape[0]), reverse=True
            ),
            position=jnp.zeros_like(index).at[entry].set(index),
        )

    def entries(self, values: Array) -> Array:
        """(m,) the signed value of each entry's row."""
        return _take(values, self.row) * self.sign

    def to_rows(self, values: Array, n: int) -> Array:
        """The transpose of `entries`."""
        return _take(values * self.sign, self.position).reshape(-1, n).sum(0)

    def tied_sum(self, values: Array) -> Array:
        """(m,) the sum over each entry's group of ties."""
        return _take(running_sum(values, self.tie), self.tie_end)

    def at_risk(self, values: Array) -> Array:
        """(m,) the sum of `entries` up to the end of each entry's group."""
        return _take(running_sum(values, self.stratum), self.tie_end)

    def up_to_now(self, values: Array) -> Array:
        """The transpose of `at_risk`: the sum from each entry's group back to the earliest time."""
        stratum = None if self.stratum is None else -self.stratum[::-1]
        return _take(running_sum(values[::-1], stratum), values.shape[0] - 1 - self.tie)
