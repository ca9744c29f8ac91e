"""Preconditioned conjugate gradients on several systems at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base import control
from jaxreg._base.numeric import once, ratio


class _State(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    energy: Array  # residual' inverse(residual), one step ago
    error: Array  # the squared residual
    steps: Array


def conjugate_gradients(
    times: Callable[[Array], Array], inverse: Callable[[Array], Array], target: Array, limit: Array
) -> tuple[Array, Array]:
    """Solve times(x) = target for each row, in at most `limit` steps, and say which converged."""

    def inner(a: Array, b: Array) -> Array:
        return once((a * b).sum(-1))

    start = inner(target, target)
    allowed = start * (1e-9 if target.dtype == jnp.float64 else 1e-5) ** 2

    def unfinished(state: _State) -> Array:
        return (state.error > allowed) & (state.steps < limit)

    def step(state: _State) -> _State:
        guess = inverse(state.residual)
        energy = inner(state.residual, guess)
        direction = once(guess + ratio(energy, state.energy)[:, None] * state.direction)
        change = times(direction)
        going = unfinished(state)[:, None]
        length = ratio(energy, inner(direction, change))[:, None]
        solution = jnp.where(going, state.solution + length * direction, state.solution)
        residual = jnp.where(going, state.residual - length * change, state.residual)
        return _State(
            solution, residual, direction, energy, inner(residual, residual), state.steps + 1
        )

    zeros = jnp.zeros_like(target)
    state = _State(zeros, target, zeros, jnp.zeros_like(start), start, jnp.int32(0))
    state = control.while_any(lambda state: unfinished(state).any(), step, state)
    return state.solution, state.error <= allowed
