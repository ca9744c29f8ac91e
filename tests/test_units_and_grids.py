"""Defaults that must not depend on the units of y, on a column of ones, or on where a grid ends."""

import dataclasses

import jax
import numpy as np
import pytest
from compilations import compilations
from numpy.testing import assert_allclose
from optimality import kkt_violation
from problems import regression, response_for

import jaxreg

N, P = 60, 8
LAMBDAS = np.array([0.5, 0.05, 0.005])


def fit(X, y, l1_ratio, lambdas=LAMBDAS, **options):
    """With the shapes and options of `test_hard_inputs`, whose programs it shares."""
    neutral = {"weights": np.ones(len(y)), "penalty_factor": np.ones(X.shape[1])}
    return jaxreg.elastic_net(X, y, lambdas, l1_ratio=l1_ratio, **(neutral | options))


def quiet_problem(noise):
    X, _ = regression(N, P)
    return X, X[:, 0] - 2 * X[:, 1] + noise * np.random.default_rng(2).normal(size=N)


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_elastic_net_cv_follows_the_units_of_y(unit):
    X, y = regression(N, P)
    plain, scaled = (jaxreg.elastic_net_cv(X, k * y, n_lambdas=5) for k in (1, unit))
    assert_allclose(scaled.lambdas / unit, plain.lambdas)
    assert_allclose(scaled.path.coef / unit, plain.path.coef, atol=1e-7)
    assert_allclose(scaled.mean / unit**2, plain.mean)


def test_elastic_net_without_l1_is_ridge_at_lambda_over_the_sd_of_y():
    (X, y), weights = regression(N, P), np.linspace(0.1, 2, N)
    sd = np.sqrt(np.cov(y, aweights=weights, bias=True))
    ridge = jaxreg.ridge(X, y, LAMBDAS / sd, weights=weights)
    assert_allclose(fit(X, y, 0.0, weights=weights).coef, ridge.coef)


@pytest.mark.slow
def test_copies_of_a_response_have_its_elastic_net():
    X, y = regression(N, P)
    four = jaxreg.elastic_net(X, np.tile(y[:, None], 4), 2 * LAMBDAS, family="mgaussian")
    assert_allclose(four.coef[..., 0], fit(X, y, 0.5).coef, atol=1e-5)


@pytest.mark.parametrize("value", [1.0, -250.0])
def test_constant_column_is_fitted_without_an_intercept(value):
    X, y = regression(N, P)
    X[:, 0], X[:, 1], y = value, 0, y + 10
    result = fit(X, y, 0.5, np.array([0.5, 0.05, 0]), intercept=False)
    assert kkt_violation(X, y, result, l1_ratio=0.5, intercept=False)[:2].max() <= 1e-6
    assert_allclose(result.coef[2], np.linalg.lstsq(X, y)[0], atol=1e-9)


@pytest.mark.slow
def test_unpenalised_column_of_ones_is_an_intercept_in_every_fold():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(N), rng.normal(size=(N, 2))]
    options = {"family": "poisson", "folds": 3, "penalty_factor": [0, 1, 1], "tol": 1e-10}
    y = response_for("poisson", rng, X)
    own, usual = (jaxreg.ridge_cv(X, y, LAMBDAS, intercept=k, **options) for k in (False, True))
    assert_allclose(own.path.coef[:, 0], usual.path.intercept)
    assert_allclose(own.mean, usual.mean)


def test_grid_is_stretched_to_the_optimum_without_compiling():
    noisy = jaxreg.ridge_cv(*quiet_problem(30))
    assert_allclose(noisy.lambdas[-1] / noisy.lambdas[0], 1e-4)
    with compilations() as compiled:
        cv = jaxreg.ridge_cv(*quiet_problem(0.1))
    assert not compiled and cv.lambdas.shape == (100,) and not cv.still_improving
    assert cv.mean.min() < 0.015  # the noise has a variance of 0.01
    exact = jaxreg.ridge_cv(*quiet_problem(0))
    assert exact.mean.min() < 1e-9 * exact.mean.max() and not exact.still_improving


@pytest.mark.slow
def test_grid_that_cannot_be_stretched_says_so():
    X, y = quiet_problem(0.1)
    own = jaxreg.ridge_cv(X, y, lambda_min_ratio=1e-4)
    assert own.still_improving and own.index_min == 99 and own.mean.min() > 0.02
    traced = jax.vmap(jaxreg.ridge_cv, (None, 0))(X, np.stack([y, quiet_problem(30)[1]]))
    assert traced.still_improving.tolist() == [True, False]
    assert_allclose(traced.mean[0], own.mean)
    # As when a file without the field is loaded.
    assert dataclasses.replace(traced, still_improving=None).still_improving.tolist() == [1, 0]


def test_stretching_is_bounded(monkeypatch):
    monkeypatch.setattr("jaxreg.paths.run._STRETCHES", (0.5,))
    with pytest.warns(jaxreg.ConvergenceWarning, match="smallest lambda of the grid"):
        assert jaxreg.ridge_cv(*quiet_problem(0.1)).still_improving


def test_moments_know_how_few_their_rows_are_under_jit():
    sums = jaxreg.moments(*regression(6, P), folds=None)
    lambdas = jax.jit(lambda sums: sums.ridge().lambdas)(sums)
    assert_allclose(lambdas[-1] / lambdas[0], 1e-2)
