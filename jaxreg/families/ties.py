"""Survival times that differ only by rounding are made equal, as `survival::coxph` makes them.

The tolerance is relative, as there, but to the median time and not the mean, and never to more than
their range. So neither a time that stands for "never" nor a far origin such as 1970 adds ties.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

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
