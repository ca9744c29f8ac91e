"""Cross-validation beyond least squares: stratified folds, measures, searches and batches."""

import chex
import jax
import numpy as np
import pytest
from problems import response_for
from sklearn.metrics import roc_auc_score

import jaxreg

LAMBDAS = np.array([0.1, 0.02, 0.005])


def classes(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, response_for("binomial", rng, X)


@pytest.mark.parametrize("fault", [None, "outlier", "constant in training"])
@pytest.mark.slow
@pytest.mark.sampled()
def test_shared_hessian_gives_the_scores_of_separate_fits(fault):
    X, y = classes(300, 6)
    splits = jaxreg.KFold(4).indices(300, classes=y)
    if fault == "outlier":
        X[7, 0] = 1e7
    elif fault:
        X[splits[1][0], 0] = 3.0
    cv = jaxreg.lasso_cv(X, y, LAMBDAS, family="binomial", folds=4, measure="auc", keep=True)
    scores = []
    for train, test in splits:
        eta = jaxreg.lasso(X[train], y[train], LAMBDAS, family="binomial").predict(X[test])
        np.testing.assert_allclose(cv.held_out[test], eta, rtol=1e-4, atol=1e-5)
        scores.append([roc_auc_score(y[test], column) for column in eta.T])
    np.testing.assert_allclose(cv.mean, np.mean(scores, 0), atol=1e-9)
    assert cv.lambda_min == LAMBDAS[cv.mean.argmax()]


@pytest.mark.slow
def test_two_positives_in_four_folds():
    X, y = classes(40, 3)[0], np.isin(np.arange(40), [11, 12])
    for scheme, expected in [(jaxreg.KFold(4), [0, 0, 1, 1]), (jaxreg.HoldOut(0.5), [1])]:
        assert sorted(y[test].sum() for _, test in scheme.indices(40, classes=y)) == expected
    with pytest.warns(jaxreg.ConvergenceWarning, match="undefined"):
        cv = jaxreg.lasso_cv(X, y, LAMBDAS, family="binomial", folds=4, measure="auc")
    assert (cv.status == jaxreg.Status.UNDEFINED_SCORE).all() and np.isfinite(cv.mean).all()


def brier(y, chance, weights):
    return (weights * (y - chance) ** 2).sum() / weights.sum()


@pytest.mark.slow
@pytest.mark.sampled()
def test_search_over_l1_ratio_with_own_measure():
    X, y = classes(61, 8)
    cv = jaxreg.elastic_net_cv(X, y, family="binomial", l1_ratio=[0.1, 0.9, 0.5], measure=brier)
    each = [
        jaxreg.elastic_net_cv(X, y, family="binomial", l1_ratio=r, measure="mse")
        for r in (0.1, 0.9, 0.5)
    ]
    means = np.array([result.mean / 2 for result in each])
    np.testing.assert_allclose(cv.candidates.mean, means, rtol=1e-9)
    best = each[means.min(1).argmin()]
    assert (cv.l1_ratio, cv.lambda_min) == (best.l1_ratio, best.lambda_min)
    np.testing.assert_allclose(cv.predict(X, scale="response"), best.predict(X, scale="response"))


@pytest.mark.parametrize("device", ["cpu", "lockstep"])
@pytest.mark.slow
@pytest.mark.sampled()
def test_batch_equals_loop(device, request):
    def run(X, y):
        return jaxreg.lasso_cv(X, y, LAMBDAS, family="binomial", folds=4, measure="auc", keep=True)

    Xs, ys = map(np.stack, zip(*(classes(300, 6, seed) for seed in range(3)), strict=True))
    ys[1, 5] = 2
    expected = [run(Xs[k], ys[k]) for k in (0, 2)]
    if device == "lockstep":
        request.getfixturevalue("lockstep")
    batch = jax.vmap(run)(Xs, ys)
    assert (batch.status[1] == jaxreg.Status.BAD_Y).all() and np.isnan(batch.path.coef[1]).all()
    for k, alone in zip((0, 2), expected, strict=True):
        member = jax.tree.map(lambda values, k=k: values[k], batch)
        chex.assert_trees_all_close(member, alone, rtol=1e-4, atol=1e-5)
    chances = batch.predict(Xs, scale="response")
    np.testing.assert_allclose(chances[2], alone.predict(Xs[2], scale="response"), atol=1e-5)
