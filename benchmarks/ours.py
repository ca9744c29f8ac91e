"""Calling jaxreg as a benchmark's contestant."""

from collections.abc import Callable

import numpy as np

from benchmarks.workload import Arrays, Call


def jaxreg_call(
    make: Callable, arrays: list[np.ndarray], fitted: Callable[[object], Arrays], fits: int = 1
) -> Call:
    """Time `make(jax, jaxreg)(*arrays)` in float64: from NumPy on a CPU, else from the device."""
    import jax

    import jaxreg

    jax.config.update("jax_enable_x64", True)
    if jax.default_backend() != "cpu":
        arrays = jax.block_until_ready(jax.device_put(arrays))
    function = make(jax, jaxreg)
    return Call(lambda: jax.block_until_ready(function(*arrays)), fitted, fits, _failures)


def _failures(result: object) -> int:
    status = result.get("status", 0) if isinstance(result, dict) else getattr(result, "status", 0)
    return int(np.count_nonzero(np.asarray(status)))
