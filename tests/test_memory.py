"""An accelerator's batches stay within its memory."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compilations import compilations, quick_compiles  # noqa: F401

import jaxreg
from jaxreg._core import control, devices
from jaxreg._core.program import Program

BUDGET = 100_000
ys = np.random.default_rng(0).normal(size=(1009, 30))  # 242,160 bytes


def top_square(y, scale):
    """Works in 7,200 bytes."""
    return jnp.sort(jnp.outer(y, y).ravel())[-1] * scale


@pytest.fixture
def small_card(lockstep, monkeypatch):
    card = types.SimpleNamespace(free=2 * BUDGET)
    monkeypatch.setattr(devices, "free_bytes", lambda *_: card.free)
    return card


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


def test_a_rare_branch_takes_small_chunks_and_leaves_the_rest_whole(small_card):
    def repaired(y):
        needed = control.any_in_batch(y[0] > 0)
        return jax.lax.cond(needed, lambda: control.rarely(lambda: top_square(y, 1)), lambda: 0.0)

    batch = ys[:150]
    traced = jax.jit(jax.vmap(Program(repaired))).trace(batch)
    assert str(traced.jaxpr).count("scan[") == 1
    compiled = traced.lower().compile()
    assert compiled.memory_analysis().temp_size_in_bytes < BUDGET / 8
    np.testing.assert_allclose(compiled(batch), (batch**2).max(1))


def test_least_squares_in_chunks_repairs_the_members_that_need_it(small_card):
    Xs = ys[:123].reshape(41, 30, 3).copy()
    Xs[40, :, 2] = Xs[40, :, 0]
    fits = jax.device_get(jax.jit(jax.vmap(jaxreg.ols))(Xs, ys[200:241]))
    for X, y, params, rank in zip(Xs, ys[200:241], fits.params, fits.rank, strict=True):
        expected = np.linalg.lstsq(np.c_[np.ones(30), X[:, : rank - 1]], y)[0]
        np.testing.assert_allclose(params[:rank], expected)
    assert fits.rank.tolist() == [4] * 40 + [3]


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


def test_a_call_that_fits_compiles_once_and_is_checked_each_time(small_card):
    program = Program(top_square)
    program(ys[0, :5], 1.0)
    with compilations() as compiled:
        for y in ys[:3]:
            np.testing.assert_allclose(program(y, 2.0), 2 * (y**2).max())
    assert len(compiled) == 1
    with jax.disable_jit():
        np.testing.assert_allclose(program(ys[0, :2], 1.0), (ys[0, :2] ** 2).max())
    small_card.free = 5000
    with pytest.raises(MemoryError, match=r"0\.007\d* MB to work in.* has 0\.005 MB free.*float32"):
        program(ys[0], 2.0)


def test_chunks_shrink_to_what_arguments_and_results_leave(small_card):
    batch = jax.vmap(Program(top_square), (0, None))
    small_card.free = ys.nbytes + 40_000
    np.testing.assert_allclose(batch(ys, 1.0), (ys**2).max(1))
    with compilations() as compiled:
        batch(ys, 2.0)
    assert not compiled


def test_data_that_cannot_fit_are_refused_before_compiling(small_card):
    X = ys[:1000].reshape(50, 200, 3)
    with compilations() as compiled, pytest.raises(MemoryError, match=r"0\.32 MB for.*map_batch"):
        jax.vmap(jaxreg.ols)(X, X[..., 0])
    assert not any("for_any_batch" in str(each) for each in compiled)


def test_arguments_on_the_device_are_not_counted_again_but_results_are(small_card):
    np.testing.assert_allclose(Program(jnp.max)(jnp.asarray(ys)), ys.max())
    with pytest.raises(MemoryError, match=r"0\.242 MB of results"):
        jax.vmap(jax.vmap(Program(jnp.sin)))(jnp.asarray(ys))
