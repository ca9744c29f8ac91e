"""Agreement with converged glmnet 5.0, from the results that reference/make_glmnet.py stores."""

from pathlib import Path

import numpy as np
import pytest
from glmnet_cases import cases, family_cases
from problems import SOLVERS

import jaxreg

pytestmark = pytest.mark.usefixtures("x64_off")

STORED = np.load(Path(__file__).parent / "reference" / "glmnet.npz")


def assert_path_matches(fit, name):
    coef = STORED[f"{name}/coef"]
    if name == "grouped-everything":  # under bounds, glmnet leaves this unpenalised row uncentred
        coef[:, 1] -= coef[:, 1].mean(1, keepdims=True)
    error, size = (np.linalg.norm(c.reshape(len(c), -1), axis=1) for c in (fit.coef - coef, coef))
    assert (error <= 1e-4 * size + 1e-9).all(), error / size
    np.testing.assert_allclose(fit.intercept, STORED[f"{name}/intercept"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(fit.dev_ratio, STORED[f"{name}/dev_ratio"], atol=1e-6)


def with_neutral_options(case):
    """Spell out what is left at its default, so that the cases share a few compiled programs."""
    n, p = case.X.shape
    neutral = {"weights": np.ones(n), "offset": np.zeros(n), "penalty_factor": np.ones(p)}
    neutral["lambda_min_ratio"] = 1e-2 if n < p else 1e-4
    if case.options["l1_ratio"] > 0:
        neutral |= {"lower": np.full(p, -np.inf), "upper": np.full(p, np.inf)}
    return neutral | case.options


@pytest.mark.parametrize("name", cases())
@pytest.mark.sampled("*plain", "tall*everything", "tall-net*raw", "wide-net-everything")
def test_path(name):
    case, lambdas = cases()[name], STORED[f"{name}/lambdas"]
    fit = jaxreg.elastic_net(
        case.X, case.y, lambdas, glmnet_scaling=True, **with_neutral_options(case)
    )
    assert_path_matches(fit, name)


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in cases() if name.startswith("tall-net") and "intercept" not in name),
        "tall-lasso-plain",
        "tall-ridge-unbounded",
        "wide-lasso-everything",
    ],
)
@pytest.mark.slow
@pytest.mark.sampled("tall-net-plain", "tall-ridge*")
def test_automatic_grid(name):
    case = cases()[name]
    options = with_neutral_options(case) if "net" in name else case.options
    fit = jaxreg.elastic_net(case.X, case.y, glmnet_scaling=True, **options)
    np.testing.assert_allclose(fit.lambdas, STORED[f"{name}/lambdas"], rtol=1e-8)
    assert_path_matches(fit, name)


@pytest.mark.parametrize("solver", SOLVERS[1:])
@pytest.mark.parametrize(
    "name", ["tall-lasso-everything", "tall-net-everything_raw", "wide-lasso-everything"]
)
@pytest.mark.slow
@pytest.mark.sampled("tall-net*")
def test_other_solvers(name, solver):
    case, lambdas = cases()[name], STORED[f"{name}/lambdas"]
    fit = jaxreg.elastic_net(
        case.X, case.y, lambdas, glmnet_scaling=True, solver=solver, **case.options
    )
    assert_path_matches(fit, name)


@pytest.mark.parametrize(
    "name, measure",
    [
        ("tall-lasso-plain", "mse"),
        ("tall-lasso-tiny_folds", "mse"),
        ("tall-net-everything", "mse"),
        ("tall-ridge-plain", "mae"),
        ("wide-net-everything", "mae"),
        ("wide-ridge-plain", "mse"),
    ],
)
@pytest.mark.slow
@pytest.mark.sampled("tall*")
def test_cross_validation(name, measure):
    case, lambdas = cases()[name], STORED[f"{name}/lambdas"]
    options = case.options | {"folds": case.folds, "measure": measure, "glmnet_scaling": True}
    cv = jaxreg.elastic_net_cv(case.X, case.y, lambdas, **options)
    assert_scores_match(cv, name, measure)


def assert_scores_match(cv, name, measure):
    np.testing.assert_allclose(cv.mean, STORED[f"{name}/{measure}_mean"], rtol=1e-5)
    np.testing.assert_allclose(cv.se, STORED[f"{name}/{measure}_se"], rtol=1e-4)
    np.testing.assert_allclose([cv.lambda_min, cv.lambda_1se], STORED[f"{name}/{measure}_chosen"])
    assert_path_matches(cv.path, name)


@pytest.mark.parametrize("solver", ["auto", "newton"])
@pytest.mark.parametrize(
    "name", [name for name, case in family_cases().items() if not case.measures]
)
@pytest.mark.sampled(
    "binomial-plain-auto", "grouped-plain-*", "efron-plain-auto", "mgaussian-plain-auto"
)
def test_family_path(name, solver):
    case = family_cases()[name]
    fit = jaxreg.elastic_net(case.X, case.y, glmnet_scaling=True, solver=solver, **case.options)
    np.testing.assert_allclose(fit.lambdas, STORED[f"{name}/lambdas"], rtol=1e-6)
    assert_path_matches(fit, name)


@pytest.mark.parametrize("solver", ["auto", "newton"])
@pytest.mark.parametrize(
    "name, measure", [(name, m) for name, case in family_cases().items() for m in case.measures]
)
@pytest.mark.slow
@pytest.mark.sampled(
    "binomial*auc-auto", "multinomial*class-auto", "breslow*-auto", "poisson*deviance-*"
)
def test_family_cross_validation(name, measure, solver):
    case, lambdas = family_cases()[name], STORED[f"{name}/lambdas"]
    options = case.options | {"folds": case.folds, "measure": measure, "glmnet_scaling": True}
    cv = jaxreg.elastic_net_cv(case.X, case.y, lambdas, solver=solver, **options)
    assert_scores_match(cv, name, measure)
