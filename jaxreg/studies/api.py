"""`map_batch`, `simulate` and `shard_batch`."""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreg._core import chunks, control, inputs
from jaxreg._core.devices import current, default_among, holding
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.entry import entry_point
from jaxreg._core.footprint import nbytes
from jaxreg._core.host import host_bytes
from jaxreg._core.inputs import aligned_empty, as_dtype
from jaxreg._core.program import CPU_OPTIONS, evictable, is_plain_call
from jaxreg._core.shards import as_mesh, per_device
from jaxreg._core.status import Status, warn
from jaxreg.studies.checkpoint import Checkpoint
from jaxreg.studies.engine import Engine, default_budget
from jaxreg.studies.member import (
    Arguments,
    InAxes,
    Layout,
    Member,
    bits,
    canonical_dtype,
    sort_arguments,
    trace,
)

R = TypeVar("R")

_QUIET_SECONDS = 1  # a shorter study shows no bar


def map_batch(
    function: Callable[..., R],
    *args: Any,
    in_axes: InAxes = 0,
    chunk_size: int | None = None,
    memory: float | None = None,
    devices: Sequence[Any] | Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> R:
    """`jax.vmap(function, in_axes)(*args)`, in chunks that fit memory, on every core.

    Args:
        function: Any function that JAX can trace. Return only what you need: all of it is kept.
        args: Arrays, or pytrees of them. A NumPy memory map is read one chunk at a time.
        in_axes: The axis of the members; or one for each argument, with None where it is shared.
        chunk_size: Members per chunk. By default it follows from `memory`.
        memory: Bytes of working memory for each device, beside the arguments and the results. By
            default, half of what an accelerator has free, or a quarter of the host's.
        devices: By default those that the data lie on, and the default device for host data. With
            several processes it is all of them, and each process must make the same call.
        checkpoint: A folder that keeps each finished chunk. The same call then resumes, and one
            with more members extends the study. A different study is refused.
        progress: Whether to show a bar once the study has run for a second.

    Returns:
        The results, stacked. A member that fails has its own `status`, and one warning counts them.
        Under `jit`, `vmap` or `grad` this is a plain loop over chunks, without a bar or warning.
    """
    chunk_size = None if chunk_size is None else inputs.count("chunk_size", chunk_size)
    if memory is not None and not (isinstance(memory, int | float) and 0 < memory < np.inf):
        raise ValueError(f"memory must be a positive number of bytes, such as 2e9, not {memory!r}.")
    budget = None if memory is None else max(int(memory), 1)
    arguments = sort_arguments(args, in_axes)
    member, shared, batch = trace(function, arguments)
    if not is_plain_call(shared, batch):
        if checkpoint is not None:
            raise TypeError(
                "checkpoint writes files, which cannot be done under jit, vmap or grad."
            )
        budget = budget or default_budget([current()])
        fitting = chunks.most_within(budget // 2, member.jaxpr, member.jaxpr.invars[-len(batch) :])
        return member.result(_traced_loop(member, shared, arguments, chunk_size or fitting))

    if devices is None and jax.process_count() == 1:
        devices = holding((shared, batch))
    mesh, first_device = as_mesh(devices), current()
    with default_among(mesh.local_devices):
        if current() != first_device:  # it was traced for another device
            member, shared, batch = trace(function, arguments)
        return _study(member, shared, batch, mesh, chunk_size, budget, checkpoint, progress)


def _study(
    member: Member,
    shared: list[Any],
    batch: list[Any],
    mesh: Mesh,
    chunk_size: int | None,
    budget: int | None,
    checkpoint: str | os.PathLike[str] | None,
    progress: bool,
) -> Any:
    size = len(batch[0])
    results, done = _room_for(member, size), np.zeros(size, bool)
    store = None
    if checkpoint is not None:
        store = Checkpoint(checkpoint, member.fingerprint.digest, shared, batch)

    def keep(start: int, stop: int, chunk: list[np.ndarray]) -> None:
        for stack, values in zip(results, chunk, strict=True):
            stack[start:stop] = values
        done[start:stop] = True

    for finished in store.read() if store else ():
        keep(*finished)
    if store and mesh.is_multi_process:  # what any process lacks is computed by all
        done &= np.asarray(multihost_utils.process_allgather(done)).all(0)
    if not done.all():
        # Only studies should pay for this import.
        from tqdm.auto import tqdm

        engine = Engine(member, shared, batch, mesh, chunk_size, budget)
        shown = inputs.flag("progress", progress) and jax.process_index() == 0
        bar = tqdm(total=size, initial=int(done.sum()), delay=_QUIET_SECONDS, disable=not shown)
        lock = threading.Lock()

        def finish(start: int, stop: int, chunk: list[np.ndarray]) -> None:
            keep(start, stop, chunk)
            if store:
                store.write(start, stop, chunk)
            with lock:
                bar.update(stop - start)

        with bar:
            engine.run_missing(done, finish)
    _warn_of_failures(jax.tree.unflatten(member.structure, results), size)
    fits = sum(map(nbytes, results)) <= default_budget([current()])
    return member.result(jax.device_put(results) if control.on_cpu() or fits else results)


@with_args_of(map_batch)
def simulate(
    replicate: Callable[..., R],
    key: Array,
    n_replicates: int,
    *shared: Any,
    chunk_size: int | None = None,
    memory: float | None = None,
    devices: Sequence[Any] | Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> R:
    """Stack `replicate(jax.random.fold_in(key, i), *shared)` for i from 0 to `n_replicates`.

    Replicate i is the same in a study of any length, and can be rerun alone from its key.

    Args:
        replicate: Draws data from its key, fits, and returns what is to be kept.
        key: A JAX random key.
        n_replicates: How many.
        shared: Settings. New values of floats and arrays do not recompile.
    """
    is_typed = isinstance(key, Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not isinstance(key, Array) or key.ndim != (0 if is_typed else 1):
        raise TypeError(
            "key must be one JAX random key, such as jax.random.key(0). "
            "To map over several keys of your own, use map_batch."
        )
    numbers = np.arange(inputs.count("n_replicates", n_replicates), dtype=np.uint32)

    def numbered(number: Array, key: Array, *shared: Any) -> R:
        return replicate(jax.random.fold_in(key, number), *shared)

    return map_batch(
        numbered,
        *(numbers, key, *shared),
        in_axes=(0, None, *[None] * len(shared)),
        chunk_size=chunk_size,
        memory=memory,
        devices=devices,
        checkpoint=checkpoint,
        progress=progress,
    )


def _room_for(member: Member, size: int) -> list[np.ndarray]:
    needed = size * sum(map(nbytes, member.outputs))
    if needed > host_bytes():
        raise MemoryError(
            f"The results of {size:,} members take {needed / 1e9:,.1f} GB, more than this machine "
            "has. Return less from the function, such as .coef in place of the whole fit."
        )
    return [aligned_empty((size, *x.shape), x.dtype) for x in member.outputs]


def _warn_of_failures(result: Any, size: int) -> None:
    worst = np.zeros(size, np.int64)
    for path, codes in jax.tree.leaves_with_path(result):
        name = path and getattr(path[-1], "name", getattr(path[-1], "key", None))
        if name == "status" and codes.dtype.kind in "iu":
            worst = np.maximum(worst, codes.reshape(size, -1).max(1, initial=0))
    causes = [
        f"{hit.sum():,} {status.name} (the first is member {hit.argmax()})"
        for status in Status
        if status and (hit := worst == status).any()
    ]
    if causes:
        warn(f"Some of the {size:,} members failed: {', '.join(causes)}. See .status.")


def _traced_loop(member: Member, shared: list[Any], arguments: Arguments, most: int) -> list[Array]:
    batch, axes = zip(*((bits(x), axis) for x, axis in arguments.as_given), strict=True)
    return chunks.loop(functools.partial(member, shared), batch, axes, most)


@with_args_of(map_batch)
def shard_batch(
    function: Callable[..., R], in_axes: InAxes = 0, *, devices: Sequence[Any] | Mesh | None = None
) -> Callable[..., R]:
    """`jax.jit(jax.vmap(function, in_axes))`, split over devices that exchange nothing.

    The results stay on the devices that made them. Unlike a sharded `vmap`, no device waits for
    another's solver. The batch may have any size, and the function may be differentiated. With x64
    off, a plain call on float64 data gives NumPy arrays.

    Args:
        function: Any function that JAX can trace.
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
        with default_among(mesh.local_devices):
            run = _OUTERMOST if control.on_cpu() and is_plain_call(shared, own) else _NESTED
            return run(function, layout, mesh, shared, own)

    return functools.wraps(function)(sharded)


def _placed(x: Any, sharding: NamedSharding) -> Any:
    """Host arrays are left to `jit`, which sends each device its share alone."""
    if isinstance(x, np.ndarray):
        return as_dtype(x, canonical_dtype(x))
    return jax.device_put(x, sharding) if isinstance(x, Array) else x


def _run(function: Callable[..., R], layout: Layout, mesh: Mesh, shared: Any, own: Any) -> R:
    size = len(own[0])
    if spare := -size % mesh.size:
        own = [jnp.concatenate([x, jnp.broadcast_to(x[-1], (spare, *x.shape[1:]))]) for x in own]
    share = jax.vmap(functools.partial(layout.call, function), (None, 0))
    return jax.tree.map(lambda x: x[:size], per_device(share, mesh, (None, 0))(shared, own))


_NESTED = evictable(jax.jit(_run, static_argnums=(0, 1, 2)))
_OUTERMOST = evictable(jax.jit(_run, static_argnums=(0, 1, 2), compiler_options=CPU_OPTIONS))
