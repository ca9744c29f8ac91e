"""Run a fit: for each response, until its grid holds the optimum, and with its status checked."""

import dataclasses
import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core.inputs import any_traced
from jaxreg._core.precision import via_float64
from jaxreg._core.program import Program, is_plain_call, with_fallback
from jaxreg._core.status import Status, check_status, raise_if_bad, warn
from jaxreg.paths.result import as_responses
from jaxreg.paths.spec import PathSpec, default_tol
from jaxreg.solvers import auto

_STRETCHES = (1e-2, 1e-4, 1e-8, 1e-16)  # factors on the grid's least lambda, tried in turn
_FLAT = 1e-4  # a share of the loss that is not worth another cross-validation
_ROUNDING = 1e-10  # of the whole gain; the loss of an exact fit would fall for ever
_NOTHING_TO_FIT = (
    "y leaves nothing to fit: among the rows of positive weight it has a single class, only "
    "zeros or no event. Or else y - offset overflows."
)

# A result with `lambdas` and `status`, and for `run_to_optimum` with `still_improving`.
R = TypeVar("R", bound=Any)


def for_each_response(program: Program[R], spec: PathSpec, *rest: Any) -> R:
    """`program(spec, *rest)`. The columns of y are a batch, which shares the work on X."""
    if not spec.per_response:
        return program(spec, *rest)
    own = {
        "y": spec.y,
        "stretch": spec.stretch,
        "start": spec.start,
        "start_intercept": spec.start_intercept,
    }
    if spec.offset is not None and spec.offset.ndim == 2:
        own["offset"] = spec.offset

    def for_one(column: dict[str, Any]) -> R:
        return program(dataclasses.replace(spec, **column), *rest)

    return as_responses(jax.vmap(for_one, in_axes=-1, out_axes=-1)(own))


def run(program: Program[R], spec: PathSpec, *rest: Any) -> R:
    result = run_quietly(program, spec, *rest)
    check_path(spec, result.lambdas, result.status)
    return result


def run_quietly(program: Program[R], spec: PathSpec, *rest: Any) -> R:
    """A plain call turns to float64 where float32 falls short, unless the rows are made up."""
    plain = is_plain_call(spec, rest)
    provisional = plain and spec.X.dtype == np.float32 and spec.stands_for is None

    def fit(fallback: bool) -> R:
        asked = dataclasses.replace(spec, fallback=fallback, provisional=provisional)
        return for_each_response(program, asked, *rest)

    traits = spec.traits
    fast_first = plain and len({auto.choose(traits, spec.solver, x) for x in (False, True)}) > 1
    # On tall data only rounding calls for the fallback, and float64 is the better remedy.
    fast_only = provisional and fast_first and not traits.is_wide
    result = fit(False) if fast_only else with_fallback(fit, fast_first)
    if provisional and Status.NOT_CONVERGED in np.asarray(result.status):
        tol = np.minimum(np.asarray(spec.tol), default_tol(spec.family, spec.solver, True))
        precise = dataclasses.replace(spec, tol=tol.astype(np.float32))
        return via_float64(functools.partial(run_quietly, program), precise, *rest)
    return result


def raise_if_bad_input(spec: PathSpec, status: Array) -> None:
    raise_if_bad(status, spec.rules(), spec.arguments(), {Status.BAD_Y: _NOTHING_TO_FIT})


def check_path(spec: PathSpec, lambdas: Array, status: Array) -> None:
    """In a plain call, raise on bad input and warn of lambdas without a good answer."""
    if any_traced(spec, status) or not np.asarray(status).any():
        return
    raise_if_bad_input(spec, status)
    remedy = "Try a larger max_iter or tol" + ", or solver='auto'" * auto.is_first_order(
        spec.solver
    )
    if spec.X.dtype == np.float32 and spec.stands_for is not None:
        remedy += ", or gather the moments in float64"
    advice = {
        Status.NOT_CONVERGED: f"{remedy}.",
        Status.UNDEFINED_SCORE: (
            "A split without an AUC or concordance is left out, and NaN is never chosen. If y is "
            "so large or small that its squares leave the range of floats, rescale it."
        ),
        Status.SEPARATED: "Penalise the unpenalised columns, or drop them.",
    }

    def where(hit: np.ndarray) -> str:
        largest = np.atleast_1d(np.asarray(lambdas))[hit].max()
        return f"at {hit.sum()} of {hit.size} lambdas, the largest being {largest:.4g}"

    check_status(status, advice=advice, where=where)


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


def run_to_optimum(program: Program[R], spec: PathSpec, *rest: Any) -> R:
    """`run`, for a result with the field `still_improving`. Under a trace only that tells.

    An automatic grid is stretched downwards until it holds the best lambda. It keeps its length, so
    one compiled program serves all tries.
    """
    if spec.lambdas is not None or spec.lambda_min_ratio is not None:
        return run(program, spec, *rest)
    stretch: Any = np.ones(spec.y.shape[1:] if spec.per_response else (), spec.X.dtype)
    for factor in (*_STRETCHES, None):
        result = run_quietly(program, dataclasses.replace(spec, stretch=stretch), *rest)
        if any_traced(result.status) or not (short := _falls_short(result)).any():
            break
        if factor is None:
            warn(
                "The score still improves at the smallest lambda of the grid, "
                f"{np.min(result.lambdas):.4g}. Pass smaller lambdas, or rescale the columns."
            )
        else:
            stretch = np.where(short, factor, stretch).astype(stretch.dtype)
    check_path(spec, result.lambdas, result.status)
    return result


def _falls_short(result: Any) -> np.ndarray:
    """Where the last fit failed, smaller lambdas would too, and its status is warned of anyway."""
    last = np.asarray(result.status)[-1]
    failed = (last != Status.OK) & (last != Status.UNDEFINED_SCORE)
    return np.asarray(result.still_improving) & ~failed
