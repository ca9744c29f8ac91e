"""Each scheme's splits, and its scores against models fitted one by one."""

import math

import jax
import numpy as np
import pytest
from problems import regression

import jaxreg
from jaxreg import ForwardInTime, GroupKFold, HoldOut, KFold, Labels, LeaveOneOut, LeaveQOut

N = 42
LAMBDAS = np.array([0.03, 1.0, 0.2])
GROUPS = np.repeat(list("abcdefghi"), [9, 2, 5, 5, 1, 8, 4, 4, 4])
UNEQUAL = Labels(np.random.default_rng(0).choice(4, N, p=[0.5, 0.25, 0.15, 0.1]))


def one_by_one(X, y, scheme, weights, loss, **options):
    """Per split: held-out rows, their predictions, and their weighted mean loss."""
    for train, test in scheme.indices(len(y)):
        training_weights = weights * np.isin(np.arange(len(y)), train)
        fit = jaxreg.lasso(X, y, LAMBDAS, weights=training_weights, **options)
        predicted = np.asarray(fit.predict(X))[test]
        yield test, predicted, weights[test] @ loss(y[test, None] - predicted) / weights[test].sum()


@pytest.mark.parametrize(
    "scheme, p, independent",
    [
        (UNEQUAL, 5, 4),
        (KFold(4, repeats=3), 5, 4),
        (GroupKFold(GROUPS, 3), 5, 3),
        (ForwardInTime(3, gap=2, window=15), 5, 3),
        (LeaveQOut(7, draws=9), 5, None),
        (KFold(4, repeats=2), 200, 4),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scores_are_those_of_separate_fits(scheme, p, independent):
    (X, y), weights = regression(N, p), np.linspace(0.2, 3, N)
    cv = jaxreg.lasso_cv(X, y, LAMBDAS, folds=scheme, weights=weights)

    tests, _, losses = zip(*one_by_one(X, y, scheme, weights, np.square), strict=True)
    sizes = [weights[test].sum() for test in tests]
    mean = np.average(losses, axis=0, weights=sizes)
    independent = independent or len(tests) * weights.sum() / sum(sizes)
    variance = np.average((losses - mean) ** 2, axis=0, weights=sizes) / (independent - 1)
    np.testing.assert_allclose(cv.mean, mean, rtol=1e-9)
    np.testing.assert_allclose(cv.se, np.sqrt(variance), rtol=1e-8)
    np.testing.assert_allclose(cv.path.coef, jaxreg.lasso(X, y, LAMBDAS, weights=weights).coef)


@pytest.mark.parametrize(
    "scheme", [HoldOut(0.3), LeaveOneOut(), ForwardInTime(38)], ids=lambda s: type(s).__name__
)
@pytest.mark.slow
def test_rowwise_errors_and_held_out_predictions(scheme):
    (X, y), weights = regression(N, 5), np.linspace(0.2, 3, N)
    X[:, 0] = np.arange(N) == 7  # constant once that row is held out
    X[20, 1] = 1e9
    cv = jaxreg.lasso_cv(X, y, LAMBDAS, folds=scheme, weights=weights, measure="mae", keep=True)

    tests, predictions, _ = zip(*one_by_one(X, y, scheme, weights, np.abs), strict=True)
    order = np.argsort(np.concatenate(tests))
    rows, predicted = np.concatenate(tests)[order], np.concatenate(predictions)[order]
    np.testing.assert_array_equal(cv.held_out_rows, rows)
    np.testing.assert_allclose(cv.held_out, predicted, rtol=1e-7)
    losses = np.abs(y[rows, None] - predicted)
    mean = np.average(losses, axis=0, weights=weights[rows])
    variance = np.average((losses - mean) ** 2, axis=0, weights=weights[rows]) / (len(rows) - 1)
    np.testing.assert_allclose(cv.mean, mean, rtol=1e-7)
    np.testing.assert_allclose(cv.se, np.sqrt(variance), rtol=1e-7)


@pytest.mark.parametrize(
    "fault", ["constant in training", "outlier", "huge mean", "near-exact fit"]
)
def test_hard_columns_score_as_in_separate_fits(fault):
    (X, y), weights = regression(N, 5), np.linspace(0.2, 3, N)
    held_together = np.asarray(UNEQUAL.labels) == 1
    if fault == "constant in training":
        X[:, 0] = np.where(held_together, X[:, 0], 0.1)
    elif fault == "outlier":
        X[held_together.argmax(), 0] = 1e10
    elif fault == "huge mean":
        X[:, 0] += 1e7
    else:
        y += 1e7 * X[:, 0]
    cv = jaxreg.lasso_cv(X, y, LAMBDAS, folds=UNEQUAL, weights=weights)
    tests, _, losses = zip(*one_by_one(X, y, UNEQUAL, weights, np.square), strict=True)
    mean = np.average(losses, axis=0, weights=[weights[test].sum() for test in tests])
    np.testing.assert_allclose(cv.mean, mean, rtol=1e-6)


def test_choice_of_lambda_and_shared_grid():
    X, y = regression(N, 5)
    options = {
        "weights": np.linspace(1, 2, N),
        "offset": X[:, 0],
        "penalty_factor": [0, 1, 1, 2, 1],
    }
    cv = jaxreg.lasso_cv(X, y, **options)
    np.testing.assert_allclose(cv.lambdas, jaxreg.lasso(X, y, **options).lambdas, rtol=1e-12)
    best = cv.mean.argmin()
    assert cv.lambda_min == cv.lambdas[best] == cv.best().lambdas
    assert cv.lambda_1se == cv.lambdas[cv.mean <= cv.mean[best] + cv.se[best]].max() > cv.lambda_min
    expected = cv.path.predict(X, offset=X[:, 0])[:, cv.index_1se]
    np.testing.assert_allclose(cv.predict(X, rule="1se", offset=X[:, 0]), expected)


@pytest.mark.slow
def test_fold_of_weight_zero_is_as_if_absent():
    X, y = regression(N, 5)
    labels = np.asarray(UNEQUAL.labels)
    kept = labels != 2
    weighted = jaxreg.lasso_cv(X, y, LAMBDAS, folds=UNEQUAL, weights=kept)
    absent = jaxreg.lasso_cv(X[kept], y[kept], LAMBDAS, folds=labels[kept] + 2020)
    np.testing.assert_allclose([weighted.mean, weighted.se], [absent.mean, absent.se], rtol=1e-10)
    with pytest.raises(ValueError, match="folds must leave rows of positive weight"):
        jaxreg.lasso_cv(X, y, LAMBDAS, folds=UNEQUAL, weights=~kept)


@pytest.mark.slow
@pytest.mark.sampled()
def test_traced_labels_and_keys():
    X, y = regression(N, 5)
    labels, key = np.asarray(UNEQUAL.labels), jax.random.key(3)
    by_labels = jax.jit(lambda labels: jaxreg.lasso_cv(X, y, 0.2, folds=labels))
    plain = jaxreg.lasso_cv(X, y, LAMBDAS, folds=UNEQUAL, weights=np.ones(N))
    np.testing.assert_allclose(
        [by_labels(labels).mean, by_labels(labels).se], [plain.mean[2], plain.se[2]]
    )
    assert by_labels(labels - 1).status == jaxreg.Status.BAD_FOLDS

    scheme = GroupKFold(GROUPS, 3)
    for fold, (_, test) in enumerate(scheme.indices(N, key)):
        labels = np.where(np.isin(np.arange(N), test), fold, labels)
    by_key = jax.jit(lambda key: jaxreg.lasso_cv(X, y, 0.2, folds=scheme, key=key))
    np.testing.assert_allclose(by_key(key).mean, by_labels(labels).mean)


def held_out_sets(scheme, key=None):
    return [test.tolist() for _, test in scheme.indices(N, key)]


def test_folds_are_shuffled_balanced_and_reproducible():
    folds = held_out_sets(KFold(5))
    assert folds == held_out_sets(KFold(5)) != held_out_sets(KFold(5), jax.random.key(0))
    assert sorted(np.concatenate(folds)) == list(range(N)) != np.concatenate(folds).tolist()
    assert {len(fold) for fold in folds} == {8, 9}
    twice = held_out_sets(KFold(5, repeats=2), jax.random.key(0))
    assert twice[:5] != twice[5:] and sorted(np.concatenate(twice[5:])) == list(range(N))


def test_other_schemes_split_as_documented():
    for train, test in GroupKFold(GROUPS, 3).indices(N):
        assert not set(GROUPS[train]) & set(GROUPS[test]) and 12 <= len(test) <= 16
    for train, test in ForwardInTime(3, gap=2, window=15).indices(N):
        assert test.min() - train.max() == 3 and len(train) <= 15 and len(test) == 10
    assert len({tuple(test) for test in held_out_sets(LeaveQOut(2))}) == math.comb(N, 2)
    assert [len(set(test)) for test in held_out_sets(LeaveQOut(5, 3), jax.random.key(0))] == [5] * 3
    assert [len(test) for test in held_out_sets(HoldOut(0.5))] == [21]
