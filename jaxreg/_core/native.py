"""Have JAX 0.10 and 0.11 compile an inner loop on the CPU into a single kernel.

They otherwise dispatch each small operation on its own, which makes a solver's inner loop four to
six times slower. From 0.12 on, XLA does this by itself and `native` changes nothing.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, shards

F = TypeVar("F", bound=Callable[..., Any])


def native(function: F) -> F:
    """The kernel runs on one core and cannot call a library.

    So `function` must hold no matrix product, factorisation, sort, scatter or other `native`
    function, and must not sum floats.
    """
    if jax.__version_info__ >= (0, 12):
        return function

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if control.lockstep():
            return function(*args)
        program, shapes = jax.make_jaxpr(lambda: function(*args), return_shape=True)()
        if any(shards.count(x) > 1 for x in program.consts):  # XLA may add exchanges, library calls
            return function(*args)
        return jax.tree.unflatten(jax.tree.structure(shapes), _run_as_kernel(program))

    return cast(F, call)


def _run_as_kernel(program: Any) -> list[Array]:
    from jax.experimental.scheduling_groups import xla_metadata_call

    # These versions abort the process if the kernel ends up with an operand that it does not use.
    # So empty operands stay out, the barrier keeps constants from being folded in, and one entry
    # of each operand is returned, through a barrier that keeps it from being dropped.
    operands = [x for x in program.consts if x.size]
    # An operand that is also a result would be copied.
    unchanged = {id(var): x for var, x in zip(program.jaxpr.constvars, program.consts, strict=True)}
    outputs = program.jaxpr.outvars

    def kernel(*operands: Array) -> tuple[list[Array], list[Array]]:
        given = iter(operands)
        consts = [next(given) if x.size else jnp.zeros(x.shape, x.dtype) for x in program.consts]
        results = zip(outputs, jax.core.eval_jaxpr(program.jaxpr, consts), strict=True)
        return [x for var, x in results if id(var) not in unchanged], [
            x.ravel()[:1] for x in operands
        ]

    hinted = xla_metadata_call(kernel, xla_cpu_small_call="true", inlineable="false")
    results = hinted(*map(lax.optimization_barrier, operands))
    changed = iter(lax.optimization_barrier(results)[0])
    return [unchanged[id(var)] if id(var) in unchanged else next(changed) for var in outputs]
