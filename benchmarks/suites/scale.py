"""Fits from a memory map, and with the rows sharded over one CPU device for each core."""

import tempfile
from functools import partial

import numpy as np

from benchmarks import path_peers
from benchmarks.ours import jaxreg_call
from benchmarks.suites import penalised
from benchmarks.suites.studies import one_device_per_core
from benchmarks.workload import Arrays, Call, Workload


def _path(cv) -> Arrays:
    return {name: np.asarray(getattr(cv.path, name)) for name in ("lambdas", "coef", "intercept")}


def _params(fit) -> Arrays:
    return {"params": np.asarray(fit.params)}


def streamed(data: Arrays, *, cv: bool) -> Call:
    X = np.memmap(tempfile.TemporaryFile(), float, "w+", shape=data["X"].shape)  # noqa: SIM115
    X[:] = data["X"]
    X.flush()

    def make(jax, jaxreg):
        if cv:
            sums = partial(jaxreg.moments, X, data["y"], folds=data["folds"])
            return lambda: sums().lasso_cv(data["lambdas"])
        return lambda: jaxreg.moments(X, data["y"], folds=None).ols()

    return jaxreg_call(make, [], _path if cv else _params)


def ols_in_memory(data: Arrays) -> Call:
    return jaxreg_call(lambda jax, jaxreg: jaxreg.ols, [data["X"], data["y"]], _params)


def lstsq(data: Arrays) -> Call:
    model = np.column_stack([np.ones(len(data["y"])), data["X"]])
    return Call(lambda: np.linalg.lstsq(model, data["y"])[0], lambda params: {"params": params})


def score(data: Arrays, fitted: Arrays) -> float:
    residual = data["y"] - fitted["params"][0] - data["X"] @ fitted["params"][1:]
    return abs(residual @ data["X"]).max() / len(residual)


def sharded(data: Arrays, *, family: str) -> Call:
    one_device_per_core()

    def make(jax, jaxreg):
        options = {"lambdas": data["lambdas"], "l1_ratio": data["l1_ratio"], "family": family}
        rows = partial(jaxreg.shard_rows, data["X"], data["y"], folds=data["folds"])
        return lambda: jaxreg.elastic_net_cv(**rows(), **options)

    return jaxreg_call(make, [], _path)


def _sharded_workload(name: str, family: str = "gaussian", **shape) -> Workload:
    contestants = {
        "jaxreg shard_rows": partial(sharded, family=family),
        "jaxreg one device": partial(penalised.ours, family=family),
        "glmnet": partial(path_peers.glmnet, family=family, cv=True),
    }
    data = partial(penalised.simulated, family=family, **shape)
    return Workload(name, data, contestants, partial(penalised.kkt, family=family))


LONG = partial(penalised.simulated, family="gaussian", n=500_000, p=100)
WORKLOADS = [
    Workload(
        "streamed-lasso-cv",
        LONG,
        {
            "jaxreg memory map": partial(streamed, cv=True),
            "jaxreg in memory": penalised.ours,
            "scikit-learn": partial(path_peers.scikit_learn, family="gaussian", cv=True),
        },
        partial(penalised.kkt, family="gaussian"),
    ),
    Workload(
        "streamed-ols",
        LONG,
        {
            "jaxreg memory map": partial(streamed, cv=False),
            "jaxreg in memory": ols_in_memory,
            "numpy lstsq": lstsq,
        },
        score,
    ),
    _sharded_workload("sharded-lasso-cv", **penalised.TALL),
    _sharded_workload("sharded-logistic-cv", **penalised.TALL_LOGISTIC),
]
