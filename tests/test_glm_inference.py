"""Unpenalised GLMs against mathematics, on ordinary and hard inputs."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from inference_cases import N, P, data
from problems import regression
from scipy import optimize, special, stats

import jaxreg
from jaxreg import ConvergenceWarning, Status

D = data()
X = D["X"]


def fit(design, y, family, weights=1.0, offset=0.0):
    """With every array given, so that one program serves each family."""
    arrays = {"weights": weights + np.zeros(N), "offset": offset + np.zeros(N)}
    return jaxreg.glm(design, y, family=family, **arrays)


def quietly(*arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return fit(*arguments)


def assert_is_logistic_optimum(found, design, y):
    model = np.column_stack([np.ones(len(y)), design])
    eta = model @ found.params
    score = np.where(y == 1, special.expit(-eta), -special.expit(eta)) @ model
    weighted = model * np.sqrt(special.expit(eta) * special.expit(-eta))[:, None]
    root = np.linalg.inv(np.linalg.qr(weighted, mode="r"))
    assert np.abs(score @ root).max() < 1e-6
    np.testing.assert_allclose(found.se, np.linalg.norm(root, axis=1), rtol=1e-6)


def is_separable(design, y):
    signed = np.column_stack([np.ones(len(y)), design]) * (2 * y - 1)[:, None]
    best = optimize.linprog(-signed.sum(0), -signed, np.zeros(len(y)), bounds=(-1, 1))
    return -best.fun > 1e-7


@pytest.mark.parametrize("family", ["binomial", "probit"])
def test_separation_agrees_with_linear_programming(family):
    rng, outcomes = np.random.default_rng(1), []
    for _ in range(100):
        design = rng.normal(size=(N, P)) * [1, 1, 1, 1, 0]
        design[:, 4] = rng.random(N) < rng.choice([0.05, 0.5])
        design = np.round(design) if rng.random() < 0.3 else design
        y = 1.0 * (design @ rng.normal(size=P) * rng.choice([1, 3, 10]) > rng.logistic(size=N))
        outcomes.append(is_separable(design, y))
        assert quietly(design, y, family).status == Status.SEPARATED * outcomes[-1]
    assert 20 < sum(outcomes) < 80


@pytest.mark.slow
def test_separation_is_reported_in_every_family():
    design, y = np.zeros((N, P)), np.zeros(N)
    design[:6, 0], y[:6] = [1, 2, 3, 3, 4, 5], [0, 0, 0, 1, 1, 1]
    with pytest.warns(ConvergenceWarning, match="separated"):
        tied = fit(design, y, "binomial", weights=np.arange(N) < 6)
    assert tied.status == Status.SEPARATED
    np.testing.assert_allclose(tied.deviance, 4 * np.log(2))

    outside, (time, event) = 1 - X[:, 3], D["survival"][:, 1:].T
    distinct = np.column_stack([np.arange(N), np.ones(N)])
    for design, y, family in [
        (X, np.ones(N), "binomial"),
        (X, D["count"] * outside, "poisson"),
        (X, np.zeros(N), "poisson"),
        (X, np.column_stack([time, event * outside]), "cox"),
        (np.column_stack([distinct[:, 0], X[:, 1:]]), distinct, "cox"),
        (np.column_stack([distinct[:, 0] == 0, X[:, 1:]]), distinct, "cox"),
    ]:
        assert quietly(design, y, family).status == Status.SEPARATED
    with pytest.warns(ConvergenceWarning, match="separated"):
        jaxreg.glm(X, D["classes"] * outside, family="multinomial", weights=D["weights"])


@pytest.mark.parametrize("family", ["binomial", "probit", "poisson", "cox"])
def test_a_separated_level_leaves_the_other_coefficients_their_errors(family):
    outside = 1 - X[:, 3]
    y = D["count" if family == "poisson" else "binary"] * outside
    y = np.column_stack([D["survival"][:, 1], y]) if family == "cox" else y
    with pytest.warns(ConvergenceWarning, match=r"standard error for X\[:, 3\];"):
        found = fit(X, y, family)
    limit, finite = fit(X, y, family, outside), ~np.asarray(found.diverging)
    assert finite.tolist() == (~np.isnan(limit.params)).tolist()
    np.testing.assert_allclose(found.params[finite], limit.params[finite], rtol=1e-6)
    np.testing.assert_allclose(found.se, limit.se, rtol=1e-6)


def test_a_class_that_a_level_lacks_diverges_alone():
    y = np.where((X[:, 3] == 1) & (D["classes"] == 2), 1, D["classes"])
    with pytest.warns(ConvergenceWarning, match="separated"):
        found = jaxreg.glm(X, y, family="multinomial", weights=D["weights"])
    assert (
        np.argwhere(found.diverging).tolist()
        == np.argwhere(np.isnan(found.se)).tolist()
        == [[4, 1]]
    )


@pytest.mark.parametrize("outlier", [1e3, 1e9, -1e9])
def test_an_outlying_row_is_not_separation(outlier):
    design, y = X.copy(), D["binary"]
    design[0, 0] = outlier
    assert_is_logistic_optimum(fit(design, y, "binomial"), design, y)


def test_integer_weights_are_repeated_rows_and_zero_is_absent():
    counts = np.arange(N) % 3
    rows = np.repeat(np.arange(N), counts)
    design = np.where(counts[:, None] > 0, D["X_aliased"], 1e6)
    weighted = fit(design, D["count"], "poisson", counts)
    repeated = fit(design[rows], D["count"][rows], "poisson")
    for name in ("params", "se", "deviance", "null_deviance", "aic"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-7)
    assert np.isnan(weighted.params[3]) and weighted.df_resid == 40 - 5


def test_null_deviance_and_tests_without_an_offset():
    y = D["count"]
    found = jaxreg.glm(X, y, family="poisson")
    null = 2 * special.xlogy(y, y / y.mean()).sum()
    np.testing.assert_allclose(found.null_deviance, null)
    gain = null - found.deviance
    np.testing.assert_allclose(found.overall_test.p_value, stats.chi2.sf(gain, P))
    np.testing.assert_allclose(found.goodness_of_fit.p_value, stats.chi2.sf(found.deviance, 54))
    interval = found.interval(X[:1] * 0, scale="response")
    limits = found.intercept + stats.norm.ppf([0.025, 0.975]) * found.se[0]
    np.testing.assert_allclose([interval.lower[0], interval.upper[0]], np.exp(limits))


def test_float32_poisson_with_counts_from_0_to_90000():
    y = np.random.default_rng(0).poisson(np.exp(np.linspace(-4, 11.4, N)))
    design = np.column_stack([100 + np.linspace(0, 1, N), X[:, 1:]]).astype(np.float32)
    single, double = fit(design, y, "poisson"), fit(design.astype(float), y, "poisson")
    assert single.params.dtype == np.float32 and y.min() == 0 and y.max() > 80_000
    assert np.abs((single.params - double.params) / double.se).max() < 0.01
    np.testing.assert_allclose(single.se, double.se, rtol=1e-3)


def test_many_columns_in_several_blocks():
    design, y = regression(2100, 101)
    y = 1.0 * (y > np.median(y))
    assert_is_logistic_optimum(jaxreg.glm(design, y, family="binomial"), design, y)


def test_multinomial_offset_shifts_the_coefficients():
    shift = np.array([0.2, -0.5, 1.0])
    offset, options = np.outer(X[:, 0], shift), {"family": "multinomial", "weights": D["weights"]}
    usual = jaxreg.glm(X, D["classes"], **options)
    shifted = jaxreg.glm(X, D["classes"], offset=offset, **options)
    np.testing.assert_allclose(shifted.coef[0], usual.coef[0] - (shift[1:] - shift[0]))
    np.testing.assert_allclose(shifted.predict(X, offset=offset, scale="response"), usual.fitted)
    totals = np.bincount(D["classes"], D["weights"])
    np.testing.assert_allclose(usual.null_deviance, -2 * totals @ np.log(totals / totals.sum()))


def test_a_users_loss():
    own = jaxreg.glm(X, 1000 * D["count"], family=lambda eta, y: jnp.exp(eta) - y * eta)
    known = fit(X, 1000 * D["count"], "poisson")
    np.testing.assert_allclose([own.params, own.se], [known.params, known.se], rtol=1e-6)


@pytest.mark.parametrize("name", ["poisson", "tweedie", "negative binomial", "binomial", "probit"])
def test_a_row_whose_mean_underflows_counts_for_nothing(name):
    families = {"tweedie": jaxreg.Tweedie(1.5), "negative binomial": jaxreg.NegativeBinomial(3)}
    family, y = families.get(name, name), D["binary" if name in ("binomial", "probit") else "count"]
    design, y = X.copy(), y * (np.arange(N) > 0)
    design[0, 0] = -1e5
    found, without = fit(design, y, family), fit(design, y, family, np.arange(N) > 0)
    assert found.status == Status.OK and found.eta[0, 0] < -2000
    np.testing.assert_allclose(found.params, without.params, rtol=1e-7)
    # The normal tail over its density is 1 / |eta| there.
    expected = 1 / found.eta[0, 0] if name == "probit" else -1
    np.testing.assert_allclose(found.working_residuals[0], expected, rtol=1e-6)
    assert found.pearson_residuals[0] == 0


@pytest.mark.parametrize(
    "family",
    [
        *(jaxreg.Poisson(), jaxreg.Binomial(), jaxreg.Tweedie(1.2)),
        *(jaxreg.NegativeBinomial(theta) for theta in (2.0, 1e7, np.inf)),
    ],
    ids=repr,
)
def test_float32_deviance_of_large_counts(family):
    noise = np.random.default_rng(0).normal(size=400) / 2000
    eta = np.float32((-1 if family.classifies else 15) + np.linspace(0, 1, 400))
    y = np.float32(family.mean(np.float64(eta)) * (1 + noise))
    deviance = jax.jit(lambda eta, y: family.deviance(eta, y, jnp.ones_like(y)))
    expected = (family.pearson_residuals(np.float64(eta), np.float64(y), 1.0) ** 2).sum()
    np.testing.assert_allclose(deviance(eta, y), expected, rtol=1e-3)


def test_counts_without_overdispersion_get_the_poisson_fit():
    y = np.random.default_rng(0).binomial(4, special.expit(X[:, 0]))
    found, poisson = fit(X, y, jaxreg.NegativeBinomial()), fit(X, y, "poisson")
    assert found.theta == np.inf and found.status == Status.OK
    np.testing.assert_allclose([found.params, found.se], [poisson.params, poisson.se], rtol=1e-7)
    np.testing.assert_allclose(found.aic, poisson.aic + 2)


@pytest.mark.slow
def test_estimated_theta_has_derivatives():
    def figures(weights):
        found = fit(X, D["count"], jaxreg.NegativeBinomial(), weights)
        return jnp.log(found.theta) + found.coef[0]

    weights, direction = D["weights"], 1e-4 * D["offset"]
    difference = (figures(weights + direction) - figures(weights - direction)) / 2
    np.testing.assert_allclose(jax.grad(figures)(weights) @ direction, difference, rtol=1e-4)


@pytest.mark.parametrize("name", ["lasso", "ridge_cv", "best_subsets"])
def test_only_glm_goes_without_theta(name):
    with pytest.raises(ValueError, match=r"pass NegativeBinomial\(fit.theta\)"):
        getattr(jaxreg, name)(X, D["count"], family=jaxreg.NegativeBinomial())


def test_cox_aliases_a_column_that_the_strata_absorb():
    strata = D["groups"] % 2
    options = {"family": jaxreg.Cox("breslow", strata=strata), "weights": D["weights"]}
    absorbed = jaxreg.glm(np.column_stack([0.3 * strata, X[:, 1:]]), D["survival"], **options)
    without = jaxreg.glm(X * [0, 1, 1, 1, 1], D["survival"], **options)
    assert np.isnan(absorbed.params).tolist() == [1, 0, 0, 0, 0]
    np.testing.assert_allclose([absorbed.params, absorbed.se], [without.params, without.se])
    with pytest.raises(ValueError, match="not available for a Cox model"):
        absorbed.influence(X)


def test_cox_aliases_a_column_that_varies_only_before_the_first_event():
    time = np.arange(N)
    found = fit(np.column_stack([time < 2, X[:, 1:]]), np.column_stack([time, time > 4]), "cox")
    assert np.isnan(found.se).tolist() == [1, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: fit(X, D["count"], "binomial"), r"y must lie in \[0, 1\].*y\[\d+\]"),
        (lambda: fit(X * np.nan, D["count"], "poisson"), r"X\[0, 0\] is nan"),
        (lambda: fit(X, D["count"], "poisson", offset=np.inf), r"offset\[0\] is inf"),
        (lambda: fit(X, D["count"], "poisson", weights=-1), r"weights\[0\] is -1"),
        (lambda: fit(X, D["survival"][:, 1:] * [1, 0], "cox"), "y must hold an event"),
        (lambda: fit(X, X, "mgaussian"), "ols takes several responses"),
        (lambda: fit(X, D["count"], "poisson").predict(X), "The fit had an offset"),
        (lambda: jaxreg.glm(X, D["count"], family="poisson", dispersion=0), "dispersion must"),
        (
            lambda: jaxreg.anova(fit(X, D["binary"], "poisson"), fit(X, D["binary"], "binomial")),
            "one family",
        ),
        (
            lambda: jaxreg.anova(*(fit(X, D["count"], jaxreg.Tweedie(p)) for p in (1.2, 1.5))),
            "one power",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
