"""The public names, and what `help()` and `repr` show of them."""

import importlib.metadata
import inspect

import numpy as np
import pytest

import jaxreg
from jaxreg._core.docstrings import explanations

RELEASED = """
AdaptiveLassoClassifierCV AdaptiveLassoRegressorCV AdaptivePath Anova BaselineHazard
BestSubsetsClassifier BestSubsetsRegressor Binomial Bootstrap BootstrapTable ChiSquared
ConvergenceWarning Cox Criteria CriteriaModel CrossValidatedModel CrossValidation Custom
DebiasedLasso DebiasedTable Design ElasticNetClassifier ElasticNetClassifierCV ElasticNetRegressor
ElasticNetRegressorCV EstimationError Family FisherF ForwardInTime FrequencyTable GLMClassifier
GLMFit GLMRegressor Gamma Gaussian GeneralizedLinearModel GroupKFold HoldOut HypothesisTest
Inflation Influence Interval KFold Labels LassoClassifier LassoClassifierCV LassoRegressor
LassoRegressorCV LeaveOneOut LeaveQOut LinearFit LinearModel MomentFit Moments MonteCarlo
MultiGaussian Multinomial NegativeBinomial Neighbours NeighboursCV OLSRegressor Path PathCriteria
PathModel Penalty Poisson Probit ProximalState RelaxedCV RelaxedLassoClassifierCV
RelaxedLassoRegressorCV RelaxedModel RelaxedPath RidgeClassifier RidgeClassifierCV RidgePath
RidgeRegressor RidgeRegressorCV SelectionFrequencies StabilitySelection StabilitySelector StandIn
Status StepwiseClassifier StepwiseRegressor StudentT Submodel SubsetModel Subsets Summary
SupportRecovery Tuning Tweedie adaptive_lasso adaptive_lasso_cv adaptive_weights anova
baseline_hazard best_subsets bootstrap coverage debiased_lasso elastic_net elastic_net_cv
elastic_net_ic enable_compilation_cache estimation_error glm knn knn_cv lasso lasso_budget lasso_cv
lasso_ic likelihood_ratio lm load map_batch model_matrix moments moments_of_chunks monte_carlo ols
p_adjust proximal relaxed_lasso relaxed_lasso_cv ridge ridge_cv ridge_ic save selection_frequencies
shard_batch shard_rows simulate stability_selection stepwise support_recovery tune_penalty
"""
PUBLIC = {name: getattr(jaxreg, name) for name in dir(jaxreg) if not name.startswith("_")}
PACKAGES = ["cv", "families", "inference", "penalties", "selection", "solvers"]
FUNCTIONS = {name: x for name, x in PUBLIC.items() if inspect.isfunction(x)}
ESTIMATORS = {name: x for name, x in PUBLIC.items() if hasattr(x, "get_params")}


def test_every_released_name_is_there():
    assert set(RELEASED.split()) <= set(PUBLIC)
    assert jaxreg.__version__ == importlib.metadata.version("jaxreg")


@pytest.mark.parametrize("name", PACKAGES)
def test_a_public_package_documents_what_it_exports(name):
    package = getattr(jaxreg, name)
    assert package.__all__ and all(getattr(package, each).__doc__ for each in package.__all__)


def test_a_package_has_the_precision_of_its_data(x64_off):
    X = np.arange(12.0).reshape(6, 2) ** 2
    assert jaxreg.inference.ols(X, X[:, 0] ** 0.5).params.dtype == np.float64


def test_help_explains_every_option():
    unexplained = {}
    for name, callable_ in (FUNCTIONS | ESTIMATORS).items():
        if missing := inspect.signature(callable_).parameters.keys() - explanations(callable_):
            unexplained[name] = missing
    assert len(ESTIMATORS) >= 24 and not unexplained


def test_only_what_is_passed_on_goes_unnamed():
    def has_unnamed(function):
        return any(p.kind == p.VAR_KEYWORD for p in inspect.signature(function).parameters.values())

    methods = {
        f"{name}.{method}": function
        for name, cls in PUBLIC.items()
        if inspect.isclass(cls) and name not in ESTIMATORS
        for method, function in inspect.getmembers(cls, inspect.isfunction)
        if not function.__name__.startswith("_")
    }
    unnamed = {name for name, function in (FUNCTIONS | methods).items() if has_unnamed(function)}
    assert unnamed == {"bootstrap", "shard_rows", "static"}


def test_shorthands_have_the_defaults_of_the_function_they_stand_for():
    defaults = inspect.unwrap(jaxreg.fit_path_cv).__kwdefaults__
    for name in (
        "fit_path",
        "lasso",
        "ridge",
        "elastic_net",
        "lasso_cv",
        "ridge_cv",
        "elastic_net_cv",
    ):
        own = dict(inspect.unwrap(PUBLIC[name]).__kwdefaults__)
        own.pop("l1_ratio", None)
        left_out = (
            {"penalty"} if name.endswith("_cv") else {"penalty", "folds", "key", "measure", "keep"}
        )
        assert own.items() <= defaults.items() and defaults.keys() - own.keys() <= left_out, name


def test_a_result_prints_in_a_few_lines():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(80, 12)), rng.normal(size=80)
    fit = jaxreg.ols(X, y)
    for result in (jaxreg.lasso_cv(X, y), fit, fit.influence(X)):
        assert len(repr(result).splitlines()) <= 5
    assert "coef=float64[100,12]" in repr(jaxreg.lasso(X, y))
    assert repr(jaxreg.penalties.ElasticNet(0.3)) == "ElasticNet(l1_ratio=0.3)"
