"""Gaussian lasso, elastic net and ridge. The error is the worst KKT violation over lambda."""

import contextlib
import functools
import warnings

import numpy as np

from benchmarks import designs
from benchmarks.measure import Unavailable, time_in_r
from benchmarks.ours import jaxreg_call
from benchmarks.workload import Arrays, Call, RCall, Workload

PEER_FITS = 20  # of a batch, which peers solve in a loop


def _grid(X: np.ndarray, y: np.ndarray, l1_ratio: float) -> np.ndarray:
    """glmnet's grid for each problem, ending where glmnet ends the first; 100 long without R."""
    n, p = X.shape[1:]
    top = np.abs(np.einsum("bnp,bn->bp", X, y)).max(1) / n / max(l1_ratio, 1e-3)
    count = 100
    if l1_ratio > 0:
        with contextlib.suppress(Unavailable):
            call = RCall(
                "glmnet", f"glmnet(X, y, alpha = {l1_ratio})", "list(grid = result$lambda)"
            )
            count = len(time_in_r(call, {"X": X[0], "y": y[0]}, seconds=0)[1]["grid"])
    return top[:, None] * np.geomspace(1, 1e-2 if n < p else 1e-4, 100)[:count]


def _with_settings(X: np.ndarray, y: np.ndarray, l1_ratio: float, rng) -> Arrays:
    arrays = {"X": X, "y": y, "lambdas": _grid(X, y, l1_ratio)}
    if len(X) == 1:
        arrays = {name: values[0] for name, values in arrays.items()}
    return arrays | {"folds": rng.permutation(X.shape[1]) % 10, "l1_ratio": np.array(l1_ratio)}


def simulated(seed, *, n, p, l1_ratio=1.0, batch=1, correlation=0.5) -> Arrays:
    rng = np.random.default_rng(seed)
    X = np.stack([designs.design(rng, n, p, correlation) for _ in range(batch)])
    return _with_settings(X, np.stack([designs.gaussian(rng, x) for x in X]), l1_ratio, rng)


def diabetes(seed) -> Arrays:
    """With squares and interactions: 64 columns, badly conditioned."""
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True)
    products = [X[:, i] * X[:, j] for i in range(10) for j in range(i + 1) if (i, j) != (1, 1)]
    X, y = designs.standardised(np.column_stack([X, *products])), designs.standardised(y)
    return _with_settings(X[None], y[None], 1.0, np.random.default_rng(seed))


def _problems(data: Arrays) -> list[tuple[np.ndarray, ...]]:
    arrays = (data["X"], data["y"], data["lambdas"])
    return [arrays] if data["X"].ndim == 2 else list(zip(*arrays, strict=True))[:PEER_FITS]


def kkt(data: Arrays, fitted: Arrays) -> float:
    """Of the first problem's fits to all rows."""
    (X, y, _), coef, l1_ratio = _problems(data)[0], fitted["coef"], data["l1_ratio"]
    net = (y - coef @ X.T) @ X / len(y) / fitted["lambdas"][:, None] - (1 - l1_ratio) * coef
    return np.where(coef == 0, abs(net) - l1_ratio, abs(net - l1_ratio * np.sign(coef))).max()


def ours(data: Arrays, *, cv=True, jit=False, leave_one_out=False) -> Call:
    batched = data["X"].ndim == 3

    def make(jax, jaxreg):
        function = functools.partial(jaxreg.elastic_net, l1_ratio=data["l1_ratio"])
        if cv:
            folds = jaxreg.LeaveOneOut() if leave_one_out else data["folds"]
            function = functools.partial(jaxreg.elastic_net_cv, folds=folds, **function.keywords)
        function = jax.vmap(function) if batched else function
        return jax.jit(function) if jit else function

    def fitted(result) -> Arrays:
        path, first = result.path if cv else result, 0 if batched else ...
        return {"lambdas": np.asarray(path.lambdas)[first], "coef": np.asarray(path.coef)[first]}

    arrays = [data["X"], data["y"], data["lambdas"]]
    return jaxreg_call(make, arrays, fitted, len(data["X"]) if batched else 1)


def glmnet(data: Arrays, *, cv=True) -> RCall:
    batched, fits = data["X"].ndim == 3, len(_problems(data))
    arguments = "X[i, , ], y[i, ], lambda = lambdas[i, ]" if batched else "X, y, lambda = lambdas"
    arguments += ", alpha = l1_ratio"
    fit = f"cv.glmnet({arguments}, foldid = folds + 1)$glmnet.fit" if cv else f"glmnet({arguments})"
    fitted = "list(lambdas = result$lambda, coef = t(as.matrix(result$beta)))"
    return RCall("glmnet", f"lapply(1:{fits}, function(i) {fit})[[1]]", fitted, fits)


def scikit_learn(data: Arrays, *, n_jobs=None) -> Call:
    from sklearn.linear_model import ElasticNetCV
    from sklearn.model_selection import PredefinedSplit

    warnings.simplefilter("ignore")
    options = {"l1_ratio": float(data["l1_ratio"]), "cv": PredefinedSplit(data["folds"])}
    problems = _problems(data)
    return Call(
        lambda: [
            ElasticNetCV(alphas=a, n_jobs=n_jobs, **options).fit(X, y) for X, y, a in problems
        ],
        lambda fits: {"lambdas": np.array([fits[0].alpha_]), "coef": fits[0].coef_[None]},
        len(problems),
    )


def scikit_learn_path(data: Arrays) -> Call:
    from sklearn.linear_model import enet_path

    warnings.simplefilter("ignore")
    options = {"l1_ratio": float(data["l1_ratio"]), "alphas": data["lambdas"]}
    return Call(
        lambda: enet_path(data["X"], data["y"], **options),
        lambda path: {"lambdas": path[0], "coef": path[1].T},
    )


def scikit_learn_ridge(data: Arrays) -> Call:
    from sklearn.linear_model import RidgeCV

    n = len(data["y"])
    return Call(
        lambda: RidgeCV(n * data["lambdas"]).fit(data["X"], data["y"]),
        lambda fit: {"lambdas": np.array([fit.alpha_ / n]), "coef": fit.coef_[None]},
    )


CV = {
    "jaxreg": ours,
    "glmnet": glmnet,
    "scikit-learn": scikit_learn,
    "scikit-learn n_jobs=-1": functools.partial(scikit_learn, n_jobs=-1),
}
BATCH = {"jaxreg vmap": ours, "jaxreg jit(vmap)": functools.partial(ours, jit=True)}
BATCH |= {name: CV[name] for name in ("glmnet", "scikit-learn")}
PATH = {
    "jaxreg": functools.partial(ours, cv=False),
    "glmnet": functools.partial(glmnet, cv=False),
    "scikit-learn": scikit_learn_path,
}
RIDGE = {"jaxreg": functools.partial(ours, leave_one_out=True), "scikit-learn": scikit_learn_ridge}
TALL, SQUARE, SMALL = {"n": 100_000, "p": 200}, {"n": 10_000, "p": 1000}, {"n": 200, "p": 50}


def _workload(name, contestants, target=None, device_only=False, **shape) -> Workload:
    data = functools.partial(simulated, **shape)
    return Workload(name, data, contestants, kkt, target, device_only)


WORKLOADS = [
    _workload("tall-lasso-cv", CV, 20, **TALL),
    _workload("square-lasso-cv", CV, 8, **SQUARE),
    _workload("tall-net-cv", CV, 10, l1_ratio=0.5, **TALL),
    _workload("square-net-cv", CV, 3, l1_ratio=0.5, **SQUARE),
    _workload("batch-lasso-cv", BATCH, 40, batch=1000, **SMALL),
    _workload("batch-net-cv", BATCH, batch=200, l1_ratio=0.5, **SMALL),
    _workload("tall-ridge-loo", RIDGE, 20, l1_ratio=0.0, **TALL),
    _workload("correlated-lasso-cv", CV, n=5000, p=300, correlation=0.95),
    Workload("diabetes-lasso-cv", diabetes, CV, kkt),
    _workload("tall-lasso-path", PATH, 2, **TALL),
    _workload("square-lasso-path", PATH, 2, **SQUARE),
    _workload("huge-batch-lasso-cv", BATCH, device_only=True, batch=10_000, **SMALL),
    _workload("huge-lasso-cv", {"jaxreg": ours}, device_only=True, n=1_000_000, p=500),
]
