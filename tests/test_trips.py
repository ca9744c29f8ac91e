"""How often an accelerator's code waits for the host. `python -m benchmarks.audit` says where."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import Array, lax
from jax.typing import ArrayLike

from benchmarks.audit import h100
from benchmarks.audit.cases import CASES
from benchmarks.audit.trips import count
from jaxreg._core import control, devices
from jaxreg._core.program import Program


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.trips])
def test_within_budget(name: str) -> None:
    found = CASES[name].count()
    assert not np.any(found.result.status)
    trips, budget = found.trips, CASES[name].trips
    assert trips <= budget


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.scratch])
def test_scratch_within_budget(name: str) -> None:
    if not h100.device():
        pytest.skip("needs JAX's CUDA plugin")
    assert h100.compiled(CASES[name].count(members=2).program).scratch <= CASES[name].scratch


def nested(n: Array) -> tuple[Array, Array]:
    """Three fixed turns, each with a loop of n turns and a branching."""

    def turn(total: Array, k: Array) -> tuple[Array, Array]:
        total = lax.fori_loop(0, n, lambda _, x: jnp.sin(x) + n, total)
        return lax.cond(k == 1, jnp.cos, jnp.tanh, total), total

    return lax.scan(turn, 0.5, jnp.arange(3), reverse=True)


@pytest.mark.parametrize(
    "function, n, trips",
    [(nested, 4, 3 * (5 + 1)), (jax.jit(jax.vmap(nested)), np.array([2, 6, 0]), 3 * (7 + 1))],
    ids=["alone", "a batch waits for its slowest member"],
)
def test_every_predicate_and_branching_is_a_trip(
    function: Callable, n: ArrayLike, trips: int
) -> None:
    found = count(function, [n])
    assert (found.trips, found.fixed_turns) == (trips, 3)
    chex.assert_trees_all_close(found.result, function(n))


def test_a_few_members_stand_for_every_chunk_of_a_batch(monkeypatch: pytest.MonkeyPatch) -> None:
    def climb(x: Array) -> Array:
        return lax.while_loop(lambda x: x[0] < control.lanes(), lambda x: x + 1, x)

    def member(x: Array) -> Array:
        never = control.any_in_batch(x[0] < 0)
        return climb(lax.cond(never, lambda: control.rarely(lambda: -x), lambda: x))

    monkeypatch.setattr(devices, "free_bytes", lambda _: 2**18)
    function, batch = jax.vmap(Program(member)), np.zeros((100, 100))
    whole, few = count(function, [batch]), count(function, [batch[:2]], batch=100)
    assert whole.fixed_turns > 1  # the chunks
    assert (few.trips, few.fixed_turns) == (whole.trips, whole.fixed_turns)


def test_each_turn_launches_its_kernels_again() -> None:
    if not h100.device():
        pytest.skip("needs JAX's CUDA plugin")
    counts = [count(nested, [n]) for n in (4, 5)]
    compiled = h100.compiled(counts[0].program)
    fewer, more = map(compiled.launches, counts)
    assert compiled.kernels() < fewer < more and (more - fewer) % 3 == 0
