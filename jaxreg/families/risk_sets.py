"""Sums over the risk sets of survival data, in time linear in the number of rows.

Times that differ only by rounding are made equal beforehand, as `survival::coxph` makes them. The
tolerance is relative, as there, but to the median time and not the mean, and never to more than
their range. So neither a time that stands for "never" nor a far origin such as 1970 adds ties.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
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


_TOLERANCE = np.finfo(np.float64).eps ** 0.5
_WIDEST_GROUP = 4  # tolerances; a longer run of close times is dense data


def _merged(y: Any, xp: Any, running_max: Any) -> Any:
    times = y[:, :-1].ravel()
    ordered = xp.sort(times)
    before = xp.concatenate([ordered[:1], ordered[:-1]])
    gap, size = ordered - before, xp.abs(ordered)
    rank = xp.cumsum(gap > 0)  # repeated times count once, so that padding changes nothing
    median = size[xp.argmax(rank >= rank[-1] // 2)]
    scale = xp.minimum(xp.maximum(size, median), ordered[-1] - ordered[0])
    tolerance = xp.maximum(float(_TOLERANCE) * scale, 2 * float(np.finfo(y.dtype).eps) * size)
    whole = (ordered == xp.floor(ordered)) & (before == xp.floor(before))
    close = (gap > 0) & (gap <= tolerance) & ~whole
    if xp is np and not close.any():
        return y

    starts = ~(close | (gap == 0))
    first = xp.maximum(running_max(xp.where(starts, ordered, -np.inf)), ordered[0])
    ends = xp.concatenate([starts[1:], xp.ones(1, bool)])
    last = -running_max(xp.where(ends, -ordered, -np.inf)[::-1])[::-1]
    merged = xp.where(last - first <= _WIDEST_GROUP * tolerance, first, ordered)
    merged = merged[xp.argsort(xp.argsort(times))].reshape(-1, y.shape[1] - 1)
    if y.shape[1] == 3:  # a row's own start and stop stay apart
        merged = xp.where(merged[:, :1] == merged[:, 1:], y[:, :2], merged)
    return xp.concatenate([merged, y[:, -1:]], axis=1)


@jax.jit
def _on_device(y: Any) -> Any:
    return _merged(lax.stop_gradient(y), jnp, lax.cummax)


def merge_near_ties(y: Any) -> Any:
    """y is (n, 2) time and event, or (n, 3) start, stop and event."""
    if y.dtype not in (np.float32, np.float64):
        return y
    if isinstance(y, jax.Array):
        return _on_device(y)
    with np.errstate(all="ignore"):  # times that are not finite are reported later
        return _merged(y, np, np.maximum.accumulate)
