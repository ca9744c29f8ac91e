"""In float32, a status of OK means about three right digits."""

import jax
import numpy as np
import pytest

import jaxreg

pytestmark = pytest.mark.usefixtures("x64_off")


def errors(got, want):
    """At each lambda, relative to the largest coefficient."""
    got, want = (np.asarray(coef, float).reshape(len(want), -1) for coef in (got, want))
    return abs(got - want).max(1) / np.maximum(abs(want).max(1), 0.1)


def square(seed=0):
    rng = np.random.default_rng(seed)
    correlation = 0.5 ** np.abs(np.arange(100)[:, None] - np.arange(100))
    X = rng.normal(size=(100, 100)) @ np.linalg.cholesky(correlation).T
    return np.float32(X), np.float32(X[:, ::20].sum(1) + rng.normal(size=100))


def powers(seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 3, 200)
    return np.float32(x[:, None] ** np.arange(1, 11)), np.float32(np.sin(2 * x))


def counts(seed=0):
    X, y = powers(seed)
    return X, np.float32(np.random.default_rng(seed).poisson(20 * np.exp(y)))


@pytest.mark.parametrize(
    "data, options",
    [
        (square, {"l1_ratio": 1.0, "lambda_min_ratio": 1e-6}),
        (powers, {"l1_ratio": 0.0, "lambda_min_ratio": 1e-12}),
        (counts, {"l1_ratio": 0.5, "lambda_min_ratio": 1e-8, "family": "poisson"}),
    ],
    ids=["square lasso", "ridge on powers", "poisson net on powers"],
)
def test_a_batch_says_which_lambdas_are_out_of_reach(data, options):
    Xs, ys = map(np.stack, zip(*map(data, range(4)), strict=True))
    fits = jax.jit(jax.vmap(lambda X, y: jaxreg.elastic_net(X, y, **options)))(Xs, ys)
    worst = 0
    for k, (X, y) in enumerate(zip(Xs, ys, strict=True)):
        want = jaxreg.elastic_net(np.float64(X), y, np.float64(fits.lambdas[k]), **options)
        ok = np.asarray(fits.status[k]) == jaxreg.Status.OK
        unit = X.std(0) / (1 if "family" in options else y.std())
        off = errors(fits.coef[k] * unit, want.coef * unit)
        assert ok.sum() >= 30 and off[ok].max() < 0.02
        assert ((fits.kkt[k] <= 1e-4) == ok).all()
        worst = max(worst, off.max())
    assert worst > 0.02  # or these data would test nothing


@pytest.mark.slow
def test_a_plain_call_refines_and_stays_in_float32():
    X, y = square()
    fit = jaxreg.lasso(X, y, lambda_min_ratio=1e-6)
    want = jaxreg.lasso(np.float64(X), y, lambda_min_ratio=1e-6)
    assert isinstance(fit.coef, jax.Array) and fit.coef.dtype == np.float32
    assert not fit.status.any() and errors(fit.coef, want.coef).max() < 1e-6


def test_a_plain_call_tells_nearly_equal_columns_apart():
    X, y = square()
    year = np.random.default_rng(1).integers(1990, 2020, 100)
    X[:, 1], X[:, 2], y = year, year**2, np.float32(y + (year - 2005) / 5)
    fit, want = (jaxreg.lasso(x, y, lambda_min_ratio=1e-2) for x in (X, np.float64(X)))
    assert errors(fit.coef * X.std(0), want.coef * X.std(0)).max() < 1e-3


def test_leave_one_out_over_fifteen_decades_of_lambda():
    X, y = square()
    X, y = X[:30, :29] * np.logspace(-1, 1, 29, dtype=np.float32), y[:30]
    lambdas, options = [1, 1e-3, 1e-15], {"folds": jaxreg.LeaveOneOut(), "standardize": False}
    got, want = (jaxreg.ridge_cv(x, y, lambdas, **options) for x in (X, np.float64(X)))
    np.testing.assert_allclose([got.mean, got.path.gcv], [want.mean, want.path.gcv], rtol=3e-3)


def test_moments_cannot_refine_and_say_so():
    X, y = powers()
    with pytest.warns(jaxreg.ConvergenceWarning, match="moments in float64"):
        assert jaxreg.moments(X, y, folds=None).ridge(1e-9).status == jaxreg.Status.NOT_CONVERGED
    with pytest.warns(jaxreg.ConvergenceWarning, match="too nearly dependent"):
        assert jaxreg.moments(X, y, folds=None).ols().status == jaxreg.Status.NOT_CONVERGED


@pytest.mark.slow
def test_moments_flag_the_scores_of_a_close_fit():
    X, noise = square()
    X, folds = X[:, :10], np.arange(100) % 3
    y, lambdas = X.sum(1) + np.float32(1e-4) * noise, [1, 0.1, 1e-5]
    with pytest.warns(jaxreg.ConvergenceWarning, match="held-out errors are so small"):
        cv = jaxreg.moments(X, y, folds=folds).lasso_cv(lambdas)
    assert cv.status.tolist() == [0, 0, jaxreg.Status.NOT_CONVERGED]
    want = jaxreg.lasso_cv(np.float64(X), y, lambdas, folds=folds)
    np.testing.assert_allclose(cv.mean[:2], want.mean[:2], rtol=1e-3)


@pytest.mark.parametrize("scales", [np.logspace(0, 3, 300), 100], ids=["mixed", "all 100"])
@pytest.mark.parametrize("dtype, size", [(np.float32, 1), (np.float64, 1e6)])
def test_wide_ridge_on_large_columns(scales, dtype, size):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(40, 300)) * scales * size).astype(dtype)
    y = rng.normal(size=40).astype(dtype)
    fit = jaxreg.ridge(X, y, 0.1, standardize=False)
    if dtype == np.float32:  # where nothing can take over
        fit = jax.jit(lambda X, y: jaxreg.ridge(X, y, 0.1, standardize=False))(X, y)
    U, s, Vt = np.linalg.svd(X - X.mean(0, dtype=float), full_matrices=False)
    want = (s / (s**2 + 40 * 0.1) * (y @ U))[:39] @ Vt[:39]
    assert fit.status == jaxreg.Status.OK
    assert abs(fit.coef - want).max() < 1e-4 * abs(want).max()
