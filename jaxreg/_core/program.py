"""Run a pure function in the best way for the call: plain, under `vmap`, or inside a trace."""

import functools
import gc
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.experimental.compilation_cache import compilation_cache
from jax.extend.core import find_top_trace

from jaxreg._core import control, implicit, shards
from jaxreg._core.capacity import WithinMemory
from jaxreg._core.host import cores
from jaxreg._core.inputs import any_traced, as_dtype, is_traced, untraced
from jaxreg._core.modes import under_default_modes
from jaxreg._core.numeric import entry, once
from jaxreg._core.status import Status

R = TypeVar("R")
T = TypeVar("T")

# These compile a sixth sooner and run no slower. JAX takes options for outermost programs only.
CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
# XLA spreads the products of a larger problem over the cores by itself.
_MOST_ENTRIES_PER_THREAD = 2**22

_probe = jax.jit(lambda: 0)
with jax.core.eval_context():
    _NO_TRACE = find_top_trace(())

# On a CPU each program takes about a thousand memory mappings. Linux allows 65,530 by default, and
# XLA crashes the process when it gets no more, which would be after some 70 different shapes.
MOST_MAPPINGS = 40_000
_MAPPINGS = Path("/proc/self/maps")
_evictable: list[Any] = []


def evictable(jitted: Any) -> Any:
    """Let `make_room` drop what `jitted` has compiled."""
    _evictable.append(jitted)
    return jitted


def mappings() -> int:
    return _MAPPINGS.read_bytes().count(b"\n") if _MAPPINGS.exists() else 0


def make_room() -> None:
    """If mappings run short, drop jaxreg's programs. They compile again when next called."""
    if mappings() > MOST_MAPPINGS:
        for jitted in _evictable:
            jitted.clear_cache()
        gc.collect()


def is_transformed() -> bool:
    """Whether any transformation is under way, even one that the arguments at hand escape."""
    return find_top_trace(()) is not _NO_TRACE


def is_plain_call(*args: Any) -> bool:
    """Whether the arguments are concrete, and no `jit` or loop is being traced around the call."""
    return not any_traced(args) and not any_traced(_probe())


def with_fallback(fit: Callable[[bool], Any], fast_first: bool) -> Any:
    """`fit(fallback)`. Code for rare cases is up to half of the compile time, so a plain call may
    first try the fast path without it.
    """
    if fast_first:
        result = fit(False)
        if not (np.asarray(result.status) == Status.NOT_CONVERGED).any():
            return result
    return fit(True)


class Program(Generic[R]):
    """A jitted `function` of pytrees.

    On a CPU, `vmap` over concrete arrays uses every core. On an accelerator, any `vmap` goes in
    chunks that fit its memory.
    """

    def __init__(
        self,
        function: Callable[..., R],
        *,
        differentiable: bool = False,
        share: Callable[..., Any] | None = None,
        at_once: Callable[..., R | None] | None = None,
        is_batch: bool = False,
    ) -> None:
        """
        Args:
            differentiable: Whether `function` has derivatives when `control.differentiating()`.
            share: Does the work that a batch has in common. It takes a flag for each leaf that is
                batched, then the arguments, and returns new flags and arguments, or None.
            at_once: Takes the same, and returns the results of the whole batch, or None.
            is_batch: Whether a first axis may count members, and so must not be taken for rows.
        """

        def noting_trace(*args: Any) -> R:
            self._compiled_lately = True
            return function(*args)

        for_values = control.for_values(noting_trace)

        def opaque(args: Any) -> Any:
            # XLA would take minutes to fold the data that a `jit` closes over, as constants.
            return jax.tree.map(once, args)

        def for_any_batch(*args: Any) -> R:
            return control.per_problem(for_values)(*opaque(args))

        def for_span(start: Array, args: Any, length: int, batched: tuple[bool, ...]) -> R:
            leaves, structure = jax.tree.flatten(args)

            def member(k: Array) -> R:
                own = [entry(x, k) if each else x for x, each in zip(leaves, batched, strict=True)]
                return self._nested(*jax.tree.unflatten(structure, own))  # traced already

            return lax.map(member, start + jnp.arange(length, dtype=jnp.int32))

        self._differentiable, self._compiled_lately = differentiable, False
        self._function, self._share, self._at_once = function, share, at_once
        self._is_batch = is_batch
        self._for_batches: dict[tuple[bool, ...], Program[R]] = {}
        self._nested = evictable(jax.jit(for_any_batch))
        self._on_accelerator = evictable(WithinMemory(for_any_batch))
        self._outermost = evictable(jax.jit(for_values, compiler_options=CPU_OPTIONS))
        self._span = evictable(
            jax.jit(for_span, static_argnums=(2, 3), compiler_options=CPU_OPTIONS)
        )
        self._for_derivatives = evictable(
            jax.jit(lambda *args: control.for_derivatives(noting_trace)(*opaque(args)))
        )
        batchable = custom_vmap(self._nested)
        batchable.def_vmap(self._batch)
        self._transformable = jax.custom_jvp(lambda *args: batchable(*args))
        self._transformable.defjvp(self._jvp, symbolic_zeros=True)

    def __call__(self, *args: Any) -> R:
        if self._compiled_lately:  # counting the mappings takes too long for every call
            self._compiled_lately = False
            make_room()
        if not is_plain_call(args):
            return self._transformable(*jax.tree.map(_staged, args))
        args = args if self._is_batch else shards.adopt(args)
        return self._outermost(*args) if control.on_cpu() else self._on_accelerator(*args)

    @under_default_modes
    def _jvp(self, primals: tuple[Any, ...], tangents: Any) -> tuple[R, R]:
        if not self._differentiable:
            # Forward mode would otherwise run through a solver's loops and give a wrong number.
            raise NotImplementedError(
                "This function has no derivatives. Wrap its inputs in jax.lax.stop_gradient."
            )
        return implicit.jvp(self._for_derivatives, primals, tangents)

    @under_default_modes
    def _batch(self, size: int, batched: list[Any], *args: Any) -> tuple[R, Any]:
        result = self._at_once(batched, *args) if self._at_once else None
        if result is None:
            shared = self._share(batched, *args) if self._share else None
            batched, args = shared or (batched, args)
            if control.on_cpu():
                result = self._one_by_one(size, batched, args, light=bool(shared))
            else:
                result = self._in_chunks(tuple(jax.tree.leaves(batched)))(*args)
        return result, jax.tree.map(lambda _: True, result)

    def _in_chunks(self, batched: tuple[bool, ...]) -> "Program[R]":
        """A batch is a program too, so a batch of batches is bounded by the same rule."""
        if batched not in self._for_batches:
            whole = functools.partial(control.in_chunks, self._function, batched)
            self._for_batches[batched] = Program(whole, is_batch=True)
        return self._for_batches[batched]

    def _one_by_one(self, size: int, batched: list[Any], args: tuple[Any, ...], light: bool) -> R:
        """A batch is `light` if its members make no large products of their own."""
        leaves, flags = jax.tree.leaves(args), tuple(jax.tree.leaves(batched))
        threads = 1
        # Programs that span devices could deadlock if two threads started them.
        if is_plain_call(args) and shards.on_one_device(args):
            entries = max(
                x.size // max(size, 1) if each else x.size
                for x, each in zip(leaves, flags, strict=True)
            )
            threads = min(cores(), size) if light or entries <= _MOST_ENTRIES_PER_THREAD else 1
        if threads > 1:
            length = -(-size // threads)
            args = jax.device_put(jax.tree.map(_aligned, args))
            starts = [jnp.int32(min(start, size - length)) for start in range(0, size, length)]
            compiled = self._span.lower(starts[0], args, length, flags).compile()
            parts = in_threads(lambda k: jax.block_until_ready(compiled(k, args)), starts, threads)
            return _join(parts, size)
        axes = jax.tree.map(lambda each: 0 if each else None, tuple(batched))
        return jax.vmap(self._nested, in_axes=axes)(*args)


def _staged(x: Any) -> Any:
    """Inside `jit`, JAX 0.12 fails on a NumPy batch that `vmap` hands to a `custom_jvp`."""
    is_batch = is_traced(x) and isinstance(untraced(x), np.ndarray)
    return once(x) if is_batch and not is_plain_call() else x


def _aligned(x: Any) -> Any:
    """`vmap` hides a NumPy batch from the argument checks, which would have aligned it."""
    return as_dtype(x, x.dtype) if isinstance(x, np.ndarray) else x


def in_threads(function: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """`map` on several threads. XLA runs a program's loops on one core, but runs programs at once.

    On an error or Ctrl-C, the calls under way are finished and the rest are dropped.
    """
    x64, device = jax.enable_x64.value, jax.default_device.value

    @under_default_modes
    def call(item: T) -> R:
        # A caller's scopes do not reach other threads.
        with jax.enable_x64(x64), jax.default_device(device):
            return function(item)

    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(call, items))
    finally:
        pool.shutdown(cancel_futures=True)


@functools.partial(jax.jit, static_argnums=1)
def _join(parts: list[R], size: int) -> R:
    """Concatenate spans of equal length, the last of which may overlap the one before."""

    def join(*spans: Array) -> Array:
        overlap = sum(map(len, spans)) - size
        return jnp.concatenate([*spans[:-1], spans[-1][overlap:]])

    return jax.tree.map(join, *parts)


def enable_compilation_cache(directory: str | os.PathLike[str] | None = None) -> Path:
    """Turn on JAX's persistent cache for this process, and return its folder.

    Args:
        directory: By default the folder that JAX is set to already, or else `jaxreg` in the user's
            cache folder. What is in it gets run, so nobody else may be able to write there.
    """
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    chosen = directory or jax.config.values["jax_compilation_cache_dir"] or Path(home, "jaxreg")
    folder = Path(chosen).expanduser().absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    # JAX skips programs that compile in under a second, and most of ours do.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
    compilation_cache.reset_cache()
    return folder
