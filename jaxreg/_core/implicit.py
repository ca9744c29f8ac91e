"""Derivatives for values that were computed without them, to any order and in either mode."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxreg._core import control
from jaxreg._core.modes import under_default_modes

T = TypeVar("T")


def jvp(function: Callable[..., T], primals: tuple[Any, ...], tangents: Any) -> tuple[T, T]:
    """`jax.jvp` that does no work for the leaves whose tangent is a `SymbolicZero`."""
    leaves, structure = jax.tree.flatten(primals)
    slopes = jax.tree.leaves(tangents)
    moving = {k: slope for k, slope in enumerate(slopes) if not isinstance(slope, SymbolicZero)}

    def of_moving(values: dict[int, Array]) -> T:
        given = [values.get(k, x) for k, x in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, given))

    return jax.jvp(of_moving, ({k: leaves[k] for k in moving},), (moving,))


def _lean(function: Callable[..., T]) -> Callable[..., T]:
    """Reverse mode keeps only the arguments, so a derivative that nobody uses costs nothing."""
    return jax.checkpoint(control.for_derivatives(function), prevent_cse=False)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def at_optimum(
    slope: Callable[[Array, Any], Array],
    solve: Callable[[Array, Any, Array], Array],
    optimum: Array,
    parameters: Any,
) -> Array:
    """`optimum`, moving with `parameters` so that `slope(optimum, parameters)` stays 0.

    Args:
        slope: Minus the gradient of what was minimised.
        solve: Takes the same arguments and a vector, and applies the inverse Hessian to it. It is
            never differentiated. Neither function may close over a traced value.
    """
    return optimum


@functools.partial(at_optimum.defjvp, symbolic_zeros=True)
@under_default_modes
def _(slope: Any, solve: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The rule's own derivative must see the optimum move.
    optimum, parameters = at_optimum(slope, solve, *primals), primals[1]
    _, push = jvp(_lean(lambda given: slope(optimum, given)), (parameters,), tangents[1:])

    @control.for_derivatives
    def hessian_times(move: Array) -> Array:
        return -jax.jvp(lambda point: slope(point, parameters), (optimum,), (move,))[1]

    @control.for_derivatives
    def inverse(_: Any, vector: Array) -> Array:
        return solve(optimum, parameters, vector)

    return optimum, lax.custom_linear_solve(hessian_times, push, inverse, symmetric=True)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def moving_as(formula: Callable[..., Any], value: Any, *args: Any) -> Any:
    """`value`, with the derivatives of `formula(*args)`: a plainer but slower way to the same."""
    return value


@functools.partial(moving_as.defjvp, symbolic_zeros=True)
@under_default_modes
def _(formula: Any, primals: Any, tangents: Any) -> tuple[Any, Any]:
    return moving_as(formula, *primals), jvp(_lean(formula), primals[1:], tangents[1:])[1]
