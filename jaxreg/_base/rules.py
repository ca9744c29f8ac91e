"""Rules on the values of arguments. Each gives a status when traced and an error when concrete."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._base.sparse import SparseMatrix
from jaxreg._base.status import Status


class Rule(NamedTuple):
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
