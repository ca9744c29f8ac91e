"""The devices that a job is spread over."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh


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
