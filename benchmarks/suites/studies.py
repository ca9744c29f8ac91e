"""Batches through `map_batch` and `shard_batch`, a simulation study, and saving its results."""

import os
import pickle
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import path_peers
from benchmarks.ours import jaxreg_call
from benchmarks.suites import penalised
from benchmarks.workload import Arrays, Call, RCall, Workload


def one_device_per_core() -> None:
    import jax

    jax.config.update("jax_num_cpu_devices", os.cpu_count())


def mapped(data: Arrays, *, how: str) -> Call:
    if how == "shard_batch":
        one_device_per_core()

    def make(jax, jaxreg):
        def fit(X, y, lambdas):
            return jaxreg.lasso_cv(X, y, lambdas, folds=data["folds"])

        if how == "shard_batch":
            return jaxreg.shard_batch(fit)

        def run(*arrays):
            with tempfile.TemporaryDirectory() as folder:
                checkpoint = folder if how == "checkpoint" else None
                return jaxreg.map_batch(fit, *arrays, checkpoint=checkpoint, progress=False)

        return run

    def fitted(cv) -> Arrays:
        return {k: np.asarray(getattr(cv.path, k))[0] for k in ("lambdas", "coef", "intercept")}

    return jaxreg_call(make, [data["X"], data["y"], data["lambdas"]], fitted, len(data["X"]))


def study(seed: int) -> Arrays:
    """The design of examples/bias_variance.py. X is there only to give the shape."""
    truth = np.concatenate([np.zeros(10), np.linspace(0.2, 0.4, 10), np.linspace(0.6, 1, 10)])
    return {"X": np.zeros((50, 30)), "truth": truth, "lambdas": np.geomspace(2, 5e-4, 50)}


def simulate(data: Arrays, *, replicates: int = 10_000) -> Call:
    def make(jax, jaxreg):
        def replicate(key, truth, lambdas):
            draws = jax.random.normal(key, (50, 31))
            X = draws[:, 1:]
            y = X @ truth + draws[:, 0]
            paths = jaxreg.lasso(X, y, lambdas), jaxreg.ridge(X, y, lambdas)
            return jaxreg.ols(X, y).coef, *(path.coef for path in paths)

        return partial(jaxreg.simulate, replicate, jax.random.key(0), replicates, progress=False)

    arrays = [data["truth"], data["lambdas"]]
    return jaxreg_call(make, arrays, lambda result: {"ols": np.asarray(result[0])}, replicates)


def simulate_in_r(data: Arrays) -> RCall:
    one = (
        "X <- matrix(rnorm(1500), 50); y <- drop(X %*% truth) + rnorm(50); "
        "glmnet(X, y, lambda = lambdas); glmnet(X, y, alpha = 0, lambda = lambdas); "
        ".lm.fit(cbind(1, X), y)$coefficients[-1]"
    )
    return RCall("glmnet", f"sapply(1:300, function(i) {{ {one} }})", "list(ols = t(result))", 300)


def simulate_in_numpy(data: Arrays) -> Call:
    from sklearn.linear_model import lasso_path

    rng, lambdas = np.random.default_rng(0), data["lambdas"]

    def replicate() -> tuple[np.ndarray, ...]:
        X = rng.normal(size=(50, 30))
        y = X @ data["truth"] + rng.normal(size=50)
        sd = X.std(0)
        Z, y = (X - X.mean(0)) / sd, y - y.mean()
        U, s, Vt = np.linalg.svd(Z, full_matrices=False)
        ridge = (s * (y @ U) / (s**2 + 50 * np.append(0, lambdas)[:, None])) @ Vt / sd
        return ridge[0], ridge[1:], lasso_path(Z, y, alphas=lambdas)[1].T / sd

    return Call(
        lambda: [replicate() for _ in range(300)],
        lambda results: {"ols": np.array([each[0] for each in results])},
        300,
    )


def study_error(data: Arrays, fitted: Arrays) -> float:
    """Of the least-squares MSE, relative to its exact value. It is Monte Carlo error."""
    return abs(((fitted["ols"] - data["truth"]) ** 2).sum(1).mean() / (30 / 18) - 1)


def round_trip(data: Arrays, *, how: str) -> Call:
    """Write 10,000 paths to the disk, and read them back."""
    import jax

    import jaxreg

    jax.config.update("jax_enable_x64", True)
    coef = jax.device_put(data["X"])
    by_lambda = coef[..., 0]
    fits = jaxreg.Path(by_lambda, coef, *[by_lambda] * 4, jaxreg.Gaussian(), True, False)

    def run():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "fits")
            if how == "jaxreg":
                jaxreg.save(path, fits)
                return jax.block_until_ready(jaxreg.load(path))
            with path.open("wb") as file:
                pickle.dump(fits, file)
                file.flush()
                os.fsync(file.fileno())
            with path.open("rb") as file:
                return jax.block_until_ready(pickle.load(file))

    return Call(run, lambda fits: {"coef": np.asarray(fits.coef)})


WORKLOADS = [
    Workload(
        "mapped-lasso-cv",
        partial(penalised.simulated, family="gaussian", batch=2000, n=200, p=50),
        {
            "jaxreg map_batch": partial(mapped, how="map_batch"),
            "jaxreg with a checkpoint": partial(mapped, how="checkpoint"),
            "jaxreg shard_batch": partial(mapped, how="shard_batch"),
            "jaxreg vmap": penalised.ours,
            "scikit-learn": partial(path_peers.scikit_learn, family="gaussian", cv=True),
        },
        partial(penalised.kkt, family="gaussian"),
        target=40,
    ),
    Workload(
        "simulation",
        study,
        {"jaxreg": simulate, "glmnet": simulate_in_r, "scikit-learn": simulate_in_numpy},
        study_error,
    ),
    Workload(
        "save-and-load",
        lambda seed: {"X": np.random.default_rng(seed).normal(size=(10_000, 50, 30))},
        {how: partial(round_trip, how=how) for how in ("jaxreg", "pickle")},
        lambda data, fitted: abs(fitted["coef"] - data["X"]).max(),
    ),
]
