"""Which of ten measurements predict the progress of diabetes, and how sure can we be?

The data are those of Efron, Hastie, Johnstone and Tibshirani (2004), as scikit-learn ships them.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import jaxreg

names = {"s1": "tc", "s2": "ldl", "s3": "hdl", "s4": "tch", "s5": "ltg", "s6": "glu"}
patients = load_diabetes(as_frame=True).frame.rename(columns=names)
figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")

subsets = jaxreg.best_subsets("target ~ .", patients, criterion="bic")
subsets.plot_terms(ax=axes[0, 0]).set_title("Best subsets, by BIC")

relaxed = jaxreg.relaxed_lasso_cv("target ~ .", patients)
relaxed.plot(ax=axes[0, 1]).set_title("Relaxed lasso")

# Both chose a model. The next two ask how much of that choice is chance.
stable = jaxreg.stability_selection("target ~ .", patients, q=4, threshold=0.9)
stable.plot(ax=axes[1, 0]).set_title("Stability selection")

debiased = jaxreg.debiased_lasso("target ~ .", patients)
debiased.plot(ax=axes[1, 1]).set_title("Debiased lasso")

print(subsets, relaxed, stable, debiased, sep="\n\n" + "-" * 60 + "\n\n")
figure.savefig("selection.png", dpi=90)
