"""An exact search for the nearest rows, for one block of queries at a time."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.numeric import entry, once, ratio
from jaxreg._core.sums import norm

_UNROLL = 10  # columns added to the distances per pass over them


class Candidates(NamedTuple):
    """The rows to search among, padded to a whole number of groups."""

    columns: Array  # (p, n)
    y: Array  # (n,)
    scale: Array  # (p,) what each column's differences are multiplied by
    barred: Array  # (n,) 0, or infinity for a row that may not be chosen


def _group_size(n: int, k: int) -> int:
    """Choosing among the groups then costs as much as choosing within the chosen ones."""
    return max(math.isqrt(n // k), 1)


def padded_length(n: int, k: int) -> int:
    return n + -n % _group_size(n, k)


def block_size(n: int, wanted: int) -> int:
    """Queries to take at once, in equal blocks whose distances to n rows fit in cache."""
    most = max((2**19 if control.on_cpu() else control.room()) // n, 1)
    return -(-wanted // -(-wanted // most))


def _squared_distances(queries: Array, rows: Candidates) -> Array:
    """From differences: a matrix product would lose close neighbours, and ties, to rounding."""

    def add(total: Array, first: Array | int, count: int) -> Array:
        columns, own, scale = (
            lax.dynamic_slice_in_dim(x, first, count) for x in (rows.columns, queries.T, rows.scale)
        )
        for j in range(count):
            total += ((columns[j] - own[j][:, None]) * scale[j]) ** 2
        return total

    turns, odd = divmod(len(rows.columns) - 1, _UNROLL)
    total = add(rows.barred, 0, odd + 1)
    if turns:
        total = lax.fori_loop(0, turns, lambda t, d: add(d, odd + 1 + t * _UNROLL, _UNROLL), total)
    return once(total)


def _least(values: Array, k: int) -> Array:
    """The positions of the k least values in each row, in no particular order."""
    leading = once(values.astype(jnp.float32))
    top, positions = lax.top_k(-leading, k)
    if values.dtype == jnp.float32:
        return positions
    # XLA's quick selection is for float32 alone. A second round settles what that leaves tied.
    edge = -top[:, -1:]
    rest = jnp.where(jnp.isfinite(values), values - edge, jnp.inf).astype(jnp.float32)
    key = jnp.where(leading < edge, -jnp.inf, jnp.where(leading > edge, jnp.inf, rest))
    return lax.top_k(-key, k)[1]


def _nearest(distances: Array, k: int, size: int) -> Array:
    """The k nearest rows lie in the k groups whose own nearest rows are nearest."""
    m, n_groups = len(distances), distances.shape[1] // size
    if size == 1:
        return _least(distances, k)
    groups = _least(distances.reshape(m, size, n_groups).min(1), k)
    members = (groups[:, :, None] + n_groups * jnp.arange(size, dtype=jnp.int32)).reshape(m, -1)
    return _pick(members, _least(_pick(distances, members), k))


def _pick(values: Array, positions: Array) -> Array:
    return jnp.take_along_axis(values, positions, axis=1, mode="clip")


def neighbour_means(queries: Array, rows: Candidates, n: int, k: int) -> Array:
    """(m, k) the mean y of each query's nearest 1, 2, ..., k of n rows; NaN past the last.

    Rows at the same distance share their places equally, so their order does not matter.
    """
    distances = _squared_distances(queries, rows)
    chosen = _nearest(distances, k, _group_size(n, k))
    distance, y = lax.sort((_pick(distances, chosen), rows.y[chosen]), num_keys=1)

    place = jnp.arange(k, dtype=jnp.int32)
    changes = distance[:, 1:] != distance[:, :-1]
    begins = jnp.pad(changes, [(0, 0), (1, 0)], constant_values=True)
    ends = jnp.pad(changes, [(0, 0), (0, 1)], constant_values=True)
    first = lax.cummax(jnp.where(begins, place, 0), axis=1)
    stop = lax.cummin(jnp.where(ends, place + 1, k), axis=1, reverse=True)
    sums = jnp.pad(jnp.cumsum(y, axis=1), [(0, 0), (1, 0)])
    closer = _pick(sums, first)
    tied_mean = (_pick(sums, stop) - closer) / (stop - first).astype(y.dtype)
    # The last tie may go on beyond the k rows that were chosen.
    at_edge = distances == distance[:, -1:]
    zero = jnp.zeros((), y.dtype)
    edge_sum, edge_count = lax.reduce(
        (jnp.where(at_edge, rows.y, 0), at_edge.astype(y.dtype)),
        (zero, zero),
        lambda a, b: (a[0] + b[0], a[1] + b[1]),
        (1,),
    )
    tied_mean = jnp.where(stop == k, (edge_sum / edge_count)[:, None], tied_mean)
    means = (closer + (place + 1 - first).astype(y.dtype) * tied_mean) / (place + 1).astype(y.dtype)
    return jnp.where(jnp.isfinite(distance), means, jnp.nan)


def candidates(X: Array, y: Array, trains: Array, standardize: bool, k: int) -> Candidates:
    """The rows where `trains` holds, on scales that come from those rows alone."""
    # Measured from one of the rows, a constant column is exactly 0.
    deviations = jnp.where(trains, (X - entry(X, jnp.argmax(trains))).T, 0)
    count = trains.sum().astype(X.dtype)
    deviations = jnp.where(trains, deviations - (deviations / count).sum(1, keepdims=True), 0)
    sd = norm(deviations) / jnp.sqrt(count)
    # One scale for all columns changes no neighbour, but keeps the squares in range.
    scale = ratio(1.0, sd) if standardize else jnp.where(sd > 0, ratio(1.0, sd.max()), 0)
    extra = (0, padded_length(len(y), k) - len(y))
    barred = jnp.where(jnp.pad(trains, extra), 0, jnp.inf).astype(X.dtype)
    return Candidates(jnp.pad(X.T, [(0, 0), extra]), jnp.pad(y, extra), scale, barred)
