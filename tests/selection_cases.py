"""The data of the selection tests, and of R's stored answers. One shape spares compilations."""

import functools
import itertools
import json
from pathlib import Path

import numpy as np

N, P = 120, 12
# Of `factorial`: a * g + a * b + c + d + e, where g has three levels.
LABELS = ["a", "b", "c", "d", "e", "f", "h", "g", "g", "a:g", "a:g", "a:b"]
REQUIRES = {"a:g": ["a", "g"], "a:b": ["a", "b"]}


@functools.cache
def data():
    rng = np.random.RandomState(7)
    X = rng.normal(size=(N, P)) + 1.2 * rng.normal(size=(N, 1))
    # The best single column is a proxy, which a greedy search takes and a good one gives up.
    X[:, 2] = X[:, 0] - X[:, 1] + 0.7 * rng.normal(size=N)
    signal = X[:, :7] @ [1, -1, 0, 0.5, -0.5, 0.25, 0]
    level = rng.randint(3, size=N)
    dummies = level[:, None] == [1, 2]
    factorial = np.c_[X[:, :7], dummies, dummies * X[:, :1], X[:, 0] * X[:, 1]]
    crossed = factorial @ [0.8, 0, 0, 1, 0, 0.2, 0, 0.8, -0.5, 1, -1, 0.25]
    return {
        "X": X * 10.0 ** rng.randint(-1, 2, P) + rng.normal(size=P),
        "y": 3 + signal + rng.normal(size=N),
        "weights": rng.uniform(0.5, 2, N),
        "yes": 1.0 * (0.7 * signal > rng.logistic(size=N)),
        "factorial": factorial,
        "level": level,
        "crossed": crossed + rng.normal(size=N),
        "crossed_yes": 1.0 * (0.6 * crossed > rng.logistic(size=N)),
        "folds": rng.permutation(N) % 5,
        "lambdas": np.geomspace(1.2, 0.004, 15),
    }


@functools.cache
def from_r():
    stored = json.loads((Path(__file__).parent / "reference" / "selection.json").read_text())
    return {name: {k: np.array(x) for k, x in fields.items()} for name, fields in stored.items()}


def least_squares(X, y, weights, columns):
    """Intercept and coefficients, weighted RSS, and the rank without the intercept."""
    design = np.c_[np.ones(len(y)), X[:, columns]] * np.sqrt(weights)[:, None]
    params, _, rank, _ = np.linalg.lstsq(design, y * np.sqrt(weights), rcond=1e-9)
    return params, np.sum((y * np.sqrt(weights) - design @ params) ** 2), rank - 1


def hierarchical_models():
    """Every set of `LABELS` that respects `REQUIRES`, as a size and a mask of columns."""
    terms = list(dict.fromkeys(LABELS))
    for size in range(1, len(terms) + 1):
        for chosen in map(set, itertools.combinations(terms, size)):
            if all(set(REQUIRES.get(term, [])) <= chosen for term in chosen):
                yield size, np.isin(LABELS, list(chosen))
