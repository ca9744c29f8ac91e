"""Criteria along paths, and the constrained, adaptive and relaxed forms of the lasso."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from selection_cases import N, P, data, from_r, least_squares
from sklearn.datasets import load_diabetes

import jaxreg

X, y, weights, folds, lambdas = (data()[x] for x in ("X", "y", "weights", "folds", "lambdas"))


def quadratic_diabetes():
    """The 64 columns of Efron et al. (2004): main effects, squares and products."""
    X, y = load_diabetes(return_X_y=True)
    pairs = itertools.combinations_with_replacement(range(10), 2)
    columns = np.column_stack([X, *(X[:, i] * X[:, j] for i, j in pairs if (i, j) != (1, 1))])
    columns -= columns.mean(0)
    return columns / np.linalg.norm(columns, axis=0), y


@pytest.mark.slow
@pytest.mark.sampled()
def test_bic_makes_the_published_choice_on_the_diabetes_data():
    X, y = quadratic_diabetes()
    result = jaxreg.lasso_ic(X, y)
    assert result.index() == 25 and result.df[25] == 11
    assert_allclose([result.best().lambdas, result.dispersion**0.5], [4.41218, 53.230393], 1e-5)

    n, k, variance = 442, np.asarray(result.df) + 1, result.dispersion
    rss = ((y[:, None] - np.asarray(result.path.predict(X))) ** 2).sum(0)
    misfit = n * np.log(2 * np.pi * variance) + rss / variance
    ways = np.append(0, np.log(np.arange(64, 0, -1) / np.arange(1, 65)).cumsum())[k.astype(int) - 1]
    expected = {
        "aic": misfit + 2 * k,
        "aicc": misfit + 2 * k * n / (n - k - 1),
        "bic": misfit + np.log(n) * k,
        "ebic": misfit + np.log(n) * k + 2 * ways,
        "cp": rss / variance - n + 2 * k,
        "gcv": rss / n / (1 - k / n) ** 2,
    }
    for name, values in expected.items():
        assert_allclose(getattr(result.criteria, name), values, rtol=1e-9, err_msg=name)
        assert result.index(name) == values.argmin()


@pytest.mark.parametrize(
    "n", [N, pytest.param(4, marks=pytest.mark.slow)], ids=["by columns", "by rows"]
)
@pytest.mark.slow
@pytest.mark.sampled()
def test_elastic_net_df_is_how_far_the_fit_follows_y(n):
    rows = np.random.default_rng(0).normal(size=(n, 200)) if n < N else X
    factors = np.r_[0, np.linspace(0.5, 2, rows.shape[1] - 1)]

    def fit(y):
        options = {"penalty_factor": factors, "weights": weights[:n], "tol": 1e-11}
        options["standardize"] = False  # or the ridge term would move with the spread of y
        return jaxreg.elastic_net_ic(rows, y, [0.05, 0.4], l1_ratio=0.3, dispersion=1, **options)

    def fitted(y):
        path = fit(y).path
        return rows @ np.asarray(path.coef).T + np.asarray(path.intercept)

    steps = 1e-5 * np.eye(n)
    trace = sum((fitted(y[:n] + h) - fitted(y[:n] - h))[i] / 2e-5 for i, h in enumerate(steps))
    assert_allclose(fit(y[:n]).df + 1, trace, rtol=1e-4)


def test_budgets_give_the_fits_of_lars():
    expected = from_r()["lars"]
    path = jaxreg.lasso_budget(X, y, [*expected["budget"], 0, 1e3, np.inf])
    assert_allclose(path.coef[:4], expected["coef"], atol=1e-9)
    assert not path.coef[4].any() and not path.status.any()
    assert_array_equal(path.lambdas[5:], 0)
    assert_allclose(path.coef[6], least_squares(X, y, np.ones(N), np.arange(P))[0][1:])
    residuals = y - np.asarray(path.predict(X)).T[:4]
    assert_allclose(np.abs(residuals @ X / N).max(1), path.lambdas[:4])


@pytest.mark.parametrize("case", ["relaxed", "relaxed_logistic"])
@pytest.mark.slow
def test_relaxed_lasso_is_glmnets(case):
    expected, logistic = from_r()[case], case != "relaxed"
    arguments = (data()["yes"], lambdas / 4) if logistic else (y, lambdas)
    family = "binomial" if logistic else "gaussian"
    cv = jaxreg.relaxed_lasso_cv(X, *arguments, family=family, folds=folds)
    refits = np.c_[cv.fits.intercept, cv.fits.coef][: len(lambdas)]
    assert_allclose(refits, expected["refit"], rtol=1e-6, atol=1e-8)
    # glmnet takes a gamma of 0 as 1e-5.
    assert_allclose(cv.mean, expected["mean"], rtol=1e-4)
    assert_allclose(cv.se, expected["se"], rtol=1e-3)
    assert_allclose([cv.lambda_min, cv.gamma_min, cv.lambda_1se, cv.gamma_1se], expected["chosen"])
    assert cv.best("1se").gamma == cv.gamma_1se and cv.fits.refitted.all()


@pytest.mark.slow
@pytest.mark.sampled()
def test_wide_refits_stop_three_short_of_the_rows():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(20, 250)), rng.normal(size=20)
    refit, lasso = (jaxreg.relaxed_lasso(X, y, gamma=gamma) for gamma in (0, 1))
    assert_array_equal(refit.refitted, lasso.df <= 17)
    assert not refit.refitted.all()
    for coef, active, own in zip(
        refit.coef, np.asarray(lasso.coef) != 0, refit.refitted, strict=True
    ):
        if own:
            expected = np.zeros(250)
            expected[active] = least_squares(X, y, np.ones(20), active)[0][1:]
        assert_allclose(coef, expected, atol=1e-8)


def adaptive(X, weights, **options):
    return jaxreg.adaptive_lasso(X, y, lambdas / 3, weights=weights, **options)


def test_adaptive_lasso_solves_its_objective_in_any_units():
    path, share = adaptive(X, weights, exponent=2), weights / weights.sum()
    sd = np.sqrt(share @ (X - share @ X) ** 2)
    factors = np.abs(least_squares(X, y, weights, np.arange(P))[0][1:] * sd) ** -2.0
    assert_allclose(path.penalty_factor, factors)
    coef = np.asarray(path.coef)
    pull = (share * (y - np.asarray(path.predict(X)).T)) @ X / sd / factors / (lambdas / 3)[:, None]
    assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]), atol=1e-6)
    assert np.abs(pull).max() < 1 + 1e-6 and 0 < path.df[0] < path.df[-1]

    units = 10.0 ** np.arange(-6, 6)
    assert_allclose(adaptive(X * units, weights, exponent=2).coef * units, coef, atol=1e-9)


def test_a_zero_pilot_excludes_its_column_unless_it_is_unpenalised():
    pilot, own = np.r_[0, 0, np.ones(P - 2)], np.r_[1, 0, 2, np.ones(P - 3)]
    factors = jaxreg.adaptive_weights(X, y, pilot=pilot, penalty_factor=own)
    assert_allclose(factors, np.r_[np.inf, own[1:] / X.std(0)[1:]])
    path = adaptive(X, weights, pilot=pilot)
    assert not path.coef[:, :2].any() and path.coef[-1, 2] != 0
    assert not adaptive(X, weights, pilot=np.zeros(P)).coef.any()


def test_cross_validation_refits_the_pilot_in_each_fold():
    cv = jaxreg.adaptive_lasso_cv(X, y, lambdas / 3, weights=weights, folds=folds)
    errors = np.zeros((N, len(lambdas)))
    for fold in range(5):
        predictions = np.asarray(adaptive(X, weights * (folds != fold)).predict(X))
        errors[folds == fold] = ((y[:, None] - predictions) ** 2)[folds == fold]
    assert_allclose(cv.mean, weights @ errors / weights.sum())
    assert_allclose(cv.best().coef, adaptive(X, weights).coef[cv.index_min], atol=1e-10)


def test_the_pilot_of_wide_data_is_ridge():
    rows = slice(10)
    chosen = jaxreg.adaptive_weights(X[rows], y[rows])
    assert_array_equal(chosen, jaxreg.adaptive_weights(X[rows], y[rows], pilot="ridge"))
    # Ridge's coefficients lie in the span of the standardised rows.
    Z = (X[rows] - X[rows].mean(0)) / X[rows].std(0)
    null = np.linalg.svd(Z)[2][9:]
    signs = np.array(list(itertools.product([-1, 1], repeat=P)))
    assert np.abs((signs / np.asarray(chosen)) @ null.T).max(1).min() < 1e-9


def assert_slopes_are_right(fit, X, y, modes):
    """Of `fit(X, y, weights, t)`, along one direction in all of them."""
    rng = np.random.default_rng(2)
    data = X, y, weights[: len(y)]
    moves = [x.std(0) * rng.normal(size=x.shape) for x in data]
    moves[1] *= len(np.unique(y)) > 2

    def size(t):
        arrays = fit(*(x + t * move for x, move in zip(data, moves, strict=True)), t)
        return sum(jnp.sin(x).sum() for x in arrays)

    expected = (size(1e-6) - size(-1e-6)) / 2e-6
    for mode in modes:
        assert_allclose(mode(size)(0.0), expected, rtol=1e-4)


TWO_STAGES = {
    "relaxed": lambda *args, t, **options: jaxreg.relaxed_lasso(*args, gamma=0.3 + t, **options),
    "adaptive": lambda *args, t, **options: jaxreg.adaptive_lasso(*args, exponent=2 + t, **options),
}


@pytest.mark.parametrize("name", TWO_STAGES)
@pytest.mark.parametrize(
    "case",
    ["plain", *(pytest.param(x, marks=pytest.mark.slow) for x in ("forward", "wide", "logistic"))],
)
@pytest.mark.sampled("plain*")
def test_derivatives_go_through_both_stages(name, case):
    rows, response, options = X, y, {}
    if case == "wide":
        rows = np.c_[X[:20], np.random.default_rng(0).normal(size=(20, 240))]
        response = y[:20]
    if case == "logistic":
        response, options = data()["yes"], {"family": "binomial"}

    def fit(X, y, weights, t):
        path = TWO_STAGES[name](X, y, (1 + t) * lambdas / 3, t=t, weights=weights, **options)
        return path.coef, path.intercept

    assert_slopes_are_right(fit, rows, response, [jax.jacfwd if case == "forward" else jax.grad])


@pytest.mark.slow
@pytest.mark.parametrize("search", [jaxreg.relaxed_lasso_cv, jaxreg.adaptive_lasso_cv])
@pytest.mark.sampled()
def test_derivatives_of_held_out_scores(search):
    def fit(X, y, weights, _):
        cv = search(X, y, lambdas / 3, weights=weights, folds=folds)
        return cv.mean, cv.se

    assert_slopes_are_right(fit, X, y, [jax.grad])


@pytest.mark.slow
def test_derivatives_go_through_a_pilot_function():
    def pilot(X, y, weights):
        return jaxreg.ols(X, y, weights=weights).coef

    def fit(X, y, weights, _):
        return [1 / jaxreg.adaptive_weights(X, y, weights=weights, pilot=pilot)]

    assert_slopes_are_right(fit, X, y, [jax.grad])


def test_ridge_ic_has_the_lambdas_of_ridge():
    result, Z = jaxreg.ridge_ic(X, 100 * y, lambdas, dispersion=1), (X - X.mean(0)) / X.std(0)
    ridge = Z.T @ Z + N * lambdas[3] * np.eye(P)
    assert_allclose(result.path.coef[3] * X.std(0), np.linalg.solve(ridge, 100 * y @ Z))
    assert_allclose(result.df[3], np.trace(np.linalg.solve(ridge, Z.T @ Z)))


def test_an_automatic_grid_reaches_a_faint_effect():
    X, _ = quadratic_diabetes()
    y = X[:, 0] + 5e-5 * X[:, 1] + 1e-7 * np.random.default_rng(0).normal(size=len(X))
    result = jaxreg.lasso_ic(X, y)
    assert not result.still_improving
    assert_allclose(result.best().coef[:2], [1, 5e-5], rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("search", [jaxreg.relaxed_lasso_cv, jaxreg.adaptive_lasso_cv])
def test_cross_validation_reaches_a_faint_effect(search):
    Z = X / X.std(0)
    cv = search(Z, Z[:, 0] + 5e-5 * Z[:, 5] + 1e-7 * np.sin(np.arange(N)))
    assert not cv.still_improving
    assert_allclose(np.asarray(cv.best().coef)[[0, 5]], [1, 5e-5], rtol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("pilot", ["ols", "ridge"])
def test_the_adaptive_lasso_fits_a_column_of_ones_without_an_intercept(pilot):
    ones = np.c_[np.ones(N), X]
    path = jaxreg.adaptive_lasso(ones, y, 1e-12, intercept=False, pilot=pilot)
    assert_allclose(path.coef, np.linalg.lstsq(ones, y)[0], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y, unit: jaxreg.lasso_ic(X, y).best().coef,
        lambda X, y, unit: jaxreg.lasso_budget(X, y, 2 * unit).coef,
        lambda X, y, unit: jaxreg.adaptive_lasso(X, y).coef,
        lambda X, y, unit: jaxreg.debiased_lasso(X, y).confint(),
    ],
    ids=["criteria", "budget", "adaptive", "debiased"],
)
def test_float32_fits_follow_the_units_of_y(fit):
    Z = np.float32(X / X.std(0))
    usual, *others = (fit(Z, np.float32(y * unit), unit) / unit for unit in (1, 1e-12, 1e18))
    assert_allclose(others, [usual, usual], atol=2e-3)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jaxreg.lasso_budget(X, y, [1, -1]), r"budget\[1\] is -1"),
        (lambda: jaxreg.lasso_ic(X, y, dispersion=0), "dispersion must be positive"),
        (lambda: jaxreg.lasso_ic(X, y, criterion="mdl"), "criterion must be one of"),
        (lambda: jaxreg.relaxed_lasso(X, y, gamma=2), r"gamma must lie in \[0, 1\]"),
        (lambda: jaxreg.adaptive_lasso(X, y, exponent=0), "exponent must be positive"),
        (lambda: jaxreg.adaptive_lasso(X, 1e200 * y, weights=weights), "Rescale y"),
        (lambda: jaxreg.adaptive_lasso(X, y, standardize=False), "always on standardised"),
        (lambda: jaxreg.adaptive_lasso(X[:9], y[:9], pilot="ols"), "Use 'ridge'"),
        (lambda: jaxreg.adaptive_lasso(X, y, pilot=[1, 2]), "each of 12 columns"),
        (lambda: adaptive(np.where(X[3, 4] == X, np.nan, X), weights), r"X\[3, 4\] is nan"),
    ],
)
def test_refusals_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
