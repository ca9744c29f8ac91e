"""Cross-validate a lasso on the diabetes data, print the chosen model and save a plot.

The data are from Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships them.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import jaxreg

diabetes = load_diabetes()
cv = jaxreg.lasso_cv(diabetes.data, diabetes.target)

best, simpler = cv.best("min"), cv.best("1se")
print(f"{'':14}{'lambda_min':>12}{'lambda_1se':>12}")
rows = [
    ("lambda", best.lambdas, simpler.lambdas),
    ("held-out MSE", cv.mean[cv.index_min], cv.mean[cv.index_1se]),
    ("intercept", best.intercept, simpler.intercept),
    *zip(diabetes.feature_names, best.coef, simpler.coef, strict=True),
]
for name, *values in rows:
    print(f"{name:14}" + "".join(f"{value:12.3f}" if value else f"{'.':>12}" for value in values))
print(f"Worst KKT violation over lambda: {cv.path.kkt.max():.1e}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), sharex=True, layout="constrained")
left.plot(cv.lambdas, cv.path.coef, label=diabetes.feature_names)
left.set(xscale="log", xlabel="lambda", ylabel="coefficient")
left.legend(ncols=2, fontsize="small")
right.errorbar(cv.lambdas, cv.mean, cv.se, fmt=".", ecolor="0.8")
right.set(xlabel="lambda", ylabel="held-out mean squared error")
for chosen, name, style in [
    (cv.lambda_min, "lambda_min", "--"),
    (cv.lambda_1se, "lambda_1se", ":"),
]:
    left.axvline(chosen, color="0.4", linestyle=style)
    right.axvline(chosen, color="0.4", linestyle=style, label=name)
right.legend()
figure.savefig("diabetes.png", dpi=100)
print("Saved diabetes.png")
