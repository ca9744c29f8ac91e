"""OLS and logistic fits with standard errors.

The error is the largest of the first problem's, over estimates and standard errors, in standard
errors, against Newton's method by QR in NumPy.
"""

import functools

import numpy as np

from benchmarks import designs
from benchmarks.ours import jaxreg_call
from benchmarks.workload import Arrays, Call, RCall, Workload

PEER_FITS = 100  # of a batch, which peers solve in a loop


def simulated(seed, *, n, p, batch=1, logistic=False, correlation=0.5, aliased=False) -> Arrays:
    rng = np.random.default_rng(seed)
    X = np.stack([designs.design(rng, n, p, correlation) for _ in range(batch)])
    if logistic:
        y = np.stack([1.0 * (2 * designs.signal(rng, x) > rng.logistic(size=n)) for x in X])
    else:
        y = np.stack([designs.gaussian(rng, x) for x in X])
    if aliased:
        X[..., -1] = X[..., 0] + X[..., 1]
    arrays = {"X": X, "y": y} if batch > 1 else {"X": X[0], "y": y[0]}
    return arrays | {"logistic": np.array(1.0 * logistic), "rank": np.array(p + 1.0 - aliased)}


def _problems(data: Arrays) -> list[tuple[np.ndarray, np.ndarray]]:
    """With the column of ones, which peers are given for free."""
    pair = (data["X"], data["y"])
    pairs = [pair] if data["X"].ndim == 2 else list(zip(*pair, strict=True))[:PEER_FITS]
    return [(np.column_stack([np.ones(len(y)), X]), y) for X, y in pairs]


def error(data: Arrays, fitted: Arrays) -> float:
    (X, y), rank = _problems(data)[0], int(data["rank"])
    X, params = X[:, :rank], np.zeros(rank)
    for _ in range(10 if data["logistic"] else 1):
        mean = 1 / (1 + np.exp(-X @ params)) if data["logistic"] else X @ params
        variance = mean * (1 - mean) if data["logistic"] else np.ones_like(y)
        root = np.linalg.inv(np.linalg.qr(X * np.sqrt(variance)[:, None], mode="r"))
        params += root @ (root.T @ ((y - mean) @ X))
    sigma = 1 if data["logistic"] else np.linalg.norm(y - X @ params) / np.sqrt(len(y) - rank)
    exact = {"params": params, "se": sigma * np.linalg.norm(root, axis=1)}
    return max(np.max(abs(x[:rank] - exact[name]) / exact["se"]) for name, x in fitted.items())


def ours(data: Arrays, *, jit=False, jax_arrays=False) -> Call:
    batched = data["X"].ndim == 3

    def make(jax, jaxreg):
        def function(X, y):
            fit = jaxreg.glm(X, y, family="binomial") if data["logistic"] else jaxreg.ols(X, y)
            return {"params": fit.params, "se": fit.se, "status": fit.status}

        function = jax.vmap(function) if batched else function
        function = jax.jit(function) if jit else function
        if not jax_arrays:
            return function
        arrays = jax.block_until_ready(jax.device_put([data["X"], data["y"]]))
        return lambda *_: function(*arrays)

    def fitted(result) -> Arrays:
        return {name: np.asarray(result[name])[0 if batched else ...] for name in ("params", "se")}

    return jaxreg_call(make, [data["X"], data["y"]], fitted, len(data["X"]) if batched else 1)


def statsmodels(data: Arrays, *, model: str) -> Call:
    import statsmodels.api as sm

    def solve(X, y) -> Arrays:
        if model == "GLM":
            fit = sm.GLM(y, X, sm.families.Binomial()).fit()
        else:
            fit = sm.OLS(y, X).fit() if model == "OLS" else sm.Logit(y, X).fit(disp=False)
        return {"params": fit.params, "se": fit.bse}

    problems = _problems(data)
    return Call(lambda: [solve(*each) for each in problems], lambda fits: fits[0], len(problems))


def lstsq(data: Arrays) -> Call:
    ((X, y),) = _problems(data)
    return Call(lambda: np.linalg.lstsq(X, y)[0], lambda params: {"params": params})


def r(data: Arrays) -> RCall:
    fit = "glm(y ~ X, binomial)" if data["logistic"] else "lm(y ~ X)"
    return RCall("stats", f"coef(summary({fit}))", "list(params = result[, 1], se = result[, 2])")


def _statsmodels(*models: str) -> dict:
    return {f"statsmodels {m}": functools.partial(statsmodels, model=m) for m in models}


SINGLE = {"jaxreg": ours, "jaxreg jit": functools.partial(ours, jit=True)}
BATCH = {"jaxreg vmap": ours, "jaxreg jit(vmap)": functools.partial(ours, jit=True)}
SINGLE["jaxreg, JAX arrays"] = functools.partial(ours, jax_arrays=True)
BATCH["jaxreg vmap, JAX arrays"] = SINGLE["jaxreg, JAX arrays"]
OLS, LOGISTIC = _statsmodels("OLS"), _statsmodels("GLM", "Logit")
TALL, SMALL = {"n": 100_000, "p": 200}, {"n": 200, "p": 50}


def _workload(name, contestants, target=None, **shape) -> Workload:
    data = functools.partial(simulated, **shape)
    return Workload(name, data, contestants, error, target)


WORKLOADS = [
    _workload("tall-ols", SINGLE | OLS, 20, **TALL),
    _workload("tall-ols-estimates", {"jaxreg": ours, "numpy lstsq": lstsq}, 3, **TALL),
    _workload("correlated-ols", {"jaxreg": ours} | OLS, correlation=0.95, **TALL),
    _workload("aliased-ols", {"jaxreg": ours, "R": r}, aliased=True, **TALL),
    _workload("small-ols", SINGLE | OLS | {"R": r}, **SMALL),
    _workload("batch-ols", BATCH | OLS, 20, batch=1000, **SMALL),
    _workload("tall-glm", SINGLE | LOGISTIC | {"R": r}, logistic=True, n=20_000, p=200),
    _workload("batch-glm", BATCH | LOGISTIC, 20, logistic=True, batch=1000, n=200, p=30),
]
