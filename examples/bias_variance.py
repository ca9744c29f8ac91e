"""Bias, variance and MSE of ridge, the lasso and least squares, against degrees of freedom.

Each replicate draws 50 rows of 30 independent predictors. Ten coefficients are zero, ten small and
ten large. Run with a number to change the 10,000 replicates; the plot is bias_variance.png.
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxreg

jax.config.update("jax_enable_x64", True)

N_ROWS = 50
TRUTH = np.concatenate([np.zeros(10), np.linspace(0.2, 0.4, 10), np.linspace(0.6, 1, 10)])
LASSO_LAMBDAS = np.geomspace(2, 5e-4, 50)
RIDGE_LAMBDAS = np.geomspace(200, 5e-4, 50)


def replicate(key):
    for_X, for_noise = jax.random.split(key)
    X = jax.random.normal(for_X, (N_ROWS, len(TRUTH)))
    y = jnp.dot(X, TRUTH, precision="highest") + jax.random.normal(for_noise, (N_ROWS,))
    lasso, ridge = jaxreg.lasso(X, y, LASSO_LAMBDAS), jaxreg.ridge(X, y, RIDGE_LAMBDAS)
    ols = jaxreg.ols(X, y)
    return {
        "Ridge": {"coef": ridge.coef, "df": ridge.effective_df, "status": ridge.status},
        "Lasso": {"coef": lasso.coef, "df": lasso.df, "status": lasso.status},
        "Least squares": {"coef": ols.coef, "interval": ols.confint()[1:], "status": ols.status},
    }


def text(figure, at=()):
    return f"{figure.value[at]:.3f} ± {figure.se[at]:.3f}"


n_replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
study = jaxreg.simulate(replicate, jax.random.key(0), n_replicates)
# With these predictors, the total MSE of the coefficients is their excess prediction error.
errors = {
    name: jax.device_get(jaxreg.estimation_error(fits["coef"], TRUTH, sum_over=-1))
    for name, fits in study.items()
}
least_squares = errors["Least squares"]
interval = np.asarray(study["Least squares"]["interval"])
covered = jaxreg.coverage(interval[:, -1, 0], interval[:, -1, 1], TRUTH[-1])
print(f"Least squares: MSE {text(least_squares.mse)}; 95% interval covers {text(covered)}")

figure, panels = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
for name, axes in zip(["Ridge", "Lasso"], panels, strict=True):
    error, df = errors[name], np.asarray(study[name]["df"]).mean(0)
    best = error.mse.value.argmin()
    print(f"{name}: least MSE {text(error.mse, best)} at {df[best]:.1f} degrees of freedom")
    for label, part, colour in [
        ("Squared bias", "squared_bias", "C0"),
        ("Variance", "variance", "C1"),
        ("MSE", "mse", "black"),
    ]:
        curve = getattr(error, part)
        axes.plot(df, curve.value, color=colour, label=label)
        low, high = curve.value - 2 * curve.se, curve.value + 2 * curve.se
        axes.fill_between(df, low, high, color=colour, alpha=0.25, linewidth=0)
        axes.plot(len(TRUTH), getattr(least_squares, part).value, "o", color=colour, clip_on=False)
    axes.axhline(least_squares.mse.value, color="grey", linestyle=":", label="Least squares (dots)")
    axes.plot(df[best], error.mse.value[best], "x", color="black", label="Least MSE")
    axes.set(title=name, xlabel="Mean degrees of freedom", xlim=(0, 31), ylim=(0, 4))
panels[0].set_ylabel("Total over the 30 coefficients")
panels[0].legend(frameon=False, loc="upper right")
figure.suptitle(f"{n_replicates:,} replicates; bands are two Monte Carlo standard errors")
figure.savefig("bias_variance.png", dpi=110)
