"""Cross-validation on kinds of data that the solvers were not tuned on, in both precisions."""

from functools import partial

import numpy as np

from benchmarks import designs
from benchmarks.suites import penalised
from benchmarks.workload import Arrays, Call, Workload


def _dummies(rng, n, p):
    """Every level of factors with 20 levels of very unequal frequency."""
    shares = 1 / np.arange(1, 21)
    levels = rng.choice(20, (n, p // 20), p=shares / shares.sum())
    return designs.standardised(np.eye(20)[levels].reshape(n, -1))


def _dense(rng, X, family):
    """Every column has an effect."""
    eta = designs.standardised(X @ rng.normal(size=X.shape[1]))
    if family == "gaussian":
        return designs.standardised(eta + rng.normal(size=len(X)) / 3)
    return 1.0 * (2 * eta + rng.logistic(size=len(X)) > 0)


def _rare(rng, X, family):
    """One row in a hundred is positive."""
    score = 2 * designs.signal(rng, X) + rng.logistic(size=len(X))
    return 1.0 * (score > np.quantile(score, 0.99))


def _simulated(seed, *, family, n, p, l1_ratio, design, response) -> Arrays:
    rng = np.random.default_rng(seed)
    X = design(rng, n, p)
    return penalised.with_settings(X[None], response(rng, X, family)[None], family, l1_ratio, rng)


def _single(data: Arrays, **options) -> Call:
    return penalised.ours(data | {name: data[name].astype("f4") for name in ("X", "y")}, **options)


def _workload(
    name, family, n, p, l1_ratio=1.0, design=designs.design, response=designs.response
) -> Workload:
    contestants = {"jaxreg": penalised.ours, "jaxreg float32": _single}
    peers = ["glmnet", *(["scikit-learn"] if family == "gaussian" and n > p else [])]
    contestants |= {peer: penalised.CONTESTANTS[peer] for peer in peers}
    options = {"n": n, "p": p, "l1_ratio": l1_ratio, "design": design, "response": response}
    return Workload(
        f"awkward-{name}",
        partial(_simulated, family=family, **options),
        {label: partial(make, family=family, cv=True) for label, make in contestants.items()},
        partial(penalised.kkt, family=family),
        target=1,
    )


WORKLOADS = [
    _workload("square-lasso", "gaussian", 400, 380),
    _workload("square-net", "gaussian", 400, 380, 0.5),
    _workload("square-logistic", "binomial", 400, 380),
    _workload("dense-wide-net", "gaussian", 300, 3000, 0.1, response=_dense),
    _workload("dense-logistic", "binomial", 3000, 400, response=_dense),
    _workload("dummies-lasso", "gaussian", 5000, 400, design=_dummies),
    _workload("dummies-poisson", "poisson", 5000, 200, design=_dummies),
    _workload("rare-logistic", "binomial", 10_000, 60, response=_rare),
    _workload("wide-cox", "cox", 200, 2000),
    _workload("wide-mgaussian", "mgaussian", 100, 1000),
    _workload("wide-multinomial", "multinomial", 200, 2000),
    _workload("wide-logistic-ridge", "binomial", 200, 2000, 0.0),
    _workload("tiny-logistic", "binomial", 100, 9),
]
