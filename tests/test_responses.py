"""A matrix y in the Gaussian family, against a separate call for each column."""

import jax
import numpy as np
import pytest
from compilations import quick_compiles  # noqa: F401
from numpy.testing import assert_allclose
from problems import regression

import jaxreg

X, y = regression(60, 8)
Y = np.c_[y, 1e3 * (X[:, 0] + 0.01 * y), 30 * np.sin(np.arange(60))]


def assert_columns_match(together, alone):
    for j, expected in enumerate(alone):
        for got, want in zip(*map(jax.tree.leaves, (together, expected)), strict=True):
            assert got.shape == (*want.shape, len(alone))
            assert_allclose(1.0 * got[..., j], 1.0 * want, rtol=1e-6, atol=1e-6)


@pytest.mark.slow
def test_each_column_has_its_own_grid_and_choice(tmp_path):
    cv, alone = jaxreg.ridge_cv(X, Y), [jaxreg.ridge_cv(X, column) for column in Y.T]
    assert_columns_match(cv, alone)
    assert np.ptp(np.log10(cv.lambdas[-1] / cv.lambdas[0])) > 1  # only some were stretched
    jaxreg.save(tmp_path / "cv.npz", cv)
    for answer in [
        lambda cv: (cv.best("1se"), cv.path.at(-1), cv.path.df, cv.best().df),
        lambda cv: (cv.predict(X), cv.path.predict(X, offset=y)),
    ]:
        assert_columns_match(answer(jaxreg.load(tmp_path / "cv.npz")), list(map(answer, alone)))


def test_each_column_has_its_own_l1_ratio():
    def search(y):
        return jaxreg.elastic_net_cv(X, y, l1_ratio=[0.05, 0.95], n_lambdas=5)

    assert_columns_match(search(Y), list(map(search, Y.T)))


def test_a_bad_column_spoils_no_other_and_each_has_its_own_derivative():
    def size(Y):
        fit = jaxreg.ridge(X, Y, 0.3, offset=Y / 2, standardize=False)
        return (fit.coef**2).sum() / 2, fit.status

    bad = np.where(np.arange(60)[:, None] == [-1, 7, -1], np.nan, Y)
    with pytest.raises(ValueError, match=r"y\[7, 1\]"):
        size(bad)
    gradient, status = jax.jit(jax.grad(size, has_aux=True))(bad)
    assert status.tolist() == [0, jaxreg.Status.BAD_Y, 0]
    centred = X - X.mean(0)
    operator = np.linalg.solve(centred.T @ centred + 18 * np.eye(8), centred.T) / 2
    assert_allclose(gradient[:, ::2], operator.T @ operator @ Y[:, ::2], atol=1e-8)
