"""Linear regression from formulas: factors, interactions, polynomials, diagnostics, neighbours.

The data are from Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships them: how
far diabetes had progressed in 442 patients, a year after ten measurements.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import jaxreg

patients = load_diabetes(as_frame=True, scaled=False).frame
patients = patients.rename(columns={"target": "progression", "s3": "hdl", "s5": "ltg"})
patients["sex"] = patients["sex"].astype(int).astype("category")

formula = "progression ~ sex * bmi + poly(ltg, 2) + bp + hdl + cut(age, c(18, 40, 60, 80))"
model = jaxreg.lm(formula, patients)
print(model.summary(), end="\n\n")

print("One test for each term, given all the others:", model.drop1(), sep="\n", end="\n\n")
print("The most influential patients:")
print(model.influence().nlargest(3, "cooks_distance"), end="\n\n")

newcomer = {"sex": [1, 2], "bmi": 30, "ltg": 4.6, "bp": 95, "hdl": 50, "age": 55}
print("95% prediction intervals for two new patients:")
print(model.predict(newcomer, interval="prediction"), end="\n\n")

# Both functions use the same folds. A lasso at lambda 0 is least squares.
X, y = jaxreg.model_matrix("progression ~ .", patients).X, patients["progression"].to_numpy()
neighbours = jaxreg.knn_cv(X, y)
straight = jaxreg.lasso_cv("progression ~ .", patients, 0.0).table()
curved = jaxreg.lasso_cv(formula, patients, 0.0).table()
print("Held-out mean squared error:")
print(f"  {neighbours.k_min} nearest neighbours  {neighbours.mean.min():.0f}")
print(f"  all ten, straight      {straight['mean'].item():.0f}")
print(f"  the model above        {curved['mean'].item():.0f}")

model.plot().savefig("diagnostics.png", dpi=80)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
model.plot_fit("bmi", by="sex", ax=left)
right.errorbar(
    neighbours.ks, neighbours.mean, neighbours.se, fmt=".", ecolor="0.8", label="neighbours"
)
right.axhline(curved["mean"].item(), color="C3", label="linear model")
right.set(xlabel="Number of neighbours", ylabel="Held-out mean squared error")
right.legend(frameon=False)
figure.savefig("regression.png", dpi=80)
print("Saved diagnostics.png and regression.png")
