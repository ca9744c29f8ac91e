"""Control flow that suits the device.

A CPU solves the problems of a batch one after another, so that each stays in cache and stops when
it is done. An accelerator advances all of them in lockstep. Solvers are written once, for one
problem, and get either behaviour from the functions here.
"""

import contextvars
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.extend.core import Jaxpr

from jaxreg._core import chunks, devices, footprint
from jaxreg._core.inputs import is_symbolic
from jaxreg._core.modes import under_default_modes

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_MOST_BYTES = 6 * 2**30  # work on this much fills any accelerator

_together = contextvars.ContextVar("together", default=False)
_differentiating = contextvars.ContextVar("differentiating", default=False)
_lanes = contextvars.ContextVar("lanes", default=1)
_most_bytes = contextvars.ContextVar("most_bytes", default=_MOST_BYTES)


def on_cpu() -> bool:
    """Whether the default device is a CPU, which entry points see to for data that lie on one.

    This affects speed, and results only within their tolerance or where an optimum is not unique.
    """
    return devices.platform() == "cpu"


def lockstep() -> bool:
    """Whether the code being traced is for a batch that advances together, or may be."""
    return _together.get() or differentiating() or not on_cpu()


def differentiating() -> bool:
    """Whether the code being traced will be differentiated, and so must have no open loops."""
    return _differentiating.get()


def lanes() -> int:
    """How many problems advance together with the one being traced, as far as is known."""
    return _lanes.get()


def room() -> int:
    """The entries that one problem may hold in a temporary array on an accelerator."""
    return max(2**26 // lanes(), 2**20)


def budget() -> int:
    """The bytes that the problems which advance together may work in, all told."""
    free = devices.free_bytes(devices.current())
    return _most_bytes.get() if free is None else min(free // 2, _most_bytes.get())


def _traced_with(flag: contextvars.ContextVar[T], value: T, function: F) -> F:
    def call(*args: Any) -> Any:
        token = flag.set(value)
        try:
            return function(*args)
        finally:
            flag.reset(token)

    return cast(F, call)


def for_derivatives(function: F) -> F:
    return _traced_with(_differentiating, True, function)


def for_values(function: F) -> F:
    return _traced_with(_differentiating, False, function)


def within(most_bytes: int, function: F) -> F:
    """`function` with a `budget()` of at most so many bytes."""
    return _traced_with(_most_bytes, min(most_bytes, _most_bytes.get()), function)


def constant(function: Callable[[], T]) -> T:
    """`function()` in its quickest form, which has no derivatives."""
    if not differentiating():
        return function()
    alone = for_values(_traced_with(_together, False, function))
    return _with_explicit_inputs(alone, lambda run, given: bounded(run)(lax.stop_gradient(given)))


def rarely(function: Callable[[], T]) -> T:
    """`function()`, for a branch that few batches take, but whose memory all would reserve.

    On an accelerator it goes in small chunks of its own, so that the rest can go in large ones.
    """
    if on_cpu() or differentiating():
        return function()
    return _with_explicit_inputs(
        function, lambda run, given: footprint.uncounted(bounded(run, budget() // 16))(given)
    )


def _with_explicit_inputs(function: Callable[[], T], call: Callable[[Any, list[Any]], Any]) -> T:
    """`call` gets `function` as one of the values that it closes over, and those values."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    # JAX keeps what it is given to run, so it gets a copy that holds no traced constants.
    own = program.jaxpr
    jaxpr = Jaxpr(own.constvars, own.invars, own.outvars, own.eqns, own.effects, own.debug_info)
    results = call(lambda consts: jax.core.eval_jaxpr(jaxpr, consts), program.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def recomputed(function: F) -> F:
    """Have reverse mode run `function` again, rather than keep what it works out on the way."""
    return cast(F, jax.checkpoint(function, prevent_cse=False)) if differentiating() else function


def in_lockstep(function: F, axis_name: str | None = None) -> F:
    """`vmap(function)`, advancing together on any device."""

    def call(*stacks: Any) -> Any:
        member = _traced_with(_lanes, lanes() * len(jax.tree.leaves(stacks)[0]), function)
        return jax.vmap(_traced_with(_together, True, member), axis_name=axis_name)(*stacks)

    return cast(F, call)


def per_problem(function: F) -> F:
    """On a CPU, make `vmap(function)` a loop. `function` must not close over batched values."""
    if not on_cpu():
        return function
    return cast(F, sequential_vmap(_traced_with(_together, False, function)))


def in_chunks(function: Callable[..., T], batched: Sequence[bool], *args: Any) -> T:
    """`vmap(function)(*args)` over the leaves that are `batched`, in chunks within `budget()`."""
    size = next(itertools.compress(jax.tree.leaves(args), batched)).shape[0]
    member = _traced_with(_lanes, lanes() * (1 if is_symbolic(size) else max(size, 1)), function)
    return chunks.map_within(budget(), member, batched, args)


def most_together(function: Callable[..., Any], wanted: int, *args: Any) -> int:
    """How many calls like `function(*args)` fit the `budget()`, when `wanted` advance together."""
    jaxpr = jax.make_jaxpr(_traced_with(_lanes, lanes() * wanted, function))(*args).jaxpr
    return chunks.most_within(budget(), jaxpr, jaxpr.invars)


def bounded(function: F, most_bytes: int = _MOST_BYTES) -> F:
    """Keep the memory of `vmap(function)` from growing with the batch, however deeply nested.

    `function` must not close over batched values.
    """
    if on_cpu():
        return per_problem(function)
    batchable = custom_vmap(function)

    @batchable.def_vmap
    @under_default_modes
    def _(_size: int, batched: list[Any], *args: Any) -> tuple[Any, Any]:
        whole = functools.partial(in_chunks, function, jax.tree.leaves(batched))
        result = bounded(within(most_bytes, whole), most_bytes)(*args)
        return result, jax.tree.map(lambda _: True, result)

    return cast(F, batchable)


def each(function: Callable[[Array], T], stack: Array, entries: int = 1) -> T:
    """`vmap(function)(stack)` in bounded memory, when one call works on `entries` numbers."""
    most = 1 if is_symbolic(entries) else max((2**20 if on_cpu() else room()) // entries, 1)
    function = recomputed(_traced_with(_together, True, function))
    if len(stack) <= most:
        return jax.vmap(function)(stack)
    # Batches of equal size compile once.
    n_batches = -(-len(stack) // most)
    size = -(-len(stack) // n_batches)
    padded = jnp.take(stack, jnp.arange(n_batches * size), axis=0, mode="clip")
    results = lax.map(function, padded, batch_size=size)
    return jax.tree.map(lambda values: values[: len(stack)], results)


@custom_vmap
def any_in_batch(flag: Array) -> Array:
    """`flag` itself, or under `vmap` whether it holds for any member."""
    return flag


@any_in_batch.def_vmap
def _(_size: int, _batched: Any, flags: Array) -> tuple[Array, bool]:
    return any_in_batch(flags.any(0)), False


def while_any(unfinished: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """A `while_loop` whose `step` must leave the results of a finished problem as they are.

    A batch then shares one predicate, which spares JAX a select over the whole state per step.
    """
    return lax.while_loop(lambda state: any_in_batch(unfinished(state)), step, state)


def once_if(condition: Array, update: Callable[[T], T], state: T) -> T:
    """Apply `update` if any member of a batch meets `condition`.

    This is a loop of at most one turn because `lax.cond` copies the buffers that it passes on.
    """
    if differentiating():
        return lax.cond(any_in_batch(condition), recomputed(update), lambda state: state, state)
    return lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (~carry[0], update(carry[1])),
        (any_in_batch(condition), state),
    )[1]
