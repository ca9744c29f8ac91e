"""An accelerator's batches stay within its memory."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compilations import compilations, quick_compiles  # noqa: F401

from jaxreg._core import control, devices
from jaxreg._core.program import Program

BUDGET = 100_000
ys = np.random.default_rng(0).normal(size=(1009, 30))  # 242,160 bytes


def top_square(y, scale):
    """Works in 7,200 bytes."""
    return jnp.sort(jnp.outer(y, y).ravel())[-1] * scale


@pytest.fixture
def small_card(lockstep, monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda _: 2 * BUDGET)


def run_within_budget(function, *args):
    compiled = jax.jit(function).lower(*args).compile()
    assert BUDGET / 5 < compiled.memory_analysis().temp_size_in_bytes < BUDGET
    return compiled(*args)


@pytest.mark.parametrize("shape", [(1009,), (9, 111), (333, 3), (37, 3, 9)])
def test_a_batch_goes_in_chunks_however_it_is_nested(small_card, shape):
    batch, function = ys[: np.prod(shape)].reshape(*shape, -1), Program(top_square)
    for _ in shape:
        function = jax.vmap(function, (0, None))
    np.testing.assert_allclose(run_within_budget(function, batch, 2.0), 2 * (batch**2).max(-1))


def test_the_solves_of_a_batch_of_gradients_go_in_chunks(small_card):
    def loss(y, scale):
        return control.constant(lambda: top_square(y, 1)) * scale

    slope = jax.grad(Program(loss, differentiable=True), 1)
    slopes = jax.vmap(jax.vmap(slope, (0, None)), (None, 0))
    batch = ys[:999].reshape(333, 3, -1)
    found = run_within_budget(jax.vmap(slopes, (0, None)), batch, np.ones(2))
    np.testing.assert_allclose(found, np.stack([(batch**2).max(-1)] * 2, 1))


def test_a_member_knows_the_size_of_its_batch(lockstep):
    lanes = Program(lambda _: jnp.int32(control.lanes()))
    assert lanes(ys[0]) == 1
    assert jax.vmap(lanes)(ys[:6]).tolist() == [6] * 6
    assert jax.vmap(jax.vmap(lanes))(ys[:12].reshape(2, 6, -1)).tolist() == [[12] * 6] * 2
    assert jax.vmap(jax.jit(lanes))(ys[:5]).tolist() == [5] * 5
    assert jax.vmap(lanes)(ys[:0]).shape == (0,)
    with compilations() as compiled:
        jax.vmap(lanes)(ys[6:12])
    assert not compiled
