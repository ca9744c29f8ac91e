"""jaxreg's own code runs under JAX's default rules, whichever checks the caller has turned on."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax

F = TypeVar("F", bound=Callable[..., Any])

# Shapes and dtypes are checked on entry, and a plain call reads its status back on purpose.
_DEFAULTS: list[tuple[Any, str]] = [
    (jax.numpy_rank_promotion, "allow"),
    (jax.numpy_dtype_promotion, "standard"),
    (jax.transfer_guard_host_to_device, "allow"),
    (jax.transfer_guard_device_to_device, "allow"),
    (jax.transfer_guard_device_to_host, "allow"),
]


def under_default_modes(function: F) -> F:
    """For whatever JAX or the user calls directly: entry points, derivative and batching rules."""

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        changed = [(mode, value) for mode, value in _DEFAULTS if mode.value not in (value, None)]
        if not changed:
            return function(*args, **options)
        with contextlib.ExitStack() as stack:
            for mode, value in changed:
                stack.enter_context(mode(value))
            return function(*args, **options)

    return cast(F, call)
