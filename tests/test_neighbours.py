"""Nearest neighbours against scikit-learn and against the definition."""

import jax
import numpy as np
import pytest
from problems import regression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxreg
from jaxreg import Status


def peer(k):
    return make_pipeline(StandardScaler(), KNeighborsRegressor(k))


@pytest.mark.parametrize(
    "n, p, scheme",
    [(2500, 13, jaxreg.KFold(3)), (40, 3, jaxreg.ForwardInTime(3)), (40, 3, jaxreg.LeaveOneOut())],
)
def test_cross_validation_is_scikit_learns(n, p, scheme):
    (X, y), ks = regression(n, p), [9, 1, 4]
    splits = scheme.indices(n)
    losses = np.array(
        [
            [np.mean((peer(k).fit(X[a], y[a]).predict(X[b]) - y[b]) ** 2) for a, b in splits]
            for k in ks
        ]
    )
    sizes = [len(test) for _, test in splits]
    mean = np.average(losses, axis=1, weights=sizes)
    se = np.sqrt(np.average((losses - mean[:, None]) ** 2, 1, sizes) / (len(splits) - 1))

    cv = jaxreg.knn_cv(X, y, ks, folds=scheme)
    np.testing.assert_allclose([cv.mean, cv.se], [mean, se], rtol=1e-10)
    assert cv.k_min == ks[mean.argmin()]
    assert cv.k_1se == np.max(np.array(ks)[mean <= mean.min() + se[mean.argmin()]])
    new = regression(n // 3 + 1, p, seed=1)[0]
    np.testing.assert_allclose(cv.predict(new), peer(int(cv.k_min)).fit(X, y).predict(new))


def by_definition(X, y, query, k):
    distances = ((X - query) ** 2).sum(1)
    edge = np.sort(distances)[k - 1]
    closer = distances < edge
    return (y[closer].sum() + (k - closer.sum()) * y[distances == edge].mean()) / k


@pytest.mark.parametrize("kind", ["ties", "close beyond float32", "far from 0", "constant column"])
def test_hard_distances(kind):
    rng = np.random.default_rng(0)
    X, y, new = rng.normal(size=(203, 2)), rng.normal(size=203), rng.normal(size=(30, 2))
    X, new = {
        "ties": (np.round(3 * X), np.round(3 * new)),
        "close beyond float32": (1 + 1e-9 * X, new),
        "far from 0": (1e9 + X, 1e9 + new),
        "constant column": (X * [1, 0], new),
    }[kind]
    expected = [by_definition(X, y, query, 7) for query in new]
    np.testing.assert_allclose(jaxreg.knn(X, y, 7, standardize=False).predict(new), expected)


def test_a_bad_member_spoils_no_other():
    Xs, ys = (
        np.stack(x) for x in zip(*[regression(40, 3, seed) for seed in range(3)], strict=True)
    )
    Xs[1, 2, 0] = np.nan
    batch = jax.vmap(jaxreg.knn_cv)(Xs, ys)
    assert batch.ks.shape == (3, 36) and batch.status[:, 0].tolist() == [0, Status.BAD_X, 0]
    predictions = batch.predict(Xs[0])
    assert np.isnan(batch.mean[1]).all() and np.isnan(predictions[1]).all()
    np.testing.assert_allclose(batch.mean[2], jaxreg.knn_cv(Xs[2], ys[2]).mean)
    expected = peer(int(batch.k_min[2])).fit(Xs[2], ys[2]).predict(Xs[0])
    np.testing.assert_allclose(predictions[2], expected)
    with pytest.raises(ValueError, match=r"X\[2, 0\] is nan"):
        jaxreg.knn_cv(Xs[1], ys[1])


@pytest.mark.cpu_only
def test_memory_does_not_grow_with_the_square_of_the_rows():
    X, y = np.zeros((50_000, 2), np.float32), np.zeros(50_000, np.float32)
    compiled = jax.jit(lambda X, y: jaxreg.knn_cv(X, y, measure="mae")).lower(X, y).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20e6


def test_bad_counts():
    X, y = regression(40, 3)
    with pytest.raises(ValueError, match="k must be at most the 40 rows"):
        jaxreg.knn(X, y, 41)
    with pytest.raises(ValueError, match="trains on only 36 rows"):
        jaxreg.knn_cv(X, y, [37])
    with pytest.raises(ValueError, match="Each of ks must be at least 1"):
        jaxreg.knn_cv(X, y, range(5))
