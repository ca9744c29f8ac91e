"""Every family reaches its optimum with every solver, and on the inputs that are hard for it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from family_optimality import family_violation
from problems import FIRST_ORDER, awkward_design, random_options, response_for

import jaxreg

FAMILIES = {
    "binomial": "binomial",
    "poisson": "poisson",
    "gamma": "gamma",
    "probit": "probit",
    "cox": jaxreg.Cox("breslow"),
    "multinomial": jaxreg.Multinomial(3),
    "grouped multinomial": jaxreg.Multinomial(3, grouped=True),
    "mgaussian": "mgaussian",
}


def fit_and_check(name, seed, n, p, *, awkward, l1_ratio=0.8, bounded=True, **settings):
    kind, rng = name.split()[-1], np.random.default_rng(seed)
    X = awkward_design(rng, n, p)[0] if awkward else rng.normal(size=(n, p))
    y = response_for(kind, rng, np.argsort(np.argsort(X, 0), 0) * 3.5 / n - 1.75)
    options = random_options(rng, n, p)
    options["penalty_factor"][options["penalty_factor"] == 0] = 0.1  # or it might separate
    if kind in ("multinomial", "mgaussian"):
        options["offset"] = options["offset"][:, None] * [1, 0, -1]
    if not bounded:
        del options["lower"], options["upper"]
    lambdas = np.geomspace(0.3, 0.002, 15)
    fit = jaxreg.elastic_net(
        X, y, lambdas, family=FAMILIES[name], l1_ratio=l1_ratio, **options, **settings
    )
    grouped = name in ("grouped multinomial", "mgaussian")
    assert (
        family_violation(kind, X, y, fit, l1_ratio=l1_ratio, grouped=grouped, **options).max()
        <= 1e-5
    )
    return fit


@pytest.mark.parametrize("solver", ["auto", "newton"])
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
@pytest.mark.sampled("binomial-auto", "poisson-auto", "cox-*", "multinomial-*", "mgaussian-newton")
def test_default_solvers_on_awkward_designs(name, solver):
    for seed in range(12):
        l1_ratio = [0.5, 0.999][seed % 2]
        fit_and_check(name, seed, 40, 12, awkward=True, l1_ratio=l1_ratio, solver=solver)
    check_invariance(name, solver=solver)


def check_invariance(name, **settings):
    """Order, units and repeats change nothing. The shapes are those of `fit_and_check`."""
    kind, rng, n, p = name.split()[-1], np.random.default_rng(7), 40, 12
    X, lambdas = rng.normal(size=(n, p)), np.geomspace(0.3, 0.02, 15)
    y, offset = response_for(kind, rng, X), rng.normal(size=n) / 3
    offset = offset[:, None] * [1, 0, -1] if kind in ("multinomial", "mgaussian") else offset
    factors, upper = rng.uniform(0.3, 3, p), rng.choice([0.1, np.inf], p)

    def coef(rows, weights, columns, units):
        by_column = {"penalty_factor": factors[columns], "upper": upper[columns] / units}
        fit = jaxreg.elastic_net(
            (X[rows][:, columns] + 3) * units,
            y[rows],
            lambdas,
            family=FAMILIES[name],
            l1_ratio=0.8,
            weights=weights,
            offset=offset[rows],
            lower=np.full(p, -np.inf),
            **by_column,
            **settings,
        )
        return (np.moveaxis(fit.coef, 1, -1) * units)[..., np.argsort(columns)]

    counts = rng.permutation(np.tile([0, 1, 1, 2], n // 4))
    weighted = coef(np.arange(n), counts, np.arange(p), np.ones(p))
    rows, units = rng.permutation(np.repeat(np.arange(n), counts)), 10 ** rng.uniform(-6, 6, p)
    assert weighted[-1].any()
    np.testing.assert_allclose(
        coef(rows, np.ones(n), rng.permutation(p), units), weighted, atol=1e-4
    )


@pytest.mark.parametrize("solver", FIRST_ORDER)
@pytest.mark.parametrize("name", ["poisson", "multinomial", "grouped multinomial"])
@pytest.mark.slow
@pytest.mark.sampled("poisson*")
def test_first_order_solvers(name, solver):
    for seed in range(3):
        fit_and_check(name, seed, 40, 12, awkward=False, solver=solver)
    check_invariance(name, solver=solver)


@pytest.mark.parametrize(
    "name, l1_ratios", [("binomial", [0.9, 0.01, 0]), ("mgaussian", [0.001, 0])]
)
@pytest.mark.slow
@pytest.mark.sampled()
def test_wide_data(name, l1_ratios):
    for l1_ratio in l1_ratios:
        fit = fit_and_check(
            name, 1, 25, 300, awkward=False, l1_ratio=l1_ratio, bounded=l1_ratio > 0
        )
        assert (fit.df[-1] > 128) == (l1_ratio < 0.5)  # more than a working set holds


@pytest.mark.slow
@pytest.mark.sampled()
def test_wide_multinomial_picks_single_coefficients():
    for seed in range(4):
        fit = fit_and_check("multinomial", seed, 25, 300, awkward=True, l1_ratio=0.9)
    assert 0 < fit.df[-1] < np.count_nonzero(fit.coef[-1])


@pytest.mark.slow
def test_working_set_grows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(260, 600))
    y = response_for("binomial", rng, X)
    fit = jaxreg.elastic_net(X, y, family="binomial", n_lambdas=30)
    assert fit.df[-1] > 130 and family_violation("binomial", X, y, fit, l1_ratio=0.5).max() <= 1e-5


def test_separated_classes():
    X, y = np.array([[1.0, 2, 3, 3, 4, 5]]).T, np.array([0, 0, 0, 1, 1, 1], bool)
    with pytest.warns(jaxreg.ConvergenceWarning, match="separate the data"):
        fit = jaxreg.lasso(X, y, [0.1, 1e-7, 0], family="binomial")
    assert fit.status.tolist() == [0, 0, jaxreg.Status.SEPARATED]
    penalised = jax.tree.map(lambda values: values[:2], fit)
    assert family_violation("binomial", X, 1.0 * y, penalised, l1_ratio=1).max() <= 1e-5
    assert not jaxreg.lasso(
        X, y[[0, 3, 1, 4, 2, 5]], [0.1, 1e-7, 0], family="binomial"
    ).status.any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.slow
def test_separation_that_the_solver_passes_in_few_steps(dtype):
    rng = np.random.default_rng(0)
    for _ in range(20):
        X = rng.normal(size=(40, 10)).astype(dtype)
        X[:, 1] = X[:, 1].round()
        y = np.where(X[:, 1] == 0, 3 * X[:, 0] + rng.logistic(size=40) > 0, X[:, 1] > 0)
        for factors, lambdas, want in [
            (np.arange(10) > 2, [1e-2, 1e-6, 1e-10], [True, True, True]),
            (np.where(np.arange(10) > 2, np.inf, 1), [0.1, 1e-14, 0], [False, False, True]),
        ]:
            with pytest.warns(jaxreg.ConvergenceWarning):
                fit = jaxreg.lasso(X, y, lambdas, family="binomial", penalty_factor=factors)
            assert (fit.status == jaxreg.Status.SEPARATED).tolist() == want


@pytest.mark.slow
def test_separation_beside_an_outlier():
    rng = np.random.default_rng(0)
    for _ in range(20):
        X = rng.normal(size=(40, 10))
        y = response_for("binomial", rng, X)
        X[0, 0] = 1e6 * (2 * y[0] - 1) * np.sign(X[1:, 0] @ (y[1:] - y[1:].mean()))
        X[:, 1] = np.arange(40) == 1  # which fits its one row exactly
        with pytest.warns(jaxreg.ConvergenceWarning, match="separate the data"):
            jaxreg.lasso(
                X, y, [0.3, 0.1, 0.03], family="binomial", penalty_factor=np.arange(10) > 2
            )


def test_flat_directions_are_not_taken_for_separation():
    rng = np.random.default_rng(0)
    for _ in range(10):
        X = np.c_[np.eye(3)[np.arange(60) % 3], rng.normal(size=(60, 5))]
        X[0, 3] = 1e5
        y = np.r_[np.repeat([0, 1, 2], 3), response_for("multinomial", rng, 3 * X[9:, 4:])]
        factors = np.arange(8) > 3
        assert jaxreg.lasso(X, y, 1e-5, family="multinomial", penalty_factor=factors).status == 0


@pytest.mark.slow
@pytest.mark.sampled()
def test_multinomial_folds_stay_accurate_at_small_lambdas():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 40)) + 0.5 * rng.normal(size=(2000, 1))
    y = response_for("multinomial", rng, X, outputs=5)
    cv = jaxreg.lasso_cv(X, y, family="multinomial", folds=5)
    assert family_violation("multinomial", X, y, cv.path, l1_ratio=1).max() <= 1e-5


@pytest.mark.slow
@pytest.mark.sampled()
def test_large_counts_in_float32():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    y = rng.poisson(np.exp(np.minimum(3 * X[:, 0] + 4, 11.4)))
    assert y.min() == 0 and y.max() > 85_000
    single, double = (jaxreg.lasso(X.astype(t), y, family="poisson") for t in ("f4", "f8"))
    assert single.coef.dtype == np.float32
    np.testing.assert_allclose(single.coef, double.coef, atol=2e-4)


@pytest.mark.slow
@pytest.mark.sampled()
def test_a_million_rows_in_float32():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 3))
    y, X = response_for("binomial", rng, X), (X + 5000).astype(np.float32)
    fits = [jaxreg.lasso(X.astype(t), y > 0, [0.02, 1e-4], family="binomial") for t in ("f4", "f8")]
    np.testing.assert_allclose(fits[0].coef, fits[1].coef, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.sampled()
def test_proportions_with_weights_are_repeated_rows():
    rng = np.random.default_rng(0)
    X, trials = rng.normal(size=(30, 4)), rng.integers(1, 6, 30)
    wins = rng.binomial(trials, 1 / (1 + np.exp(-X[:, 0])))
    rows = np.concatenate([np.arange(t) < w for t, w in zip(trials, wins, strict=True)])
    each = jaxreg.lasso(X.repeat(trials, 0), rows, family="binomial")
    pooled = jaxreg.lasso(X, wins / trials, family="binomial", weights=trials)
    np.testing.assert_allclose(pooled.coef, each.coef, atol=1e-5)

    # Two classes are the same model, with the coefficient split between them.
    counts = jaxreg.lasso(X, np.c_[trials - wins, wins], family="multinomial")
    np.testing.assert_allclose(counts.coef, each.coef[..., None] * np.array([-0.5, 0.5]), atol=1e-5)
    chance = each.predict(X, scale="response")
    np.testing.assert_allclose(chance, 1 / (1 + np.exp(-each.predict(X))))
    np.testing.assert_allclose(counts.predict(X, scale="response")[..., 1], chance, atol=1e-5)
    for fit in (each, counts):
        np.testing.assert_array_equal(fit.at(50).predict(X, scale="class"), chance[:, 50] > 0.5)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OwnNegativeBinomial:
    theta: float

    def loss(self, eta, y):
        return (y + self.theta) * jnp.logaddexp(eta, jnp.log(self.theta)) - y * eta

    def in_support(self, y):
        return y >= 0


def tweedie_loss(eta, y):
    return y * jnp.exp(-0.3 * eta) / 0.3 + jnp.exp(0.7 * eta) / 0.7


@pytest.mark.parametrize(
    "built_in, own",
    [(jaxreg.NegativeBinomial(2.5), OwnNegativeBinomial(2.5)), (jaxreg.Tweedie(1.3), tweedie_loss)],
    ids=["object", "function"],
)
@pytest.mark.slow
@pytest.mark.sampled()
def test_own_family_needs_only_a_loss(built_in, own):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 5))
    y = response_for("poisson", rng, 2 * X)
    assert y.min() == 0
    expected, cv = (jaxreg.lasso_cv(X, y, family=f, folds=3, n_lambdas=8) for f in (built_in, own))
    np.testing.assert_allclose(cv.path.coef, expected.path.coef, atol=1e-5)
    np.testing.assert_allclose(cv.path.dev_ratio, expected.path.dev_ratio, atol=1e-6)
    np.testing.assert_allclose(cv.mean, expected.mean, rtol=1e-5)


@pytest.mark.parametrize(
    "family, y, message",
    [
        ("binomial", [0, 1, 2, 1], r"y must lie in \[0, 1\] for a binomial model, but y\[2\] is 2"),
        ("binomial", [1, 1, 1, 1], "a single class"),
        ("poisson", [0, 1, -1, 1], r"not negative for a Poisson model, but y\[2\] is -1"),
        ("gamma", [1, 0, 1, 1], r"positive for a Gamma model, but y\[1\] is 0"),
        (jaxreg.Tweedie(2.0), [1, 0, 1, 1], "power must lie strictly between 1"),
        ("multinomial", [1, 2, 3, 1], r"from 0 to 2.*y\[2\] is 3"),
        ("mgaussian", [1, 2, 3, 1], r"shape \(4, responses\)"),
        ("cox", [1, 2, 3, 1], "time and event"),
        ("cox", [[1, 1], [2, 2], [3, 0], [4, 1]], r"events, 0 or 1.*y\[1, 1\] is 2"),
        (jaxreg.Cox, [1, 2, 3, 1], r"pass Cox\(\)"),
        (lambda eta, y: eta.sum(), [1, 2, 3, 1], "one value per row"),
    ],
)
@pytest.mark.slow
def test_response_outside_the_family(family, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaxreg.lasso(np.eye(4), y, 0.1, family=family)
