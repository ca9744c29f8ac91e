"""How a fit ended, and the rules on values that give a status if traced and an error if not."""

import enum
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core.inputs import any_traced, is_traced
from jaxreg._core.numeric import nan_if
from jaxreg._core.sparse import SparseMatrix

T = TypeVar("T")


class Status(enum.IntEnum):
    """The codes in a result's `status`. From `BAD_X` on, the result's numbers are NaN."""

    OK = 0
    NOT_CONVERGED = 1
    UNDEFINED_SCORE = 2
    SEPARATED = 3
    BAD_X = 10
    BAD_Y = 11
    BAD_WEIGHTS = 12
    BAD_OFFSET = 13
    BAD_LAMBDAS = 14
    BAD_L1_RATIO = 15
    BAD_PENALTY_FACTOR = 16
    BAD_BOUNDS = 17
    BAD_TOL = 18
    BAD_FOLDS = 19
    BAD_FAMILY = 20
    BAD_PENALTY = 21
    BAD_START = 22


class ConvergenceWarning(UserWarning):
    """A fit missed its tolerance, or a cross-validation score is undefined."""


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Issue a warning that points at the first caller outside this package."""
    package, frame, level = str(PurePath(__file__).parents[1]), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


class Rule(NamedTuple):
    """A condition on the values of an argument, or of a field of a family or a penalty."""

    argument: str
    status: Status
    expected: str  # completes "<argument> must ..."
    holds: Callable[[Any], Any]  # for each entry, or for the whole; on NumPy and JAX arrays alike


def finite(x: Any) -> Any:
    return abs(x) < np.inf


def first_broken(rules: Iterable[Rule], arguments: Mapping[str, Any]) -> Array:
    """The status of the first rule that is broken, or 0. Absent arguments break none."""
    status = jnp.int32(Status.OK)
    for rule in reversed(list(rules)):
        if (value := arguments.get(rule.argument)) is not None:
            status = jnp.where(jnp.all(rule.holds(value)), status, jnp.int32(rule.status))
    return status


def raise_if_broken(rules: Iterable[Rule], arguments: Mapping[str, Any]) -> None:
    """Raise a ValueError that names the first offending value and its position."""
    for rule in rules:
        if arguments.get(rule.argument) is None:
            continue
        given = arguments[rule.argument]
        value = np.asarray(given.values if isinstance(given, SparseMatrix) else given)
        broken = ~np.asarray(rule.holds(value))
        if not broken.any():
            continue
        message = f"{rule.argument} must {rule.expected}"
        if broken.shape == value.shape:
            index = np.unravel_index(broken.argmax(), broken.shape)
            at = (
                (given.row[index], given.column[index])
                if isinstance(given, SparseMatrix)
                else index
            )
            where = f"{rule.argument}{list(map(int, at))}" if index else "it"
            message += f", but {where} is {value[index]:g}"
            if (total := broken.sum()) > 1:
                message += f" (the first of {total:,} such values)"
            if np.isinf(value[index]) and value.dtype == np.float32:
                message += " in float32"
        raise ValueError(message + ".")


def checked(rule: Rule, value: Any) -> Any:
    """`value`, which raises if it breaks `rule`; or if traced, is NaN where it does."""
    if is_traced(value):
        return jnp.where(rule.holds(value), value, jnp.nan)
    raise_if_broken([rule], {rule.argument: value})
    return value


def nan_if_bad(status: Array, result: T) -> T:
    """`result` with NaN for every float and no flag set, if `status` tells of bad input."""

    def blank(leaf: Array) -> Array:
        if leaf.dtype == bool:
            return leaf & (status < Status.BAD_X)
        is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
        return nan_if(status >= Status.BAD_X, leaf) if is_float else leaf

    return jax.tree.map(blank, result)


# Of the arguments that several functions share.
RULES = (
    Rule(
        "weights", Status.BAD_WEIGHTS, "be finite and not negative", lambda w: finite(w) & (w >= 0)
    ),
    Rule("weights", Status.BAD_WEIGHTS, "not all be 0", lambda w: (w > 0).any()),
    Rule("offset", Status.BAD_OFFSET, "be finite", finite),
    Rule(
        "lambdas", Status.BAD_LAMBDAS, "be finite and not negative", lambda v: finite(v) & (v >= 0)
    ),
    Rule("lambda_min_ratio", Status.BAD_LAMBDAS, "lie in (0, 1]", lambda r: (r > 0) & (r <= 1)),
    Rule("penalty_factor", Status.BAD_PENALTY_FACTOR, "be 0, positive or inf", lambda v: v >= 0),
    Rule("lower", Status.BAD_BOUNDS, "be at most 0, as bounds must enclose 0", lambda b: b <= 0),
    Rule("upper", Status.BAD_BOUNDS, "be at least 0, as bounds must enclose 0", lambda b: b >= 0),
    Rule("start", Status.BAD_START, "be finite", finite),
    Rule("tol", Status.BAD_TOL, "be positive and finite", lambda t: finite(t) & (t > 0)),
    # Last, because what stands in for X while tracing is spoilt by bad weights too.
    Rule("X", Status.BAD_X, "be finite", finite),
)

# What a plain call says of each status: the trouble of its subject, and the advice that follows.
_TROUBLES = {
    Status.NOT_CONVERGED: "did not converge",
    Status.UNDEFINED_SCORE: "has an undefined score",
    Status.SEPARATED: "has no finite optimum, as its columns separate the data",
}
_ADVICE = {
    Status.NOT_CONVERGED: "The data may need float64.",
    Status.UNDEFINED_SCORE: "There may be too few rows.",
    Status.SEPARATED: "Its coefficients mean nothing. Allow fewer terms, or add a penalty.",
    Status.BAD_X: "The data overflow this precision. Rescale them, or use float64.",
    Status.BAD_FOLDS: (
        "folds must leave rows of positive weight to train on in every split, and hold some out."
    ),
}


def raise_if_bad(
    status: Any,
    rules: Iterable[Rule],
    arguments: Mapping[str, Any],
    advice: Mapping[Status, str] = _ADVICE,
) -> None:
    """In a plain call, raise on a status of bad input: for a broken rule, or with the `advice`."""
    if not any_traced(status, arguments) and (worst := np.asarray(status).max()) >= Status.BAD_X:
        raise_if_broken(rules, arguments)
        raise ValueError({**_ADVICE, **advice}.get(worst, _ADVICE[Status.BAD_X]))


def check_status(
    status: Any,
    rules: Iterable[Rule] = (),
    arguments: Mapping[str, Any] | None = None,
    *,
    subject: str = "The fit",
    advice: Mapping[Status, str] = _ADVICE,
    where: Callable[[np.ndarray], str] | None = None,
) -> None:
    """In a plain call, raise on bad input and warn of each other trouble. Traced, do nothing.

    Args:
        rules, arguments: By which an error names the bad value.
        subject: Of the warnings' first sentence.
        advice: For some codes, in place of the usual: a warning's remedy, or an error's cause.
        where: From a mask of the entries with some trouble, a phrase such as "at 3 of 10 lambdas".
    """
    if any_traced(status, arguments) or not (codes := np.atleast_1d(np.asarray(status))).any():
        return
    raise_if_bad(codes, rules, arguments or {}, advice)
    for code, trouble in _TROUBLES.items():
        if (hit := codes == code).any():
            place = f" {where(hit)}" if where else ""
            warn(f"{subject} {trouble}{place}; see .status. {advice.get(code, _ADVICE[code])}")
