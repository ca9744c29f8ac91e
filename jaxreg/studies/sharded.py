"""`shard_batch`: `vmap`, with each device solving its own share of the problems."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreg._core import control
from jaxreg._core.entry import entry_point
from jaxreg._core.inputs import as_dtype
from jaxreg._core.program import CPU_OPTIONS, evictable, is_plain_call
from jaxreg.streaming.devices import as_mesh
from jaxreg.studies.arguments import InAxes, Layout, sort_arguments
from jaxreg.studies.member import canonical_dtype

R = TypeVar("R")


def shard_batch(
    function: Callable[..., R],
    in_axes: InAxes = 0,
    *,
    devices: Sequence[Any] | Mesh | None = None,
) -> Callable[..., R]:
    """`jax.jit(jax.vmap(function, in_axes))`, split over devices that exchange nothing.

    The results stay on the devices that made them. Unlike a sharded `vmap`, no device waits for
    another's solver. The batch may have any size, and the function may be differentiated. With x64
    off, a plain call on float64 data gives NumPy arrays.

    Args:
        function: Any function that JAX can trace.
        in_axes: As in `map_batch`.
        devices: By default those that the batch is spread over already, or else all of them.
    """

    @entry_point
    def sharded(*args: Any) -> R:
        layout, shared, own, _ = sort_arguments(args, in_axes)
        placed = (getattr(x, "sharding", None) for x in own if not isinstance(x, jax.core.Tracer))
        meshes: list[Any] = [
            s.mesh for s in placed if isinstance(s, NamedSharding) and s.num_devices > 1
        ]
        mesh = as_mesh(meshes[0] if devices is None and meshes else devices)
        split = PartitionSpec(*mesh.axis_names) if len(own[0]) % mesh.size == 0 else PartitionSpec()
        shared = [_placed(x, NamedSharding(mesh, PartitionSpec())) for x in shared]
        own = [_placed(x, NamedSharding(mesh, split)) for x in own]
        run = _OUTERMOST if control.on_cpu() and is_plain_call(shared, own) else _NESTED
        return run(function, layout, mesh, shared, own)

    return functools.wraps(function)(sharded)


def _placed(x: Any, sharding: NamedSharding) -> Any:
    """Host arrays are left to `jit`, which sends each device its share alone."""
    if isinstance(x, np.ndarray):
        return as_dtype(x, canonical_dtype(x))
    return jax.device_put(x, sharding) if isinstance(x, Array) else x


def _run(function: Callable[..., R], layout: Layout, mesh: Mesh, shared: Any, own: Any) -> R:
    size, split = len(own[0]), PartitionSpec(*mesh.axis_names)
    if spare := -size % mesh.size:
        own = [jnp.concatenate([x, jnp.broadcast_to(x[-1], (spare, *x.shape[1:]))]) for x in own]
    share = jax.vmap(functools.partial(layout.call, function), (None, 0))
    results = jax.shard_map(
        share, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
    )(shared, own)
    return jax.tree.map(lambda x: x[:size], results)


_NESTED = evictable(jax.jit(_run, static_argnums=(0, 1, 2)))
_OUTERMOST = evictable(jax.jit(_run, static_argnums=(0, 1, 2), compiler_options=CPU_OPTIONS))
