"""The compiled program that computes a chunk of members, and the threads that run it."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreg._core import control, shards
from jaxreg._core.devices import free_bytes
from jaxreg._core.footprint import nbytes
from jaxreg._core.host import cores, host_bytes
from jaxreg._core.inputs import aligned_empty, as_dtype
from jaxreg._core.numeric import entry, with_entry
from jaxreg._core.program import CPU_OPTIONS, evictable, in_threads, make_room
from jaxreg.studies.member import Member, canonical_dtype

_MOST_IN_TURN = 1024
_BUFFER_BYTES = 2**23  # of a CPU chunk's inputs and results, unless one member takes more
_MOST_TOGETHER_ON_CPU = 256
_WORTH_SHARING = 2**14  # entries in a shared array
_PROGRAMS_KEPT = 8
_SECONDS_PER_CHUNK = 0.5  # about what an interruption loses, or waits for
_CHUNKS_PER_ROUND = 64  # for each thread


def default_budget(devices: list[Any]) -> int:
    """For each of this process's `devices`: half its free memory, or its share of the host's."""
    free = free_bytes(*devices)
    return host_bytes() // (4 * len(devices)) if free is None else free // 2


class _Programs(dict[Any, Any]):
    clear_cache = dict.clear


_programs = evictable(_Programs())


def _in_turn(member: Member, shared: list[Array], own: list[Array], count: Array) -> list[Array]:
    """The first `count` members, one after another.

    XLA cannot specialise a loop whose length it does not know, so every member goes through the
    same instructions, and gets the same bits, however the batch is cut.
    """

    def step(k: Array, stacks: list[Array]) -> list[Array]:
        results = member(shared, [entry(x, k) for x in own])
        return [with_entry(stack, k, x) for stack, x in zip(stacks, results, strict=True)]

    empty = [jnp.zeros((len(own[0]), *x.shape), x.dtype) for x in member.outputs]
    return lax.fori_loop(jnp.int32(0), count[0], step, empty)


def _together(member: Member, shared: list[Array], own: list[Array], count: Array) -> list[Array]:
    return jax.vmap(member, (None, 0))(shared, own)


class Engine:
    """Sized so that `threads` chunks, of `capacity` members for each device, fit the budget."""

    def __init__(
        self,
        member: Member,
        shared: list[Any],
        batch: list[Any],
        mesh: Mesh,
        chunk_size: int | None,
        budget: int | None,
    ) -> None:
        self._member, self._mesh, self.n_devices = member, mesh, mesh.size
        self._chunk_size = chunk_size
        self._by_member = NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        self._everywhere = NamedSharding(mesh, PartitionSpec())
        self._batch = [np.asarray(x) if control.on_cpu() else x for x in batch]
        self._shared = [self._place(x, self._everywhere) for x in shared]
        # Under vmap, what depends only on shared arrays is computed once for the whole chunk.
        self.in_turn = control.on_cpu() and all(x.size < _WORTH_SHARING for x in shared)

        local = mesh.local_devices
        budget = budget or default_budget(local)
        # On an accelerator, a second thread hides the transfers.
        threads = -(-cores() // len(local)) if control.on_cpu() else 2
        # Every process must reach the same plan, and issue its chunks in the same order.
        self.threads = 1 if mesh.is_multi_process else threads
        if mesh.is_multi_process:
            budget = 2**20 * int(multihost_utils.process_allgather(budget // 2**20).min())

        if chunk_size is None:
            self.capacity = self._first_guess(budget // self.threads)
        else:
            self.capacity = -(-min(chunk_size, len(batch[0])) // self.n_devices)
        while True:
            self._compiled, need = self._compile()
            if need * self.threads <= budget or self.capacity == 1 or chunk_size is not None:
                break
            self.capacity = max(self.capacity * budget // (need * self.threads) * 3 // 4, 1)
        self.threads = max(min(self.threads, budget // max(need, 1)), 1)

    def _first_guess(self, budget: int) -> int:
        size = len(self._batch[0])
        if self.in_turn:
            each = sum(map(nbytes, self._batch)) // size + sum(map(nbytes, self._member.outputs))
            return max(min(_MOST_IN_TURN, min(_BUFFER_BYTES, budget // 2) // max(each, 1)), 1)
        most = max(budget // (2 * self._member.outer_bytes(len(self._batch)) + 1), 1)
        most, streams = (
            (min(most, _MOST_TOGETHER_ON_CPU), self.threads) if control.on_cpu() else (most, 1)
        )
        # Equal chunks, as a short one costs as much as a full one.
        width = self.n_devices * streams
        return -(-size // (width * -(-size // (width * most))))

    def _compile(self) -> tuple[Any, int]:
        """The program, and the bytes that it takes on one device beside the shared arrays."""

        def like(x: Any, shape: tuple[int, ...], sharding: NamedSharding) -> Any:
            return jax.ShapeDtypeStruct(shape, canonical_dtype(x), sharding=sharding)

        digest, complete = self._member.fingerprint
        key = (digest, self.capacity, self.in_turn, control.on_cpu(), self._mesh)
        if complete and key in _programs:
            return _programs[key]
        make_room()
        block: Callable[..., Any] = functools.partial(
            _in_turn if self.in_turn else _together, self._member
        )
        if self.n_devices > 1:
            block = shards.per_device(block, self._mesh, (None, 0, 0))
        program = jax.jit(
            block,
            out_shardings=self._everywhere if self._mesh.is_multi_process else self._by_member,
            compiler_options=CPU_OPTIONS if control.on_cpu() else None,
        )
        lanes = self.n_devices * self.capacity
        compiled = program.lower(
            [like(x, x.shape, self._everywhere) for x in self._shared],
            [like(x, (lanes, *x.shape[1:]), self._by_member) for x in self._batch],
            like(np.int32(0), (self.n_devices,), self._by_member),
        ).compile()
        if len(_programs) >= _PROGRAMS_KEPT:
            del _programs[next(iter(_programs))]
        usage: Any = compiled.memory_analysis()
        own = sum(nbytes(x) // len(x) for x in self._batch) * self.capacity
        _programs[key] = compiled, own + usage.temp_size_in_bytes + usage.output_size_in_bytes
        return _programs[key]

    def _place(self, x: Any, sharding: NamedSharding) -> Array:
        if isinstance(x, Array) and not self._mesh.is_multi_process:
            return jax.device_put(x, sharding)
        return _from_host(as_dtype(np.asarray(x), canonical_dtype(x)), sharding)

    def _shares(self, x: Any, edges: np.ndarray) -> Array:
        """The members between each two edges, at the front of one device's places."""
        if not self.in_turn:
            # Spare places repeat a real member, which cannot keep a solver going for longer.
            members = np.minimum(edges[:-1, None] + np.arange(self.capacity), edges[-1] - 1)
            return self._place(x[members.ravel()], self._by_member)
        host = aligned_empty((self.n_devices * self.capacity, *x.shape[1:]), canonical_dtype(x))
        for k, (start, stop) in enumerate(itertools.pairwise(edges)):
            host[k * self.capacity :][: stop - start] = x[start:stop]
        return _from_host(host, self._by_member)

    def run(self, start: int, stop: int) -> list[np.ndarray]:
        """The results of members `start` to `stop`. From any thread, in the caller's precision."""
        edges = start + (stop - start) * np.arange(self.n_devices + 1) // self.n_devices
        counts = np.diff(edges).astype(np.int32)
        own = [self._shares(x, edges) for x in self._batch]
        results = self._compiled(self._shared, own, _from_host(counts, self._by_member))
        used = np.flatnonzero(np.arange(self.capacity) < counts[:, None])
        return [np.asarray(x)[used if self.n_devices > 1 else slice(len(used))] for x in results]

    def run_missing(self, done: np.ndarray, finish: Callable[[int, int, Any], None]) -> None:
        """Compute the members that are not `done`. `finish` gets each chunk, and must mark it."""

        def timed(span: tuple[int, int]) -> float:
            began = time.perf_counter()
            results = self.run(*span)
            seconds = time.perf_counter() - began
            finish(*span, results)
            return seconds

        # A member may take microseconds or minutes. Where a short chunk costs less than a full
        # one, the first round is a trial of single members, and each sets the size for the next.
        paced = self.in_turn and self._chunk_size is None and not self._mesh.is_multi_process
        most = self._chunk_size or self.capacity * self.n_devices
        size, turns = (self.n_devices, 1) if paced else (most, _CHUNKS_PER_ROUND)
        while spans := list(itertools.islice(self._spans(done, size, paced), turns * self.threads)):
            seconds = sum(in_threads(timed, spans, self.threads))
            if paced:
                rate = sum(stop - start for start, stop in spans) / max(seconds, 1e-6)
                size = min(max(int(rate * _SECONDS_PER_CHUNK), self.n_devices), most)
                turns = _CHUNKS_PER_ROUND

    def _spans(self, done: np.ndarray, size: int, taper: bool) -> Iterator[tuple[int, int]]:
        """With `taper`, the last chunks are smaller, so that the threads finish together."""
        left = int((~done).sum())
        gaps = np.flatnonzero(np.diff(done, prepend=True, append=True)).reshape(-1, 2)
        for start, end in gaps.tolist():
            while start < end:
                if taper:
                    size = min(size, max(left // self.threads, self.n_devices))
                stop = min(start + size, end)
                yield start, stop
                start, left = stop, left - (stop - start)


def _from_host(values: np.ndarray, sharding: NamedSharding) -> Array:
    return jax.make_array_from_callback(values.shape, sharding, lambda index: values[index])
