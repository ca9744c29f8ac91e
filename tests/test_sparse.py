"""Sparse X gives the dense answer."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO, BCSR
from problems import response_for

import jaxreg
from jaxreg._core import sparse
from jaxreg.problems import design
from jaxreg.solvers import traits

LAMBDAS = np.array([0.3, 0.1, 0.03])


@pytest.fixture(autouse=True)
def stay_sparse(monkeypatch):
    monkeypatch.setattr(sparse, "MOST_TO_FILL", 0)


def problem(n, p, family="gaussian"):
    """With a full row, and columns that are empty, constant, far from 0 and nearly constant."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) * (rng.random((n, p)) < np.where(np.arange(p) < 5, 0.6, 0.08))
    X[3] = rng.normal(size=p)
    X[:, 5:9] = np.c_[np.zeros(n), np.full(n, 0.1), 1e6 + rng.normal(size=n), np.arange(n) != 7]
    X[:, 8] /= 3
    if family == "gaussian":
        return X, X[:, :3].sum(1) + X[:, 7] + rng.normal(size=n)
    return X, response_for(family, rng, X)


def assert_same(ours, dense, X, tolerance=1e-7):
    np.testing.assert_allclose(ours.coef, dense.coef, atol=tolerance)
    np.testing.assert_allclose(ours.dev_ratio, dense.dev_ratio, atol=tolerance)
    predicted = ours.predict(scipy.sparse.csc_array(X))
    np.testing.assert_allclose(predicted, dense.predict(X), atol=10 * tolerance)


@pytest.mark.parametrize("family, p, l1_ratio", [("binomial", 12, 0.5), ("gaussian", 300, 1)])
@pytest.mark.slow
@pytest.mark.sampled("gaussian*")
def test_cross_validation(family, p, l1_ratio):
    X, y = problem(60, p, family)
    options = {"family": family, "l1_ratio": l1_ratio, "folds": 3, "tol": 1e-10}
    options["weights"] = np.arange(60) % 5
    ours = jaxreg.elastic_net_cv(scipy.sparse.csr_array(X), y, LAMBDAS, **options)
    dense = jaxreg.elastic_net_cv(X, y, LAMBDAS, **options)
    assert_same(ours.path, dense.path, X)
    np.testing.assert_allclose([ours.mean, ours.se], [dense.mean, dense.se], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.sampled()
def test_wide_ridge_leave_one_out():
    X, y = problem(60, 300)
    ours, dense = (
        jaxreg.ridge_cv(each, y, LAMBDAS, folds=jaxreg.LeaveOneOut())
        for each in (scipy.sparse.csr_array(X), X)
    )
    np.testing.assert_allclose(ours.mean, dense.mean, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.sampled()
def test_several_outputs():
    X, y = problem(60, 12, "multinomial")
    ours, dense = (
        jaxreg.lasso(each, y, LAMBDAS, family="multinomial", tol=1e-10)
        for each in (scipy.sparse.csr_array(X), X)
    )
    assert_same(ours, dense, X)


@pytest.mark.slow
@pytest.mark.sampled()
def test_too_large_for_a_hessian(monkeypatch):
    """The fit passes through a dense working set, then a sparse one, and ends on all columns."""
    monkeypatch.setattr(traits, "_MOST_IF_SPARSE", 10)
    monkeypatch.setattr(traits, "MOST_DENSE", 32 * 61)
    monkeypatch.setattr(design, "MOST_DENSE", 32 * 61)
    X, y = problem(61, 301)
    matrix, lambdas = scipy.sparse.csr_array(X), np.geomspace(20, 0.1, 30)
    ours = jaxreg.elastic_net(matrix, y, lambdas, l1_ratio=0.05, tol=1e-10)
    assert ours.df[0] < 24 and ours.df[-1] > 80
    assert_same(ours, jaxreg.elastic_net(X, y, lambdas, l1_ratio=0.05, tol=1e-10), X)
    with pytest.raises(ValueError, match="needs a Hessian"):
        jaxreg.lasso(matrix, y, solver="active_set")


def test_formats_agree_and_are_left_as_they_were(monkeypatch):
    X = np.round(3 * problem(60, 12)[0])
    rows, columns = np.tile(np.nonzero(X), 2)[:, ::-1]
    halves = X[rows, columns] / 2
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(61))
    repeated = scipy.sparse.csr_matrix((halves[order], columns[order], starts), X.shape)
    padded = BCOO((np.r_[halves, 9], np.c_[np.r_[rows, 60], np.r_[columns, 12]]), shape=X.shape)

    def dense(matrix):
        return sparse.Packed.rows_of(sparse.as_dtype("X", matrix, X.dtype)).dense()

    kinds = [scipy.sparse.coo_matrix, scipy.sparse.csc_array, scipy.sparse.lil_array]
    for matrix in [repeated, padded, BCSR.fromdense(X), *(kind(X.astype(int)) for kind in kinds)]:
        np.testing.assert_array_equal(jax.jit(lambda matrix=matrix: dense(matrix))(), X)
    np.testing.assert_array_equal(jax.jit(dense)(padded), X)
    monkeypatch.undo()
    for matrix in [repeated, padded]:
        np.testing.assert_array_equal(sparse.as_dtype("X", matrix, X.dtype), X)
    assert repeated.nnz == len(halves)


@pytest.mark.slow
@pytest.mark.sampled()
def test_gradient_in_the_stored_values():
    X, y = problem(60, 12)
    matrix = BCOO.fromdense(X)

    def loss(X):
        return (jaxreg.lasso(X, y, 0.03).coef ** 2).sum()

    stored = jax.jit(jax.grad(lambda data: loss(BCOO((data, matrix.indices), shape=X.shape))))
    expected = jax.grad(loss)(X)[tuple(matrix.indices.T)]
    np.testing.assert_allclose(stored(matrix.data), expected, atol=1e-8)


def test_bad_input():
    X, y = problem(60, 12, "multinomial")
    X[41, 2] = np.nan
    with pytest.raises(ValueError, match=r"X\[41, 2\] is nan"):
        jaxreg.lasso(scipy.sparse.csc_array(X), y, LAMBDAS, family="multinomial")
    with pytest.raises(TypeError, match="real numbers"):
        jaxreg.lasso(scipy.sparse.csr_array(X * 1j), y)
    with pytest.raises(TypeError, match="must be a dense"):
        jaxreg.ols(scipy.sparse.csr_array(X), y)
