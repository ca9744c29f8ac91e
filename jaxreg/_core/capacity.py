"""Check a plain call against an accelerator's free memory, before XLA fails to allocate it."""

import gc
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import jax
from jax import Array

from jaxreg._core import control, devices
from jaxreg._core.footprint import nbytes

R = TypeVar("R")

_PARTS = ("of arguments from the host", "of results", "to work in")


class _Plan(NamedTuple):
    """A program, and its bytes on one device."""

    jitted: Any
    results: int
    scratch: int


class WithinMemory(Generic[R]):
    """`jit(function)` for concrete arrays. A call that does not fit raises `MemoryError`."""

    def __init__(self, function: Callable[..., R]) -> None:
        self._function = function
        self._jitted: Any = jax.jit(function)
        self._plans: dict[Any, _Plan] = {}

    def clear_cache(self) -> None:
        self._jitted.clear_cache()
        self._plans.clear()

    def __call__(self, *args: Any) -> R:
        leaves, structure = jax.tree.flatten(args)
        places = devices.local(devices.holding(leaves))
        free = devices.free_bytes(*places)
        if free is None or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self._jitted(*args)
        types = tuple((jax.typeof(x), getattr(x, "sharding", None)) for x in leaves)
        signature = (structure, types, jax.enable_x64.value, places[0])
        to_send = sum(nbytes(jax.typeof(x)) for x in leaves if not isinstance(x, Array))

        plan = self._plans.get(signature)
        if plan is None and to_send <= free:  # compiling tries kernels out on the device
            plan = self._plans[signature] = _compile(self._jitted, args)
        if plan is None or to_send + plan.results + plan.scratch > free:
            plan = self._plans[signature] = self._squeezed(plan, args, to_send, places)
        return plan.jitted(*args)

    def _squeezed(self, plan: _Plan | None, args: Any, to_send: int, places: list[Any]) -> _Plan:
        """A plan that fits, once all that can be freed is, and in smaller chunks if need be."""
        gc.collect()
        jax.block_until_ready(jax.live_arrays(places[0].platform))  # queued work holds scratch
        free = devices.free_bytes(*places) or 0
        if to_send > free:
            raise _too_large(f"{_amount(to_send)} for its arguments alone", places[0], free)
        plan = plan or _compile(self._jitted, args)
        spare = free - to_send - plan.results
        if 0 < spare < plan.scratch:
            plan = _compile(jax.jit(control.within(spare // 2, self._function)), args)
        if spare < plan.scratch:
            parts = zip((to_send, plan.results, plan.scratch), _PARTS, strict=True)
            listed = ", ".join(f"{_amount(size)} {part}" for size, part in parts if size)
            total = _amount(to_send + plan.results + plan.scratch)
            raise _too_large(f"{total} ({listed})", places[0], free)
        return plan


def _compile(jitted: Any, args: Any) -> _Plan:
    """The call that follows finds this program in JAX's cache."""
    usage = jitted.lower(*args).compile().memory_analysis()
    if usage is None:
        return _Plan(jitted, 0, 0)
    return _Plan(jitted, usage.output_size_in_bytes, usage.temp_size_in_bytes)


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.3g} MB"


def _too_large(need: str, device: Any, free: int) -> MemoryError:
    return MemoryError(
        f"This call needs {need}, but {device} has {_amount(free)} free. For a batch, map_batch "
        "sends one chunk at a time. For a tall X, fit from moments(X, y), or spread it over "
        "devices with shard_rows. Data in float32 take half the memory."
    )
