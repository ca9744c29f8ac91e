"""Penalties and solvers that are defined outside jaxreg, and warm starts."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from problems import regression, response_for

import jaxreg
from jaxreg import solvers
from jaxreg.penalties import L1, L2, BasePenalty, ElasticNet
from jaxreg.solvers import Traits


@jaxreg.pytree
class MCP(BasePenalty):
    convex: ClassVar[bool] = False
    gamma: Any = 3.0

    def value(self, size, lam):
        capped = jnp.clip(size, 0, self.gamma * lam)
        return lam * capped - capped**2 / (2 * self.gamma)

    def rules(self):
        return (jaxreg.Rule("gamma", jaxreg.Status.BAD_PENALTY, "exceed 1", lambda g: g > 1),)


@jaxreg.pytree
class GroupLasso(BasePenalty):
    groups: Any

    def blocks(self):
        return self.groups

    def value(self, size, lam):
        return lam * size


@jaxreg.pytree
class Net(BasePenalty):
    share: Any = 0.4

    def value(self, size, lam):
        return lam * (self.share * size + (1 - self.share) * size**2 / 2)


X, Y = regression(80, 12)
GROUPS = np.array([7, 3, 7, 3, 3, 0, 1, 1, 1, 1, 7, 2])


def scores(X, y, fit, scale, mean=lambda eta: eta):
    """Minus the loss's gradient in the penalised coefficients, and those."""
    residual = y[:, None] - mean(np.asarray(fit.intercept) + X @ np.asarray(fit.coef).T)
    np.testing.assert_allclose(residual.mean(0), 0, atol=1e-6)
    return residual.T @ (X - X.mean(0)) / len(y) / scale, np.asarray(fit.coef) * scale


def group_violation(score, coef, lambdas, groups):
    worst = 0
    for group in np.unique(groups):
        s, c = score[:, groups == group], coef[:, groups == group]
        threshold, norm = np.asarray(lambdas) * c.shape[1] ** 0.5, np.linalg.norm(c, axis=1)
        pull = c * (threshold / np.where(norm > 0, norm, 1))[:, None]
        excess = np.linalg.norm(s - pull, axis=1) - (norm == 0) * threshold
        worst = max(worst, (excess / threshold).max())
    return worst


def test_mcp_is_the_firm_threshold_on_orthogonal_columns():
    columns = np.linalg.qr(X - X.mean(0))[0] * len(Y) ** 0.5
    path = jaxreg.fit_path(columns, Y, penalty=MCP())
    z, lam = columns.T @ Y / len(Y), np.asarray(path.lambdas)[:, None]
    firm = np.where(abs(z) > 3 * lam, z, np.sign(z) * np.maximum(abs(z) - lam, 0) * 1.5)
    np.testing.assert_allclose(path.coef, firm, atol=1e-5)
    np.testing.assert_allclose(path.lambdas[0], abs(z).max())


@pytest.mark.parametrize(
    "shape, family, solver",
    [
        ((80, 12), "gaussian", "auto"),
        ((30, 250), "gaussian", "auto"),
        ((80, 12), "gaussian", "coordinate"),
        ((80, 12), "gaussian", "proximal_gradient"),
        ((80, 12), "gaussian", "newton"),
        ((300, 12), "binomial", "auto"),
    ],
    ids=["tall", "wide", "coordinate", "gradient", "newton", "binomial"],
)
@pytest.mark.sampled("tall", "newton")
def test_mcp_is_stationary(shape, family, solver):
    X, y = regression(*shape)
    y, mean = (y, lambda eta: eta) if family == "gaussian" else (1.0 * (y > 2), jax.nn.sigmoid)
    path = jaxreg.fit_path(X, y, penalty=MCP(), family=family, solver=solver)
    score, coef = scores(X, y, path, X.std(0), mean)
    lam = np.asarray(path.lambdas)[:, None]
    slope = np.maximum(lam - abs(coef) / 3, 0)
    excess = np.where(coef == 0, abs(score) - lam, abs(score - slope * np.sign(coef)))
    assert (excess / lam).max() < 1e-5
    assert (coef == 0).any() and (slope == 0).any()


@pytest.mark.parametrize(
    "shape, standardize, solver",
    [
        ((80, 12), False, "auto"),
        ((30, 252), True, "auto"),
        ((80, 12), True, "proximal_gradient"),
        ((80, 12), False, "newton"),
    ],
    ids=["tall", "wide", "gradient", "newton"],
)
@pytest.mark.sampled("tall")
def test_the_group_lasso_is_optimal(shape, standardize, solver):
    X, y = regression(*shape)
    X[:, 0] *= 100
    groups = np.tile(GROUPS, shape[1] // 12) + 10 * (np.arange(shape[1]) // 12)
    path = jaxreg.fit_path(X, y, penalty=GroupLasso(groups), standardize=standardize, solver=solver)
    score, coef = scores(X, y, path, X.std(0) if standardize else 1)
    assert group_violation(score, coef, path.lambdas, groups) < 1e-5
    assert path.df[0] == 0 and path.df[1] > 0


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "multinomial", "mgaussian", "cox"])
@pytest.mark.sampled("poisson")
def test_a_penalty_from_its_value_alone_is_the_built_in_one(family):
    y = response_for(family, np.random.default_rng(1), (X - X.mean(0)) / X.std(0))
    options = {"family": family, "standardize": False, "n_lambdas": 10, "upper": 0.3, "tol": 1e-9}
    options["penalty_factor"] = np.r_[0, np.inf, 2, np.ones(9)]
    ours = jaxreg.fit_path(X, y, penalty=Net(), lambda_min_ratio=0.01, **options)
    theirs = jaxreg.elastic_net(X, y, ours.lambdas, l1_ratio=0.4, **options)
    np.testing.assert_allclose(ours.coef, theirs.coef, atol=1e-7)


@pytest.mark.slow
@pytest.mark.sampled()
@pytest.mark.parametrize("family", ["multinomial", "mgaussian"])
def test_groups_of_one_column_are_the_lasso(family):
    y = response_for(family, np.random.default_rng(1), (X - X.mean(0)) / X.std(0))
    options = {"family": family, "lambdas": [0.1, 0.02], "tol": 1e-9}
    ours = jaxreg.fit_path(X, y, penalty=GroupLasso(np.arange(12)), **options)
    np.testing.assert_allclose(ours.coef, jaxreg.lasso(X, y, **options).coef, atol=1e-7)


@pytest.mark.slow
def test_cross_validation_compares_penalties_on_the_same_folds():
    folds, lambdas, penalties = np.arange(80) % 4, [0.5, 0.2, 0.05], [GroupLasso(GROUPS), MCP()]
    cv = jaxreg.fit_path_cv(X, Y, lambdas, penalty=penalties, folds=folds)
    errors = []
    for k in range(4):
        fit = jaxreg.fit_path(X, Y, lambdas, penalty=penalties[0], weights=folds != k)
        errors.append((Y[folds == k, None] - fit.predict(X[folds == k])) ** 2)
    np.testing.assert_allclose(cv.candidates.mean[0], np.mean(errors, (0, 1)), rtol=1e-5)
    assert cv.index_penalty == cv.candidates.mean.min(1).argmin() == 1
    np.testing.assert_array_equal(cv.mean, cv.candidates.mean[1])


@pytest.mark.slow
@pytest.mark.parametrize("make", [MCP, lambda _: GroupLasso(GROUPS)], ids=["mcp", "groups"])
@pytest.mark.sampled("groups")
def test_derivatives_match_differences(make):
    def loss(point):
        lam, gamma, shift = point
        moved = X + shift * np.cos(X)
        fit = jaxreg.fit_path(moved, Y, lam, penalty=make(gamma), standardize=False, tol=1e-12)
        return (fit.coef**2).sum()

    point = np.array([0.4, 3.0, 0.0])
    values = jax.vmap(loss)(point + 1e-6 * np.r_[np.eye(3), -np.eye(3)])
    np.testing.assert_allclose(jax.grad(loss)(point), (values[:3] - values[3:]) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("penalty", [Net(), GroupLasso(GROUPS)], ids=["net", "groups"])
def test_optax_reaches_the_fit(penalty):
    columns, y = (X - X.mean(0)) / X.std(0), Y - Y.mean()
    optimizer = jaxreg.proximal(optax.sgd(0.2), jaxreg.Penalty(0.3, penalty=penalty))

    def step(_, carry):
        gradient = columns.T @ (columns @ carry[0] - y) / len(y)
        updates, state = optimizer.update(gradient, carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    coef, _ = jax.lax.fori_loop(0, 500, step, (jnp.zeros(12), optimizer.init(jnp.zeros(12))))
    np.testing.assert_array_less(0, (coef == 0).sum())
    score = (columns.T @ (y - columns @ coef) / len(y))[None]
    if isinstance(penalty, Net):
        violation = group_violation(score - 0.18 * coef, coef[None], [0.12], np.arange(12))
    else:
        violation = group_violation(score, coef[None], [0.3], GROUPS)
    assert violation < 1e-9


def test_the_default_prox_has_derivatives():
    one = jnp.ones(())
    assert jax.grad(Net(0.4).prox)(2 * one, one, one) == pytest.approx(1 / 1.6)


class Unregistered(BasePenalty):
    value = GroupLasso.value


@jaxreg.pytree
class Root(BasePenalty):
    def value(self, size, lam):
        return lam * size**0.5


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"penalty": "l1"}, TypeError, "penalty must be L1"),
        ({"penalty": L1}, TypeError, r"pass L1\(\)"),
        ({"penalty": Unregistered()}, TypeError, "jaxreg.pytree"),
        ({"penalty": MCP(0.5)}, ValueError, "gamma must exceed 1"),
        ({"penalty": Root()}, ValueError, "slope at 0 that is finite"),
        ({"penalty": GroupLasso(GROUPS[:5])}, ValueError, "one value per column"),
        ({"penalty": GroupLasso(GROUPS), "solver": "coordinate"}, ValueError, "no groups"),
        (
            {"penalty": GroupLasso(GROUPS), "penalty_factor": np.arange(12)},
            ValueError,
            r"same for all columns of a group, but penalty_factor\[2\]",
        ),
        ({"start": np.zeros(3)}, ValueError, r"start must be one fit.*\(12,\)"),
        ({"start": np.full(12, np.nan)}, ValueError, "start must be finite"),
        ({"solver": solvers.ClosedForm()}, ValueError, "Gaussian ridge"),
    ],
    ids=[
        "name",
        "class",
        "plain",
        "rule",
        "root",
        "length",
        "solver",
        "factor",
        "shape",
        "nan",
        "form",
    ],
)
@pytest.mark.sampled("name", "class", "plain", "rule", "length", "solver", "shape", "form")
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        jaxreg.fit_path(X, Y, **options)


def test_a_built_in_penalty_cannot_be_given_another_value():
    with pytest.raises(TypeError, match="derive from BasePenalty"):
        type("Mine", (ElasticNet,), {})


@pytest.mark.parametrize(
    "shape, family, penalty",
    [
        ((80, 12), "binomial", L1()),
        ((30, 250), "binomial", ElasticNet(0.9)),
        ((30, 250), "binomial", L2()),
        ((80, 12), "multinomial", L2()),
    ],
    ids=["tall", "wide", "ridge", "classes"],
)
@pytest.mark.sampled("tall")
def test_a_start_saves_steps_and_a_wild_one_is_ignored(shape, family, penalty):
    X = regression(*shape)[0]
    y = response_for(family, np.random.default_rng(1), (X - X.mean(0)) / X.std(0))

    options = {"lambdas": 0.02, "family": family, "penalty": penalty}
    exact = jaxreg.fit_path(X, y, tol=1e-10, **options)
    fit = jax.jit(lambda start: jaxreg.fit_path(X, y, start=start, max_iter=1, **options))
    warm, wild = fit(exact), fit(jax.tree.map(lambda x: x * 1000, exact))
    assert warm.status == jaxreg.Status.OK and warm.kkt < wild.kkt
    np.testing.assert_allclose(warm.coef, exact.coef, atol=1e-6)
    np.testing.assert_array_equal(wild.coef, fit(jax.tree.map(lambda x: x * -1000, exact)).coef)
    assert abs(wild.coef).max() < 10


class Ista(solvers.Solver):
    def __init__(self, steps):
        self.steps = steps

    def solve(self, problem, penalty, lambdas, start, tolerance):
        def step(_, coef):
            return penalty.prox(problem.score(coef) + 12 * coef, 12, lambdas)

        coef = jax.lax.fori_loop(0, self.steps, step, solvers.Solution.empty(lambdas, start).coef)
        return solvers.Solution.finite(
            coef, tolerance.kkt(penalty, coef, problem.score(coef), lambdas)
        )


def test_a_solver_of_ones_own():
    path = jaxreg.fit_path(X, Y, penalty=MCP(1e9), solver=Ista(2000))
    score, coef = scores(X, Y, path, X.std(0))
    assert group_violation(score, coef, path.lambdas, np.arange(12)) < 1e-4
    with pytest.warns(jaxreg.ConvergenceWarning, match="did not converge"):
        jaxreg.fit_path(X, Y, penalty=MCP(1e9), solver=Ista(2))


GLM, GROUPED = {"quadratic": False}, {"blocks": "columns"}


@pytest.mark.parametrize(
    "traits, expected",
    [
        (Traits(500, 50, form="l2"), "ClosedForm"),
        (Traits(50, 5000, form="l2"), "ClosedForm"),
        (Traits(500, 50, form="l2", bounded=True), "ActiveSet"),
        (Traits(500, 50, form="l1"), "Fallback Homotopy ActiveSet"),
        (Traits(50, 5000, form="l1"), "WorkingSet Fallback Homotopy ActiveSet"),
        (Traits(500, 50), "ActiveSet"),
        (Traits(50, 5000), "Fallback WorkingSet ActiveSet DualNewton"),
        (Traits(500, 50, form="l1", **GLM), "ActiveSet"),
        (Traits(50, 5000, form="l2", **GLM), "RowSpace ActiveSet"),
        (
            Traits(50, 5000, couples_rows=True, **GLM),
            "Fallback WorkingSet ActiveSet ProximalGradient",
        ),
        (Traits(9000, 400, 10, **GLM), "ActiveSet"),
        (Traits(9000, 401, 10, **GLM), "ProximalGradient"),
        (Traits(9000, 401, 10, convex=False, **GLM), "ActiveSet"),
        (Traits(9000, 1500, 10, **GROUPED), "BlockNewton"),
        (Traits(9000, 1501, 10, **GROUPED), "CoordinateDescent"),
        (Traits(9000, 151, 10, **GROUPED, **GLM), "ProximalGradient"),
        (Traits(500, 50, blocks="groups"), "BlockNewton"),
        (Traits(9000, 1500, sparse=True, form="l1"), "Fallback Homotopy ActiveSet"),
        (Traits(9000, 1501, sparse=True), "Fallback WorkingSet ProximalGradient ProximalGradient"),
    ],
)
def test_what_auto_picks(traits, expected):
    def names(solver):
        inner = [x for x in vars(solver).values() if isinstance(x, solvers.Solver)]
        return [type(solver).__name__, *(name for x in inner for name in names(x))]

    assert " ".join(names(solvers.choose(traits))) == expected
