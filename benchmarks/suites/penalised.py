"""Lasso, elastic net and ridge. The error is the worst KKT violation over lambda."""

import contextlib
from functools import partial

import numpy as np

from benchmarks import designs, path_peers
from benchmarks.measure import Unavailable, time_in_r
from benchmarks.ours import jaxreg_call
from benchmarks.workload import Arrays, Call, RCall, Workload


def _residual(family: str, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """(n, outputs) minus each row's gradient in eta. The survival times have no ties."""
    if family == "cox":
        order = np.argsort(y[:, 0])
        risk, event = np.exp(eta[order, 0]), y[order, 1]
        hazard = np.cumsum(event / np.cumsum(risk[::-1])[::-1])
        return (event - risk * hazard)[np.argsort(order), None]
    if family == "multinomial":
        return (y[:, None] == np.unique(y)) - np.exp(eta) / np.exp(eta).sum(1, keepdims=True)
    mean = {"binomial": lambda eta: 1 / (1 + np.exp(-eta)), "poisson": np.exp}.get(
        family, np.asarray
    )
    return y.reshape(len(y), -1) - mean(eta)


def _size(values: np.ndarray, family: str) -> np.ndarray:
    return np.linalg.norm(values, axis=1, keepdims=True) if family == "mgaussian" else abs(values)


def kkt(data: Arrays, fitted: Arrays, *, family: str) -> float:
    (X, y, _), l1_ratio, worst = path_peers.problems(data)[0], data["l1_ratio"], 0.0
    intercepts = np.broadcast_to(fitted["intercept"].T, fitted["coef"][:, 0].T.shape).T
    coefs = fitted["coef"].reshape(len(fitted["coef"]), X.shape[1], -1)
    # Two products serve all lambdas, as a pass over a large X for each would take minutes.
    etas = np.split(X @ np.hstack(coefs), len(coefs), axis=1)
    residuals = [_residual(family, y, eta + a) for eta, a in zip(etas, intercepts, strict=True)]
    scores = np.split(X.T @ np.hstack(residuals) / len(y), len(coefs), axis=1)
    for lam, coef, score in zip(fitted["lambdas"], coefs, scores, strict=False):
        net = score / lam - (1 - l1_ratio) * coef
        size = _size(coef, family)
        net -= l1_ratio * coef / np.where(size == 0, 1, size)
        worst = np.maximum(worst, (_size(net, family) - l1_ratio * (size == 0)).max())  # keeps NaN
    return worst


def _lambda_max(X: np.ndarray, y: np.ndarray, family: str) -> float:
    outputs = len(np.unique(y)) if family == "multinomial" else 1
    # The columns are centred, so the intercept drops out of the score.
    score = X.T @ _residual(family, y, np.zeros((len(y), outputs))) / len(y)
    return _size(score, family).max()


def with_settings(X: np.ndarray, y: np.ndarray, family: str, l1_ratio: float, rng) -> Arrays:
    """Add folds and glmnet's grids, which end where it ends the first; 100 long without R."""
    (n, p), count = X.shape[1:], 100
    if l1_ratio > 0 and n * p < 10**8:
        with contextlib.suppress(Unavailable):
            fit = f"glmnet({path_peers.glmnet_arguments(family)})"
            call = RCall("glmnet", fit, "list(grid = result$lambda)")
            first = {"X": X[0], "y": y[0], "l1_ratio": np.array(l1_ratio)}
            count = len(time_in_r(call, first, seconds=0)[1]["grid"])
    top = np.array([_lambda_max(*problem, family) for problem in zip(X, y, strict=True)])
    steps = np.geomspace(1, 1e-2 if n < p else 1e-4, 100)[:count] / max(l1_ratio, 1e-3)
    arrays = {"X": X, "y": y, "lambdas": top[:, None] * steps}
    if len(X) == 1:
        arrays = {name: values[0] for name, values in arrays.items()}
    return arrays | {"folds": rng.permutation(n) % 10, "l1_ratio": np.array(l1_ratio)}


def simulated(seed, *, family, n, p, l1_ratio=1.0, batch=1, correlation=0.5) -> Arrays:
    rng = np.random.default_rng(seed)
    X = np.stack([designs.design(rng, n, p, correlation) for _ in range(batch)])
    y = np.stack([designs.response(rng, x, family) for x in X])
    return with_settings(X, y, family, l1_ratio, rng)


def real(seed, *, family) -> Arrays:
    """Diabetes with squares and interactions (ill-conditioned), or breast cancer (separable)."""
    from sklearn.datasets import load_breast_cancer, load_diabetes

    X, y = (load_diabetes if family == "gaussian" else load_breast_cancer)(return_X_y=True)
    if family == "gaussian":
        products = [X[:, i] * X[:, j] for i in range(10) for j in range(i + 1) if (i, j) != (1, 1)]
        X, y = np.column_stack([X, *products]), designs.standardised(y)
    rng = np.random.default_rng(seed)
    return with_settings(designs.standardised(X)[None], 1.0 * y[None], family, 1.0, rng)


def ours(data: Arrays, *, family="gaussian", cv=True, jit=False, leave_one_out=False) -> Call:
    batched = data["X"].ndim == 3

    def make(jax, jaxreg):
        function = partial(jaxreg.elastic_net, l1_ratio=data["l1_ratio"], family=family)
        if cv:
            folds = jaxreg.LeaveOneOut() if leave_one_out else data["folds"]
            function = partial(jaxreg.elastic_net_cv, folds=folds, **function.keywords)
        function = jax.vmap(function) if batched else function
        return jax.jit(function) if jit else function

    def fitted(result) -> Arrays:
        path, first = result.path if cv else result, 0 if batched else ...
        return {
            name: np.asarray(getattr(path, name))[first]
            for name in ("lambdas", "coef", "intercept")
        }

    arrays = [data["X"], data["y"], data["lambdas"]]
    return jaxreg_call(make, arrays, fitted, len(data["X"]) if batched else 1)


CONTESTANTS = {
    "jaxreg": ours,
    "jaxreg jit": partial(ours, jit=True),
    "glmnet": path_peers.glmnet,
    "scikit-learn": path_peers.scikit_learn,
    "scikit-learn n_jobs=-1": partial(path_peers.scikit_learn, n_jobs=-1),
    "adelie": path_peers.adelie,
    "glum": path_peers.glum,
    "skglm": path_peers.skglm,
    "statgpu": path_peers.statgpu,
}
PEERS = {
    "gaussian": ["glmnet", "scikit-learn", "scikit-learn n_jobs=-1", "adelie", "skglm"],
    "binomial": ["glmnet", "adelie", "glum", "skglm"],
    "poisson": ["glmnet", "adelie", "glum"],
    "cox": ["glmnet", "adelie"],
    "multinomial": ["glmnet"],  # adelie has only the grouped form
    "mgaussian": ["glmnet", "adelie"],
}


def _workload(
    name, target=None, family="gaussian", *, source=simulated, gpu=False, **shape
) -> Workload:
    """One path if the name ends in "path", otherwise a cross-validation.

    A workload that `benchmarks.gpu` uses is also timed under `jit`, and beside statgpu.
    """
    cv, names = not name.endswith("path"), ["jaxreg", *PEERS[family]]
    if gpu:
        names.insert(2, "statgpu")
    if gpu or "batch" in shape:
        names.insert(1, "jaxreg jit")
    if "batch" in shape or not cv:
        names = [name for name in names if "n_jobs" not in name]
    if shape.get("p", 0) > shape.get("n", 0):  # where it takes thirty times as long as glmnet
        names = [name for name in names if "scikit" not in name]
    if name.startswith("widest"):
        names = names[:1]
    contestants = {name: partial(CONTESTANTS[name], family=family, cv=cv) for name in names}
    data, error = partial(source, family=family, **shape), partial(kkt, family=family)
    return Workload(name, data, contestants, error, target)


TALL, SQUARE, WIDE = {"n": 100_000, "p": 200}, {"n": 10_000, "p": 1000}, {"n": 500, "p": 20_000}
TALL_LOGISTIC = {"family": "binomial", "n": 20_000, "p": 200, "l1_ratio": 0.5}
WIDE_LOGISTIC = {"family": "binomial", "n": 500, "p": 5000, "l1_ratio": 0.5}
OTHER_FAMILIES = ["poisson", "cox", "multinomial", "mgaussian"]

WORKLOADS = [
    _workload("tall-lasso-cv", 20, gpu=True, **TALL),
    _workload("square-lasso-cv", 8, gpu=True, **SQUARE),
    _workload("tall-net-cv", 10, l1_ratio=0.5, **TALL),
    _workload("square-net-cv", 3, l1_ratio=0.5, **SQUARE),
    _workload("batch-lasso-cv", 40, gpu=True, batch=1000, n=200, p=50),
    _workload("batch-net-cv", batch=200, n=200, p=50, l1_ratio=0.5),
    _workload("wide-lasso-cv", 4, gpu=True, **WIDE),
    _workload("wide-net-cv", l1_ratio=0.5, **WIDE),
    Workload(
        "tall-ridge-loo",
        partial(simulated, family="gaussian", l1_ratio=0.0, **TALL),
        {
            "jaxreg": partial(ours, leave_one_out=True),
            "scikit-learn": path_peers.scikit_learn_ridge,
        },
        partial(kkt, family="gaussian"),
        target=20,
    ),
    _workload("tall-logistic-cv", 5, gpu=True, **TALL_LOGISTIC),
    _workload("wide-logistic-cv", 2, **WIDE_LOGISTIC),
    _workload("batch-logistic-cv", 10, "binomial", gpu=True, batch=200, n=200, p=30),
    *(_workload(f"{family}-cv", 3, family, n=5000, p=100) for family in OTHER_FAMILIES),
    _workload("correlated-lasso-cv", n=5000, p=300, correlation=0.95),
    _workload("correlated-logistic-cv", None, "binomial", n=5000, p=100, correlation=0.95),
    _workload("diabetes-lasso-cv", source=real),
    _workload("cancer-logistic-cv", None, "binomial", source=real),
    _workload("tall-lasso-path", 2, **TALL),
    _workload("square-lasso-path", 2, **SQUARE),
    _workload("wide-lasso-path", 2, **WIDE),
    _workload("tall-logistic-path", 2, **TALL_LOGISTIC),
    _workload("wide-logistic-path", 2, **WIDE_LOGISTIC),
    *(_workload(f"{family}-path", 2, family, n=5000, p=100) for family in OTHER_FAMILIES),
    # These are for their memory.
    _workload("widest-lasso-cv", n=500, p=200_000),
    _workload("widest-net-cv", n=500, p=200_000, l1_ratio=0.5),
    _workload("widest-ridge-cv", n=500, p=200_000, l1_ratio=0.0),
]
