"""The seeded data on which R's inference is stored in reference/inference.npz."""

import numpy as np

N, P = 60, 5


def data():
    """Columns 3 and 4 of X are the dummies of one factor."""
    rng = np.random.default_rng(4)
    level = rng.integers(3, size=N)
    z = rng.normal(size=(N, 3)) + 0.7 * rng.normal(size=(N, 1)) + 0.5 * level[:, None]
    X = np.column_stack([z * [1, 20, 0.1] + [0, 100, 1], level == 1, level == 2])
    eta = (z - 0.5) @ [0.5, -0.4, 0.1] + 0.3 * (level == 1)
    trials = rng.integers(1, 9, N)
    chance, mean = 1 / (1 + np.exp(-eta)), np.exp(1 + eta)
    stop = np.ceil(8 * rng.exponential(np.exp(-eta)))
    return {
        "X": X,
        "X_aliased": np.column_stack([X[:, :2], X[:, 0] - 2 * X[:, 1] + 3, X[:, 3:]]),
        "X_new": X[:7] + rng.normal(size=(7, P)) * X.std(0),
        "weights": rng.uniform(0.3, 3, N),
        "trials": trials,
        "offset": 0.3 * rng.normal(size=N),
        "groups": rng.integers(9, size=N),
        "p_values": np.round(rng.random(12) ** 3, 2),
        "gaussian": 3 + 2 * eta + rng.normal(size=N) * np.exp(z[:, 0] / 3),
        "binary": 1.0 * (rng.random(N) < chance),
        "proportion": rng.binomial(trials, chance) / trials,
        "count": 1.0 * rng.negative_binomial(3, 3 / (3 + mean)),
        "amount": rng.gamma(2, mean / 2),
        "claims": rng.gamma(rng.poisson(mean / 2), 2.0),
        "classes": (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(N, 3))).argmax(1),
        "survival": np.column_stack(
            [np.floor(stop * rng.random(N) / 2), stop, rng.random(N) < 0.7]
        ),
    }
