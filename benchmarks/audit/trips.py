"""Count how often a function would wait for the host on a GPU, by running its GPU form here."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from benchmarks.audit import control_flow
from jaxreg._core import control

# Measured on an H100, with other code than jaxreg's.
TRIP_SECONDS, FIXED_TURN_SECONDS = 26e-6, 6e-6


@dataclasses.dataclass(frozen=True)
class Site:
    """One loop or branching of a program, over a whole call."""

    source: str
    counts: list[int]  # as in `control_flow.Counts`
    trips: int  # evaluations of a `while` predicate or a `cond` index, which the host must read
    fixed_turns: int  # of a loop whose length is known when it compiles


@dataclasses.dataclass(frozen=True)
class Count:
    result: Any
    program: ClosedJaxpr
    sites: dict[str, Site]

    @property
    def trips(self) -> int:
        return sum(site.trips for site in self.sites.values())

    @property
    def fixed_turns(self) -> int:
        return sum(site.fixed_turns for site in self.sites.values())


def waiting(trips: int, fixed_turns: int) -> float:
    """A floor on the seconds that an H100 would take."""
    return trips * TRIP_SECONDS + fixed_turns * FIXED_TURN_SECONDS


@contextlib.contextmanager
def as_on_accelerator() -> Iterator[None]:
    """Have jaxreg trace its code for accelerators. JAX's caches cannot tell the two forms apart."""
    jax.clear_caches()
    try:
        with mock.patch.object(control, "on_cpu", lambda: False):
            yield
    finally:
        jax.clear_caches()


def count(function: Callable[..., Any], args: Sequence[Any]) -> Count:
    """Run `function(*args)` as an accelerator would, with a count for each loop and branching."""
    with as_on_accelerator():
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    run = jax.jit(partial(control_flow.run_counting, program))
    results, counts = jax.device_get(run(*jax.tree.leaves(args)))
    sites = {name: _site(eqn, counts[name].tolist()) for name, eqn in control_flow.find(program)}
    return Count(jax.tree.unflatten(jax.tree.structure(shapes), results), program, sites)


def _site(eqn: JaxprEqn, counts: list[int]) -> Site:
    source = f"{eqn.primitive.name} at {_source(eqn)}"
    if eqn.primitive.name != "scan":  # a `while` asks on entry, and after each turn
        return Site(source, counts, sum(counts), 0)
    length = eqn.params["length"]
    turns = length // (eqn.params["unroll"] or max(length, 1))
    return Site(source, counts, 0, counts[0] * turns if turns > 1 else 0)  # one turn is inlined


def _source(eqn: JaxprEqn) -> str:
    """The line that asked for the loop, which is neither in JAX nor in the helpers of `control`."""
    helpers = (str(Path(jax.__file__).parent) + "/", control.__file__, contextlib.__file__)
    traceback = eqn.source_info.traceback
    for frame in traceback.frames if traceback else []:
        if not frame.file_name.startswith(helpers):
            return f"{'/'.join(Path(frame.file_name).parts[-2:])}:{frame.line_num}"
    return "an unknown line"
