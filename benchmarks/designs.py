"""The simulated data of the benchmarks."""

import numpy as np


def design(rng: np.random.Generator, n: int, p: int, correlation: float = 0.5) -> np.ndarray:
    """AR(1) columns plus half of one shared factor, standardised so that no peer needs to."""
    columns = rng.normal(size=(p, n))
    for j in range(1, p):
        columns[j] = correlation * columns[j - 1] + np.sqrt(1 - correlation**2) * columns[j]
    # In place, as X may take gigabytes.
    columns += 0.5 * rng.normal(size=n)
    columns -= columns.mean(1, keepdims=True)
    columns /= np.sqrt(np.einsum("ji,ji->j", columns, columns) / n)[:, None]
    return np.ascontiguousarray(columns.T)


def standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / values.std(0)


def signal(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """A sparse linear predictor with a standard deviation of 1."""
    columns = rng.choice(X.shape[1], min(30, X.shape[1] // 3), replace=False)
    return standardised(X[:, columns] @ rng.normal(size=len(columns)))


def gaussian(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """Signal to noise 3. With a standard deviation of 1, glmnet's objective is everyone's."""
    return standardised(signal(rng, X) + rng.normal(size=len(X)) / np.sqrt(3))


def response(rng: np.random.Generator, X: np.ndarray, family: str, outputs: int = 5) -> np.ndarray:
    n = len(X)
    match family:
        case "gaussian":
            return gaussian(rng, X)
        case "mgaussian":
            return np.stack([gaussian(rng, X) for _ in range(outputs)], axis=1)
        case "binomial":
            return (2 * signal(rng, X) + rng.logistic(size=n) > 0).astype(float)
        case "multinomial":
            scores = [2 * signal(rng, X) + rng.gumbel(size=n) for _ in range(outputs)]
            return np.argmax(scores, axis=0).astype(float)
        case "poisson":
            return rng.poisson(np.exp(0.7 * signal(rng, X))).astype(float)
    event, censoring = rng.exponential(np.exp(-signal(rng, X))), rng.exponential(2, n)
    return np.c_[np.minimum(event, censoring), event < censoring]
