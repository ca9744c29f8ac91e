"""Model selection, beside leaps, R's `step`, glmnet, stabs and scikit-learn.

The error is that of a selected subset's deviance, relative to NumPy's fit of the same columns. It
is NaN for the other results, which the tests compare with R's.
"""

import functools

import numpy as np

from benchmarks import designs
from benchmarks.ours import jaxreg_call
from benchmarks.workload import Arrays, Call, RCall, Workload

PEER_DRAWS = 100  # of the resamples, which peers fit in a loop
FOLDS = "foldid = folds + 1"


def simulated(seed, *, n, p, family="gaussian", correlation=0.5, noise=False) -> Arrays:
    rng = np.random.default_rng(seed)
    X = designs.design(rng, n, p, correlation)
    y = rng.normal(size=n) if noise else designs.response(rng, X, family)
    lambdas = np.abs(X.T @ (y - y.mean())).max() / n * np.geomspace(1, 1e-2 if n < p else 1e-4, 100)
    arrays = {"X": X, "y": y, "folds": rng.permutation(n) % 10, "lambdas": lambdas}
    return arrays | {"logistic": np.array(1.0 * (family == "binomial"))}


def error(data: Arrays, fitted: Arrays) -> float:
    if "support" not in fitted:
        return np.nan
    y = data["y"]
    X = np.c_[np.ones(len(y)), data["X"][:, fitted["support"].ravel() > 0]]
    if not data["logistic"]:
        return abs(fitted["deviance"].item() / np.linalg.lstsq(X, y)[1].item() - 1)
    params = np.zeros(X.shape[1])
    for _ in range(12):
        mean = 1 / (1 + np.exp(-X @ params))
        params += np.linalg.solve((X.T * mean * (1 - mean)) @ X, (y - mean) @ X)
    return abs(
        fitted["deviance"].item() / (2 * np.logaddexp(0, (1 - 2 * y) * (X @ params)).sum()) - 1
    )


def _family(data: Arrays) -> str:
    return "binomial" if data["logistic"] else "gaussian"


def _fitted(result) -> Arrays:
    if not hasattr(result, "rss"):
        return {}
    return {
        "support": np.asarray(result.best().support),
        "deviance": np.asarray(result.best().deviance),
    }


def ours(name: str, *, fits=1, takes=(), fit=None, **options):
    def contestant(data: Arrays) -> Call:
        def make(jax, jaxreg):
            given = options | {key: data[key] for key in takes} | {"family": _family(data)}
            first = [getattr(jaxreg, fit)] if fit else []
            return functools.partial(getattr(jaxreg, name), *first, **given)

        return jaxreg_call(make, [data["X"], data["y"]], _fitted, fits)

    return contestant


def r(package: str, run: str, fitted: str = "list()", fits: int = 1):
    return lambda data: RCall(package, run.replace("FAMILY", f'"{_family(data)}"'), fitted, fits)


def leaps(method: str, nvmax: str = "ncol(X)"):
    run = f'summary(regsubsets(X, y, nvmax = {nvmax}, method = "{method}"))'
    return r("leaps", run, "list(support = 1 * result$which[5, -1], deviance = result$rss[5])")


def step(start: str, direction: str):
    run = f"""local({{ d <- data.frame(X); scope <- reformulate(names(d)); d$y <- y
        step(glm(y ~ {start}, FAMILY, d), scope, direction = "{direction}", trace = 0) }})"""
    support = "1 * (names(data.frame(X)) %in% names(coef(result)))"
    return r("stats", run, f"list(support = {support}, deviance = deviance(result))")


def lars_ic(data: Arrays) -> Call:
    from sklearn.linear_model import LassoLarsIC

    return Call(lambda: LassoLarsIC("bic").fit(data["X"], data["y"]), lambda _: {})


EVERY_SUBSET = r(
    "stats",
    """for (k in 1:256) glm.fit(cbind(1, X[, runif(ncol(X)) < 0.5]), y, family = binomial())""",
    fits=256,
)
RESAMPLED = r(
    "glmnet",
    f"""for (k in 1:{PEER_DRAWS}) {{ i <- sample(nrow(X), replace = TRUE)
        glmnet(X[i, ], y[i], family = FAMILY, lambda = lambdas) }}""",
    fits=PEER_DRAWS,
)
RELAXED = r("glmnet", f"cv.glmnet(X, y, family = FAMILY, lambda = lambdas, relax = TRUE, {FOLDS})")
ADAPTIVE = r(
    "glmnet",
    """for (k in 0:10) { i <- folds != k
        pilot <- lm.fit(cbind(1, X[i, ]), y[i])$coefficients[-1]
        predict(glmnet(X[i, ], y[i], penalty.factor = 1 / abs(pilot)), X[folds == k %% 10, ]) }""",
)
STABS = r(
    "stabs",
    """stabsel(X, y, fitfun = glmnet.lasso, cutoff = 0.75, PFER = 1, assumption = "none",
        papply = lapply)""",
)
NODEWISE = r(
    "glmnet",
    """{ cv.glmnet(X, y); for (j in seq_len(ncol(X)))
        glmnet(X[, -j], X[, j], lambda = 0.45 / sqrt(nrow(X))) }""",
)


def _workload(name, mine, peers, target=None, **shape) -> Workload:
    data = functools.partial(simulated, **shape)
    return Workload(f"selection-{name}", data, {"jaxreg": mine} | peers, error, target)


EXACT = ours("best_subsets"), {"leaps": leaps("exhaustive")}, 2
SMALL, WIDE, LOGISTIC = {"n": 200, "p": 50}, {"n": 200, "p": 2000}, {"family": "binomial"}
BOOTSTRAP = ours("bootstrap", fit="lasso", fits=1000, takes=["lambdas"]), {"glmnet": RESAMPLED}
COUNTS = ours("selection_frequencies", fits=1000, takes=["lambdas"]), {"glmnet": RESAMPLED}
RELAXING = ours("relaxed_lasso_cv", takes=["lambdas", "folds"]), {"glmnet": RELAXED}
ADAPTING = ours("adaptive_lasso_cv", takes=["folds"]), {"glmnet": ADAPTIVE}

WORKLOADS = [
    _workload("subsets-30", *EXACT, n=5000, p=30),
    _workload("subsets-40", *EXACT, n=5000, p=40),
    _workload("subsets-correlated", *EXACT, n=5000, p=40, correlation=0.95),
    _workload("subsets-noise", *EXACT, n=5000, p=35, noise=True),
    _workload(
        "subsets-logistic",
        ours("best_subsets", fits=2**15),
        {"glm.fit": EVERY_SUBSET},
        n=500,
        p=15,
        **LOGISTIC,
    ),
    _workload("forward", ours("stepwise"), {"leaps": leaps("forward")}, n=10_000, p=300),
    _workload(
        "backward",
        ours("stepwise", direction="backward"),
        {"leaps": leaps("backward")},
        n=10_000,
        p=300,
    ),
    _workload(
        "forward-logistic",
        ours("stepwise"),
        {"step": step("1", "forward")},
        n=1000,
        p=30,
        **LOGISTIC,
    ),
    _workload(
        "backward-logistic",
        ours("stepwise", direction="backward"),
        {"step": step(".", "backward")},
        n=1000,
        p=30,
        **LOGISTIC,
    ),
    _workload("bic", ours("lasso_ic"), {"scikit-learn": lars_ic}, n=20_000, p=200),
    _workload("adaptive", *ADAPTING, **SMALL),
    _workload("adaptive-tall", *ADAPTING, n=20_000, p=200),
    _workload("relaxed", *RELAXING, **SMALL),
    _workload("relaxed-wide", *RELAXING, **WIDE),
    _workload("relaxed-logistic", *RELAXING, n=1000, p=30, **LOGISTIC),
    _workload("bootstrap", *BOOTSTRAP, 20, **SMALL),
    _workload("frequencies", *COUNTS, 20, **SMALL),
    _workload("frequencies-logistic", *COUNTS, n=200, p=30, **LOGISTIC),
    _workload("stability", ours("stability_selection"), {"stabs": STABS}, **WIDE),
    _workload("debiased", ours("debiased_lasso"), {"glmnet": NODEWISE}, n=200, p=500),
]
