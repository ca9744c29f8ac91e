"""Cox fits against survival::coxph, from the results that reference/make_coxph.R stores."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxreg
from jaxreg.cv.measures import concordance

STORED = json.loads((Path(__file__).parent / "reference" / "coxph.json").read_text())
X, GROUP, WEIGHTS, OFFSET = (np.array(STORED[name]) for name in ("X", "group", "weights", "offset"))
Y = np.array([STORED[name] for name in ("start", "stop", "event")], float).T
TIMES = STORED["times"]


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.sampled("efron")
def test_tied_times_in_any_row_order(ties):
    expected = STORED[ties]["simple"]
    for order in (np.arange(80), np.random.default_rng(0).permutation(80)):
        fit = jaxreg.lasso(X[order], Y[order, 1:], 0, family=jaxreg.Cox(ties))
        np.testing.assert_allclose(fit.coef, expected["coef"], rtol=1e-8)
    hazard = jaxreg.baseline_hazard(fit, X, Y[:, 1:], TIMES)
    np.testing.assert_allclose(hazard.cumulative, expected["cumulative_hazard"][0], rtol=1e-7)

    far = jaxreg.baseline_hazard(fit, X + 1e4, Y[:, 1:])
    np.testing.assert_array_equal(far.times, np.unique(Y[Y[:, 2] == 1, 1]))
    survival = far.survival(X[:4] + 1e4)[:, far.times == 3]
    relative_risk = np.exp(X[:4] @ fit.coef)[:, None]
    np.testing.assert_allclose(survival, np.exp(-relative_risk * hazard.cumulative[0]), rtol=1e-7)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.slow
@pytest.mark.sampled("efron")
def test_strata_start_times_weights_and_offset(ties):
    expected, rows = STORED[ties]["full"], {"weights": WEIGHTS, "offset": OFFSET}
    fit = jaxreg.lasso(X, Y, [0.05, 0], family=jaxreg.Cox(ties, GROUP), **rows)
    np.testing.assert_allclose(fit.coef[1], expected["coef"], rtol=1e-8)
    hazard = jaxreg.baseline_hazard(fit, X, Y, TIMES, **rows)
    survival = hazard.survival(np.zeros((2, 3)), offset=0, strata=["north", "south"])[:, 1]
    np.testing.assert_allclose(-np.log(survival), expected["cumulative_hazard"], rtol=1e-7)
    with pytest.raises(ValueError, match="strata holds 'east'"):
        hazard.survival(X[:1], offset=0, strata=["east"])


def test_baseline_hazard_of_glm():
    rows = {"weights": WEIGHTS, "offset": OFFSET}
    fit = jaxreg.glm(X, Y, family=jaxreg.Cox(strata=GROUP), **rows)
    hazard, expected = jaxreg.baseline_hazard(fit, X, Y, TIMES, **rows), STORED["efron"]["full"]
    survival = hazard.survival(np.zeros((2, 3)), offset=0, strata=["north", "south"])
    np.testing.assert_allclose(-np.log(survival), expected["cumulative_hazard"], rtol=1e-7)


@pytest.mark.parametrize("array", [np.asarray, jax.numpy.asarray])
@pytest.mark.parametrize("dtype, error", [(np.float64, 1e-10), (np.float32, 1e-7)])
def test_times_that_differ_by_rounding_are_tied(dtype, error, array):
    def ranks(y):
        times = np.asarray(jaxreg.Cox().check(array(y.astype(dtype)), 80)[1])[:, :2]
        return np.unique(times, return_inverse=True)[1].reshape(80, 2)

    exact = np.unique(Y[:, :2], return_inverse=True)[1].reshape(80, 2)
    noise = 1 + error * np.random.default_rng(0).uniform(-1, 1, (80, 2))
    np.testing.assert_array_equal(ranks(np.c_[Y[:, :2] * 0.1 * noise, Y[:, 2]]), exact)
    # Neither a far origin nor a time that stands for "never" ties the others.
    origin = 1.7e9 if dtype == np.float64 else 1e5
    np.testing.assert_array_equal(ranks(Y * [1.5, 1.5, 1] + [origin, origin, 0]), exact)
    never = np.where(Y[:, 1].max() == Y, 1e12, Y * [0.1, 0.1, 1])
    np.testing.assert_array_equal(ranks(never), exact)


def test_near_ties_reach_the_fit():
    time = Y[:, 1] * (1 + 1e-13 * np.arange(80))
    fit = jaxreg.lasso(X, np.c_[time, Y[:, 2]], 0, family="cox")
    np.testing.assert_allclose(fit.coef, STORED["efron"]["simple"]["coef"], rtol=1e-8)


def test_concordance():
    simple, full, measure = STORED["efron"]["simple"], STORED["efron"]["full"], jax.jit(concordance)
    plain = measure(X @ simple["coef"], Y[:, 1:], np.ones(80), None)
    np.testing.assert_allclose(plain, simple["concordance"])
    everything = measure(X @ full["coef"] + OFFSET, Y, WEIGHTS, 1 * (GROUP == "north"))
    np.testing.assert_allclose(everything, full["concordance"])


@pytest.mark.slow
@pytest.mark.sampled()
def test_three_events():
    y = np.c_[Y[:, 1], np.isin(np.arange(80), [4, 5, 6])]
    events = [y[test, 1].sum() for _, test in jaxreg.KFold(4).indices(80, classes=y[:, 1])]
    assert sorted(events) == [0, 1, 1, 1]
    with pytest.warns(jaxreg.ConvergenceWarning, match="undefined"):
        cv = jaxreg.lasso_cv(X, y, [0.02, 0.01], family="cox", folds=4, measure="concordance")
    assert (cv.status == jaxreg.Status.UNDEFINED_SCORE).all() and np.isfinite(cv.mean).all()
