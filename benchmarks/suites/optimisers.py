"""A training step with a proximal operator, and penalty factors tuned by gradient."""

from functools import partial

import numpy as np

from benchmarks import designs
from benchmarks.ours import jaxreg_call
from benchmarks.workload import Arrays, Call, Workload

STEPS, STRENGTH, WIDTH = 100, 1e-3, 512


def regression(seed: int, *, n: int, p: int) -> Arrays:
    rng = np.random.default_rng(seed)
    X = designs.design(rng, 5000 + n, p)
    y = designs.gaussian(rng, X)
    return {"X": X[:n], "y": y[:n], "X_test": X[n:], "y_test": y[n:]}


def training(data: Arrays, *, proximal: bool) -> Call:
    """A network of one hidden layer in float32, with an L1 penalty on all of that layer."""

    def make(jax, jaxreg):
        import optax

        optimizer = optax.adam(1e-3)
        if proximal:
            optimizer = jaxreg.proximal(optimizer, {"W": jaxreg.Penalty(STRENGTH)})

        def run(X, y, params):
            def loss(params):
                errors = y - jax.nn.relu(X @ params["W"]) @ params["head"]
                return (errors**2).mean() + (0 if proximal else STRENGTH * abs(params["W"]).sum())

            def step(carry, _):
                updates, state = optimizer.update(jax.grad(loss)(carry[0]), carry[1], carry[0])
                return (optax.apply_updates(carry[0], updates), state), None

            return jax.lax.scan(step, (params, optimizer.init(params)), length=STEPS)[0][0]

        return jax.jit(run)

    W = np.random.default_rng(0).normal(size=(data["X"].shape[1], WIDTH)).astype(np.float32) / 30
    arrays = [np.float32(data["X"]), np.float32(data["y"]), {"W": W, "head": W[0]}]
    return jaxreg_call(make, arrays, lambda params: {"W": np.asarray(params["W"])}, STEPS)


def tuned(data: Arrays) -> Call:
    def fitted(tuning) -> Arrays:
        return {"predicted": np.asarray(tuning.predict(data["X_test"]))}

    def make(jax, jaxreg):
        return partial(jaxreg.tune_penalty, l1_ratio=0, factors=True)

    return jaxreg_call(make, [data["X"], data["y"]], fitted)


def relevance_determination(data: Arrays) -> Call:
    """scikit-learn's way to a ridge penalty for each column, by the marginal likelihood."""
    from sklearn.linear_model import ARDRegression

    return Call(
        lambda: ARDRegression().fit(data["X"], data["y"]),
        lambda fit: {"predicted": fit.predict(data["X_test"])},
    )


WORKLOADS = [
    Workload(
        "proximal-step",  # the error is the share of weights that are not 0
        partial(regression, n=256, p=1000),
        {
            "jaxreg": partial(training, proximal=True),
            "optax subgradient": partial(training, proximal=False),
        },
        lambda data, fitted: np.mean(fitted["W"] != 0),
    ),
    Workload(
        "tuned-ridge",  # the error is the test MSE
        partial(regression, n=200, p=100),
        {"jaxreg": tuned, "scikit-learn ARD": relevance_determination},
        lambda data, fitted: np.mean((data["y_test"] - fitted["predicted"]) ** 2),
    ),
]
