"""The fits that tests/reference/glmnet.npz holds, in jaxreg's terms."""

import dataclasses
import functools

import numpy as np
from problems import response_for

import jaxreg

R_NAMES = {
    "l1_ratio": "alpha",
    "penalty_factor": "penalty.factor",
    "lower": "lower.limits",
    "upper": "upper.limits",
    "n_lambdas": "nlambda",
    "lambda_min_ratio": "lambda.min.ratio",
}


def _family_for_r(family):
    match family:
        case jaxreg.Cox(ties):
            return {"family": "cox", "cox.ties": ties}
        case jaxreg.Multinomial(_, grouped):
            return {
                "family": "multinomial",
                "type.multinomial": "grouped" if grouped else "ungrouped",
            }
        case jaxreg.MultiGaussian(standardize):
            return {"family": "mgaussian", "standardize.response": standardize}
    return {"family": family}


@dataclasses.dataclass
class Case:
    X: np.ndarray
    y: np.ndarray
    options: dict
    folds: np.ndarray | None = None
    measures: tuple = ()

    def for_r(self):
        arguments = {"x": self.X.tolist(), "y": self.y.tolist()}
        for name, value in self.options.items():
            if name == "family":
                continue
            may_be_infinite = name in ("penalty_factor", "lower", "upper")
            value = np.asarray(value).astype(str) if may_be_infinite else np.asarray(value)
            arguments[R_NAMES.get(name, name)] = value.tolist()
        if "family" in self.options:
            arguments |= _family_for_r(self.options["family"])
        folds = None if self.folds is None else self.folds.tolist()
        return {"arguments": arguments, "folds": folds, "measures": list(self.measures)}


def _data(n, p):
    # NumPy keeps this generator's stream fixed, so the data need not be stored.
    rng = np.random.RandomState(n + p)
    X = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    y = 3 + X[:, :5] @ [2, -1.5, 1, 0.7, -0.5] + 1.5 * rng.normal(size=n)
    X = X * rng.uniform(0.3, 4, p) + rng.normal(size=p)
    X[:, 7] = 2.5
    options = {
        "weights": rng.uniform(0.2, 3, n),
        "offset": rng.normal(size=n),
        "penalty_factor": np.r_[1, 0, np.inf, rng.uniform(0.5, 3, p - 3)],
        "lower": np.r_[-1, -np.inf, -1, 0, -0.05, np.full(p - 5, -np.inf)],
        "upper": np.r_[0.4, np.full(p - 1, np.inf)],
    }
    return X, y, options, rng.choice(5, n, p=[0.1, 0.15, 0.2, 0.25, 0.3])


@functools.cache
def cases():
    found = {}
    for shape, (n, p) in {"tall": (90, 12), "wide": (30, 220)}.items():
        X, y, every, folds = _data(n, p)
        variants = {
            "plain": {},
            "everything": every,
            "everything_raw": every | {"standardize": False, "intercept": False},
            "unbounded": {name: every[name] for name in ("weights", "offset", "penalty_factor")},
        }
        if shape == "tall":
            variants |= {name: {name: value} for name, value in every.items()}
            variants["unstandardized"] = {"standardize": False}
            variants["no_intercept"] = {"intercept": False}
            variants["short"] = {"lambda_min_ratio": 0.05}
        for model, l1_ratio in {"lasso": 1.0, "net": 0.4, "ridge": 0.0}.items():
            for variant, options in variants.items():
                options = options | {"l1_ratio": l1_ratio, "n_lambdas": 12}
                measures = ("mse", "mae") if variant in ("plain", "everything") else ()
                found[f"{shape}-{model}-{variant}"] = Case(X, y, options, folds, measures)
    X, y, every, _ = _data(90, 12)
    options = {"l1_ratio": 1.0, "n_lambdas": 12, "weights": every["weights"]}
    found["tall-lasso-tiny_folds"] = Case(X, y, options, np.arange(90) % 45, ("mse",))
    return found


@functools.cache
def family_cases():
    X, _, every, folds = _data(120, 10)
    X -= X.mean(0)  # glmnet's Cox fits converge badly otherwise
    rng, found = np.random.RandomState(0), {}
    families = {
        "binomial": ("binomial", "binomial", ("deviance", "mse", "class", "auc")),
        "poisson": ("poisson", "poisson", ("deviance", "mae")),
        "multinomial": ("multinomial", jaxreg.Multinomial(), ("deviance", "class")),
        "four_classes": ("multinomial", jaxreg.Multinomial(), ()),
        "grouped": ("multinomial", jaxreg.Multinomial(grouped=True), ("mse",)),
        "mgaussian": ("mgaussian", jaxreg.MultiGaussian(), ("deviance",)),
        "mgaussian_standardized": ("mgaussian", jaxreg.MultiGaussian(True), ()),
        "breslow": ("cox", jaxreg.Cox("breslow"), ("deviance",)),
        "efron": ("cox", jaxreg.Cox("efron"), ()),
    }
    for name, (kind, family, measures) in families.items():
        outputs = 4 if name == "four_classes" else 3
        y = response_for(kind, rng, X[:, :6] / X[:, :6].std(0), outputs)
        options = every | {"l1_ratio": 0.6}
        if kind in ("multinomial", "mgaussian"):
            options["offset"] = 0.3 * rng.normal(size=(len(y), outputs))
        common = {"family": family, "n_lambdas": 10, "lambda_min_ratio": 0.01}
        found[f"{name}-plain"] = Case(X, y, common | {"l1_ratio": 1.0})
        found[f"{name}-everything"] = Case(X, y, common | options, folds, measures)
        if name in ("binomial", "multinomial", "mgaussian"):
            raw = options | {"standardize": False, "intercept": False}
            found[f"{name}-raw"] = Case(X + 0.5, y, common | raw)
    # glmnet leaves the offset out of its concordance.
    options = common | {"l1_ratio": 1.0, "weights": every["weights"]}
    found["efron-weights"] = Case(X, y, options, folds, ("concordance",))
    return found
