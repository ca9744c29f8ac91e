"""When to replace an old Hessian."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._model.problems import NarrowProblem
from jaxreg._solvers.step import Iterate

T = TypeVar("T")


class Age(NamedTuple):
    built_at: Array  # the lambda of the last Hessian
    extra_steps: Array  # taken since then, beyond those that a new one would have needed
    own: Array  # whether a Hessian shared between training sets has proved too rough

    @staticmethod
    def overdue(lam: Array) -> "Age":
        return Age(jnp.full((), jnp.inf, lam.dtype), jnp.int32(0), jnp.bool_(False))


def refresh(
    problem: NarrowProblem,
    at: Iterate,
    age: Age,
    model: T,
    build: Callable[[Array, Array], T],
    *,
    price: Array | float,
    least_steps: int,
    stall: float,
) -> tuple[Age, T]:
    """Make `build(hessian, lam)` the model, once the old one has cost as much as that will.

    Args:
        price: Of a new model, in steps.
        least_steps: What a lambda takes with a new model.
        stall: The `progress` from which the old model is of no use.
    """
    paid = (age.extra_steps > price) & ((at.steps == 0) | (at.steps > 2 * least_steps + 2))
    due = control.any_in_batch(paid | (at.progress >= stall) | (at.lam < 0.05 * age.built_at))

    def rebuild(carry: tuple[Age, T, Array]) -> tuple[Age, T, Array]:
        age, _, point = carry
        coef, lam = point[:-1], point[-1]
        own = age.own | ((age.built_at == lam) & (at.steps > least_steps))
        return Age(lam, jnp.int32(0), own), build(problem.hessian(coef, own), lam), -point

    # Were the point not part of the state, XLA would hoist the new model and build it every time.
    age, model, _ = control.once_if(due, rebuild, (age, model, jnp.append(at.coef, at.lam)))
    return age._replace(extra_steps=age.extra_steps + (at.steps >= least_steps)), model
