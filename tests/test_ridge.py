"""Ridge's closed form, against the hat matrix and against refitting."""

import numpy as np
import pytest
from problems import regression

import jaxreg

LAMBDAS = np.array([0.02, 30, 0.5])


def solve_directly(X, y, weights, ridge):
    """Intercept and coefficients, and the hat matrix, for a penalty on the weighted sum."""
    design = np.c_[np.ones(len(y)), X]
    operator = np.linalg.solve(
        design.T @ (weights[:, None] * design) + np.diag(np.r_[0, ridge]), design.T * weights
    )
    return operator @ y, design @ operator


@pytest.mark.parametrize("n, p", [(40, 8), (20, 70)])
@pytest.mark.parametrize("with_factors", [False, True])
def test_closed_form(n, p, with_factors):
    X, y = regression(n, p)
    weights = np.linspace(0.5, 2, n)
    factors = np.r_[0, 0, np.linspace(0.1, 5, p - 2)] if with_factors else None
    options = {"weights": weights, "penalty_factor": factors, "keep": True}
    cv = jaxreg.ridge_cv(X, y, LAMBDAS, folds=jaxreg.LeaveOneOut(), **options)

    variance = np.cov(X.T, aweights=weights, bias=True).diagonal()
    for k, lam in enumerate(LAMBDAS):
        ridge = lam * weights.sum() * variance * (factors if with_factors else 1)
        params, hat = solve_directly(X, y, weights, ridge)
        fit = cv.path.at(k)
        np.testing.assert_allclose(np.r_[fit.intercept, fit.coef], params, rtol=1e-7, atol=1e-10)
        np.testing.assert_allclose(fit.effective_df, hat.trace() - 1, rtol=1e-8)
        mse = np.average((y - hat @ y) ** 2, weights=weights)
        np.testing.assert_allclose(fit.gcv, mse / (1 - hat.trace() / n) ** 2, rtol=1e-7)

        refits = [
            solve_directly(X, y, weights * (np.arange(n) != i), ridge)[1][i] for i in range(n)
        ]
        held_out = np.array(refits) @ y
        np.testing.assert_allclose(cv.held_out[:, k], held_out, rtol=1e-7)
        np.testing.assert_allclose(cv.mean[k], np.average((y - held_out) ** 2, weights=weights))


def test_lambda_zero_gives_the_minimum_norm_fit_when_wide():
    X, y = regression(20, 70)
    centred, sd = X - X.mean(0), X.std(0)
    expected = np.linalg.pinv(centred / sd) @ (y - y.mean()) / sd
    np.testing.assert_allclose(jaxreg.ridge(X, y, 0).coef, expected, atol=1e-10)


def test_very_wide_ridge_is_the_dual_solution():
    X, y = regression(10, 50_000)
    fit, centred = jaxreg.ridge(X, y), (X - X.mean(0)) / X.std(0)
    for k in (0, 49, 50, 99):
        dual = np.linalg.solve(centred @ centred.T + 10 * fit.lambdas[k] * np.eye(10), y - y.mean())
        np.testing.assert_allclose(fit.coef[k], dual @ centred / X.std(0), atol=1e-12)


def test_wide_ridge_with_one_huge_column():
    X, y = regression(20, 70)
    X[:, 0] *= 1e9
    fit = jaxreg.ridge(X, y, LAMBDAS, standardize=False)
    X[:, 0] /= 1e9
    for k, lam in enumerate(LAMBDAS):
        params, _ = solve_directly(X, y, np.ones(20), 20 * lam * np.r_[1e-18, np.ones(69)])
        np.testing.assert_allclose(fit.coef[k, 1:], params[2:], rtol=1e-6, atol=1e-9)


def test_leverage_one_at_lambda_zero_is_flagged_and_never_chosen():
    X, y = regression(40, 8)
    X[:, 0] = np.arange(40) == 3
    with pytest.warns(jaxreg.ConvergenceWarning, match="undefined"):
        cv = jaxreg.ridge_cv(X, y, [0, 0.1, 100], folds=jaxreg.LeaveOneOut())
    assert np.isnan(cv.mean[0]) and cv.lambda_min == 0.1
    assert cv.status.tolist() == [jaxreg.Status.UNDEFINED_SCORE, 0, 0]

    with pytest.warns(jaxreg.ConvergenceWarning, match="undefined"):
        cv = jaxreg.ridge_cv(X, y, [0, 0, 0], folds=jaxreg.LeaveOneOut())
    assert np.isnan(cv.lambda_min) and np.isnan(cv.lambda_1se) and np.isnan(cv.predict(X)).all()


@pytest.mark.parametrize("n, p", [(40, 8), (20, 70)])
def test_rows_of_leverage_one_at_tiny_lambdas(n, p):
    (X, y), weights, lambdas = regression(n, p), np.linspace(0.5, 2, n), np.array([1, 1e-8, 1e-15])
    X[:, 0], weights[1] = np.arange(n) == 3, 0
    options = {"weights": weights, "penalty_factor": None, "keep": True}
    cv = jaxreg.ridge_cv(X, y, lambdas, folds=jaxreg.LeaveOneOut(), **options)
    X, weights = (
        X / np.sqrt(np.cov(X.T, aweights=weights, bias=True).diagonal()),
        weights / weights.sum(),
    )

    def by_svd(weights):
        centred, level = X - np.average(X, 0, weights), np.average(y, 0, weights)
        U, d, V = np.linalg.svd(centred * np.sqrt(weights)[:, None], full_matrices=False)
        U, d, V = U[:, d > 1e-10], d[d > 1e-10], V[d > 1e-10]
        parts = (y - level) * np.sqrt(weights) @ U / (d**2 + lambdas[:, None])
        return level + (d * parts) @ V @ centred.T, parts, d

    refits = [by_svd(weights * (np.arange(n) != i))[0][:, i] for i in range(n)]
    np.testing.assert_allclose(cv.held_out, refits, atol=1e-8)
    if p > n:  # lambda cancels from the residuals and their degrees of freedom
        _, parts, d = by_svd(weights)
        gcv = (parts**2).sum(1) / ((1 / (d**2 + lambdas[:, None])).sum(1) / (n - 1)) ** 2
        np.testing.assert_allclose(cv.path.gcv, gcv, rtol=1e-8)


def test_the_automatic_grid_suits_any_units_of_y():
    X, y = regression(40, 6)
    plain, large = (jaxreg.ridge(X, scale * y) for scale in (1, 1e6))
    np.testing.assert_allclose(large.coef / 1e6, plain.coef)
    assert jaxreg.elastic_net(X, 1e6 * y, standardize=False).dev_ratio[-1] > plain.dev_ratio[-1]
