"""Each row of docs/translation.md, against the peer that it names."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model as sk
from sklearn.model_selection import KFold
from translation_cases import GLMNET, R, X, d, yes

import jaxreg

STORED = json.loads((Path(__file__).parent / "reference" / "translation.json").read_text())
n, y, Y = len(X), 10 * d.y, d[["y", "gap"]].fillna(0)
ALPHAS, EXACT = np.array([3, 0.5, 0.1, 0.01]), {"tol": 1e-12, "max_iter": 100_000}
RAW = {"standardize": False}


@pytest.mark.slow
@pytest.mark.parametrize("expression", [*R, *GLMNET])
def test_r(expression):
    ours = np.asarray((R | GLMNET)[expression](), float).ravel()
    # The largest difference is 7e-5, in MASS's standard error of theta.
    assert_allclose(ours, STORED[expression], rtol=1e-4, atol=1e-5 * (expression in GLMNET))


SCIKIT_LEARN = {
    "least squares": (sk.LinearRegression(), jaxreg.OLSRegressor(), y),
    "lasso": (sk.Lasso(0.5, **EXACT), jaxreg.LassoRegressor(lam=0.5, **RAW), y),
    "elastic net": (
        sk.ElasticNet(0.5, l1_ratio=0.3, **EXACT),
        jaxreg.ElasticNetRegressor(lam=0.5, l1_ratio=0.3, **RAW),
        y,
    ),
    "ridge": (sk.Ridge(20), jaxreg.RidgeRegressor(lam=20 / n, **RAW), y),
    "logistic": (
        sk.LogisticRegression(C=0.2, l1_ratio=0.3, solver="saga", **EXACT),
        jaxreg.ElasticNetClassifier(lam=1 / (n * 0.2), l1_ratio=0.3, **RAW),
        yes,
    ),
    "multinomial": (
        sk.LogisticRegression(C=0.2, solver="newton-cholesky", **EXACT),
        jaxreg.ElasticNetClassifier(lam=1 / (n * 0.2), l1_ratio=0, **RAW),
        d.g,
    ),
    "poisson": (
        sk.PoissonRegressor(alpha=0.5, solver="newton-cholesky", **EXACT),
        jaxreg.RidgeRegressor(lam=0.5, family="poisson", **RAW),
        d["count"],
    ),
    "several tasks": (
        sk.MultiTaskLasso(0.1, **EXACT),
        jaxreg.LassoRegressor(lam=0.1, family="mgaussian", **RAW),
        Y,
    ),
    "lasso CV": (
        sk.LassoCV(cv=5, **EXACT),
        jaxreg.LassoRegressorCV(cv=KFold(5), lambda_min_ratio=1e-3, **RAW),
        y,
    ),
    "ridge CV": (
        sk.RidgeCV(ALPHAS),
        jaxreg.RidgeRegressorCV(lambdas=ALPHAS / n, cv=jaxreg.LeaveOneOut(), **RAW),
        y,
    ),
}


@pytest.mark.filterwarnings("ignore:'C' was deprecated")
@pytest.mark.parametrize("row", SCIKIT_LEARN)
@pytest.mark.slow
def test_scikit_learn(row):
    theirs, ours, target = SCIKIT_LEARN[row]
    assert_allclose(ours.fit(X, target).coef_, theirs.fit(X, target).coef_, atol=1e-5)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)


@pytest.mark.skipif(not hasattr(sk.LogisticRegression(), "alpha"), reason="new in version 1.10")
def test_the_alpha_of_logistic_regression():
    theirs = sk.LogisticRegression(alpha=5, l1_ratio=0.3, solver="saga", **EXACT).fit(X, yes)
    ours = jaxreg.ElasticNetClassifier(lam=5 / n, l1_ratio=0.3, **RAW).fit(X, yes)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)


def test_weights_count_towards_n():
    ours = jaxreg.RidgeRegressor(lam=20 / d.w.sum(), **RAW).fit(X, y, d.w)
    assert_allclose(ours.coef_, sk.Ridge(20).fit(X, y, d.w).coef_)


def test_a_textbooks_lasso():
    fit = jaxreg.LassoRegressor(lam=60 / (2 * n), **RAW).fit(X, y)
    slope = 2 * X.T @ (y - fit.predict(X))  # of RSS, which the penalty's must balance
    assert_allclose(slope[fit.coef_ != 0], 60 * np.sign(fit.coef_[fit.coef_ != 0]))
