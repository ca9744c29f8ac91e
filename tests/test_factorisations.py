"""A GPU's eigensolver may not return from NaN, so none may reach one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compilations import quick_compiles  # noqa: F401

import jaxreg
from jaxreg._core import numeric

rng = np.random.default_rng(0)
X = rng.normal(size=(12, 3))
GRAM = X.T @ X


@pytest.fixture
def finite(monkeypatch):
    """For each matrix that is factorised, whether it is finite."""
    seen = []

    def watched(factorise):
        def call(matrix, **options):
            jax.debug.callback(lambda x: seen.append(np.isfinite(x).all()), matrix)
            return factorise(matrix, **options)

        return call

    for name in ["eigh", "svdvals"]:
        monkeypatch.setattr(jnp.linalg, name, watched(getattr(jnp.linalg, name)))
    return seen


@pytest.mark.parametrize(
    "function, bad",
    [(numeric.eigh, [np.nan, np.inf, 1e308]), (numeric.singular_values, [np.nan, np.inf, -np.inf])],
)
def test_a_bad_matrix_gives_nan_and_spoils_no_other(function, bad, finite):
    stack = np.stack([GRAM] * 4)
    stack[1:, 0, 1] = stack[1:, 1, 0] = bad
    values, *_ = results = jax.tree.leaves(jax.jit(jax.vmap(function))(stack))
    assert all(np.isnan(x[1:]).all() for x in results)
    np.testing.assert_allclose(np.sort(values[0]), np.linalg.eigvalsh(GRAM))
    jax.effects_barrier()
    assert finite == [True] * 4


def test_the_derivative_is_that_of_the_eigenvalue():
    slope = jax.jit(jax.grad(lambda matrix: numeric.eigh(matrix)[0][-1]))(GRAM)
    vector = np.linalg.eigh(GRAM)[1][:, -1]
    np.testing.assert_allclose(slope, np.outer(vector, vector))


def test_ridge_on_a_bad_member_factorises_no_nan(lockstep, finite):
    Xs = np.stack([X, X])
    Xs[1, 0, 0] = np.nan
    fits = jax.vmap(lambda X: jaxreg.ridge(X, X[:, 1] ** 2, np.geomspace(1, 0.01, 20)))(Xs)
    assert np.asarray(fits.status).max(1).tolist() == [0, jaxreg.Status.BAD_X]
    jax.effects_barrier()
    assert finite and all(finite)
