"""The optimality conditions of the documented objective, from the raw data in plain NumPy."""

import numpy as np


def kkt_violation(
    X,
    y,
    fit,
    *,
    l1_ratio,
    weights=None,
    offset=0.0,
    penalty_factor=1.0,
    lower=-np.inf,
    upper=np.inf,
    standardize=True,
    intercept=True,
):
    """The worst violation over lambda at each lambda, beyond what rounding the fit explains."""
    X, y = np.asarray(X, np.longdouble), np.asarray(y, np.longdouble) - offset
    coef, lambdas = np.asarray(fit.coef, np.longdouble), np.asarray(fit.lambdas)[:, None]
    w = np.ones(len(y)) if weights is None else np.asarray(weights, np.longdouble)
    w = w / w.sum()
    varies = np.ptp(X[w > 0], axis=0) > 0
    sd = np.where(varies, np.sqrt(w @ (X - w @ X) ** 2), 1)
    eps = np.finfo(fit.coef.dtype).eps
    if intercept:
        terms = abs(w @ y) + np.abs(coef) @ np.abs(w @ X) + np.sqrt(w @ y**2) + np.abs(coef) @ sd
        assert (
            np.abs(w @ y - coef @ (w @ X) - np.asarray(fit.intercept)) <= 50 * eps * terms
        ).all()
        X, y = X - w @ X, y - w @ y
    else:
        assert not np.any(fit.intercept)

    if not intercept:  # a constant column is fitted, with a scale of its own magnitude
        sd = np.where(varies | (w @ X == 0), sd, np.abs(w @ X))
        varies |= w @ X != 0

    excluded = np.isinf(penalty_factor) | ~varies
    assert not coef[:, excluded].any()
    assert (coef >= lower).all() and (coef <= upper).all()
    scale = sd if standardize else 1
    strength = lambdas * np.where(excluded, 0, penalty_factor)
    ridge = (1 - l1_ratio) / ((standardize and np.sqrt(w @ y**2)) or 1)
    score = ((y - coef @ X.T) * w) @ X / scale - strength * ridge * coef * scale
    l1 = strength * l1_ratio
    too_high = np.where(coef == upper, 0, score - np.where(coef < 0, -l1, l1))
    too_low = np.where(coef == lower, 0, np.where(coef > 0, l1, -l1) - score)

    norm = np.sqrt(w @ X**2)
    rounding = 20 * eps * (np.sqrt(w @ y**2) + np.abs(coef) @ norm)[:, None] * norm / scale
    excess = np.where(excluded, 0, np.maximum(np.maximum(too_high, too_low) - rounding, 0)).max(1)
    return np.asarray(excess / np.maximum(lambdas[:, 0], 1e-300), float)
