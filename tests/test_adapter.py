"""A user's penalty and a user's model, from a formula and in scikit-learn."""

import inspect
import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from compilations import compilations
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from test_penalties import GROUPS, MCP, GroupLasso, X, Y

import jaxreg
import jaxreg.models
import jaxreg.sklearn
from jaxreg._core.docstrings import explanations
from jaxreg.penalties import L1

DATA = pd.DataFrame(X, columns=list("abcdefghijkl")).assign(y=Y)
STORED = Path(__file__).parent / "reference" / "saved" / "models"
LAMBDAS = [0.5, 0.2, 0.05]


def firm_violation(coef, predictions, lam, gamma=3):
    """How far a fit is from a stationary point of MCP."""
    score, coef = (Y - predictions) @ X / len(Y) / X.std(0), coef * X.std(0)
    slope = np.maximum(lam - abs(coef) / gamma, 0)
    return np.where(coef == 0, abs(score) - lam, abs(score - slope * np.sign(coef))).max() / lam


def test_a_model_keeps_its_penalty(tmp_path):
    model = jaxreg.fit_path("y ~ .", DATA, 0.2, penalty=MCP(4.0))
    assert str(model).startswith("MCP (gaussian, gamma = 4): y ~ .")
    jaxreg.save(file := tmp_path / "model.npz", model)
    without = jaxreg.load(file)
    assert str(without) == str(model)
    with pytest.raises(TypeError, match=r"custom=\{'MCP'"):
        without.at(0.1)
    loaded = jaxreg.load(file, custom={"MCP": MCP})
    assert firm_violation(loaded.coefficients(0.1)[1:], loaded.predict(at=0.1), 0.1, 4) < 1e-5


def test_groups_and_a_start_are_for_the_designs_own_columns():
    options = {"lambdas": 0.2, "penalty": GroupLasso(GROUPS)}
    model = jaxreg.fit_path("y ~ .", DATA, **options)
    assert str(model).startswith("GroupLasso (gaussian): y ~ .")
    assert_allclose(model.params[1:], jaxreg.fit_path(X, Y, **options).coef, atol=1e-6)
    for start in (model, model.params[1:].to_numpy()):
        warm = jaxreg.fit_path("y ~ .", DATA, start=start, max_iter=1, **options)
        assert_allclose(warm.params, model.params, atol=1e-6)
    with pytest.raises(ValueError, match="same columns"):
        jaxreg.fit_path("y ~ b + a", DATA, start=model)


@pytest.mark.slow
def test_cross_validation_keeps_the_best_penalty():
    penalties = [L1(), MCP(4.0)]
    model = jaxreg.fit_path_cv("y ~ .", DATA, LAMBDAS, penalty=penalties)
    estimator = jaxreg.PenalisedRegressorCV(lambdas=LAMBDAS, penalty=penalties).fit(X, Y)
    for each in (model, estimator):
        assert str(each.summary()).startswith("MCP, cross-validated (gaussian, gamma = 4)")
    assert firm_violation(model.coefficients(0.1)[1:], model.predict(at=0.1), 0.1, 4) < 1e-5


def test_a_grid_search_over_penalties():
    estimator = clone(jaxreg.PenalisedRegressor(lam=0.2, penalty=MCP(9.0)))
    search = GridSearchCV(estimator, {"penalty": [None, MCP(4.0)]}, cv=2).fit(X, Y)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert best.penalty == MCP(4.0) and "gamma = 4" in str(best.summary())
    assert firm_violation(best.coef_, best.predict(X), 0.2, 4) < 1e-5


def test_a_fit_between_lambdas_starts_from_the_one_before(monkeypatch):
    model, calls = jaxreg.fit_path("y ~ .", DATA, 0.2, penalty=MCP(4.0)), []
    monkeypatch.setattr(type(jaxreg.fit_path.adapter), "__call__", lambda *x: calls.append(x[2]))
    model._select(0.1), model._select(0.3)
    assert calls[0]["start"].lambdas == 0.2 and "start" not in calls[1]


# A new model: one result, one function, and a line each for a formula and for an estimator.


@jaxreg.pytree
class QuantileFit(jaxreg.Result):
    coef: jax.Array
    intercept: jax.Array
    status: jax.Array
    loss: jax.Array

    def predict(self, X):
        return X @ self.coef + self.intercept

    def statistics(self):
        return {"Loss": self.loss}


@jaxreg.with_formula
@jax.jit
def rq(X, y, tau=0.5, *, weights=None):
    """Quantile regression, by reweighted least squares.

    Args:
        tau: The quantile.
    """
    Z, w = jnp.c_[jnp.ones(len(y)), X], 1 if weights is None else weights

    def step(_, params):
        residual = y - Z @ params
        weighted = Z.T * w * abs(tau - (residual < 0)) / (abs(residual) + 1e-9)
        return jnp.linalg.solve(weighted @ Z, weighted @ y)

    params = jax.lax.fori_loop(0, 500, step, jnp.zeros(Z.shape[1]))
    loss = (w * (y - Z @ params) * (tau - (y < Z @ params))).sum()
    return QuantileFit(params[1:], params[0], jnp.int32(0), loss)


class QuantileRegressor(jaxreg.Regressor, function=rq): ...


def test_a_new_model_needs_no_wrapper(tmp_path):
    data = DATA.assign(b=DATA.b[1:], side=np.where(DATA.c > DATA.c.median(), "up", "down"))
    with jax.enable_x64(False):
        model = rq("y ~ b + side", data, 0.25)
    X, y = model.design.X, model.design.y
    theirs = linear_model.QuantileRegressor(quantile=0.25, alpha=0).fit(X, y)
    assert_allclose(model.params, [theirs.intercept_, *theirs.coef_], atol=1e-3)
    assert model.table().index.tolist() == ["(Intercept)", "b", "sideup"]
    assert_allclose(model.predict(data), [np.nan, *theirs.predict(X)], atol=1e-2)
    assert str(model).startswith("rq: y ~ b + side\n79 observations") and "Loss: " in str(model)
    assert_allclose(model.plot(ax=Figure().subplots()).lines[1].get_xdata(), model.params[1:])

    jaxreg.save(file := tmp_path / "model.npz", model)
    assert str(jaxreg.load(file, custom={"QuantileFit": QuantileFit})) == str(model)
    for formula, options, name in [
        ("y ~ b - 1", {}, "intercept"),
        ("y ~ b", {"offset": "a"}, "offset"),
    ]:
        with pytest.raises(TypeError, match=name):
            rq(formula, data, **options)

    estimator = pickle.loads(pickle.dumps(clone(QuantileRegressor(tau=0.25)).fit(X, y)))
    assert_allclose(estimator.predict(X), model.predict())
    assert "x1" in str(estimator.summary()) and "tau: The quantile." in QuantileRegressor.__doc__


def test_options_follow_the_rows_and_the_columns():
    seen = {}

    def fit(X, y, *, weights, size=None, site=None, cost=1.0):
        seen.update(X=X, weights=weights, size=size, site=site, cost=cost)
        return QuantileFit(np.ones(X.shape[1]), np.zeros(()), np.int32(1), np.zeros(()))

    declared = {"by_row": ["size"], "labels": ["site"], "by_column": {"cost": 1.0}}
    either = jaxreg.with_formula(fit, **declared, pad_rows=True, pad_columns=True)
    data = {"y": [1, 2, 3], "a": [1, np.nan, 2], "b": [0, 1, 0], "n": [5, 6, 7], "s": list("vwu")}
    model = either("y ~ .", data, size="n", site="s")
    assert seen["X"].shape == (256, 32) and seen["weights"].sum() == 2
    assert seen["size"][:2].tolist() == [5, 7] and seen["site"][:2].tolist() == [1, 0]
    assert len(seen["site"]) == 256 and model.params.index.tolist() == ["(Intercept)", "a", "b"]
    assert "WARNING: The fit did not converge" in str(model)
    either("y ~ a + b", data, cost={"b": 3})
    assert seen["X"].shape == (256, 2) and seen["cost"].tolist() == [1, 3]


@pytest.mark.parametrize(
    "name, at",
    [("lasso_cv", "1se"), ("lasso_ic", "aic"), ("relaxed_lasso_cv", 0.1), ("stepwise", "bic")],
)
def test_picking_a_fit_compiles_nothing(name, at):
    with jax.enable_x64(False):
        result = jaxreg.load(STORED / f"{name}-2.npz")["model"].result
        with compilations() as compiled:
            fit = result.select(at)
    assert not compiled and type(fit.coef) is np.ndarray and fit.coef.shape == (5,)


def test_help_explains_every_argument():
    estimators = [getattr(jaxreg, name) for name in jaxreg.sklearn.__all__]
    models = [getattr(jaxreg, name) for name in jaxreg.models.__all__ if name != "lm"]
    methods = [x for cls in models for name, x in inspect.getmembers(cls) if name[0] != "_"]
    for each in [jaxreg.lm, jaxreg.model_matrix, *estimators, *filter(inspect.isfunction, methods)]:
        assert inspect.signature(each).parameters.keys() - {"self"} <= explanations(each).keys(), (
            each
        )
