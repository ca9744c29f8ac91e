"""Lasso cross-validation for many responses on one X, which `vmap` lets share its Gram matrix."""

from functools import partial

import numpy as np

from benchmarks import designs, path_peers
from benchmarks.ours import jaxreg_call
from benchmarks.suites import penalised
from benchmarks.workload import Arrays, Call, Workload


def _simulated(seed, *, n, p, count) -> Arrays:
    data = penalised.simulated(seed, family="gaussian", n=n, p=p)
    rng = np.random.default_rng(seed + 1)
    others = [designs.gaussian(rng, data["X"]) for _ in range(count - 1)]
    return data | {"ys": np.stack([data["y"], *others])}


def _ours(data: Arrays) -> Call:
    def make(jax, jaxreg):
        return jax.vmap(partial(jaxreg.lasso_cv, folds=data["folds"]), (None, 0, None))

    def fitted(cv) -> Arrays:
        return {
            name: np.asarray(getattr(cv.path, name))[0] for name in ("lambdas", "coef", "intercept")
        }

    return jaxreg_call(make, [data["X"], data["ys"], data["lambdas"]], fitted, len(data["ys"]))


CONTESTANTS = {
    "jaxreg": _ours,
    "glmnet": partial(path_peers.glmnet, family="gaussian", cv=True),
    "scikit-learn": partial(path_peers.scikit_learn, family="gaussian", cv=True),
}
WORKLOADS = [
    Workload(
        "responses-lasso-cv",
        partial(_simulated, n=20_000, p=200, count=200),
        CONTESTANTS,
        partial(penalised.kkt, family="gaussian"),
    )
]
