"""A user's penalty and a user's model, from a formula and in scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from test_penalties import GROUPS, MCP, GroupLasso, X, Y

import jaxreg
from jaxreg.penalties import L1

DATA = pd.DataFrame(X, columns=list("abcdefghijkl")).assign(y=Y)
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
