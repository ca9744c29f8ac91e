"""Count how often a function would wait for the host on a GPU, by running its GPU form here."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn

from benchmarks.audit import control_flow
from benchmarks.audit.control_flow import Counts
from jaxreg._core import chunks, control

# Measured on an H100, with other code than jaxreg's.
TRIP_SECONDS, FIXED_TURN_SECONDS = 26e-6, 6e-6
_CHUNKS = "chunks of "


@dataclasses.dataclass(frozen=True)
class Site:
    """One loop or branching of a program, over a whole call."""

    source: str
    counts: list[int]  # as in `Counts`
    trips: int  # evaluations of a `while` predicate or a `cond` index, which the host must read
    fixed_turns: int  # of a loop whose length is known when it compiles


@dataclasses.dataclass(frozen=True)
class Count:
    result: Any  # of the members that were run
    program: ClosedJaxpr  # for the whole batch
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


def count(function: Callable[..., Any], args: Sequence[Any], batch: int | None = None) -> Count:
    """Run `function(*args)` as an accelerator would, with a count for each loop and branching.

    Args:
        batch: The size of a batch of which `args` hold only some members. These are traced as the
            whole would be, and stand for each of its chunks. As a chunk waits for its slowest
            member, the whole takes at least about as many trips.
    """
    leaves = jax.tree.leaves(args)
    groups = -(-batch // len(leaves[0])) if batch else 1
    run, shapes = _trace(control._traced_with(control._lanes, groups, function), args)
    results, found = jax.device_get(jax.jit(partial(control_flow.run_counting, run))(*leaves))
    program = run
    if groups > 1:
        whole = jax.tree.map(lambda x: jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype), args)
        program, _ = _trace(function, whole)
        found = _in_every_chunk(found, run, program)
    sites = {name: _site(eqn, found[name].tolist()) for name, eqn in control_flow.find(program)}
    return Count(jax.tree.unflatten(jax.tree.structure(shapes), results), program, sites)


def _trace(function: Callable[..., Any], args: Sequence[Any]) -> tuple[ClosedJaxpr, Any]:
    jax.clear_caches()  # which cannot tell a CPU's code from an accelerator's
    try:
        with (
            mock.patch.object(control, "on_cpu", lambda: False),
            mock.patch.object(chunks, "loop", partial(_named_chunks, chunks.loop)),
        ):
            return jax.make_jaxpr(function, return_shape=True)(*args)
    finally:
        jax.clear_caches()


def _named_chunks(loop: Callable, member: Callable, batch: list, axes: list, most: int) -> list:
    """Give a loop over chunks a scope: traced in a batching rule, it loses its line of source."""
    size = batch[0].shape[axes[0]]
    with jax.named_scope(f"{_CHUNKS}{size}") if size > most else contextlib.nullcontext():
        return loop(member, batch, axes, most)


def _in_every_chunk(found: Counts, few: ClosedJaxpr, whole: ClosedJaxpr) -> Counts:
    """Carry counts over to a program that has the same loops, some within loops over chunks."""
    remaining, eqns = list(control_flow.find(few)), dict(control_flow.find(whole))
    counts, added = {}, set()
    for name, eqn in eqns.items():
        around = [outer for outer in counts if name.startswith(f"{outer}_")]
        if remaining and _source(remaining[0][1]) == _source(eqn):
            repeats = math.prod(eqns[outer].params["length"] for outer in added & {*around})
            counts[name] = repeats * found[remaining.pop(0)[0]]
        elif _CHUNKS in _source(eqn):
            entries = 1
            if around:  # as often as the branch or the body that holds it
                outer = around[-1]
                branch = int(name.removeprefix(f"{outer}_").split("_")[0])
                entries = counts[outer][branch if eqns[outer].primitive.name == "cond" else 1]
            counts[name] = entries * np.array([1, eqn.params["length"]])
            added.add(name)
        else:
            raise ValueError(f"The whole batch has other loops than these few: {_source(eqn)}.")
    if remaining:
        raise ValueError(f"The whole batch lacks the {_source(remaining[0][1])}.")
    return counts


def _site(eqn: JaxprEqn, counts: list[int]) -> Site:
    source = _source(eqn)
    if eqn.primitive.name != "scan":  # a `while` asks on entry, and after each turn
        return Site(source, counts, sum(counts), 0)
    length = eqn.params["length"]
    turns = length // (eqn.params["unroll"] or max(length, 1))
    return Site(source, counts, 0, counts[0] * turns if turns > 1 else 0)  # one turn is inlined


def _source(eqn: JaxprEqn) -> str:
    """The line that asked for the loop, which is neither in JAX nor in the helpers of `control`."""
    if scope := re.search(rf"{_CHUNKS}\d+", str(eqn.source_info.name_stack)):
        return f"{eqn.primitive.name} over {scope[0]}"
    helpers = (str(Path(jax.__file__).parent) + "/", control.__file__, contextlib.__file__)
    traceback = eqn.source_info.traceback
    for frame in traceback.frames if traceback else []:
        if not frame.file_name.startswith(helpers):
            file = "/".join(Path(frame.file_name).parts[-2:])
            return f"{eqn.primitive.name} at {file}:{frame.line_num}"
    return eqn.primitive.name
