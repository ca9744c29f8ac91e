"""Precision follows the data, with JAX's x64 flag off as a new user has it."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg

pytestmark = pytest.mark.usefixtures("x64_off")


def timestamps():
    """Unix seconds within an hour, of which float32 keeps one value in 128."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(400, 3))
    return np.round(Z * [900, 10, 10] + [1.7e9, 0, 0]), Z @ [1, 0.5, 0] + rng.normal(size=400)


def slopes(X, y):
    X = np.asarray(X, float)
    return np.linalg.lstsq((X - X.mean(0)) / X.std(0), y - np.mean(y))[0] / X.std(0)


def test_a_squared_year_is_fitted_as_by_lm():
    year = np.arange(2010, 2021)
    y = [7.1, 8.0, 8.7, 10.4, 11.3, 13.2, 14.1, 16.4, 17.8, 20.3, 21.9]
    fit = jaxreg.ols(np.c_[year, year**2], y)
    assert_allclose(fit.params, [266246.913, -265.754848, 0.0663170163], rtol=1e-6)
    assert not jax.enable_x64.value


@pytest.mark.parametrize(
    "form", [np.asarray, np.int64, pd.DataFrame, np.ndarray.tolist], ids=lambda f: f.__name__
)
@pytest.mark.parametrize("y_dtype", [np.float64, np.float32])
def test_data_on_the_host_are_not_rounded(form, y_dtype):
    X, y = timestamps()
    y = y.astype(y_dtype)
    fit = jaxreg.ols(y=y, X=form(X))
    assert_allclose(fit.coef, slopes(X, y.astype(float)), rtol=1e-9)
    assert all(type(leaf) is np.ndarray for leaf in jax.tree.leaves(fit))


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: jaxreg.lasso(X, y, 0.0).coef,
        lambda X, y: jaxreg.moments(X, y).ols().coef,
        lambda X, y: jaxreg.bootstrap(jaxreg.ols, X, y, draws=20).estimate[1:],
        lambda X, y: jaxreg.map_batch(jaxreg.ols, X[None], y[None]).coef[0],
        lambda X, y: jaxreg.shard_batch(jaxreg.ols)(X[None], y[None]).coef[0],
        lambda X, y: jaxreg.ols(**jaxreg.shard_rows(X, y)).coef,
    ],
    ids=["lasso", "moments", "bootstrap", "map_batch", "shard_batch", "shard_rows"],
)
def test_milliseconds_in_int64_do_not_wrap(fit):
    X, y = timestamps()
    X = X.astype(np.int64) * [1000, 1, 1]
    assert_allclose(fit(X, y), slopes(X, y), rtol=1e-6)


def test_methods_keep_the_precision_of_their_result(tmp_path):
    X, y = timestamps()
    want = (X - X.mean(0)) @ slopes(X, y) + y.mean()
    fit = jaxreg.ols(X, y)
    jaxreg.save(tmp_path / "fit.npz", fit)
    for result in fit, jaxreg.load(tmp_path / "fit.npz"), jaxreg.lasso(X, y, 0.0):
        predicted = result.predict(X)
        predicted -= want  # it is the caller's to change
        assert abs(predicted).max() < 1e-6
    assert jaxreg.StudentT(np.inf).sf(30.0) == pytest.approx(
        4.906713927148187e-198, rel=1e-8, abs=0
    )


def test_arrays_that_a_jit_has_closed_over_stay_exact():
    X, y = timestamps()
    fit = jaxreg.ols(X, y)
    alive = jax.jit(lambda z: z + X + fit.params[0] + fit.basis.root[0, 0] + jnp.asarray(fit.se)[0])
    alive(0.0)
    assert_allclose(jaxreg.ols(X, y).confint(), fit.confint(), rtol=1e-12)
    assert_allclose(fit.coef, slopes(X, y), rtol=1e-9)


@pytest.mark.parametrize("single", [np.float32, lambda x: jnp.asarray(x, jnp.float32)])
def test_float32_stays_whatever_comes_with_it(single):
    X, y = timestamps()
    X, counts = single(X - X.mean(0)), (y > 0) + 1
    for fit in (
        jaxreg.lasso(X, single(y), np.array(0.1), weights=np.ones(400)),
        jaxreg.lasso(X, counts, 0.1, weights=counts),
    ):
        for array in fit.coef, fit.predict(X):
            assert isinstance(array, jax.Array) and array.dtype == np.float32


def test_a_transformation_keeps_the_precision_of_jax():
    X, y = timestamps()
    X -= X.mean(0)
    fit = jaxreg.ols(X, y)
    # Neither call has a traced argument, and both results meet one.
    slope = jax.grad(lambda w: (w * (jaxreg.ols(X, y).coef[1] + fit.coef[1])) ** 2)(1.0)
    assert slope.dtype == np.float32
    assert_allclose(slope, 8 * fit.coef[1] ** 2, rtol=1e-4)


def test_a_study_of_keys_draws_what_vmap_draws():
    keys = jax.random.split(jax.random.key(0), 3)
    assert_allclose(jaxreg.map_batch(jax.random.normal, keys), jax.vmap(jax.random.normal)(keys))


def test_exported_functions_can_be_pickled():
    for function in jaxreg.ols, jaxreg.lasso, jaxreg.stepwise, jaxreg.simulate:
        assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize("function", [jaxreg.ols, jaxreg.knn_cv, jaxreg.moments])
def test_a_formula_for_a_function_of_arrays_is_explained(function):
    with pytest.raises(TypeError, match=r"formula.*\blm\b.*model_matrix"):
        function("y ~ x", pd.DataFrame({"x": [1, 2, 3], "y": [2, 1, 4]}))
