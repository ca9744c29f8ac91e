"""Damped Newton's method for a convex loss.

Only slopes of the loss are compared, never its values, whose differences are lost to rounding long
before the estimates settle. The caller says how the Hessian is renewed, and when to stop.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.pytree import select
from jaxreg._core.status import Status
from jaxreg._core.sums import summed

RUNNING = -1  # beside the `Status` codes


class State(NamedTuple):
    point: Array
    direction: Array  # the next step
    decrement: Array  # how fast the loss falls along it
    length: Array  # the share of it to try
    status: Array
    steps: Array
    memory: Any  # the caller's own, such as a factor of the Hessian

    @staticmethod
    def at(
        point: Array, memory: Any = None, status: Array | int = RUNNING, steps: Array | int = 0
    ) -> "State":
        """A start, from which the first step goes nowhere."""
        zero, counters = jnp.zeros((), point.dtype), (jnp.int32(status), jnp.int32(steps))
        return State(point, jnp.zeros_like(point), zero + jnp.inf, zero, *counters, memory)

    @property
    def trial(self) -> Array:
        return self.point + self.length * self.direction


def _hardly_turned(now: State, slope: Array) -> Array:
    """By convexity, a step is good unless the slope has turned by much."""
    return slope <= 0.5 * now.decrement


def minimise(
    score: Callable[[State], Array],
    advance: Callable[[State, Array, Array], State],
    start: State,
    most_steps: int,
    *,
    accepts: Callable[[State, Array], Array] = _hardly_turned,
    shorten: Callable[[Array], Array] = lambda length: length / 4,
    line_search: bool = False,
) -> State:
    """Step until `advance` sets a status, or else end with `NOT_CONVERGED`.

    Args:
        score: Minus the gradient at an iterate's `trial`.
        advance: From an iterate, that score and whether the trial is accepted, the iterate at the
            trial. If it is not accepted, only `memory` is kept, which must be as it was.
        accepts: Whether to accept a trial, from the slope of the loss there along the direction.
        shorten: The length to try after one that is refused.
        line_search: Whether to shorten in a loop of its own, which suits a costly `advance`.
            Otherwise a refusal counts as a step, and holds up no other member of a batch.
    """

    def attempt(now: State) -> tuple[Array, Array, Array]:
        found = score(now)
        accepted = accepts(now, -summed((found * now.direction).ravel(), 0))
        return jnp.where(accepted, now.length, shorten(now.length)), found, accepted

    def search_and_step(now: State) -> State:
        length, found, accepted = lax.while_loop(
            lambda state: ~state[2],
            lambda state: attempt(now._replace(length=state[0])),
            (now.length, jnp.zeros_like(now.point), jnp.bool_(False)),
        )
        return advance(now._replace(length=length), found, accepted)._replace(steps=now.steps + 1)

    def try_a_step(now: State) -> State:
        length, found, accepted = attempt(now)
        accepted &= now.status == RUNNING
        moved = advance(now, found, accepted)
        refused = now._replace(length=length, memory=None)
        after = select(accepted, moved._replace(memory=None), refused)
        return after._replace(steps=now.steps + 1, memory=moved.memory)

    def unfinished(now: State) -> Array:
        return (now.status == RUNNING) & (now.steps < most_steps)

    if line_search:
        end = lax.while_loop(unfinished, search_and_step, start)
    else:
        end = control.while_any(unfinished, try_a_step, start)
    return end._replace(
        status=jnp.where(end.status == RUNNING, jnp.int32(Status.NOT_CONVERGED), end.status)
    )
