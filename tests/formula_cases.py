"""Formulas that the tests compare with R, and their data. Fitted ones share a few shapes."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd

N_NEW = 6

MATRICES = [
    "y ~ x * z",
    "y ~ z:x + x",
    "y ~ (x + z + g)^2 - x:z",
    "y ~ (x + z + u)^3 - 1",
    "y ~ g * h",
    "y ~ g:h",
    "y ~ 0 + g + h",
    "y ~ x + h + g:x - 1",
    "y ~ -1 + x:g",
    "y ~ (g - 1) + x",
    "y ~ g / x",
    "y ~ (g + h) / x",
    "y ~ g + x %in% g",
    "y ~ x %in% (g + h)",
    "y ~ g + g:h + g:h:x",
    "y ~ x * z * h - x:z:h + 0 + 1",
    "log(u) ~ . - time - event - count - w - `net pay` - größe",
    "y ~ I(x^2) + I(x**3) + I(-x^2) + I(2^-x) + I(x * z / 2) + I(1/u)",
    "y ~ I(x > 0 & z < 1) + I(!flag | x > 1) + (z > 0) + I(g == 'b') + I(g %in% c('a', 'C'))",
    "y ~ I(2 * k %% 4) + I(k %/% 3) + I(flag + flag) + I((x > 0) * x)",
    "y ~ log(u) + log(u, 2) + log(u, base = 10) + sqrt(u) + abs(x) + exp(z) + sin(2 * pi * x)",
    "y ~ pmax(x, 0) + round(x, 1) + ifelse(x > 0, log(x), 0) + ifelse(z > 0, 'up', 'down')",
    "y ~ factor(k) * x",
    "y ~ as.factor(k) + flag",
    "y ~ flag - 1",
    "y ~ relevel(factor(g), ref = 'b') + relevel(factor(k), ref = '8')",
    "y ~ relevel(factor(g), 3)",
    "y ~ factor(g, levels = c('C', 'a', 'b')) + factor(k, labels = c('s', 'm', 'l'))",
    "y ~ ordered(k) + C(factor(g), contr.sum) * x",
    "y ~ C(factor(g), helmert) + C(factor(k), contr.SAS)",
    "y ~ cut(x, c(-Inf, -0.5, 0.25, Inf)) + cut(u, c(0, 1, 100), right = FALSE)",
    "y ~ interaction(g, h)",
    "y ~ poly(x, 3) * h",
    "y ~ poly(x, degree = 2, raw = TRUE) + poly(z, 1)",
    "y ~ bs(x, df = 5)",
    "y ~ bs(x, knots = c(-0.5, 0.5), degree = 2):h",
    "y ~ ns(x, 4) + ns(z, df = 1)",
    "y ~ ns(x, knots = seq(-1, 1, by = 1), Boundary.knots = c(-1.5, 1.5))",
    "y ~ scale(x) + scale(z, scale = FALSE)",
    "y ~ `net pay` * größe + log(Sepal.Length) + I(`net pay`^2)",
    "y ~ gap + poly(x, 2) + g + is.na(z)",
]

# Each is the options of the call. All have five columns.
FITS = {
    "factors": {"formula": "y ~ g * x"},
    "weighted": {"formula": "y ~ gap + g + h + z + offset(2 * x)", "weights": "w"},
    "origin": {"formula": "y ~ 0 + g + poly(x, 2)"},
    "logistic": {"formula": "h ~ g * x", "family": "binomial"},
    "trials": {"formula": "cbind(count, k) ~ g + x + z + gap", "family": "quasibinomial"},
    "aliased": {"formula": "y ~ x + g + I(g == 'b') + z"},
    "rates": {"formula": "count ~ g + x + z + flag + offset(log(u))", "family": "poisson"},
}


def _frame(n, seed):
    rng = np.random.RandomState(seed)  # its stream never changes
    x, z = rng.normal(size=(2, n))
    g, u = rng.choice(["a", "b", "C"], n), rng.lognormal(0, 0.5, n)
    columns = {
        "y": 1 + 2 * x + (g == "b") * x + 0.3 * z + rng.normal(size=n),
        "x": x,
        "z": z,
        "u": u,
        "g": g,
        "h": np.where(x + rng.logistic(size=n) > 0, "Yes", "no"),
        "k": rng.choice([4, 6, 8], n),
        "flag": rng.uniform(size=n) < 0.4,
        "gap": np.where(np.arange(n) % 17 == 3, np.nan, rng.normal(size=n)),
        "count": rng.poisson(u * np.exp(1 + 0.4 * x)),
        "w": rng.uniform(0.5, 2, n),
        "time": np.ceil(10 * rng.exponential(np.exp(-0.5 * x))),
        "event": rng.uniform(size=n) < 0.7,
        "net pay": rng.normal(size=n),
        "größe": rng.normal(size=n),
        "Sepal.Length": rng.uniform(4, 8, n),
    }
    return pd.DataFrame(columns)


def training():
    return _frame(120, 0)


def new():
    """Some of x is outside the training range."""
    return _frame(N_NEW, 1).assign(x=[-3.5, -0.7, 0.0, 0.3, 1.1, 3.2])


@functools.cache
def from_r():
    return json.loads((Path(__file__).parent / "reference" / "formulas.json").read_text("utf-8"))
