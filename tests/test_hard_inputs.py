"""Ordinary inputs that regression libraries get wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from optimality import kkt_violation
from problems import regression

import jaxreg

N, P = 60, 8
LAMBDAS = np.array([0.5, 0.05, 0.005])
each_model = pytest.mark.parametrize(
    "l1_ratio, solver", [(1.0, "auto"), (0.5, "auto"), (0.0, "auto"), (1.0, "newton")]
)


def fit(X, y, l1_ratio, solver, lambdas=LAMBDAS, **options):
    neutral = {"weights": np.ones(len(y)), "penalty_factor": np.ones(X.shape[1])}
    return jaxreg.elastic_net(
        X, y, lambdas, l1_ratio=l1_ratio, solver=solver, **(neutral | options)
    )


def least_squares(X, y):
    return np.linalg.lstsq(X - X.mean(0), y - y.mean())[0]


@each_model
@pytest.mark.slow
def test_constant_column_under_weights(l1_ratio, solver):
    X, y = regression(N, P)
    weights = np.r_[0, 0, np.linspace(0.1, 2, N - 2)]
    without = fit(
        X, y, l1_ratio, solver, weights=weights, penalty_factor=np.r_[np.inf, np.ones(P - 1)]
    )
    X[2:, 0] = 0.1
    constant = fit(X, y, l1_ratio, solver, weights=weights)
    assert not constant.coef[:, 0].any()
    np.testing.assert_allclose(constant.coef, without.coef, atol=1e-7)


@each_model
def test_units_and_origins_change_no_prediction(l1_ratio, solver):
    X, y = regression(N, P)
    moved = (X + np.r_[1e8, np.zeros(P - 1)]) * np.logspace(-200, 200, P)
    expected = fit(X, y, l1_ratio, solver).predict(X)
    np.testing.assert_allclose(fit(moved, y, l1_ratio, solver).predict(moved), expected, atol=1e-5)


@each_model
@pytest.mark.parametrize("gap", [0, 1e-13, 1e-10, 1e-8, 1e-6, 1e-4])
def test_duplicated_and_nearly_duplicated_columns(l1_ratio, solver, gap):
    X, y = regression(N, P)
    rng = np.random.default_rng(1)
    X[:, 4:6] = X[:, :2] + gap * rng.normal(size=(N, 2))
    X[:, 6:] = np.eye(2)[rng.integers(2, size=N)]
    result = fit(X, y, l1_ratio, solver, np.array([0.1, 1e-3, 1e-6]))
    assert kkt_violation(X, y, result, l1_ratio=l1_ratio).max() <= 1e-6


@each_model
@pytest.mark.slow
@pytest.mark.sampled("0.5-auto")
def test_integer_weights_are_repeated_rows_and_zero_is_absent(l1_ratio, solver):
    X, y = regression(12, 16)  # wide only until the rows are repeated
    counts = np.array([0, 1, 2, 3] * 3)
    X[0] = 1e300
    options = {"l1_ratio": l1_ratio, "solver": solver, "n_lambdas": 8}
    weighted = jaxreg.elastic_net(X, y, weights=counts, **options)
    repeated = jaxreg.elastic_net(X.repeat(counts, 0), y.repeat(counts), **options)
    np.testing.assert_allclose(weighted.lambdas, repeated.lambdas, rtol=1e-12)
    np.testing.assert_allclose(weighted.coef, repeated.coef, atol=1e-5)


def test_lambda_max_uses_offset_weights_and_unpenalised_columns():
    X, y = regression(N, P)
    weights, offset = np.linspace(0.1, 2, N), np.sin(np.arange(N))
    result = fit(
        X, y, 1.0, "auto", None, weights=weights, offset=offset, penalty_factor=[0] + [1] * 7
    )
    null = np.polyfit(X[:, 0], y - offset, 1, w=np.sqrt(weights))
    score = (y - offset - np.polyval(null, X[:, 0])) * weights @ X / weights.sum()
    sd = np.sqrt(np.cov(X.T, aweights=weights, bias=True).diagonal())
    np.testing.assert_allclose(result.lambdas[0], np.abs(score / sd).max())
    np.testing.assert_allclose(result.coef[0], np.r_[null[0], np.zeros(7)])
    assert result.df[1] > 1


@each_model
def test_penalty_factors_of_zero_and_infinity(l1_ratio, solver):
    X, y = regression(N, P)
    unpenalised = fit(X, y, l1_ratio, solver, penalty_factor=np.zeros(P))
    np.testing.assert_allclose(unpenalised.coef, np.tile(least_squares(X, y), (3, 1)), atol=1e-8)
    factors = np.r_[0, 1, np.inf, np.ones(P - 3)]
    mixed = fit(X, y, l1_ratio, solver, np.array([1e12, 1, 0]), penalty_factor=factors)
    assert not mixed.coef[:, 2].any()
    np.testing.assert_allclose(mixed.coef[0, :2], [least_squares(X[:, :1], y)[0], 0], atol=1e-7)


@each_model
def test_zero_tiny_and_unsorted_lambdas(l1_ratio, solver):
    X, y = regression(N, P)
    result = fit(X, y, l1_ratio, solver, np.array([1e-9, 0.3, 0]))
    assert result.lambdas.tolist() == [1e-9, 0.3, 0]
    np.testing.assert_allclose(result.coef[2], least_squares(X, y), atol=1e-10)
    np.testing.assert_allclose(result.coef[0], least_squares(X, y), atol=1e-7)
    assert kkt_violation(X, y, result, l1_ratio=l1_ratio).max() <= 1e-6


@pytest.mark.parametrize("p, solver", [(45, "auto"), (300, "auto"), (45, "newton")])
def test_lambda_zero_interpolates_wide_data(p, solver):
    X, y = regression(20, p)
    np.testing.assert_allclose(jaxreg.lasso(X, y, 0, solver=solver).predict(X), y, atol=1e-9)


@each_model
def test_nothing_to_explain(l1_ratio, solver):
    X, y = regression(N, P)
    orthogonal = y - (X - X.mean(0)) @ least_squares(X, y)
    for response in (np.full(N, 0.7), orthogonal):
        cv = jaxreg.elastic_net_cv(X, response, l1_ratio=l1_ratio, solver=solver, n_lambdas=5)
        assert not cv.status.any() and (cv.lambdas > 0).all() and np.isfinite(cv.mean).all()
        np.testing.assert_allclose(cv.predict(X), response.mean())
        np.testing.assert_allclose(cv.path.dev_ratio, 0, atol=1e-12)


@each_model
def test_one_predictor_and_two_rows(l1_ratio, solver):
    X, y = np.array([[1.0], [3.0]]), np.array([0.0, 4.0])
    cv = jaxreg.elastic_net_cv(X, y, [1.0], l1_ratio=l1_ratio, solver=solver, folds=2)
    np.testing.assert_allclose(cv.path.coef, (2 - l1_ratio) / (1 + (1 - l1_ratio) / 2))
    np.testing.assert_allclose(cv.mean, 16)


def float32_problem(kind):
    rng = np.random.default_rng(0)
    n = 1_000_000 if kind == "million rows near 5000" else 2000
    X = rng.normal(size=(n, 4))
    if kind == "correlation 0.999":
        X[:, 1] = 0.999 * X[:, 0] + np.sqrt(1 - 0.999**2) * X[:, 1]
    if kind == "indicator":
        X[:, 1] = np.arange(n) >= 5
    y = X @ [1, -3, 0.5, 0] + rng.normal(size=n)
    X += {"100 + z": 100, "million rows near 5000": 5000}.get(kind, 0)
    X *= [1e-25, 1, 1e25, 1] if kind == "extreme units" else 1
    return X.astype(np.float32), y.astype(np.float32)


@pytest.mark.parametrize(
    "kind", ["100 + z", "million rows near 5000", "indicator", "correlation 0.999", "extreme units"]
)
@pytest.mark.slow
def test_float32_is_close_to_float64(kind):
    X, y = float32_problem(kind)
    single, double = (jaxreg.lasso_cv(X.astype(t), y.astype(t), LAMBDAS) for t in ("f4", "f8"))
    assert single.path.coef.dtype == single.mean.dtype == np.float32
    sd = X.astype(float).std(0)
    tolerance = 2e-3 if "correlation" in kind else 2e-5
    np.testing.assert_allclose(single.path.coef * sd, double.path.coef * sd, atol=tolerance)
    np.testing.assert_allclose(single.mean, double.mean, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-12, 1e10])
def test_float32_standard_errors_of_scores_in_extreme_units(unit):
    X, y = float32_problem("indicator")
    plain, scaled = (jaxreg.lasso_cv(X, k * y, k * LAMBDAS) for k in (1, unit))
    np.testing.assert_allclose(scaled.se / unit**2, plain.se, rtol=1e-3)


def test_float32_scores_that_underflow_are_undefined():
    X, y = float32_problem("indicator")
    with pytest.warns(jaxreg.ConvergenceWarning, match="rescale"):
        assert np.isnan(jaxreg.lasso_cv(X, 1e-25 * y, 1e-25 * LAMBDAS).lambda_min)


def test_forms_of_the_same_input():
    X = np.random.default_rng(0).random((N, P)) < 0.5
    y = X @ np.arange(P) + np.arange(N) % 3
    expected = jaxreg.lasso(X.astype(float), y.astype(float), 0.25)
    assert expected.coef.shape == (P,) and expected.predict(X).shape == (N,) and expected.df > 3
    for result in [
        jaxreg.lasso(X, y[:, None], np.array(0.25)),
        jaxreg.lasso(X.astype(int).tolist(), y.tolist(), jnp.float32(0.25)),
        jaxreg.lasso(np.asfortranarray(X.astype(object)), jnp.asarray(y), 0.25),
        jax.jit(lambda lam: jaxreg.lasso(X, y, lam))(0.25),
    ]:
        np.testing.assert_allclose(result.coef, expected.coef, rtol=1e-12)


def test_bounds_are_met_exactly():
    X, y = regression(N, P)
    result = jaxreg.lasso(X, y, 0.001, lower=-0.013, upper=0.07)
    assert result.coef.min() == -0.013 and result.coef.max() == 0.07
