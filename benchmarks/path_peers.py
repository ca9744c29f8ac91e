"""The peers of the penalised fits, each at its default tolerance.

`data` holds X, y and lambdas (with a leading axis for a batch), folds and l1_ratio. A contestant's
fitted arrays are the lambdas, coef and intercept of its fits to all rows of the first problem.
"""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.workload import Arrays, Call, RCall

PEER_FITS = 20  # of a batch, which peers solve in a loop


def problems(data: Arrays) -> list[tuple[np.ndarray, ...]]:
    arrays = (data["X"], data["y"], data["lambdas"])
    return [arrays] if data["X"].ndim == 2 else list(zip(*arrays, strict=True))[:PEER_FITS]


def glmnet_arguments(family: str, X: str = "X", y: str = "y") -> str:
    if family == "cox":
        y = f"survival::Surv({y}[, 1], {y}[, 2]), cox.ties = 'efron'"
    return f"{X}, {y}, family = '{family}', alpha = l1_ratio"


def glmnet(data: Arrays, *, family: str, cv: bool) -> RCall:
    fits = len(problems(data))
    arguments = glmnet_arguments(family) + ", lambda = lambdas"
    if data["X"].ndim == 3:
        arguments = glmnet_arguments(family, "X[i, , ]", "y[i, ]") + ", lambda = lambdas[i, ]"
    fit = f"cv.glmnet({arguments}, foldid = folds + 1)$glmnet.fit" if cv else f"glmnet({arguments})"
    coef, intercept = "t(as.matrix(result$beta))", "0" if family == "cox" else "result$a0"
    if family in ("multinomial", "mgaussian"):
        coef = "simplify2array(lapply(result$beta, function(b) t(as.matrix(b))))"
        intercept = "t(result$a0)"
    fitted = f"list(lambdas = result$lambda, coef = {coef}, intercept = {intercept})"
    return RCall("glmnet", f"lapply(1:{fits}, function(i) {fit})[[1]]", fitted, fits)


def _chosen(fit) -> Arrays:
    lambdas, intercept = np.array([fit.alpha_]), np.array([fit.intercept_])
    return {"lambdas": lambdas, "coef": fit.coef_[None], "intercept": intercept}


def _estimator(data: Arrays, make: Callable) -> Call:
    """A scikit-learn style CV estimator, from `make(alphas=, l1_ratio=, cv=)`."""
    from sklearn.model_selection import PredefinedSplit

    warnings.simplefilter("ignore")
    options = {"l1_ratio": float(data["l1_ratio"]), "cv": PredefinedSplit(data["folds"])}
    return Call(
        lambda: [make(alphas=lambdas, **options).fit(X, y) for X, y, lambdas in problems(data)],
        lambda fits: _chosen(fits[0]),
        len(problems(data)),
    )


def _fold_by_fold(data: Arrays, cv: bool, path: Callable[..., Arrays]) -> Call:
    """For peers that cannot be given folds: a path and its held-out predictions for each."""
    warnings.simplefilter("ignore")

    def run(X: np.ndarray, y: np.ndarray, lambdas: np.ndarray) -> Arrays:
        for fold in np.unique(data["folds"]) if cv else []:
            train = data["folds"] != fold
            np.tensordot(X[~train], path(X[train], y[train], lambdas)["coef"], (1, 1))
        return path(X, y, lambdas) | {"lambdas": lambdas}

    each = problems(data)
    return Call(lambda: [run(*problem) for problem in each], lambda fits: fits[0], len(each))


def scikit_learn(data: Arrays, *, family: str, cv: bool, n_jobs: int | None = None) -> Call:
    from sklearn.linear_model import ElasticNetCV, enet_path

    def path(X: np.ndarray, y: np.ndarray, lambdas: np.ndarray) -> Arrays:
        coef = enet_path(X, y, l1_ratio=float(data["l1_ratio"]), alphas=lambdas)[1]
        return {"coef": coef.T, "intercept": np.zeros(1)}

    if not cv:
        return _fold_by_fold(data, cv, path)
    return _estimator(data, lambda **options: ElasticNetCV(n_jobs=n_jobs, **options))


def scikit_learn_ridge(data: Arrays) -> Call:
    from sklearn.linear_model import RidgeCV

    n = len(data["y"])
    return Call(
        lambda: RidgeCV(n * data["lambdas"]).fit(data["X"], data["y"]),
        lambda fit: _chosen(fit) | {"lambdas": np.array([fit.alpha_ / n])},
    )


def glum(data: Arrays, *, family: str, cv: bool) -> Call:
    from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV

    def path(X: np.ndarray, y: np.ndarray, lambdas: np.ndarray) -> Arrays:
        options = {"l1_ratio": float(data["l1_ratio"]), "alpha": [*lambdas], "alpha_search": True}
        fit = GeneralizedLinearRegressor(family=family, **options).fit(X, y)
        return {"coef": fit.coef_path_, "intercept": fit.intercept_path_}

    if not cv:
        return _fold_by_fold(data, cv, path)
    return _estimator(
        data, lambda **options: GeneralizedLinearRegressorCV(family=family, **options)
    )


def skglm(data: Arrays, *, family: str, cv: bool) -> Call:
    from skglm import ElasticNet, SparseLogisticRegression

    kind = ElasticNet if family == "gaussian" else SparseLogisticRegression

    def path(X: np.ndarray, y: np.ndarray, lambdas: np.ndarray) -> Arrays:
        model, X = kind(l1_ratio=float(data["l1_ratio"]), warm_start=True), np.asfortranarray(X)
        fits = []
        for lam in lambdas:
            model.set_params(alpha=lam).fit(X, y)
            fits.append(np.append(model.coef_, model.intercept_))
        return {"coef": np.array(fits)[:, :-1], "intercept": np.array(fits)[:, -1]}

    return _fold_by_fold(data, cv, path)


def statgpu(data: Arrays, *, family: str, cv: bool) -> Call:
    """A lasso or a logistic cross-validation, on a GPU if statgpu finds one."""
    os.environ["STATGPU_LASSO_CV_CACHE_SIZE"] = "0"  # or a second call would look its answer up
    from statgpu.linear_model import LassoCV, PenalizedGLM_CV

    def make(alphas: np.ndarray, l1_ratio: float, cv: Any) -> object:
        options = {"cv": cv.get_n_splits(), "cv_splits": list(cv.split())}
        if family == "gaussian":
            return LassoCV(alphas, **options)
        penalty = "l1" if l1_ratio == 1 else "elasticnet"
        return PenalizedGLM_CV("logistic", penalty, alphas, l1_ratio=l1_ratio, **options)

    return _estimator(data, make)


def adelie(data: Arrays, *, family: str, cv: bool) -> Call:
    import adelie as ad

    losses = {
        "gaussian": ad.glm.gaussian,
        "binomial": ad.glm.binomial,
        "poisson": ad.glm.poisson,
        "mgaussian": ad.glm.multigaussian,
        "cox": lambda y: ad.glm.cox(np.zeros(len(y)), y[:, 0].copy(), y[:, 1].copy()),
    }

    def path(X: np.ndarray, y: np.ndarray, lambdas: np.ndarray) -> Arrays:
        outputs = y.shape[1:] if family == "mgaussian" else ()
        options = {"alpha": float(data["l1_ratio"]), "early_exit": False, "progress_bar": False}
        if outputs:  # its loss is a mean over the responses, not a sum
            options["penalty"] = np.full(X.shape[1], 1 / outputs[0])
        state = ad.grpnet(np.asfortranarray(X), losses[family](y), lmda_path=lambdas, **options)
        coef = state.betas.toarray().reshape(-1, X.shape[1], *outputs)
        return {"coef": coef, "intercept": np.asarray(state.intercepts)}

    return _fold_by_fold(data, cv, path)
