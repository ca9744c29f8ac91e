"""Save a small result of each type that has no file yet in saved/.

Those files stand for what users have saved. Never change or delete one: the tests must
load them all in every later release.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg

sys.path.insert(0, str(Path(__file__).parents[1]))
from saved_models import MODELS, main_numbers

jax.config.update("jax_enable_x64", True)

rng = np.random.default_rng(0)
X = rng.normal(size=(20, 3))
y = X[:, 0] + rng.normal(size=20)
survival = np.column_stack([np.exp(y), np.arange(20) % 4 > 0])
LAMBDAS = [0.2, 0.02]


def log_cosh(eta, y):
    return jnp.logaddexp(eta - y, y - eta)


def worst_error(y, mean, weights):
    return jnp.where(weights > 0, abs(y - mean), 0).max()


def hazard():
    family = jaxreg.Cox(ties="breslow", strata=np.tile(["a", "b"], 10))
    return jaxreg.baseline_hazard(jaxreg.ridge(X, survival, 0.1, family=family), X, survival)


RESULTS = {
    "Path": lambda: jaxreg.lasso(X, y, LAMBDAS),
    "RidgePath": lambda: jaxreg.ridge(X, y, LAMBDAS),
    "CrossValidation": lambda: jaxreg.elastic_net_cv(
        X, y, LAMBDAS, l1_ratio=[0.3, 0.7], folds=4, keep=True
    ),
    "Custom": lambda: jaxreg.ridge_cv(X, y, LAMBDAS, family=log_cosh, measure=worst_error, folds=4),
    "BaselineHazard": hazard,
    "LinearFit": lambda: jaxreg.ols(X, y).robust(X),
    "GLMFit": lambda: jaxreg.glm(X, y > 0, family="binomial"),
    "HypothesisTest": lambda: jaxreg.ols(X, y).overall_test,
    "Interval": lambda: jaxreg.ols(X, y).interval(X[:2]),
    "Influence": lambda: jaxreg.ols(X, y).influence(X),
    "Inflation": lambda: jaxreg.ols(X, y).vif(),
    "Anova": lambda: jaxreg.anova(jaxreg.ols(X[:, :1], y), jaxreg.ols(X, y)),
    "Neighbours": lambda: jaxreg.knn(X, y, 3),
    "NeighboursCV": lambda: jaxreg.knn_cv(X, y, [1, 3], folds=4),
    "EstimationError": lambda: jaxreg.estimation_error(X, 0.0),
    "SupportRecovery": lambda: jaxreg.support_recovery(X > 0, [1, 0, 0]),
    "Moments": lambda: jaxreg.moments(X, y, folds=2),
    "MomentFit": lambda: jaxreg.moments(X, y, folds=2).ols(),
    "Tuning": lambda: jaxreg.tune_penalty(X, y, LAMBDAS, factors=True, folds=4, steps=3),
    "Subsets": lambda: jaxreg.stepwise(X, y, criterion="cv", folds=4),
    "PathCriteria": lambda: jaxreg.lasso_ic(X, y, LAMBDAS),
    "AdaptivePath": lambda: jaxreg.adaptive_lasso(X, y, LAMBDAS),
    "RelaxedCV": lambda: jaxreg.relaxed_lasso_cv(X, y, LAMBDAS, folds=4),
    "Bootstrap": lambda: jaxreg.bootstrap(jaxreg.ols, X, y, draws=5, method="bca"),
    "StabilitySelection": lambda: jaxreg.stability_selection(X, y, LAMBDAS, pairs=2),
    "DebiasedLasso": lambda: jaxreg.debiased_lasso(X, y, 0.2),
    "options": lambda: [
        *(jaxreg.Gaussian(), jaxreg.Binomial(), jaxreg.Probit(), jaxreg.Poisson(), jaxreg.Gamma()),
        *(jaxreg.NegativeBinomial(2.0), jaxreg.Tweedie(1.2), jaxreg.Multinomial(3, grouped=True)),
        *(jaxreg.MultiGaussian(standardize_response=True), jaxreg.ChiSquared(2)),
        *(jaxreg.StudentT(3), jaxreg.FisherF(2, 3)),
    ],
}

for name, make in RESULTS.items():
    if not (path := Path(__file__).parent / "saved" / f"{name}-1.npz").exists():
        record = {"result": (result := make())}
        if hasattr(result, "predict"):
            record |= {"X": X[:4], "predicted": np.asarray(result.predict(X[:4]))}
        jaxreg.save(path, record)

for name, make in MODELS.items():
    path = Path(__file__).parent / "saved" / "models" / f"{name.replace(' ', '_')}-2.npz"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        jaxreg.save(path, {"model": (model := make()), "numbers": main_numbers(model)})
