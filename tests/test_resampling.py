"""The bootstrap, selection frequencies, stability selection and the debiased lasso."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from selection_cases import N, P, data, from_r, least_squares

import jaxreg
from jaxreg.selection.stability import _bound

X, y = data()["X"], data()["y"]


def counts(X, y, weights):
    return jnp.ones(len(y)) if weights is None else weights


def mean(X, y, weights):
    return jnp.average(y, weights=weights)


def test_resamples_keep_strata_and_groups_and_skip_absent_rows():
    groups, present = np.arange(N) // 3, np.arange(N) >= 12
    options = {"groups": groups, "strata": groups % 2, "weights": 2.0 * present}
    drawn = np.asarray(jaxreg.bootstrap(counts, X, y, draws=400, **options).replicates) / 2
    assert_array_equal(drawn[:, ::3], drawn[:, 2::3])
    assert not drawn[:, :12].any()
    assert_array_equal(drawn @ (groups % 2), 54)
    assert_array_equal(drawn.sum(1), 108)
    assert_allclose([drawn[:, 12:].mean(0).min(), drawn[:, 12:].var()], [1, 17 / 18], rtol=0.15)


def test_limits_are_scipys_on_the_same_replicates():
    skewed = np.exp(y / 2)
    result = jaxreg.bootstrap(mean, X, skewed, draws=4000, method="bca")
    assert_allclose(result.se, skewed.std() / N**0.5, rtol=0.05)
    same = type("Same", (), {"bootstrap_distribution": np.asarray(result.replicates)})
    for method in ("percentile", "basic", "bca"):
        options = {"n_resamples": 0, "bootstrap_result": same, "method": method}
        expected = stats.bootstrap([skewed], np.mean, confidence_level=0.9, **options)
        # SciPy places quantiles up to one replicate further in than we and R do.
        assert_allclose(result.confint(0.9, method), expected.confidence_interval, rtol=1e-3)
    normal = stats.norm(skewed.mean() - result.bias, result.se).interval(0.9)
    assert_allclose(result.confint(0.9, "normal"), normal)


@pytest.mark.slow
@pytest.mark.sampled()
def test_bootstrapped_paths_are_fits_to_repeated_rows_at_one_grid():
    key = jax.random.key(3)
    result = jaxreg.bootstrap(jaxreg.lasso, X, y, draws=30, key=key, n_lambdas=8)
    drawn = jaxreg.bootstrap(counts, X, y, draws=5, key=key).replicates[4].astype(int)
    counted = jaxreg.selection_frequencies(X, y, draws=30, key=key, n_lambdas=8)
    rows, coef = np.repeat(np.arange(N), drawn), np.asarray(result.replicates[4, 3])
    centred = X[rows] - X[rows].mean(0)
    pull = (y[rows] - centred @ coef) @ centred / N / centred.std(0) / counted.lambdas[3]
    assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]))
    assert_allclose(counted.frequency, result.nonzero)
    assert counted.draws == 30 and ((counted.frequency > 0) & (counted.frequency < 1)).any()


@pytest.mark.slow
@pytest.mark.sampled()
def test_resamples_are_tuned_on_a_grid_as_long_as_that_of_the_data():
    close = X[:, 0] + 1e-3 * np.sin(np.arange(N))
    result = jaxreg.bootstrap(jaxreg.ridge_cv, X, close, draws=10)
    assert_allclose(result.replicates[:, 0], 1, atol=1e-3)


def test_a_bootstrapped_variance_counts_each_copy_of_a_row():
    result = jaxreg.bootstrap(jaxreg.ols, X, y, draws=5, statistic=lambda fit: fit.sigma)
    drawn = np.asarray(jaxreg.bootstrap(counts, X, y, draws=5).replicates)
    rss = [least_squares(X, y, times, np.arange(P))[1] for times in drawn]
    assert_allclose(result.replicates**2, np.divide(rss, N - P - 1))


def test_a_bootstrap_wraps_no_long_integer_and_squares_no_large_number():
    times = (1.7e12 + 1e10 * X).astype(np.int64)

    def first(X, y, weights):
        return jnp.average(1e15 * X[:, 0].astype(float), weights=weights)

    with jax.enable_x64(False):
        plain = jaxreg.bootstrap(first, times, y, draws=20)
        traced = jax.jit(lambda y: jaxreg.bootstrap(first, times, y, draws=20))(y)
        assert_allclose(plain.estimate, 1e15 * times[:, 0].mean(), rtol=1e-12)
        assert_allclose([traced.estimate, traced.se], [plain.estimate, plain.se], rtol=1e-3)


def test_failed_resamples_are_counted_in_a_warning():
    def fragile(X, y, weights):
        lacks_a_row = counts(X, y, weights)[0] == 0
        status = jnp.where(lacks_a_row, jaxreg.Status.SEPARATED, jaxreg.Status.OK)
        return types.SimpleNamespace(coef=jnp.ones(1), status=status)

    with pytest.warns(jaxreg.ConvergenceWarning, match="no finite optimum") as caught:
        result = jaxreg.bootstrap(fragile, X, y, draws=50)
    assert f"in {np.count_nonzero(result.status)} of 50 resamples" in str(caught[0].message)


def test_resamples_without_a_value_are_counted_and_left_out():
    def rare(X, y, weights):
        return jnp.array([1.0, 0.0]) / counts(X, y, weights)[0]

    with pytest.warns(jaxreg.ConvergenceWarning, match=r"\d+ of 50 resamples have no value"):
        result = jaxreg.bootstrap(rare, X, y, draws=50)
    assert_array_equal(result.confint()[1], 0)


def test_stability_selection_has_the_bounds_of_stabs():
    expected = from_r()["stabs"]
    for threshold, q, bound in zip(*(expected[x] for x in ("threshold", "q", "none")), strict=True):
        result = jaxreg.stability_selection(X, y, threshold=threshold, q=q)
        assert_allclose(result.expected_false, bound, rtol=5e-3)
        assert q - 0.5 < result.probability.sum() <= q + 1e-9
        assert_array_equal(result.support, result.probability >= threshold)
    sharper = _bound(expected["q"], P, expected["threshold"], 50, unimodal=True)
    assert_allclose(sharper, expected["unimodal"], rtol=5e-3)


def test_stability_selection_keeps_to_its_bound_and_finds_strong_columns():
    rng, false = np.random.default_rng(0), []
    for _ in range(30):
        X = rng.normal(size=(N, P))
        y = X[:, 0] - X[:, 1] + rng.normal(size=N)
        result = jaxreg.stability_selection(X, y, q=3)
        assert result.support[:2].all()
        false.append(result.support[2:].sum())
    assert np.mean(false) <= result.expected_false


def test_debiased_lasso_without_nodewise_penalty_is_least_squares():
    weights = data()["weights"]
    result = jaxreg.debiased_lasso(X, y, 0.1, weights=weights, nodewise=1e-9, dispersion=4)
    design = np.c_[np.ones(N), X]
    se = 2 * np.sqrt(np.diag(np.linalg.inv(design.T * weights @ design)))[1:]
    assert result.lasso.df < P
    assert_allclose(result.coef, least_squares(X, y, weights, np.arange(P))[0][1:], rtol=1e-6)
    assert_allclose(result.se, se, rtol=1e-6)
    assert_allclose(result.p_value, 2 * stats.norm.sf(np.abs(result.coef) / se), rtol=1e-3)

    copied = np.c_[X[:, :10], X[:, 0], np.ones(N)]
    result = jaxreg.debiased_lasso(copied, y, 0.1, weights=weights, nodewise=0.1, dispersion=4)
    assert_array_equal(np.flatnonzero(np.isnan(result.coef + result.se)), [0, 10, 11])


def test_the_debiasing_step_allows_for_the_other_active_columns():
    weights = data()["weights"]
    # So large a nodewise lambda leaves each column as its own residual.
    result = jaxreg.debiased_lasso(X, y, 0.1, weights=weights, nodewise=100, dispersion=4)
    coef, active = np.asarray(result.lasso.coef), np.asarray(result.lasso.coef) != 0
    score = (weights * (y - np.asarray(result.lasso.predict(X)))) @ X
    left = [least_squares(X, X[:, j], weights, active & (np.arange(P) != j))[1] for j in range(P)]
    assert 1 < active.sum() < P
    assert_allclose(result.coef, coef + score / left, rtol=1e-6)
    assert_allclose(result.se, 2 / np.sqrt(left), rtol=1e-6)


@pytest.mark.slow
def test_debiased_intervals_cover_with_more_columns_than_rows():
    n, p, rng = 100, 150, np.random.default_rng(0)
    root = np.linalg.cholesky(0.5 + 0.5 * np.eye(p))
    truth = np.where(np.isin(np.arange(p), range(0, 16, 2)), 0.5, 0)
    Xs = rng.normal(size=(100, n, p)) @ root.T
    ys = Xs @ truth + rng.normal(size=(100, n))

    def limits(X, y):
        result = jaxreg.debiased_lasso(X, y, columns=range(20), folds=5)
        return result.confint(0.95), result.status[0]

    ys[0, 0] = np.nan
    found, status = map(np.asarray, jax.vmap(limits)(Xs, ys))
    assert np.isnan(found[0]).all() and status[0] == jaxreg.Status.BAD_Y and not status[1:].any()
    lower, upper = found[1:].T
    covered = ((truth[:20] >= lower.T) & (truth[:20] <= upper.T)).mean(0)
    assert 0.93 < covered[truth[:20] == 0].mean() < 0.98
    assert 0.93 < covered[truth[:20] != 0].mean() < 0.98
    assert (lower[truth[:20] != 0] > 0).mean() > 0.7


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: jaxreg.bootstrap(X, y, mean), TypeError, "fit must be a function"),
        (lambda: jaxreg.bootstrap(mean, X, y, key=3), TypeError, "JAX random key"),
        (lambda: jaxreg.bootstrap(mean, X, y, groups=y > 3, strata=y > 4), ValueError, "stratum"),
        (lambda: jaxreg.stability_selection(X, y, threshold=0.5), ValueError, r"\(0.5, 1\]"),
        (lambda: jaxreg.stability_selection(X, y, q=2, expected_false=1), ValueError, "not both"),
        (lambda: jaxreg.debiased_lasso(X, y, columns=[12]), ValueError, "between 0 and 11"),
        (lambda: jaxreg.debiased_lasso(X, X, family="mgaussian"), ValueError, "one mean"),
    ],
)
def test_refusals_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
