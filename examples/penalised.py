"""A tour of the lasso, ridge and the logistic elastic net, from formulas.

The data are as scikit-learn ships them: diabetes from Efron, Hastie, Johnstone and Tibshirani
(2004), and the Wisconsin breast cancer data of Street, Wolberg and Mangasarian (1993).
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer, load_diabetes

import jaxreg

names = {"s1": "tc", "s2": "ldl", "s3": "hdl", "s4": "tch", "s5": "ltg", "s6": "glu"}
patients = load_diabetes(as_frame=True).frame.rename(columns=names)

lasso = jaxreg.lasso_cv("target ~ .", patients)
print(lasso.summary(), end="\n\n")
print("Solved at lambda = 1:", lasso.coefficients(1.0).round(1).to_dict(), end="\n\n")
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.9), layout="constrained")
lasso.plot_path(ax=left)
lasso.plot(ax=right)
figure.savefig("lasso.png", dpi=90)

# Ridge shrinks every coefficient, and sets none to 0.
ridge = jaxreg.ridge_cv("target ~ .", patients, folds=jaxreg.LeaveOneOut())
print(ridge.summary(), end="\n\n")

cancer = load_breast_cancer(as_frame=True)
tumours = cancer.data.assign(diagnosis=cancer.target_names[cancer.target])
test = tumours.sample(frac=0.25, random_state=0)
net = jaxreg.elastic_net_cv("diagnosis ~ .", tumours.drop(test.index), family="binomial")
print(net.summary(), end="\n\n")
right_class = net.predict(test, at="1se", scale="class") == test["diagnosis"]
print(f"Classed correctly at lambda_1se: {right_class.sum()} of {len(test)} new tumours")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.9), layout="constrained")
ridge.plot_path("df", ax=left)
net.plot_roc(test, at="1se", ax=right)
figure.savefig("ridge-and-roc.png", dpi=80)
print("Saved lasso.png and ridge-and-roc.png")
