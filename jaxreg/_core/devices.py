"""The device that a call runs on, and the memory that it has left."""

from typing import Any

import jax


def current() -> Any:
    """JAX's default device."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def free_bytes(device: Any) -> int | None:
    """None if the device does not say, as a CPU does not."""
    stats = device.memory_stats() or {}
    return stats["bytes_limit"] - stats["bytes_in_use"] if "bytes_limit" in stats else None
