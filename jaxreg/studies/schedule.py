"""Hand out the members that are still to do, in chunks, to several threads."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from jaxreg._core.modes import under_default_modes
from jaxreg.studies.engine import Engine

_SECONDS_PER_CHUNK = 0.5  # about what an interruption loses, or waits for


class _Queue:
    def __init__(self, done: np.ndarray, n_threads: int, least: int) -> None:
        edges = np.flatnonzero(np.diff(done, prepend=True, append=True)).tolist()
        self._gaps = list(zip(edges[::2], edges[1::2], strict=True))[::-1]
        self._left, self._n_threads, self._least = int((~done).sum()), n_threads, least
        self.lock = threading.Lock()

    def take(self, most: int, taper: bool) -> tuple[int, int] | None:
        """With `taper`, the last chunks are smaller, so that the threads finish together."""
        with self.lock:
            if not self._gaps:
                return None
            if taper:
                most = min(most, max(self._left // self._n_threads, self._least))
            start, end = self._gaps.pop()
            stop = min(start + most, end)
            if stop < end:
                self._gaps.append((stop, end))
            self._left -= stop - start
            return start, stop

    def close(self) -> None:
        with self.lock:
            self._gaps.clear()


def run_chunks(
    engine: Engine,
    done: np.ndarray,
    chunk_size: int | None,
    paced: bool,
    finish: Callable[[int, int, list[np.ndarray]], None],
) -> None:
    """Call `finish(start, stop, results)` for each chunk. `paced` sizes chunks by the clock.

    After an error or Ctrl-C, the chunks under way are finished and no other is begun.
    """
    queue = _Queue(done, engine.threads, engine.n_devices)
    most = chunk_size or engine.capacity * engine.n_devices

    @under_default_modes
    def work() -> None:
        size = engine.n_devices if paced else most
        try:
            while span := queue.take(size, taper=paced):
                began = time.perf_counter()
                results = engine.run(*span)
                seconds = time.perf_counter() - began
                finish(*span, results)
                if paced:
                    wanted = int((span[1] - span[0]) * _SECONDS_PER_CHUNK / max(seconds, 1e-6))
                    size = min(max(wanted, engine.n_devices), most)
        finally:
            queue.close()

    def work_with(x64: bool) -> None:
        with jax.enable_x64(x64):  # a caller's scope does not reach other threads
            work()

    with ThreadPoolExecutor(engine.threads) as pool:
        x64 = jax.enable_x64.value
        try:
            for worker in [pool.submit(work_with, x64) for _ in range(engine.threads)]:
                worker.result()
        finally:
            queue.close()
