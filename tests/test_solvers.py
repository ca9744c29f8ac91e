"""Every solver reaches the optimum, or says that it did not."""

import warnings

import numpy as np
import pytest
from optimality import kkt_violation
from problems import FIRST_ORDER, SOLVERS, awkward_design, random_options, regression

import jaxreg
from jaxreg import Status


def awkward_fits(n, p, dtype, count, **settings):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        X, y = (values.astype(dtype) for values in awkward_design(rng, n, p))
        options = {name: v.astype(dtype) for name, v in random_options(rng, n, p).items()}
        if settings["l1_ratio"] == 0:
            del options["lower"], options["upper"]
        fit = jaxreg.elastic_net(X, y, n_lambdas=30, **options, **settings)
        rules = {name: value for name, value in settings.items() if name != "solver"}
        yield fit, kkt_violation(X, y, fit, **options, **rules)


@pytest.mark.parametrize("solver", ["auto", "newton"])
@pytest.mark.parametrize("n, p", [(40, 12), (30, 45), (20, 300)])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
@pytest.mark.slow
@pytest.mark.sampled("*40-12-auto", "*20-300-auto", "1.0-30-45-newton")
def test_default_solvers_converge_on_awkward_designs(n, p, l1_ratio, solver):
    for fit, violation in awkward_fits(n, p, np.float64, 40, l1_ratio=l1_ratio, solver=solver):
        assert not fit.status.any()
        assert violation.max() <= 1e-6


@pytest.mark.parametrize("solver", ["auto", "newton"])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.slow
@pytest.mark.sampled("1.0-*")
def test_float32_converges_on_awkward_designs(l1_ratio, solver):
    for fit, violation in awkward_fits(
        40, 12, np.float32, 40, l1_ratio=l1_ratio, solver=solver, standardize=False
    ):
        assert fit.coef.dtype == np.float32 and not fit.status.any()
        assert violation.max() <= 1e-4


@pytest.mark.parametrize("solver", FIRST_ORDER)
@pytest.mark.slow
@pytest.mark.sampled()
def test_first_order_status_is_honest_on_awkward_designs(solver):
    converged = []
    with warnings.catch_warnings(action="ignore", category=jaxreg.ConvergenceWarning):
        for fit, violation in awkward_fits(40, 12, np.float64, 20, l1_ratio=0.7, solver=solver):
            converged.append(fit.status == Status.OK)
            assert (violation[converged[-1]] <= 1e-8).all()
    assert np.mean(converged) > 0.9


@pytest.mark.parametrize("n, p", [(100, 70), (25, 400)])
@pytest.mark.slow
@pytest.mark.sampled()
def test_solvers_agree(n, p):
    X, y = regression(n, p)
    for l1_ratio in (0.9, 0.01):  # the second has more nonzeros than a working set holds
        exact, *others = (jaxreg.elastic_net(X, y, l1_ratio=l1_ratio, solver=s) for s in SOLVERS)
        assert kkt_violation(X, y, exact, l1_ratio=l1_ratio).max() <= 1e-6
        for fit in others:
            np.testing.assert_allclose(fit.coef, exact.coef, atol=5e-5)  # tol over the ridge weight
    assert exact.df[-1] > 0.6 * p


def test_lasso_path_is_exact():
    X, y = regression(300, 150)  # more pivots than the tableau queues
    fit = jaxreg.lasso(X, y)
    assert fit.kkt.max() < 1e-9 and fit.df[0] == 0 and fit.df[1] > 0 and fit.df[-1] > 140
    assert kkt_violation(X, y, fit, l1_ratio=1).max() < 1e-9


def test_orthogonal_design_gives_soft_thresholding():
    X = np.linalg.qr(np.c_[np.ones(50), regression(50, 6)[0]])[0][:, 1:] * np.sqrt(50)
    y = X @ [3, -2, 1, 1, -1, 0.2]  # with exact ties
    lambdas = np.array([4, 2, 1.5, 0.1])
    fit = jaxreg.elastic_net(X, y, lambdas, l1_ratio=0.5)
    score, half = X.T @ y / 50, lambdas[:, None] / 2
    expected = np.sign(score) * np.maximum(np.abs(score) - half, 0) / (1 + half / y.std())
    np.testing.assert_allclose(fit.coef, expected, atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.slow
def test_running_out_of_iterations_is_reported(solver):
    X, y = regression(100, 70)
    with pytest.warns(jaxreg.ConvergenceWarning, match="did not converge") as caught:
        fit = jaxreg.elastic_net(X, y, l1_ratio=0.9, solver=solver, max_iter=1)
    assert caught[0].filename == __file__
    failed = fit.status == Status.NOT_CONVERGED
    assert failed.any() and (fit.kkt[failed] > 1e-8).all()
    true = kkt_violation(X, y, fit, l1_ratio=0.9)
    np.testing.assert_allclose(fit.kkt[5:][failed[5:]], true[5:][failed[5:]], rtol=1e-3, atol=1e-8)


def test_tighter_tolerance_is_met():
    X, y = regression(100, 70)
    fit = jaxreg.elastic_net(X, y, l1_ratio=0.9, solver="active_set", tol=1e-11)
    assert kkt_violation(X, y, fit, l1_ratio=0.9).max() <= 1e-11
