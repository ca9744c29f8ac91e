"""`shard_rows`: put each device in charge of some rows."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.precision import needs_float64
from jaxreg._core.program import is_plain_call
from jaxreg._core.shards import ROWS, as_mesh


def shard_rows(
    X: ArrayLike,
    y: ArrayLike,
    *,
    devices: Sequence[Any] | Mesh | None = None,
    **per_row: ArrayLike | None,
) -> dict[str, Any]:
    """Arguments for a fit, with the rows of X spread over devices: `lasso_cv(**shard_rows(X, y))`.

    Each device then works on its own rows, and exchanges only sums over them. To make the shares
    equal, rows of weight 0 are added at the end of each process's rows.

    Args:
        X: (n, p). Under `jax.distributed`, each process passes its own rows, and all must call.
        y: The response, as the family takes it.
        devices: By default all of them.
        **per_row: Other arguments with an entry for each row, such as `weights`, `offset` and
            `folds`. Like y, they are small, and every process gets them whole.

    Returns:
        A dict of "X", "y", the others, and "weights" if rows were added.
    """
    if not is_plain_call(X, y, per_row):
        raise TypeError("shard_rows moves data, so call it outside jit, vmap and grad.")
    # X stays a JAX array in float64, which a fit then takes as its precision.
    with jax.enable_x64(jax.enable_x64.value or needs_float64(X, y)):
        return _shard(X, y, as_mesh(devices, ROWS), per_row)


def _shard(X: ArrayLike, y: ArrayLike, mesh: Mesh, per_row: dict[str, Any]) -> dict[str, Any]:
    design = np.asarray(inputs.numbers("X", X))
    inputs.matrix("X", design)
    (n, p), n_local = design.shape, len(mesh.local_devices)
    small = {name: np.asarray(x) for name, x in ({"y": y} | per_row).items() if x is not None}
    small["y"] = inputs.numbers("y", y)
    for name, values in small.items():
        if values.shape[:1] != (n,):
            raise ValueError(f"{name} must have the {n:,} rows of X, not shape {values.shape}.")
    dtype = inputs.float_dtype(design, small["y"])

    shapes = np.array([[n, p, n_local, dtype.itemsize]])
    if mesh.is_multi_process:
        shapes = multihost_utils.process_allgather(shapes, tiled=True)
        owners = [device.process_index for device in mesh.devices.flat]
        if np.ptp(shapes[:, 1:], axis=0).any() or owners != sorted(owners):
            raise ValueError(
                "Every process needs the same number of columns, precision and number of devices, "
                f"listed by process. Rows, columns, devices and bytes are {shapes.tolist()}."
            )
    share = int(-(-shapes[:, 0].max() // n_local))
    if (shapes[:, 0] != share * n_local).any():
        small["weights"] = inputs.numbers("weights", small.get("weights", np.ones(n, dtype)))
    # Padding repeats the last row, so that it holds nothing that a family would refuse.
    rows = np.minimum(np.arange(share * n_local), n - 1)
    small = {name: np.asarray(values)[rows] for name, values in small.items()}
    if "weights" in small:
        small["weights"][n:] = 0
    if mesh.is_multi_process:
        for name, values in small.items():
            inputs.numbers(f"With several processes, {name}", values)
        small = multihost_utils.process_allgather(small, tiled=True)

    def part(k: int, device: Any) -> Array:
        whole = (k + 1) * share <= n
        own = design[k * share : (k + 1) * share] if whole else design[rows.reshape(-1, share)[k]]
        return jax.device_put(inputs.as_dtype(own, dtype), device)

    parts = [part(k, device) for k, device in enumerate(mesh.local_devices)]
    sharding = NamedSharding(mesh, PartitionSpec(ROWS))
    return {
        "X": jax.make_array_from_single_device_arrays((share * mesh.size, p), sharding, parts)
    } | small
