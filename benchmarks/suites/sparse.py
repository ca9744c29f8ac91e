"""Lasso on sparse X. The error is the worst KKT violation over lambda."""

from functools import partial

import numpy as np

from benchmarks import designs
from benchmarks.suites import penalised
from benchmarks.workload import Arrays, Call, RCall, Workload


def _matrix(data: Arrays):
    from scipy.sparse import csc_array

    return csc_array((data["values"], data["rows"], data["starts"]), tuple(data["shape"]))


def _simulated(seed, *, family, n, p, density, skew=0.0) -> Arrays:
    """With `skew`, a column's share of the nonzeros falls as that power of its rank, as in text."""
    from scipy.sparse import coo_array

    rng, count = np.random.default_rng(seed), int(n * p * density)
    shares = (10.0 + np.arange(p)) ** -skew
    position = rng.integers(n, size=count), rng.choice(p, count, p=shares / shares.sum())
    X = coo_array((rng.normal(1, 1, count), position), (n, p)).tocsc()
    sd = np.sqrt(X.power(2).mean(0) - X.mean(0) ** 2)
    X.data /= np.repeat(sd, np.diff(X.indptr))
    y = designs.response(rng, X[:, : 3 * 30].toarray(), family)
    lambdas = abs(X.T @ (y - y.mean())).max() / n * np.geomspace(1, 1e-2 if n < p else 1e-4, 100)
    arrays = {"values": X.data, "rows": X.indices, "starts": X.indptr, "shape": np.array([n, p])}
    return arrays | {"y": y, "lambdas": lambdas, "folds": rng.permutation(n) % 10}


def _ours(data: Arrays, *, family: str, cv: bool) -> Call:
    import jax

    import jaxreg

    jax.config.update("jax_enable_x64", True)
    fit = partial(jaxreg.lasso_cv, folds=data["folds"]) if cv else jaxreg.lasso
    X = _matrix(data)

    def fitted(result) -> Arrays:
        path = result.path if cv else result
        return {name: np.asarray(getattr(path, name)) for name in ("lambdas", "coef", "intercept")}

    return Call(
        lambda: jax.block_until_ready(fit(X, data["y"], data["lambdas"], family=family)), fitted
    )


def _glmnet(data: Arrays, *, family: str, cv: bool, threshold: float = 1e-7) -> RCall:
    matrix = "Matrix::sparseMatrix(i = c(rows) + 1, p = c(starts), x = c(values), dims = c(shape))"
    arguments = f"X, y, family = '{family}', lambda = lambdas, control = list(thresh = {threshold})"
    fit = f"cv.glmnet({arguments}, foldid = folds + 1)$glmnet.fit" if cv else f"glmnet({arguments})"
    fitted = (
        "list(lambdas = result$lambda, coef = t(as.matrix(result$beta)), intercept = result$a0)"
    )
    return RCall("glmnet", f"{{ if (!exists('X')) X <<- {matrix}; {fit} }}", fitted)


def _workload(name: str, target=None, family="gaussian", **shape) -> Workload:
    options = {"family": family, "cv": name.endswith("cv")}
    contestants = {"jaxreg": partial(_ours, **options), "glmnet": partial(_glmnet, **options)}
    if not options["cv"]:
        contestants["glmnet, converged"] = partial(_glmnet, threshold=1e-16, **options)

    def error(data: Arrays, fitted: Arrays) -> float:
        return penalised.kkt(data | {"X": _matrix(data), "l1_ratio": 1.0}, fitted, family=family)

    return Workload(name, partial(_simulated, family=family, **shape), contestants, error, target)


LARGE = {"n": 20_000, "p": 100_000, "density": 0.001}
WORKLOADS = [
    _workload("sparse-lasso-path", 1, **LARGE),
    _workload("sparse-lasso-cv", 1, **LARGE),
    _workload("sparse-logistic-path", 1, "binomial", **LARGE),
    _workload("sparse-text-lasso-path", skew=1.0, **LARGE),
    _workload("sparse-tall-lasso-cv", n=200_000, p=500, density=0.02),
    _workload("sparse-tall-logistic-path", None, "binomial", n=200_000, p=500, density=0.02),
]
