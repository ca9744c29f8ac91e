"""The estimators for scikit-learn."""

import jax
import numpy as np
import pandas as pd
import pytest
from formula_cases import training
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats
from sklearn import linear_model, model_selection
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator

import jaxreg
from jaxreg import sklearn as estimators
from jaxreg._adapter.padding import Sample
from jaxreg.sklearn.splitters import as_scheme

DATA = training()
X, y = DATA[["x", "z", "u", "w", "k"]], DATA.y
EVERY = [name for name in estimators.__all__ if name not in ("Regressor", "Classifier")]
# Between them, these have every base class but those of selection. The others compile for minutes.
QUICK = ["OLSRegressor", "LassoRegressor", "LassoRegressorCV", "ElasticNetClassifier"]
# Each of these takes a minute or more, and adds only `Classifier` to a regressor that is checked.
LONG = [f"{name}ClassifierCV" for name in ("RelaxedLasso", "AdaptiveLasso", "Ridge", "Penalised")]
PARAMETERS = {
    # One check has 30 columns on 15 distinct rows: too many subsets to try them all.
    "BestSubsetsRegressor": {"max_size": 3},
    "BestSubsetsClassifier": {"max_size": 2},
    # Its ridge pilot draws folds of its own, which part a repeated row but not a weighted one.
    "AdaptiveLassoClassifierCV": {"pilot": None},
}


@pytest.mark.filterwarnings("ignore::jaxreg.ConvergenceWarning")  # some data are separable
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in EVERY]
)
@pytest.mark.sampled(*(name for name in EVERY if name not in LONG))
def test_check_estimator(name):
    with jax.enable_x64(False):
        check_estimator(getattr(jaxreg, name)(**PARAMETERS.get(name, {})), on_skip=None)


def test_every_estimator_is_checked():
    assert len(EVERY) == 28


def test_least_squares():
    ours, theirs = jaxreg.OLSRegressor().fit(X, y, DATA.w), linear_model.LinearRegression()
    assert_allclose(ours.predict(X), theirs.fit(X, y, DATA.w).predict(X))
    assert ours.table().index[1] == "x" and "Weighted residuals" in str(ours.summary())
    twice = X.assign(k=X.x)
    assert ours.fit(twice, y).coef_[-1] == 0 and ours.rank_ == 5
    with pytest.raises(ValueError, match=r"X\[3, 0\] is NaN"):
        ours.fit(X.assign(x=DATA.gap), y)
    with pytest.raises(ValueError, match=r"X\[0, 0\] is NaN\.$"):  # its copies are not counted
        ours.fit(X.assign(x=X.x[1:]), y)
    with pytest.raises(NotFittedError):
        ours.predict(X)


def test_glms():
    counts = jaxreg.GLMRegressor(family="poisson").fit(X, DATA["count"])
    theirs = linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    assert_allclose(counts.predict(X), theirs.fit(X, DATA["count"]).predict(X))
    ours = jaxreg.GLMClassifier(class_weight="balanced").fit(X, DATA.h)
    theirs = linear_model.LogisticRegression(
        C=np.inf, class_weight="balanced", solver="newton-cholesky", tol=1e-12
    ).fit(X, DATA.h)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_a_negative_binomial_estimates_its_theta():
    counts = DATA["count"] ** 2
    model = jaxreg.GLMRegressor(family=jaxreg.NegativeBinomial()).fit(X, counts)
    mean = model.predict(X)

    def loss(theta):
        return -stats.nbinom.logpmf(counts, theta, theta / (theta + mean)).sum()

    assert model.theta_ == pytest.approx(optimize.minimize_scalar(loss, bounds=(0.1, 9)).x, 1e-4)
    assert 0 < model.theta_se_ < model.theta_ and model.family.theta is None


def test_every_form_of_ridge_has_the_same_penalty():
    data = X.assign(y=1000 * y)
    Z = StandardScaler().fit_transform(X)
    expected = linear_model.Ridge(0.3 * len(y)).fit(Z, data.y).predict(Z)
    for model in (jaxreg.RidgeRegressor(lam=0.3), jaxreg.RidgeRegressorCV(lambdas=[0.3])):
        assert_allclose(model.fit(X, data.y).predict(X), expected)
    for fit in (jaxreg.ridge, jaxreg.ridge_cv, jaxreg.ridge_ic):
        model = fit("y ~ .", data, [0.3])
        assert_allclose(model.predict(at=0.3), expected)
        assert_allclose(model.predict(at=0.3 + 1e-12), expected)  # which is solved anew


def test_each_column_of_a_matrix_y_gets_its_own_fit():
    Y = DATA[["y", "gap", "time", "count", "net pay"]].fillna(0)
    model = jaxreg.LassoRegressorCV().fit(X, Y)
    apart = [jaxreg.LassoRegressorCV().fit(X, Y[name]) for name in Y]
    assert_allclose(model.lam_, [each.lam_ for each in apart])
    assert_allclose(model.predict(X).T, [each.predict(X) for each in apart])
    with pytest.raises(ValueError, match="one response at a time"):
        model.summary()


def test_a_large_sparse_matrix_is_padded_without_being_filled():
    matrix = sparse.random(1001, 3000, 0.001, "csc", np.float32, np.random.RandomState(0))
    sample = Sample.of(matrix, np.ones(1001), None, None, jaxreg.Gaussian()).padded(True)
    assert sample.X.shape == (1024, 3000) and sample.X.dtype == float
    assert sample.X.nnz == matrix.nnz and not (sample.X[:1001] != matrix).nnz
    assert sample.weights.sum() == 1001


def test_a_grid_search_over_a_pipeline_is_scikit_learns():
    def search(step, parameter):
        pipeline = make_pipeline(StandardScaler(), step)
        grid = {f"{pipeline.steps[-1][0]}__{parameter}": [0.01, 0.1, 1]}
        return model_selection.GridSearchCV(pipeline, grid, cv=3).fit(X, y).cv_results_

    ours, theirs = (
        search(jaxreg.LassoRegressor(), "lam"),
        search(linear_model.Lasso(tol=1e-12), "alpha"),
    )
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])


def test_cross_validation_equals_a_search_on_the_same_splits():
    cv, groups = model_selection.GroupKFold(10), np.arange(len(y)) // 4
    model = jaxreg.LassoRegressorCV(cv=cv, rule="1se").fit(X, y, groups=groups)
    assert model.lam_ == model.lambda_1se_ > model.lambda_min_
    at_one = jaxreg.LassoRegressor(lam=model.lambdas_[30])
    held_out = model_selection.cross_val_predict(at_one, X, y, groups=groups, cv=cv)
    assert model.cv_mean_[30] == pytest.approx(np.mean((held_out - y) ** 2))
    assert_allclose(model.coef_, at_one.set_params(lam=model.lam_).fit(X, y).coef_, atol=1e-12)
    assert "Lasso, cross-validated" in str(model.summary())
    with pytest.raises(ValueError, match="groups needs a splitter"):
        jaxreg.LassoRegressorCV().fit(X, y, groups=groups)


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.KFold(3, shuffle=True, random_state=0),
        model_selection.ShuffleSplit(4, random_state=0),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.TimeSeriesSplit(3, gap=2, max_train_size=40),
    ],
)
def test_splitters_become_schemes(cv):
    sample = Sample.of(X.to_numpy(), y, None, None, jaxreg.Gaussian())
    pairs = as_scheme(cv, sample, None).indices(len(y))
    for ours, theirs in zip(pairs, cv.split(X), strict=True):
        assert [rows.tolist() for rows in ours] == [sorted(rows) for rows in theirs]
    with pytest.raises(ValueError, match="must train on all the rows"):
        as_scheme(model_selection.ShuffleSplit(train_size=10, test_size=10), sample, None)


@pytest.mark.parametrize("family", [jaxreg.Binomial(), jaxreg.Multinomial(2), jaxreg.Cox()])
def test_without_cv_five_folds_share_the_classes_or_events(family):
    rare = np.arange(len(y)) >= 100
    target = np.c_[DATA.time, rare] if family.couples_rows else 1.0 * rare
    scheme = as_scheme(None, Sample.of(X.to_numpy(), target, None, None, family), None)
    assert [rare[test].sum() for _, test in scheme.indices(len(y))] == [4] * 5


def test_a_cox_model_is_scored_by_concordance():
    survival = DATA[["time", "event"]].astype(float)
    model = jaxreg.GLMRegressor(family="cox").fit(X, survival)
    risk, (time, event), w = model.predict(X), survival.to_numpy().T, DATA.w.to_numpy()
    outlives = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    pairs = np.outer(w * event, w) * outlives
    expected = pairs[risk[:, None] > risk].sum() / pairs.sum()
    assert model.score(X, survival, w) == pytest.approx(expected)
    with pytest.raises(ValueError, match="must"):
        model.score(X, survival.assign(event=2))


def test_only_a_family_without_negative_values_is_tagged_positive():
    def loss(eta, y):
        return (eta - y) ** 2

    families = [loss, "gaussian", "cox", jaxreg.Custom(loss, support=lambda y: y > 0), "poisson"]
    tags = [get_tags(jaxreg.LassoRegressor(family=x)).target_tags for x in families]
    assert [x.positive_only for x in tags] == [False, False, False, True, True]


def test_the_logistic_elastic_net_is_scikit_learns():
    scaled = pd.DataFrame(StandardScaler().fit_transform(X))
    ours = jaxreg.ElasticNetClassifier(lam=0.05).fit(scaled, DATA.h)
    theirs = linear_model.LogisticRegression(
        C=1 / (len(y) * 0.05), l1_ratio=0.5, solver="saga", tol=1e-10, max_iter=10_000
    )
    assert_allclose(ours.coef_, theirs.fit(scaled, DATA.h).coef_, atol=1e-5)
