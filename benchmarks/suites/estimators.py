"""The wrapper beside the functions that it wraps, and beside other libraries' formulas.

The pandas frames hold their columns in one block. polars holds each apart, as pandas does after
reading a file. The error is the worst violation of the optimality conditions at the chosen lambda.
"""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import designs
from benchmarks.ours import jaxreg_call
from benchmarks.workload import Arrays, Call, RCall, Workload

_SCRIPTS = {
    "jaxreg": "import jaxreg; fit = jaxreg.lm(FORMULA, data)",
    "jaxreg, cached": "import jaxreg; jaxreg.enable_compilation_cache('cache'); "
    "fit = jaxreg.lm(FORMULA, data)",
    "statsmodels": "from statsmodels.formula.api import ols; fit = ols(FORMULA, data).fit()",
}


def simulated(seed: int, *, n: int, p: int, family: str = "gaussian") -> Arrays:
    rng = np.random.default_rng(seed)
    X = designs.design(rng, n, p)
    return {
        "X": X,
        "y": designs.response(rng, X, family),
        "logistic": np.array(family != "gaussian", float),
    }


def error(data: Arrays, fitted: Arrays) -> float:
    X, params, penalty = data["X"], np.ravel(fitted["params"]), fitted.get("lambda", 0)
    eta = params[0] + X @ params[1:]
    score = (data["y"] - (1 / (1 + np.exp(-eta)) if data["logistic"] else eta)) @ X / len(X)
    off = np.where(params[1:] != 0, score - penalty * np.sign(params[1:]), 0)
    return max(np.abs(off).max(), np.abs(score).max() - penalty)


def _frame(data: Arrays, library: str = "pandas"):
    columns = {f"x{k}": np.ascontiguousarray(x) for k, x in enumerate(data["X"].T)}
    return __import__(library).DataFrame(columns | {"y": data["y"]})


def _family(data: Arrays) -> dict:
    return {"family": "binomial"} if data["logistic"] else {}


def function(data: Arrays, *, penalised: bool, from_frame: bool = False) -> Call:
    def make(jax, jaxreg):
        fit = jaxreg.lasso_cv if penalised else jaxreg.glm if data["logistic"] else jaxreg.ols
        return lambda X, y: fit(X, y, **_family(data))

    def fitted(result) -> Arrays:
        best = result.best() if penalised else result
        return {
            "params": np.append(best.intercept, best.coef),
            "lambda": np.asarray(best.lambdas if penalised else 0),
        }

    X = _frame(data, "polars").drop("y") if from_frame else data["X"]
    return jaxreg_call(make, [X, data["y"]], fitted)


def formula(data: Arrays, *, penalised: bool, library: str = "pandas") -> Call:
    import jaxreg

    fit = jaxreg.lasso_cv if penalised else jaxreg.glm if data["logistic"] else jaxreg.lm
    return Call(
        functools.partial(fit, "y ~ .", _frame(data, library), **_family(data)),
        lambda model: {
            "params": model.params.to_numpy(),
            "lambda": getattr(model, "lambda_min", 0),
        },
    )


def _estimator(model, data: Arrays) -> Call:
    def fitted(model) -> Arrays:
        penalty = getattr(model, "lam_", getattr(model, "alpha_", 0))
        return {"params": np.append(model.intercept_, model.coef_), "lambda": penalty}

    return Call(lambda: model.fit(data["X"], data["y"]), fitted)


def estimator(data: Arrays, *, penalised: bool) -> Call:
    import jaxreg

    names = (
        ["LassoRegressorCV", "LassoClassifierCV"]
        if penalised
        else ["OLSRegressor", "GLMClassifier"]
    )
    return _estimator(getattr(jaxreg, names[int(data["logistic"])])(), data)


def scikit_learn(data: Arrays, *, penalised: bool) -> Call:
    from sklearn import linear_model

    eps = 1e-2 if len(data["X"]) < data["X"].shape[1] else 1e-4
    lasso = linear_model.LassoCV(cv=10, eps=eps, n_jobs=-1)
    return _estimator(lasso if penalised else linear_model.LinearRegression(), data)


def statsmodels(data: Arrays) -> Call:
    from statsmodels.formula import api

    frame = _frame(data)
    text, make = "y ~ " + " + ".join(frame.columns[:-1]), api.logit if data["logistic"] else api.ols
    options = {"disp": False} if data["logistic"] else {}
    return Call(
        lambda: make(text, frame).fit(**options), lambda fit: {"params": fit.params.to_numpy()}
    )


def r(data: Arrays) -> RCall:
    call = (
        "glm(y ~ ., binomial, data.frame(X, y))"
        if data["logistic"]
        else "lm(y ~ ., data.frame(X, y))"
    )
    return RCall("stats", call, "list(params = coef(result))")


def script(data: Arrays, *, name: str) -> Call:
    """From starting Python to a printed summary. Every call is a new process."""
    folder = tempfile.TemporaryDirectory()
    _frame(data).to_csv(Path(folder.name, "data.csv"), index=False)
    source = f"""
import os, pandas
os.chdir({folder.name!r})
data, FORMULA = pandas.read_csv("data.csv"), "y ~ x0 + x1 + x2"
{_SCRIPTS[name]}
print(fit.summary())
print(*fit.params)
"""

    def run(folder=folder):  # which is deleted along with this function
        return subprocess.check_output([sys.executable, "-c", source], text=True)

    return Call(run, lambda output: {"params": np.array(output.splitlines()[-1].split(), float)})


def _workload(name: str, penalised: bool, **shape) -> Workload:
    ours = {
        "jaxreg formula": formula,
        "jaxreg formula, polars": functools.partial(formula, library="polars"),
        "jaxreg estimator": estimator,
        "jaxreg function": function,
        "jaxreg function, polars": functools.partial(function, from_frame=True),
    }
    ours |= {} if "family" in shape else {"scikit-learn": scikit_learn}
    contestants = {key: functools.partial(call, penalised=penalised) for key, call in ours.items()}
    contestants |= {} if penalised else {"statsmodels": statsmodels, "R": r}
    return Workload(f"wrapper-{name}", functools.partial(simulated, **shape), contestants, error)


WORKLOADS = [
    _workload("lm-small", False, n=200, p=10),
    _workload("lm-tall", False, n=100_000, p=200),
    _workload("lm-long", False, n=2_000_000, p=10),
    _workload("logit-tall", False, n=50_000, p=100, family="binomial"),
    _workload("lasso-small", True, n=200, p=50),
    _workload("lasso-tall", True, n=100_000, p=200),
    _workload("lasso-square", True, n=10_000, p=1000),
    _workload("lasso-wide", True, n=500, p=20_000),
    _workload("logit-lasso-small", True, n=150, p=8, family="binomial"),
    Workload(
        "wrapper-startup",
        functools.partial(simulated, n=200, p=3),
        {name: functools.partial(script, name=name) for name in _SCRIPTS},
        error,
    ),
]
