"""The memory that a traced program needs, estimated before it is compiled."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax.extend.core import Literal, jaxprs_in_params


def uncounted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Leave the inside of `function`, which bounds its own memory, out of `working_bytes`."""

    def jaxreg_uncounted(*args: Any) -> Any:
        return function(*args)

    return jax.jit(jaxreg_uncounted)


def dependence(jaxpr: Any, sources: Sequence[Any]) -> Callable[[Any], bool]:
    """A test of whether a variable of `jaxpr` is computed from any of the `sources`."""
    found = set(sources)

    def depends(var: Any) -> bool:
        return not isinstance(var, Literal) and var in found

    for step in jaxpr.eqns:
        if any(map(depends, step.invars)):
            found.update(step.outvars)
    return depends


def working_bytes(jaxpr: Any, own: Sequence[Any]) -> int:
    """The most that the arrays which depend on `own` take at one time, inner calls included."""
    depends = dependence(jaxpr, own)
    most, alive = bytes_of(own), set(filter(depends, jaxpr.outvars))
    for step in reversed(jaxpr.eqns):
        flags = list(map(depends, step.invars))
        if any(flags):
            alive.update(filter(depends, [*step.invars, *step.outvars]))
            most = max(most, bytes_of(alive) + _bytes_within(step, flags))
            alive.difference_update(step.outvars)
    return most


def _bytes_within(step: Any, own: list[bool]) -> int:
    """What the programs that `step` calls need beside their arguments. `own` flags a member's."""
    if step.params.get("name") == "jaxreg_uncounted":
        return 0
    if step.primitive.name == "while":  # each member has its own state, whatever that starts from
        own = own[: len(own) - len(step.outvars)] + [True] * len(step.outvars)
    most = 0
    for inner in jaxprs_in_params(step.params):
        # Loops and branches take their extra operands first.
        given = list(itertools.compress(inner.invars[::-1], own[::-1]))
        most = max(most, working_bytes(inner, given) - bytes_of(given))
    return most


def bytes_of(variables: Iterable[Any]) -> int:
    return sum(nbytes(var.aval) for var in variables if hasattr(var.aval, "dtype"))


def nbytes(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize
