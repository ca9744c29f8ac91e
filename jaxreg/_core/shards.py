"""Work that is spread over devices, and arrays whose rows are.

XLA splits sums and products over such rows by itself. But to slice or gather them, as our loops
over chunks do, it would copy them to every device. Those loops ask here first.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

T = TypeVar("T")

ROWS = "jaxreg rows"  # an array's type shows its mesh, so this name marks all that stems from X


def count(x: Any, axis: int | None = None) -> int:
    """The number of devices that share the rows of the fit that `x` belongs to.

    Given the `axis` of those rows, it is 1 if they have no equal shares, as a slice of X may not.
    """
    if not isinstance(x, Array):
        return 1
    mesh = jax.typeof(x).sharding.mesh
    kinds = dict(zip(mesh.axis_names, mesh.axis_types or (), strict=True))
    if kinds.get(ROWS) != AxisType.Auto or (axis is not None and x.shape[axis] % mesh.shape[ROWS]):
        return 1
    return mesh.shape[ROWS]


def per_device(
    function: Callable[..., T], mesh: Any, in_axes: Sequence[int | None], out_axis: int | None = 0
) -> Callable[..., T]:
    """`shard_map` over a mesh's one axis. The axes are as in `vmap`: None is whole on all."""

    def spec(axis: int | None) -> PartitionSpec:
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, *mesh.axis_names)

    specs = tuple(map(spec, in_axes))
    return jax.shard_map(
        function, mesh=mesh, in_specs=specs, out_specs=spec(out_axis), check_vma=False
    )


def locally(
    function: Callable[..., T], *arrays: Array, axis: int = 0, out_axis: int | None = None
) -> T:
    """`function` of each device's own part of `arrays`, in which collectives go over `ROWS`.

    The results stay where they are, end to end along `out_axis`. Without it they must be equal.
    """
    mesh = jax.typeof(max(arrays, key=count)).sharding.mesh
    return per_device(function, mesh, [axis % x.ndim for x in arrays], out_axis)(*arrays)


def each(function: Callable[..., T], *arrays: Array, axis: int = 0) -> T:
    """`function` of each device's own part of `arrays`, with the results stacked."""
    return locally(lambda *parts: jax.lax.all_gather(function(*parts), ROWS), *arrays, axis=axis)


def whole(values: T, X: Any) -> T:
    """All of `values` on each device that has rows of X.

    XLA splits whatever meets those rows, and a split `cumsum` takes time quadratic in its length.
    """
    if count(X) == 1:
        return values
    everywhere = NamedSharding(jax.typeof(X).sharding.mesh, PartitionSpec())
    return jax.lax.with_sharding_constraint(values, everywhere)


def on_one_device(args: Any) -> bool:
    """Of concrete arrays."""
    return all(x.sharding.num_devices == 1 for x in jax.tree.leaves(args) if isinstance(x, Array))


def pick(values: Array, index: Array, axis: int = 0) -> Array:
    """One row of `values`, without an exchange of the others."""
    if count(values, axis) == 1:
        return jax.lax.dynamic_index_in_dim(
            values, index, axis, False, allow_negative_indices=False
        )
    owner, index = jnp.divmod(index, values.shape[axis] // count(values))
    return each(lambda own: pick(own, index, axis), values, axis=axis)[owner]


def adopt(args: T) -> T:
    """If a concrete matrix is split by rows on a mesh of the user's, move all to one of ours.

    Its rows stay where they are.
    """
    if jax.device_count() == 1:
        return args
    placed = [x for x in jax.tree.leaves(args) if isinstance(x, Array)]
    split = [x for x in placed if x.ndim == 2 and x.sharding.shard_shape(x.shape)[0] < len(x)]
    if not split or count(X := max(split, key=jnp.size)) > 1:
        return args
    places = X.sharding.devices_indices_map(X.shape)
    devices = sorted(places, key=lambda device: places[device][0].start)
    if len(X) % len(devices):
        return args
    mesh = Mesh(np.array(devices), (ROWS,))

    def move(x: Any) -> Any:
        spec = PartitionSpec(ROWS) if x is X else PartitionSpec()
        return jax.device_put(x, NamedSharding(mesh, spec)) if isinstance(x, Array) else x

    return jax.tree.map(move, args)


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
