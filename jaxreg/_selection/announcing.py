"""In a plain call, turn a status into an error or a warning."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array

from jaxreg._base.program import is_plain_call
from jaxreg._base.rules import raise_if_broken
from jaxreg._base.status import Status, warn
from jaxreg._path.request import Request
from jaxreg._path.run import OTHER_CAUSES

_WARNINGS = {
    Status.NOT_CONVERGED: "did not converge; see .status. The data may need float64.",
    Status.UNDEFINED_SCORE: "has an undefined score; see .status. There may be too few rows.",
    Status.SEPARATED: "separates the data, so that no finite fit exists and its coefficients mean "
    "nothing; see .status. Allow fewer terms, or add a penalty.",
}


def raise_if_bad(request: Request, status: Array) -> None:
    if is_plain_call(request, status) and (worst := int(np.asarray(status).max())) >= Status.BAD_X:
        raise_if_broken(request.rules(), request.arguments())
        raise ValueError(OTHER_CAUSES[Status(worst)])


def warn_if_failed(what: str, status: Any, advice: Mapping[Status, str] | None = None) -> None:
    """`status` must be concrete."""
    for code, message in (_WARNINGS | dict(advice or {})).items():
        if (np.asarray(status) == code).any():
            warn(f"{what} {message}")
