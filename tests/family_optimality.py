"""The optimality conditions for any family, from textbook gradients in plain NumPy."""

import numpy as np
from scipy import special, stats


def residual(kind, y, eta, w):
    """(n, outputs) minus the gradient of the weighted loss in eta."""
    if kind == "cox":  # Breslow
        at_risk = (y[:, 0] >= y[:, :1]) * w * np.exp(eta[:, 0] - eta[w > 0].max())
        events = w * y[:, 1]
        shares = at_risk[events > 0] / at_risk[events > 0].sum(1, keepdims=True)
        return (events - events[events > 0] @ shares)[:, None]
    y, eta = y.reshape(len(y), -1), np.where(w[:, None] > 0, eta, 0)
    if kind == "probit":
        ratios = (np.exp(stats.norm.logpdf(eta) - stats.norm.logcdf(s * eta)) for s in (1, -1))
        return w[:, None] * (y * next(ratios) - (1 - y) * next(ratios))
    if kind == "gamma":
        return w[:, None] * (y * np.exp(-eta) - 1)
    if kind == "multinomial":
        return w[:, None] * ((y == np.arange(eta.shape[1])) - special.softmax(eta, axis=1))
    mean = {"binomial": special.expit, "poisson": np.exp, "mgaussian": np.asarray}[kind]
    return w[:, None] * (y - mean(eta))


def family_violation(
    kind,
    X,
    y,
    fit,
    *,
    l1_ratio,
    grouped=False,
    weights=None,
    offset=0.0,
    penalty_factor=1.0,
    lower=-np.inf,
    upper=np.inf,
):
    """The worst violation over lambda at each lambda, the intercept's included."""
    n, p = X.shape
    w = np.ones(n) / n if weights is None else weights / weights.sum()
    centred, varies = X - w @ X, np.ptp(X[w > 0], axis=0) > 0
    sd = np.where(varies, np.sqrt(w @ centred**2), 1)[:, None]
    excluded = (np.isinf(penalty_factor) | ~varies)[:, None]
    factor, lower, upper = (np.broadcast_to(v, p)[:, None] for v in (penalty_factor, lower, upper))
    offset = np.reshape(offset, (n, -1)) if np.ndim(offset) else offset

    ridge = 1 - l1_ratio
    if kind == "mgaussian":
        ridge /= np.sqrt((w @ (y - offset - w @ (y - offset)) ** 2).sum())

    def size(values):
        return np.linalg.norm(values, axis=1, keepdims=True) if grouped else np.abs(values)

    worst = []
    for lam, coef, intercept in zip(
        *map(np.asarray, (fit.lambdas, fit.coef, fit.intercept)), strict=True
    ):
        coef = coef.reshape(p, -1).astype(float)
        assert (coef >= lower).all() and (coef <= upper).all() and not (coef * excluded).any()
        pull = residual(kind, y, centred @ coef + (intercept + w @ X @ coef) + offset, w)
        strength, norm = np.where(excluded, 0, factor), size(coef)
        net = centred.T @ pull / sd / lam - strength * ridge * coef * sd
        net -= strength * l1_ratio * coef / np.where(norm == 0, 1, norm)
        net[((coef == upper) & (net > 0)) | ((coef == lower) & (net < 0))] = 0
        excess = np.where(excluded, 0, size(net) - strength * l1_ratio * (norm == 0))
        worst.append(max(excess.max(), np.abs(pull.sum(0)).max() / lam))
    return np.array(worst)
