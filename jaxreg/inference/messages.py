"""Warnings that name the parameters concerned: by position, or as a model calls them."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence

import numpy as np

from jaxreg._core.status import warn

_MOST_LISTED = 8
_names = contextvars.ContextVar[Sequence[str] | None]("names", default=None)

ROBUST_CAUSES = (
    "A robust covariance has no estimate of the noise in a row or a cluster that has a parameter "
    "to itself, as a level with one row does, or a treatment given to a single cluster."
)


@contextlib.contextmanager
def naming(columns: Sequence[str]) -> Iterator[None]:
    """Within this, warnings call the columns of X by these names."""
    token = _names.set(columns)
    try:
        yield
    finally:
        _names.reset(token)


def _listed(flags: np.ndarray, intercept: bool) -> str:
    """`flags` has a row for each parameter, the intercept first."""
    flags = np.asarray(flags.reshape(len(flags), -1).any(1))
    names, (columns,) = _names.get(), np.nonzero(flags[int(intercept) :])
    items = ["the intercept"] if intercept and flags[0] else []
    items += [f"X[:, {k}]" if names is None else names[k] for k in columns.tolist()]
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more


def advice_on_separation(diverging: np.ndarray, intercept: bool) -> str:
    return (
        "The separated data give no finite estimate or standard error for "
        f"{_listed(diverging, intercept)}; any other coefficients hold. Drop or merge the columns "
        "concerned, or add a penalty with ridge."
    )


def warn_of_lost_errors(lost: np.ndarray, intercept: bool) -> None:
    warn(
        f"The standard error is NaN for {_listed(lost, intercept)}. {ROBUST_CAUSES} Nor is a "
        "variance of 0 or less reported.",
        UserWarning,
    )


def warn_of_no_test(what: str, is_robust: bool) -> None:
    robust = f"With G clusters, at most G - 1 constraints can be tested together. {ROBUST_CAUSES}"
    cause = robust if is_robust else "It involves a coefficient that separation makes infinite."
    warn(f"The test of {what} is NaN. {cause}", UserWarning)
