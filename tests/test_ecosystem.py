"""JAX's checking modes, `jax.export` and flax."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import serialization
from numpy.testing import assert_allclose

import jaxreg

pytestmark = pytest.mark.usefixtures("x64_off")

rng = np.random.default_rng(0)
X = rng.normal(size=(48, 6)).astype(np.float32)
y = X[:, :3] @ np.float32([2, -1, 0.5]) + rng.normal(size=48).astype(np.float32)


@pytest.fixture
def strict():
    def run(function, *args):
        args = jax.device_put(args)
        with (
            jax.numpy_rank_promotion("raise"),
            jax.numpy_dtype_promotion("strict"),
            jax.transfer_guard("disallow"),
        ):
            return function(*args)

    return run


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: jaxreg.ols(X, y).robust(X).confint(),
        lambda X, y: jaxreg.lasso(X, y, 0.1).predict(X),
        lambda X, y: jaxreg.knn(X, y, 3).predict(X),
    ],
    ids=["ols", "lasso", "knn"],
)
def test_plain_calls_under_strict_modes(call, strict):
    assert_allclose(strict(call, X, y), call(X, y), rtol=1e-6)


@pytest.mark.parametrize(
    "fit",
    [lambda y: jaxreg.ols(X, y).se, lambda y: jaxreg.lasso(X, y, 0.1).coef],
    ids=["ols", "lasso"],
)
@pytest.mark.slow
@pytest.mark.sampled("lasso")
def test_rules_that_run_after_the_call_are_strict_and_leak_nothing(fit, strict):
    jax.clear_caches()  # the check collects garbage after every trace, and old programs slow that
    with jax.checking_leaks():
        shape = strict(jax.jit(jax.vmap(jax.jacrev(jax.jit(fit)))).eval_shape, np.stack([y, -y]))
    assert shape.shape[::2] == (2, 48)


def test_an_exported_fit_can_be_serialised():
    exported = jax.export.export(jax.jit(lambda X, y: jaxreg.lasso(X, y, 0.1)))(X, y)
    fit = jax.export.deserialize(exported.serialize()).call(X, y)
    assert_allclose(fit.predict(X), jaxreg.lasso(X, y, 0.1).predict(X), atol=1e-5)


def test_a_result_that_holds_code_is_refused_by_export():
    exported = jax.export.export(jax.jit(lambda: jaxreg.Custom(jnp.subtract)))()
    with pytest.raises(TypeError, match="holds a function"):
        exported.serialize()


def test_flax_restores_fits_and_optimiser_states():
    optimizer, w = jaxreg.proximal(optax.adam(0.1), jaxreg.Penalty(0.1)), jnp.arange(1.0, 4)

    def checkpoint(y, w):
        state = optimizer.update(w**2, optimizer.init(w), w)[1]
        return jaxreg.lasso(X, y, 0.1), jaxreg.ols(X, y), state

    saved = checkpoint(y, w)
    restored = serialization.from_bytes(checkpoint(-y, 2 * w), serialization.to_bytes(saved))
    jax.tree.map(np.testing.assert_array_equal, restored, saved)
    assert_allclose(restored[1].confint(), saved[1].confint())


@pytest.mark.parametrize("order", ["jaxreg, flax.serialization", "flax.serialization, jaxreg"])
@pytest.mark.slow
def test_flax_may_be_imported_first_or_last(order):
    check = "assert flax.serialization.to_state_dict(jaxreg.StudentT(3)) == {'df': 3}"
    subprocess.run([sys.executable, "-c", f"import {order}; {check}"], check=True)
