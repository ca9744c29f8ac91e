"""The devices that a job is spread over, and the host memory that feeds them."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxreg._base.inputs import _ALIGNMENT


def as_mesh(devices: Sequence[Any] | Mesh | None, axis: str = "jaxreg batch") -> Mesh:
    """A mesh with one axis, whose sharding XLA is free to infer. None is every device."""
    if isinstance(devices, Mesh):
        devices = list(devices.devices.flat)
    chosen = jax.devices() if devices is None else devices
    if not (isinstance(chosen, Sequence) and chosen and isinstance(chosen[0], jax.Device)):
        raise TypeError(
            f"devices must be a mesh or a list such as jax.devices()[:2], not {devices!r}."
        )
    return Mesh(np.array(chosen), (axis,))


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Untouched memory that XLA's CPU runtime can use without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)
