"""The coverage of `debiased_lasso`'s 95% intervals: `python -m benchmarks.coverage`."""

import functools

import jax
import numpy as np

import jaxreg

REPLICATES, SHOWN = 500, 20
# Family, n, p, the correlation between columns and how it falls, and the nonzero coefficients.
CASES = [
    ("gaussian", 200, 50, 0.9, "AR(1)", [1.0] * 3),
    ("gaussian", 100, 500, 0.5, "AR(1)", [1.0] * 3),
    ("gaussian", 100, 500, 0.9, "AR(1)", [1.0] * 3),
    ("gaussian", 100, 500, 0.5, "equal", [0.5] * 8),
    ("binomial", 300, 100, 0.5, "AR(1)", [0.6] * 3),
]


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    print("|family|n x p|correlation|nonzero|coverage, nonzero|coverage, zero|width|needed|")
    print("|---|---|---|---|---|---|---|---|")
    for family, n, p, correlation, kind, sizes in CASES:
        rng, truth = np.random.default_rng(2027), np.zeros(p)
        truth[: 2 * len(sizes) : 2] = sizes
        lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
        root = np.linalg.cholesky(correlation ** (lags if kind == "AR(1)" else lags > 0))
        X = rng.normal(size=(REPLICATES, n, p)) @ root.T
        y = X @ truth + (rng.normal if family == "gaussian" else rng.logistic)(size=X.shape[:2])
        fit = functools.partial(jaxreg.debiased_lasso, family=family, columns=range(SHOWN))
        y = y if family == "gaussian" else 1.0 * (y > 0)
        limits = np.stack([fit(*data).confint(0.95) for data in zip(X, y, strict=True)])
        truth = truth[:SHOWN]
        covered = (limits[..., 0] <= truth) & (truth <= limits[..., 1])
        shares = [f"{covered[:, where].mean():.3f}" for where in (truth != 0, truth == 0)]
        width = np.diff(limits).mean()
        # Of one interval about each column's estimates that would cover the truth 95% of the time.
        needed = 2 * np.quantile(np.abs(np.mean(limits, -1) - truth), 0.95, axis=0).mean()
        setting = f"{family}|{n} x {p}|{kind} {correlation}|{len(sizes)} of {sizes[0]:g}"
        print("", setting, *shares, f"{width:.2f}", f"{needed:.2f}", "", sep="|", flush=True)


if __name__ == "__main__":
    main()
