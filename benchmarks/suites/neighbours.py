"""Ten-fold CV of nearest neighbours. The error is that of the score at the largest k, relative."""

import functools

import numpy as np

from benchmarks import designs
from benchmarks.ours import jaxreg_call
from benchmarks.workload import Arrays, Call, Workload

KS = np.arange(1, 31)
PEER_FITS = 2


def simulated(seed, *, n, p, batch=1) -> Arrays:
    rng = np.random.default_rng(seed)
    X = np.stack([designs.design(rng, n, p) for _ in range(batch)])
    y = np.stack([designs.gaussian(rng, x) for x in X])
    arrays = {"X": X, "y": y} if batch > 1 else {"X": X[0], "y": y[0]}
    return arrays | {"folds": rng.permutation(n) % 10}


def _problems(data: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
    pair = (data["X"], data["y"])
    return [pair] if data["X"].ndim == 2 else list(zip(*pair, strict=True))[:PEER_FITS]


def score_error(data: Arrays, fitted: Arrays) -> float:
    from scipy.spatial import KDTree

    (X, y), errors = _problems(data)[0], []
    for fold in range(10):
        held = data["folds"] == fold
        Z = X / X[~held].std(0)
        nearest = KDTree(Z[~held]).query(Z[held], KS[-1], workers=-1)[1]
        errors.append(y[held] - y[~held][nearest].mean(1))
    return abs(fitted["mse"][-1] / np.mean(np.concatenate(errors) ** 2) - 1)


def ours(data: Arrays, *, jit=False) -> Call:
    batched = data["X"].ndim == 3

    def make(jax, jaxreg):
        function = functools.partial(jaxreg.knn_cv, ks=KS, folds=data["folds"])
        function = jax.vmap(function) if batched else function
        return jax.jit(function) if jit else function

    def fitted(cv) -> Arrays:
        return {"mse": np.asarray(cv.mean).reshape(-1, len(KS))[0]}

    return jaxreg_call(make, [data["X"], data["y"]], fitted, len(data["X"]) if batched else 1)


def scikit_learn(data: Arrays, *, n_jobs=None) -> Call:
    from sklearn.model_selection import GridSearchCV, PredefinedSplit
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    search = functools.partial(
        GridSearchCV,
        make_pipeline(StandardScaler(), KNeighborsRegressor()),
        {"kneighborsregressor__n_neighbors": KS},
        scoring="neg_mean_squared_error",
        cv=PredefinedSplit(data["folds"]),
        n_jobs=n_jobs,
    )
    problems = _problems(data)
    return Call(
        lambda: [search().fit(X, y) for X, y in problems],
        lambda searches: {"mse": -searches[0].cv_results_["mean_test_score"]},
        len(problems),
    )


PEERS = {
    "scikit-learn": scikit_learn,
    "scikit-learn n_jobs=-1": functools.partial(scikit_learn, n_jobs=-1),
}
SINGLE = {"jaxreg": ours} | PEERS
BATCH = {"jaxreg vmap": ours, "jaxreg jit(vmap)": functools.partial(ours, jit=True)} | PEERS


def _workload(name, contestants, **shape) -> Workload:
    return Workload(name, functools.partial(simulated, **shape), contestants, score_error, 2)


WORKLOADS = [
    _workload("knn-cv", SINGLE, n=5000, p=10),
    _workload("knn-cv-many-columns", SINGLE, n=5000, p=100),
    _workload("knn-cv-few-columns", SINGLE, n=30_000, p=3),
    _workload("knn-cv-batch", BATCH, n=200, p=10, batch=100),
]
