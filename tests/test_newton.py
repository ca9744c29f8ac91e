"""What is particular to the accelerators' solver. It also meets the other solvers' tests."""

import chex
import jax
import numpy as np
import pytest
from family_optimality import family_violation
from problems import regression, response_for
from sklearn.datasets import load_breast_cancer

import jaxreg
from jaxreg import Status
from jaxreg._core import control
from jaxreg.cv import refitting
from jaxreg.solvers import ActiveSet, BlockNewton, Newton, ProximalGradient, Traits, auto, newton


@pytest.mark.parametrize(
    "traits, on_cpu, on_accelerator",
    [
        ({"columns": 100}, ActiveSet(), Newton()),
        ({"columns": 2000}, ActiveSet(), ActiveSet()),
        ({"columns": 100, "blocks": "groups"}, BlockNewton(), Newton()),
        ({"columns": 2000, "blocks": "groups"}, ProximalGradient(), ProximalGradient()),
    ],
)
def test_auto_depends_on_the_device(traits, on_cpu, on_accelerator):
    chosen = [auto.method(Traits(5000, **traits, accelerator=flag)) for flag in (False, True)]
    assert chosen == [on_cpu, on_accelerator]


@pytest.mark.parametrize("at_once, error", [(0, ValueError), (2.5, TypeError)])
def test_at_once_is_a_count(at_once, error):
    with pytest.raises(error, match="at_once"):
        Newton(at_once)


@pytest.mark.parametrize("at_once", [1, 7, 100])
@pytest.mark.slow
@pytest.mark.sampled("7")
def test_cold_starts_on_nearly_separable_classes(at_once):
    X, y = load_breast_cancer(return_X_y=True)
    options = {"family": "binomial", "n_lambdas": 30, "lambda_min_ratio": 1e-5}
    fit = jaxreg.lasso(X, y, solver=Newton(at_once), **options)
    assert family_violation("binomial", X, 1.0 * y, fit, l1_ratio=1).max() <= 1e-5


@pytest.mark.slow
def test_a_column_that_others_span_stays_out():
    X, y = regression(80, 3)
    levels = np.eye(4)[np.arange(80) % 4]  # balanced, so that the lasso could use all four
    X, y = np.c_[X, -X[:, 0], levels].astype("f4"), (y + levels @ [2, 4, -2, -4]).astype("f4")
    fit = jax.jit(lambda X: jaxreg.lasso(X, y, solver="newton"))(X)
    assert not fit.status.any() and fit.df[-1] == 6 == fit.df.max()


@pytest.mark.slow
def test_each_member_of_a_batch_has_its_own_status():
    rng = np.random.default_rng(0)
    Xs = rng.normal(size=(3, 50, 4))
    ys = np.stack([response_for("binomial", rng, X) for X in Xs])
    ys[1], Xs[2, 3, 1] = Xs[1, :, 0] > 0, np.nan

    def fit(X, y):
        return jaxreg.lasso(X, y, [0.1, 0.01, 0], family="binomial", solver="newton")

    fits = jax.vmap(fit)(Xs, ys)
    assert fits.status.tolist() == [[0, 0, 0], [0, 0, Status.SEPARATED], [Status.BAD_X] * 3]
    unpenalised = jaxreg.glm(Xs[0], ys[0], family="binomial")
    np.testing.assert_allclose(fits.coef[0, -1], unpenalised.params[1:], rtol=1e-7)


@pytest.mark.slow
def test_a_fold_gives_up_a_shared_hessian_that_does_not_suit_it(monkeypatch):
    monkeypatch.setattr(newton, "_LATENCY", 2**10)  # so that sharing pays at this size
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4))
    y = response_for("binomial", rng, X)
    # In the training rows of the first fold, two columns are nearly the same.
    folds = np.arange(400) % 3
    X[:, 3] = np.where(folds == 0, X[:, 3], X[:, 0] + 0.01 * X[:, 3])
    options = {"family": "binomial", "folds": folds, "lambdas": np.geomspace(0.1, 1e-5, 6)}
    cv = jaxreg.lasso_cv(X, y, solver=Newton(2), **options)
    assert not cv.status.any()
    np.testing.assert_allclose(cv.mean, jaxreg.lasso_cv(X, y, **options).mean, rtol=1e-4)


@pytest.mark.parametrize(
    "function, options, p, budget",
    [
        (jaxreg.elastic_net_cv, {"folds": jaxreg.KFold(5, 8)}, 9, 2**18),
        (jaxreg.lasso_cv, {"family": "binomial"}, 300, 2**32),
        (jaxreg.relaxed_lasso_cv, {}, 9, 2**32),
    ],
    ids=["repeated", "wide", "relaxed"],
)
@pytest.mark.slow
@pytest.mark.sampled("repeated")
def test_splits_advance_together_within_memory(function, options, p, budget, request, monkeypatch):
    X, y = regression(40, p)
    y = y > 2 if "family" in options else y
    on_cpu, seen, fold_loop = function(X, y, n_lambdas=9, **options), [], refitting.fold_loop

    def recording(splits, *arguments):
        seen.append((arguments[-1], len(splits.test) + 1))
        return fold_loop(splits, *arguments)

    request.getfixturevalue("lockstep")
    monkeypatch.setattr(refitting, "fold_loop", recording)
    monkeypatch.setattr(control, "budget", lambda: budget)
    cv = function(X, y, n_lambdas=9, **options)
    chex.assert_trees_all_close((cv.mean, cv.se), (on_cpu.mean, on_cpu.se), rtol=1e-5)
    batch, count = seen[0]
    assert 1 < batch < count if budget < 2**20 else batch == count
