"""Control flow that suits the device.

A CPU solves the problems of a batch one after another, so that each stays in cache and stops when
it is done. An accelerator advances all of them in lockstep. Solvers are written once, for one
problem, and get either behaviour from the functions here.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def lockstep() -> bool:
    """Whether batches advance together. This affects speed only, never results."""
    return jax.default_backend() != "cpu"


def per_problem(function: F) -> F:
    """On a CPU, make `vmap(function)` a loop. `function` must not close over batched values."""
    return function if lockstep() else cast(F, sequential_vmap(function))


@custom_vmap
def any_in_batch(flag: Array) -> Array:
    """`flag` itself, or under `vmap` whether it holds for any member."""
    return flag


@any_in_batch.def_vmap
def _(_size: int, _batched: Any, flags: Array) -> tuple[Array, bool]:
    return any_in_batch(flags.any()), False


def while_any(unfinished: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """A `while_loop` whose `step` must leave the results of a finished problem as they are.

    A batch then shares one predicate, which spares JAX a select over the whole state per step.
    """
    return lax.while_loop(lambda state: any_in_batch(unfinished(state)), step, state)


def once_if(condition: Array, update: Callable[[T], T], state: T) -> T:
    """Apply `update` if any member of a batch meets `condition`.

    This is a loop of at most one turn because `lax.cond` copies the buffers that it passes on.
    """
    return lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (~carry[0], update(carry[1])),
        (any_in_batch(condition), state),
    )[1]
