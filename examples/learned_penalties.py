"""Penalty factors learned by gradient, against the best lambda of a grid, on fresh test rows.

The 60 columns come in six groups of ten. One group has large effects, one small, and four none.
Run with a number to change the 20 data sets.
"""

import sys

import jax
import numpy as np

import jaxreg

jax.config.update("jax_enable_x64", True)

GROUPS = np.repeat(np.arange(6), 10)
EFFECT_SIZES = np.array([1, 0.3, 0, 0, 0, 0])[GROUPS]
rng = np.random.default_rng(0)
errors = {"Grid": [], "A factor for each group": [], "A factor for each column": []}

for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 20):
    truth = EFFECT_SIZES * rng.normal(size=60)
    X, X_test = rng.normal(size=(150, 60)), rng.normal(size=(5000, 60))
    y, y_test = (x @ truth + rng.normal(size=len(x)) for x in (X, X_test))
    models = [
        jaxreg.ridge_cv(X, y),
        by_group := jaxreg.tune_penalty(X, y, l1_ratio=0, factors=GROUPS),
        jaxreg.tune_penalty(X, y, l1_ratio=0, factors=True),
    ]
    for name, model in zip(errors, models, strict=True):
        errors[name].append(np.mean((y_test - np.asarray(model.predict(X_test))) ** 2))

for name, values in errors.items():
    mean = jaxreg.monte_carlo(values)
    print(f"{name}: test MSE {mean.value:.3f} ± {mean.se:.3f}")
print("The last data set's factors by group:", np.asarray(by_group.penalty_factor)[::10].round(2))
