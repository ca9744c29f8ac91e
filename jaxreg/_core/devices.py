"""The device that a call runs on, and the memory that it has left."""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.backend import backends

from jaxreg._core.inputs import untraced

_is_only_device: bool | None = None  # if so, no call need look at its data


def current() -> Any:
    """JAX's default device."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def platform() -> str:
    """That of the default device."""
    chosen: Any = jax.default_device.value
    return jax.default_backend() if chosen is None else getattr(chosen, "platform", chosen)


def holding(data: Any) -> list[Any]:
    """The devices that the JAX arrays in `data` lie on, or else the default one.

    As in JAX, arrays that were never committed to a device yield to those that were, and to a
    default that the caller has set.
    """
    arrays: list[Any] = [x for x in map(untraced, jax.tree.leaves(data)) if isinstance(x, Array)]
    if committed := [x for x in arrays if x.committed]:
        found = set().union(*(x.sharding.device_set for x in committed))
        if len(found) > 1:  # one program cannot span platforms
            kind = next(iter(max(committed, key=_size).sharding.device_set)).platform
            return sorted((each for each in found if each.platform == kind), key=lambda d: d.id)
        return list(found)
    if arrays and jax.default_device.value is None:
        return list(max(arrays, key=_size).sharding.device_set)
    return [current()]


def lie_elsewhere(data: Any) -> bool:
    """Whether `data` are off the default device. Without a JAX array, no backend is started."""
    global _is_only_device
    if _is_only_device or not any(isinstance(x, Array) for x in jax.tree.leaves(data)):
        return False
    if _is_only_device is None:
        _is_only_device = sum(backend.device_count() for backend in backends().values()) == 1
    return current() not in holding(data)


def _size(x: Array) -> int:
    return x.size


def local(devices: Sequence[Any]) -> list[Any]:
    """Those that belong to this process."""
    return [device for device in devices if device.process_index == device.client.process_index()]


def default_among(devices: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
    """A context in which the default device is one of `devices`, and so decides the code."""
    own = local(devices)
    return jax.default_device(own[0]) if own and current() not in own else contextlib.nullcontext()


def free_bytes(*devices: Any) -> int | None:
    """The least that any of `devices` has free. None if they do not say, as CPUs do not."""
    stats = [device.memory_stats() or {} for device in devices]
    free = [each["bytes_limit"] - each["bytes_in_use"] for each in stats if "bytes_limit" in each]
    return min(free, default=None)
