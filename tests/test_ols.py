"""Least squares against mathematics, on ordinary and hard inputs."""

from fractions import Fraction

import chex
import jax
import numpy as np
import pytest
from inference_cases import N, P, data
from problems import awkward_design, regression

import jaxreg

D = data()
X, Y, WEIGHTS = D["X"], D["gaussian"], D["weights"]


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def exact_solution(A, y):
    """Of the normal equations, in rational arithmetic."""
    rows = np.vectorize(Fraction, otypes=[object])(np.column_stack([A, y]))
    system = rows[:, :-1].T @ rows
    for j in range(len(system)):
        pivot = system[j] / system[j, j]
        system -= np.outer(system[:, j], pivot)
        system[j] = pivot
    return system[:, -1].astype(float)


@pytest.mark.parametrize("start, noise", [(0, 0), (0, 1e7), (200, 1), (1000, 0)])
def test_polynomials_match_the_exact_solution(start, noise):
    powers = (start + np.arange(N) / 3)[:, None] ** np.arange(1, P + 1)
    y = 1 + powers.sum(1) + noise * np.random.default_rng(0).normal(size=N)
    fit = jaxreg.ols(powers, y)
    assert fit.rank == P + 1 - (start == 1000)
    if start < 1000:
        np.testing.assert_allclose(fit.params, exact_solution(with_ones(powers), y), rtol=1e-7)
    np.testing.assert_allclose(y - fit.residuals, fit.predict(powers), rtol=1e-9, atol=1e-6)


def test_awkward_designs_meet_the_normal_equations():
    rng, ranks = np.random.default_rng(0), set()
    for _ in range(150):
        design, y = awkward_design(rng, N, P)
        weights = rng.exponential(size=N) * (rng.random(N) > 0.1)
        fit = jaxreg.ols(design, y, weights=weights)
        kept = with_ones(design)[:, ~np.isnan(fit.params)] * np.sqrt(weights)[:, None]
        basis = np.linalg.qr(kept / np.linalg.norm(kept, axis=0))[0]
        assert np.abs(np.asarray(fit.pearson_residuals) @ basis).max() < 1e-5 * np.linalg.norm(y)
        assert fit.df_resid == (weights > 0).sum() - kept.shape[1]
        np.testing.assert_allclose(fit.influence(design).leverage, (basis**2).sum(1), atol=1e-5)
        ranks.add(int(fit.rank))
    assert {P - 1, P, P + 1} <= ranks


@pytest.mark.parametrize("kind", ["duplicate", "constant", "constant if weighted", "both dummies"])
def test_later_column_is_aliased(kind):
    weights = np.where(np.arange(N) < 5, 0, WEIGHTS)
    last = {
        "duplicate": X[:, 1],
        "constant": np.full(N, 0.1),
        "constant if weighted": np.where(weights > 0, 1e3 / 3, X[:, 0]),
        "both dummies": 1 - X[:, 3],
    }[kind]
    design = np.column_stack([X[:, :4], last])
    fit = jaxreg.ols(design, Y, weights=weights)
    root = np.sqrt(weights)
    expected = np.linalg.lstsq(with_ones(X[:, :4]) * root[:, None], Y * root)[0]
    np.testing.assert_allclose(fit.params, np.append(expected, np.nan), rtol=1e-9)
    assert (fit.rank, fit.df_resid) == (5, N - 10) and np.isnan(fit.p_value[-1])
    assert np.isfinite(fit.predict(design)).all()
    assert fit.condition_number() == np.inf and np.isnan(fit.vif().vif).tolist() == [0, 0, 0, 0, 1]
    with pytest.raises(ValueError, match="no aliased parameter"):
        fit.hypothesis(np.eye(6)[[1, 5]], [0, 0])


def test_a_column_of_ones_can_stand_for_the_intercept():
    own = jaxreg.ols(with_ones(X[:, :4]), Y, weights=WEIGHTS, intercept=False)
    usual = jaxreg.ols(X * [1, 1, 1, 1, 0], Y, weights=WEIGHTS)
    np.testing.assert_allclose([own.params, own.se], [usual.params[:5], usual.se[:5]], rtol=1e-9)
    assert own.intercept == 0 and own.coef.shape == (5,)


@pytest.mark.parametrize("y_scale, weight_scale", [(1, 1), (1e-100, 1e-250), (1e100, 1e250)])
def test_scales_change_no_conclusion(y_scale, weight_scale):
    scales = np.array([1e-170, 1e170, 1, 1e-9, 1e12])
    usual = jaxreg.ols(X, Y, weights=WEIGHTS)
    fit = jaxreg.ols(X * scales, Y * y_scale, weights=WEIGHTS * weight_scale)
    np.testing.assert_allclose(fit.predict(X * scales) / y_scale, usual.predict(X), rtol=1e-9)
    np.testing.assert_allclose(fit.statistic, usual.statistic, rtol=1e-9)
    np.testing.assert_allclose(fit.r2, usual.r2, rtol=1e-9)


def test_rows_of_weight_zero_are_absent_wherever_they_are():
    def summary(order, filler):
        weights = np.where(np.arange(N) < 50, WEIGHTS, 0)[order]
        design, y = np.where(weights[:, None] > 0, X[order], filler), Y[order]
        fit = jaxreg.ols(design, np.where(weights > 0, y, filler), weights=weights)
        groups = np.where(weights > 0, D["groups"][order], filler)
        robust = fit.robust(design, "HC1"), fit.clustered(design, groups), fit.newey_west(design, 3)
        whole = fit.aic, fit.bic, fit.adj_r2, fit.durbin_watson, fit.influence(design).press
        return [each.p_value for each in (fit, *robust)], whole, fit.breusch_pagan(design)

    scattered = np.insert(np.arange(50), np.arange(0, 50, 5), np.arange(50, N))
    chex.assert_trees_all_close(summary(scattered, 1e9), summary(np.arange(N), 0), rtol=1e-8)
    fit = jaxreg.ols(X, Y, weights=np.arange(N) < 50)
    rss = np.linalg.lstsq(with_ones(X[:50]), Y[:50])[1][0]
    np.testing.assert_allclose(fit.bic, 50 * np.log(2 * np.pi * np.e * rss / 50) + 7 * np.log(50))


def test_degenerate_samples():
    constant = jaxreg.ols(X, np.full(N, 0.1), weights=WEIGHTS)
    np.testing.assert_array_equal([*constant.params, constant.sigma], [0.1] + [0] * 6)
    two_rows = jaxreg.ols(X, Y, weights=np.arange(N) < 2)
    assert (two_rows.rank, two_rows.df_resid, two_rows.status) == (2, 0, 0)
    np.testing.assert_allclose(two_rows.predict(X)[:2], Y[:2])
    assert np.isnan(two_rows.p_value).all()

    lone = np.column_stack([X[:, :4], np.arange(N) == 7])
    influence = jaxreg.ols(lone, Y, weights=WEIGHTS).influence(lone)
    assert influence.leverage[7] == 1 and np.isnan(influence.press)
    assert np.flatnonzero(np.isnan(influence.studentized)).tolist() == [7]


@pytest.mark.parametrize("kind", ["HC0", "HC3", "newey_west"])
def test_a_level_with_one_row_has_no_robust_error_and_leaves_the_others_theirs(kind):
    def robust(design, weights):
        fit = jaxreg.ols(design, Y, weights=weights)
        return fit.newey_west(design, 3) if kind == "newey_west" else fit.robust(design, kind)

    is_last = np.arange(N) == N - 1
    with pytest.warns(UserWarning, match=r"NaN for X\[:, 4\]\. .* level with one row"):
        fit = robust(np.column_stack([X[:, :4], is_last]), WEIGHTS)
    without = robust(X * [1, 1, 1, 1, 0], WEIGHTS * ~is_last)
    np.testing.assert_allclose(fit.covariance, without.covariance, rtol=1e-8)
    assert np.isnan(fit.p_value).tolist() == [0, 0, 0, 0, 0, 1]


def test_what_few_clusters_cannot_test_is_nan():
    fit = jaxreg.ols(X, Y)
    with pytest.warns(UserWarning, match=r"the intercept, X\[:, 3\], X\[:, 4\]\. .* cluster"):
        by_level = fit.clustered(X, X[:, 3] + 2 * X[:, 4])
    assert np.isfinite(by_level.se).tolist() == [0, 1, 1, 1, 0, 0]
    three = fit.clustered(X, np.arange(N) % 3)
    assert three.hypothesis(np.eye(6)[1:3], [0, 0]).p_value > 0 and np.isnan(three.f_statistic)
    with pytest.warns(UserWarning, match="at most G - 1 constraints"):
        assert np.isnan(three.hypothesis(np.eye(6)[1:4]).p_value)


@pytest.mark.parametrize("years, status", [(11, 0), (3, jaxreg.Status.NOT_CONVERGED)])
def test_float32_fits_years_squared_or_says_that_it_cannot(years, status, recwarn):
    year = 2010 + np.arange(N) % years
    design, y = np.float32(np.column_stack([year, year**2, X[:, 2:]])), np.float32(Y)
    fit = jaxreg.ols(design, y)
    assert fit.status == status and any("float32" in str(w.message) for w in recwarn) == status
    if not status:
        exact = jaxreg.ols(np.float64(design), np.float64(y))
        np.testing.assert_allclose([fit.params, fit.se], [exact.params, exact.se], rtol=1e-3)
    design[:, 1] = 1 - X[:, 3] - X[:, 4]
    truly_aliased = jaxreg.ols(design, y)
    assert (truly_aliased.rank, truly_aliased.status) == (5, 0)


def test_export_with_any_number_of_rows():
    def coef(X, y):
        return jaxreg.ols(X, y).coef, jaxreg.glm(X, y, "poisson").coef

    (n,) = jax.export.symbolic_shape("n")
    shapes = jax.ShapeDtypeStruct((n, P), float), jax.ShapeDtypeStruct((n,), float)
    linear, poisson = jax.export.export(jax.jit(coef))(*shapes).call(X, D["count"])
    np.testing.assert_allclose(linear, np.linalg.lstsq(with_ones(X), D["count"])[0][1:])
    np.testing.assert_allclose(poisson, jaxreg.glm(X, D["count"], "poisson").coef, rtol=1e-7)


def test_more_columns_than_rows():
    design, y = regression(8, 300)
    design[:, 1] = design[:, 0]
    fit = jaxreg.ols(design, y)
    assert np.flatnonzero(~np.isnan(fit.coef)).tolist() == [0, 2, 3, 4, 5, 6, 7]
    np.testing.assert_allclose(fit.intercept + design @ np.nan_to_num(fit.coef), y)


def test_float32_with_large_means_and_a_nearly_constant_indicator():
    rng, n = np.random.default_rng(0), 1_000_000
    z = rng.normal(size=(n, 2))
    design = np.column_stack([5000 + z[:, 0], 100 + z[:, 0] + 0.05 * z[:, 1], np.arange(n) > 4])
    design = design.astype(np.float32)
    y = (design @ [1, -1, 2] + rng.normal(size=n)).astype(np.float32)
    fit = jaxreg.ols(design, y)
    centred = design - design.mean(0, dtype=float)
    inverse = np.linalg.inv(centred.T @ centred)
    assert fit.params.dtype == np.float32
    np.testing.assert_allclose(fit.coef, inverse @ (y @ centred), rtol=1e-3)
    np.testing.assert_allclose(fit.se[1:], np.sqrt(inverse.diagonal()), rtol=5e-3)


def test_many_columns_and_responses_in_several_blocks():
    design, y = regression(2100, 101)
    responses = np.column_stack([y, np.sin(y), design[:, 0]])
    fit = jaxreg.ols(design, responses)
    params, rss = np.linalg.lstsq(with_ones(design), responses)[:2]
    np.testing.assert_allclose(fit.params, params, atol=1e-11)
    variances = np.linalg.inv(with_ones(design).T @ with_ones(design)).diagonal()
    np.testing.assert_allclose(fit.se, np.sqrt(np.outer(variances, rss) / 1998), atol=1e-12)


@pytest.mark.slow
def test_each_of_several_responses_is_its_own_fit():
    def report(y):
        fit, smaller = (jaxreg.ols(design, y, weights=WEIGHTS) for design in (X, D["X_aliased"]))
        robust = fit.robust(X, "HC1").p_value
        by_last_axis = fit.coef, fit.confint(0.9), fit.f_statistic, fit.predict(X), robust
        return by_last_axis, jaxreg.anova(smaller, fit).p_value.T

    both = report(np.column_stack([D["count"], Y]))
    chex.assert_trees_all_close(jax.tree.map(lambda x: x[..., 1], both), report(Y), rtol=1e-8)


def test_input_forms():
    counts = np.round(X).astype(int)
    fit = jaxreg.ols(counts.tolist(), (Y > 3)[:, None])
    np.testing.assert_array_equal(fit.params, jaxreg.ols(1.0 * counts, 1.0 * (Y > 3)).params)


def spoil(array, value):
    array = np.array(array, float)
    array.flat[7] = value
    return array


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jaxreg.ols(spoil(X, np.inf), Y), r"X\[1, 2\] is inf"),
        (lambda: jaxreg.ols(X, spoil(Y, np.nan)), r"y\[7\] is nan"),
        (lambda: jaxreg.ols(X, Y, weights=spoil(WEIGHTS, -1)), r"weights\[7\] is -1"),
        (lambda: jaxreg.ols(X, Y, weights=0 * Y), "weights must not all be 0"),
        (lambda: jaxreg.ols(X, Y[1:]), "y must have one value per row"),
        (lambda: jaxreg.ols(X, Y).confint(95), "level must lie strictly between"),
        (lambda: jaxreg.ols(X, Y).predict(X[:, 1:]), r"X must have shape \(rows, 5\)"),
        (lambda: jaxreg.ols(X, Y).influence(X[1:]), "X must be the 60 rows"),
        (lambda: jaxreg.ols(X, Y).robust(X, "HC9"), "kind must be one of"),
        (lambda: jaxreg.ols(X, Y).clustered(X, ["a"] * N), "two different labels"),
        (lambda: jaxreg.ols(X, Y).newey_west(X, 1.5), "lags must be a whole number"),
        (lambda: jaxreg.ols(X, Y).hypothesis([1, 0]), "each of the 6 params"),
        (lambda: jaxreg.ols(X, Y).hypothesis(np.ones((2, 6)), [1, 0]), "independent rows"),
        (lambda: jaxreg.anova(jaxreg.ols(X, Y), jaxreg.ols(X, 2 * Y)), "same rows, y and weights"),
        (lambda: jaxreg.anova(*[jaxreg.ols(X, Y).robust(X)] * 2), "robust covariances"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
