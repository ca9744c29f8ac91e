"""Run a fit, and in a plain call turn its status into an error or a warning."""

import dataclasses
import functools
from typing import Any, Protocol, TypeVar

import numpy as np
from jax import Array

from jaxreg._base.inputs import any_traced
from jaxreg._base.precision import via_float64
from jaxreg._base.program import Program, is_plain_call, mended_if_need_be
from jaxreg._base.rules import raise_if_broken
from jaxreg._base.status import Status, warn
from jaxreg._path.request import FIRST_ORDER, Request, default_tol
from jaxreg._path.responses import for_each_response
from jaxreg._path.strategy import is_wide, may_need_mending


class _Result(Protocol):
    @property
    def lambdas(self) -> Array: ...
    @property
    def status(self) -> Array: ...


R = TypeVar("R", bound=_Result)


def run(program: Program[R], request: Request, *rest: Any) -> R:
    result = run_quietly(program, request, *rest)
    announce(request, result.lambdas, result.status)
    return result


def run_quietly(program: Program[R], request: Request, *rest: Any) -> R:
    """A plain call turns to float64 where float32 falls short, unless the rows are made up."""
    plain = is_plain_call(request, rest)
    provisional = plain and request.X.dtype == np.float32 and request.stands_for is None

    def fit(mend: bool) -> R:
        asked = dataclasses.replace(request, mend=mend, provisional=provisional)
        return for_each_response(program, asked, *rest)

    hopeful = plain and may_need_mending(request)
    # On tall data only rounding calls for repairs, and float64 is the better one.
    skips_repairs = provisional and hopeful and not is_wide(request)
    result = fit(False) if skips_repairs else mended_if_need_be(fit, hopeful)
    if provisional and Status.NOT_CONVERGED in np.asarray(result.status):
        tol = np.minimum(np.asarray(request.tol), default_tol(request.family, request.solver, True))
        precise = dataclasses.replace(request, tol=tol.astype(np.float32))
        return via_float64(functools.partial(run_quietly, program), precise, *rest)
    return result


def announce(request: Request, lambdas: Array, status: Array) -> None:
    """In a plain call, raise on bad input and warn of lambdas without a good answer."""
    if any_traced(request, status):
        return
    codes = np.atleast_1d(np.asarray(status))
    if not codes.any():
        return
    if codes.max() >= Status.BAD_X:
        raise_if_broken(request.rules(), request.arguments())
        raise ValueError(OTHER_CAUSES[codes.max()])
    remedy = "Try a larger max_iter or tol" + (
        ", or solver='auto'" if request.solver in FIRST_ORDER else ""
    )
    if request.X.dtype == np.float32 and request.stands_for is not None:
        remedy += ", or gather the moments in float64"
    for code, what, advice in [
        (Status.NOT_CONVERGED, "The fit did not converge", f"{remedy}."),
        (
            Status.UNDEFINED_SCORE,
            "A held-out score is undefined",
            "A split without an AUC or concordance is left out, and NaN is never chosen. If y is "
            "so large or small that its squares leave the range of floats, rescale it.",
        ),
        (
            Status.SEPARATED,
            "The unpenalised columns separate the data, so that no finite fit exists,",
            "Penalise those columns, or drop them.",
        ),
    ]:
        if (hit := codes == code).any():
            largest = np.atleast_1d(np.asarray(lambdas))[hit].max()
            where = f"at {hit.sum()} of {hit.size} lambdas, the largest being {largest:.4g}"
            warn(f"{what} {where}; see .status. {advice}")


OTHER_CAUSES = {
    Status.BAD_Y: (
        "y leaves nothing to fit: among the rows of positive weight it has a single class, only "
        "zeros or no event. Or else y - offset overflows."
    ),
    Status.BAD_FOLDS: (
        "folds must leave rows of positive weight to train on in every split, and hold some out."
    ),
}
