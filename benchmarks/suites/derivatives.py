"""A gradient beside its own fit, both under `jit`. The target is half the fit's speed.

The error is that of the slope along one direction, against a central difference.
"""

from functools import partial

import numpy as np

from benchmarks.ours import jaxreg_call
from benchmarks.suites import penalised
from benchmarks.workload import Arrays, Call, Workload


def _loss(jaxreg, data: Arrays, family: str, kind: str):
    lambdas = data["lambdas"][len(data["lambdas"]) // 2] if kind == "fit" else data["lambdas"]
    options = {"l1_ratio": data["l1_ratio"], "family": family}

    def loss(X, y, factors):
        if kind == "cv":
            cv = jaxreg.elastic_net_cv(X, y, lambdas, penalty_factor=factors, **options)
            return cv.mean.sum()
        return (
            jaxreg.elastic_net(X, y, lambdas, penalty_factor=factors, **options).coef ** 2
        ).sum()

    return loss


def _ours(data: Arrays, *, family: str, kind: str, argument: int | None) -> Call:
    arrays = [data["X"], data["y"], np.ones(data["X"].shape[1])]
    both = []

    def make(jax, jaxreg):
        loss = _loss(jaxreg, data, family, kind)
        arrays[:] = jax.device_put(arrays)  # the copy from NumPy would flatter the ratio
        both.append(jax.jit(loss if argument is None else jax.value_and_grad(loss, argument)))
        return both[0]

    def fitted(result) -> Arrays:
        if argument is None:
            return {"error": np.nan}
        gradient = np.asarray(result[1])
        length = np.linalg.norm(gradient)

        def value(step: float) -> float:
            moved = [
                x + step * gradient / length if k == argument else x for k, x in enumerate(arrays)
            ]
            return both[0](*moved)[0]

        return {"error": abs((value(1e-5) - value(-1e-5)) / 2e-5 / length - 1)}

    return jaxreg_call(make, arrays, fitted)


def _workload(name: str, kind: str, family: str = "gaussian", **shape) -> Workload:
    contestants = {
        label: partial(_ours, family=family, kind=kind, argument=argument)
        for label, argument in [
            ("jaxreg, in penalty factors", 2),
            ("jaxreg, in X", 0),
            ("the fit", None),
        ]
    }
    data = partial(penalised.simulated, family=family, **shape)
    return Workload(f"grad-{name}-{kind}", data, contestants, lambda _, fit: fit["error"], 0.5)


SHAPES = {
    "small": {"n": 200, "p": 50},
    "tall": penalised.TALL,
    "wide": penalised.WIDE,
    "logistic": penalised.TALL_LOGISTIC,
}
WORKLOADS = [
    _workload(name, kind, **shape)
    for kind in ("fit", "path", "cv")
    for name, shape in SHAPES.items()
]
