"""Reductions that fuse with what feeds them. All but a sum of floats may stand inside `native`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control
from jaxreg._core.inputs import is_symbolic
from jaxreg._core.native import native
from jaxreg._core.numeric import bits, entry, matmul, once

_LONGEST_RUN = 1024  # a running sum of more terms loses digits in float32


def _reduce(x: Array, combine: Callable[[Array, Array], Array], initial: float, axis: int) -> Array:
    start, axes = jnp.asarray(initial, x.dtype), (axis % x.ndim,)
    if not control.on_cpu():
        return lax.reduce(x, start, combine, axes)

    # On a CPU, XLA hands a plain reduction to a library or splits it into three kernels. It leaves
    # alone one that has two results, as long as both are used.
    def step(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        return combine(a[0], b[0]), a[1] | b[1]

    # The barrier keeps XLA from evaluating a large reduction of constants, slowly, as it compiles.
    no = once(jnp.bool_(False)) if is_symbolic(x.size) or x.size > 4096 else False
    result, never = lax.reduce((x, jnp.zeros_like(x, bool)), (start, no), step, axes)
    return jnp.where(never, start, result)


def _total(x: Array, axis: int) -> Array:
    if x.dtype == jnp.float32 and (is_symbolic(x.shape[axis]) or x.shape[axis] > _LONGEST_RUN):
        return x.sum(axis)
    return _reduce(x.astype(jnp.int32) if x.dtype == bool else x, lax.add, 0, axis)


differentiable_total = jax.custom_jvp(_total, nondiff_argnums=(1,))
differentiable_total.defjvp(
    lambda axis, primals, tangents: (differentiable_total(*primals, axis), tangents[0].sum(axis))
)


def total(x: Array, axis: int = -1) -> Array:
    """The sum along `axis`; for booleans, the count."""
    # A derivative rule takes time to trace, so it is left out where there is no use for it.
    return (differentiable_total if control.differentiating() else _total)(x, axis)


def max_abs(x: Array, axis: int = -1) -> Array:
    """The largest absolute value along `axis`; NaN if there is one."""
    # CPUs vectorise a maximum of integers, but not one of floats, which must look out for NaN.
    return lax.bitcast_convert_type(_reduce(bits(x), lax.max, 0, axis), x.dtype)


def argmax_abs(x: Array) -> Array:
    """The first index of the largest absolute value, ignoring its last log2(len(x)) bits."""
    if is_symbolic(x.size):
        return jnp.argmax(jnp.abs(x)).astype(jnp.int32)
    mask = (1 << len(x).bit_length()) - 1
    pattern = bits(x)
    tagged = (pattern | mask) - jnp.arange(len(x), dtype=pattern.dtype)
    return (mask - (_reduce(tagged, lax.max, 0, 0) & mask)).astype(jnp.int32)


def first(flags: Array) -> Array:
    """The index of the first true flag, or their number if there is none."""
    n = flags.shape[-1]
    return _reduce(jnp.where(flags, jnp.arange(n, dtype=jnp.int32), n), lax.min, n, -1)


@native
def combine_rows(weights: Array, rows: Array) -> Array:
    """`weights @ rows`. A CPU reads only the rows whose weight is not 0."""
    if control.lockstep() or is_symbolic(rows.size):
        return matmul(weights, rows.reshape(rows.shape[0], -1)).reshape(rows.shape[1:])

    def skip_zeros(k: Array) -> Array:
        return lax.while_loop(
            lambda k: (k < len(rows)) & (entry(weights, k) == 0), lambda k: k + 1, k
        )

    def add(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        k, result = carry
        return skip_zeros(k + 1), result + entry(weights, k) * entry(rows, k)

    start = (skip_zeros(jnp.int32(0)), jnp.zeros(rows.shape[1:], rows.dtype))
    return lax.while_loop(lambda carry: carry[0] < len(rows), add, start)[1]
