"""Seeded regression problems, ordinary and awkward."""

import numpy as np

FIRST_ORDER = ["coordinate", "proximal_gradient"]
SOLVERS = ["active_set", "newton", *FIRST_ORDER]


def regression(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    coef = np.where(np.arange(p) < 6, rng.normal(size=p), 0)
    y = 2 + X @ coef + rng.normal(size=n)
    return X * rng.uniform(0.5, 3, p) + rng.normal(size=p), y


def response_for(family, rng, X, outputs=3):
    """A response that depends on the first columns of X, which should have a spread near 1."""
    n, used = len(X), X[:, :5]
    signal = used @ rng.normal(size=(used.shape[1], outputs)) / 2
    eta = signal[:, 0]
    match family:
        case "binomial" | "probit":
            return (2 * eta + rng.logistic(size=n) > 0).astype(float)
        case "poisson":
            return rng.poisson(np.exp(np.clip(eta / 2 + 1, -5, 8))).astype(float)
        case "gamma":
            return rng.gamma(2, np.exp(np.clip(eta / 2, -8, 8)))
        case "multinomial":
            labels = (signal + rng.gumbel(size=signal.shape)).argmax(1)
            return np.r_[np.arange(outputs), labels[outputs:]].astype(float)
        case "mgaussian":
            return (signal + rng.normal(size=signal.shape)) * np.arange(1, outputs + 1) + 5
    time = np.ceil(8 * rng.exponential(np.exp(-np.clip(eta, -5, 5) / 2)))  # with ties
    return np.c_[time, rng.uniform(size=n) < 0.75]


def awkward_design(rng, n, p):
    """Correlated columns, some of which are given a fault that real data has."""
    X = rng.normal(size=(n, p)) + rng.choice([0, 0.5, 4]) * rng.normal(size=(n, 1))
    if rng.random() < 0.2:
        X = np.round(X)
    signal = X[:, :5] @ rng.normal(size=min(p, 5))
    for _ in range(rng.integers(0, 6)):
        i, j = rng.integers(0, min(p, 12), 2)
        fault = rng.integers(8)
        if fault == 0:
            X[:, i] = rng.choice([1, -2]) * X[:, j]
        elif fault == 1:
            X[:, i] = X[:, j] + 10 ** rng.uniform(-12, -3) * X[:, j].std() * rng.normal(size=n)
        elif fault == 2:
            X[:, i] = rng.normal()
        elif fault == 3:
            X[:, i] += 10 ** rng.uniform(2, 6) * X[:, i].std()
        elif fault == 4:
            X[rng.integers(n), i] *= 10 ** rng.uniform(2, 7)
        elif fault == 5:
            X[:, i] *= 10 ** rng.uniform(-5, 5)
        elif fault == 6:
            X[:, i] = np.arange(n) == rng.integers(n)
        elif p >= 3:
            X[:, :3] = np.eye(3)[rng.integers(3, size=n)]
    return X, signal + rng.choice([0, 0.1, 1, 5]) * rng.normal(size=n)


def random_options(rng, n, p):
    """Every array option, each either neutral or at work, so that one program serves all draws."""

    def sometimes(value, neutral):
        return value if rng.random() < 0.4 else np.full(len(value), neutral)

    special = min(3 / p, 0.2)
    factors = rng.choice([0, np.inf, 1], p, p=[special, special, 1 - 2 * special])
    return {
        "weights": sometimes(rng.exponential(size=n) * (rng.random(n) > 0.1), 1.0),
        "offset": sometimes(rng.normal(size=n), 0.0),
        "penalty_factor": sometimes(factors * rng.uniform(0.3, 3, p), 1.0),
        "lower": sometimes(rng.choice([0, -0.3, -np.inf], p), -np.inf),
        "upper": sometimes(rng.choice([0, 0.2, np.inf, np.inf], p), np.inf),
    }
