"""Agreement with scikit-learn, and with the lasso on the diabetes data of Efron et al. (2004)."""

import numpy as np
import pytest
from problems import regression
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import jaxreg

pytestmark = pytest.mark.usefixtures("x64_off")


@pytest.mark.parametrize("n, p", [(80, 10), (30, 60)])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_unstandardized_fit_is_scikit_learns(n, p, l1_ratio):
    X, y = regression(n, p)
    weights = np.linspace(0.5, 2, n)
    fit = jaxreg.elastic_net(X, y, 0.1, l1_ratio=l1_ratio, weights=weights, standardize=False)
    peer = linear_model.ElasticNet(0.1, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
    peer.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(fit.coef, peer.coef_, atol=1e-6)
    np.testing.assert_allclose(fit.predict(X), peer.predict(X), atol=1e-5)


def test_ridge_leave_one_out_is_scikit_learns():
    X, y = regression(40, 8)
    lambdas = np.array([0.01, 0.3, 5])
    cv = jaxreg.ridge_cv(X, y, lambdas, folds=jaxreg.LeaveOneOut(), standardize=False)
    peer = linear_model.RidgeCV(40 * lambdas, store_cv_results=True).fit(X, y)
    np.testing.assert_allclose(cv.mean, peer.cv_results_.mean(0), rtol=1e-9)
    np.testing.assert_allclose(cv.best().coef, peer.coef_, rtol=1e-8)


def test_diabetes_lasso():
    # scikit-learn's copy of the data differs from the original in the fifth decimal place.
    X, y = load_diabetes(return_X_y=True)
    expected = [
        [0, -45.3174, 509.1006, 217.2111, 0, 0, -147.7400, 0, 446.3204, 0],
        [0, -195.9309, 522.0473, 296.2098, -101.7339, 0, -223.3326, 0, 513.4223, 53.8591],
        [0, -216.2836, 525.2816, 308.4087, -163.4633, 0, -177.2779, 69.4300, 524.6516, 61.1136],
        [-10.012, -239.819, 519.840, 324.390, -792.184, 476.746, 101.045, 177.064, 751.279, 67.625],
    ]
    fit = jaxreg.lasso(X, y, [5, 1, 0.5, 0])
    np.testing.assert_allclose(fit.coef, expected, rtol=3e-4)
    np.testing.assert_allclose(fit.intercept, 152.1335, atol=1e-4)
    assert fit.df.tolist() == [5, 7, 8, 10]
    np.testing.assert_allclose(jaxreg.lasso(X, y).lambdas[0], 45.16003002, rtol=1e-9)
