"""Stretch an automatic grid downwards until it holds the best lambda.

The grid keeps its length, so results keep their shapes and one compiled program serves all tries.
"""

import dataclasses
from typing import Any, Protocol, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._base.inputs import any_traced
from jaxreg._base.program import Program
from jaxreg._base.status import Status, warn
from jaxreg._path.request import Request
from jaxreg._path.run import announce, run, run_quietly

_STRETCHES = (1e-2, 1e-4, 1e-8, 1e-16)  # factors on the grid's least lambda, tried in turn
_FLAT = 1e-4  # a share of the loss that is not worth another cross-validation
_ROUNDING = 1e-10  # of the whole gain; the loss of an exact fit would fall for ever


class _Tuned(Protocol):
    @property
    def lambdas(self) -> Array: ...
    @property
    def status(self) -> Array: ...
    @property
    def still_improving(self) -> Array: ...


R = TypeVar("R", bound=_Tuned)


def still_improving(lambdas: Any, loss: Any) -> Array:
    """Whether `loss` is least at the last of the falling `lambdas`, and not yet flat there.

    Both are (..., k). Near 0 a loss is about linear in lambda, so its slope against log lambda is
    what remains to be gained.
    """
    xp: Any = np if isinstance(loss, np.ndarray) else jnp
    if loss.shape[-1] < 3:
        return xp.zeros(loss.shape[:-1], bool)
    last, before, least = loss[..., -1], loss[..., -2], lambdas[..., -1]
    gain = xp.where(xp.isfinite(loss), loss, -np.inf).max(-1) - last
    flat = xp.maximum(_FLAT * xp.minimum(abs(last), gain), _ROUNDING * gain)
    step = xp.log(xp.where(least > 0, lambdas[..., -2], 1) / xp.where(least > 0, least, 1))
    is_best = ~(loss[..., :-1] <= last[..., None]).any(-1)
    return is_best & (least > 0) & (before - last > flat * step)


def run_to_optimum(program: Program[R], request: Request, *rest: Any) -> R:
    """`run`, for a result with the field `still_improving`. Under a trace only that tells."""
    if request.lambdas is not None or request.lambda_min_ratio is not None:
        return run(program, request, *rest)
    stretch: Any = np.ones(request.y.shape[1:] if request.per_response else (), request.X.dtype)
    for factor in (*_STRETCHES, None):
        result = run_quietly(program, dataclasses.replace(request, stretch=stretch), *rest)
        if any_traced(result.status) or not (short := _falls_short(result)).any():
            break
        if factor is None:
            warn(
                "The score still improves at the smallest lambda of the grid, "
                f"{np.min(result.lambdas):.4g}. Pass smaller lambdas, or rescale the columns."
            )
        else:
            stretch = np.where(short, factor, stretch).astype(stretch.dtype)
    announce(request, result.lambdas, result.status)
    return result


def _falls_short(result: _Tuned) -> np.ndarray:
    """Where the last fit failed, smaller lambdas would too, and its status is warned of anyway."""
    last = np.asarray(result.status)[-1]
    failed = (last != Status.OK) & (last != Status.UNDEFINED_SCORE)
    return np.asarray(result.still_improving) & ~failed
