"""A model of each kind that can be saved, and all that a user can ask of one."""

import inspect

import numpy as np
import pandas as pd
from formula_cases import training

import jaxreg

DATA = training()[:40].rename(index="row {}".format)
NEW = {"x": [-1.0, 0.5, np.nan], "z": [0.2, -2.0, 0.0], "u": [0.5, 1.0, 2.0], "g": ["C", "a", "b"]}
NEW["gap"] = [0.0, 1.0, 2.0]
LAMBDAS = [0.3, 0.1, 0.02]
FORMULA = "y ~ g + poly(x, 2) + gap"
COUNTS = "count ~ g + x + z + gap + offset(log(u))"


def _along_a_path(name, *args, **options):
    return lambda: getattr(jaxreg, name)(FORMULA, DATA, *args, **options)


MODELS = {
    "Design": lambda: jaxreg.model_matrix("y ~ ns(x, 2):C(g, contr.sum) + cut(u, 2)", DATA),
    "lm": lambda: jaxreg.lm(FORMULA, DATA, weights="w"),
    "lm clustered": lambda: jaxreg.lm(FORMULA, DATA).clustered(DATA.time),
    "glm": lambda: jaxreg.glm(COUNTS, DATA, family="quasipoisson"),
    "glm trials": lambda: jaxreg.glm("cbind(count, k) ~ g * x", DATA, family="binomial").robust(),
    "glm theta": lambda: jaxreg.glm("count^2 ~ g * x", DATA, family=jaxreg.NegativeBinomial()),
    "glm classes": lambda: jaxreg.glm("g ~ x + z", DATA, family="multinomial"),
    "glm cox": lambda: jaxreg.glm("Surv(time, event) ~ x + strata(h)", DATA, family="cox"),
    "elastic_net": _along_a_path("elastic_net", LAMBDAS, penalty_factor={"g": 0}),
    "ridge": _along_a_path("ridge", LAMBDAS),
    "lasso_cv": _along_a_path("lasso_cv", LAMBDAS, folds=4, keep=True),
    "lasso_ic": _along_a_path("lasso_ic", LAMBDAS),
    "lasso_budget": _along_a_path("lasso_budget", [1.0, 5.0]),
    "adaptive_lasso": _along_a_path("adaptive_lasso", LAMBDAS),
    "adaptive_lasso_cv": _along_a_path("adaptive_lasso_cv", LAMBDAS, folds=4),
    "relaxed_lasso": _along_a_path("relaxed_lasso", LAMBDAS, gamma=0.5),
    "relaxed_lasso_cv": _along_a_path("relaxed_lasso_cv", LAMBDAS, folds=4),
    "stepwise": _along_a_path("stepwise"),
    "bootstrap": _along_a_path("bootstrap", draws=20),
    "stability_selection": _along_a_path("stability_selection", LAMBDAS, pairs=5),
    "with_formula": lambda: jaxreg.with_formula(jaxreg.ols)(FORMULA, DATA),
    "debiased_lasso": _along_a_path("debiased_lasso", 0.1),
}
METHODS = ("summary", "table", "predict", "confint", "anova", "drop1", "influence", "vif")
METHODS += ("held_out", "selected_formula")


def main_numbers(model):
    """What a stored file must give in every later release."""
    if isinstance(model, jaxreg.Design):
        return model.encoder(NEW).X
    if hasattr(model, "params"):
        return model.predict(NEW)
    return model.table().iloc[:, 0].to_numpy(float)


def answers(model):
    """Each public attribute, and the result of each method. A refusal is an answer too."""

    def ask(question):
        try:
            return question()
        except (AttributeError, TypeError, ValueError) as error:
            return repr(error)

    found = {"numbers": main_numbers(model)}
    for name in dir(model):
        if not name.startswith(("_", "plot")) and name not in ("design", "encoder", "padded_X"):
            value = ask(lambda name=name: getattr(model, name))
            if not inspect.ismethod(value) or name in METHODS:
                found[name] = ask(value) if inspect.ismethod(value) else value
    if hasattr(model, "at"):
        found["between lambdas"] = model.predict(NEW, at=0.05)
    return found


def assert_same_answers(actual, expected):
    actual, expected = answers(actual), answers(expected)
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert type(actual[name]) is type(value) and repr(actual[name]) == repr(value), name
        if isinstance(value, pd.Series | pd.DataFrame | pd.Index):
            assert value.equals(actual[name]), name
        elif isinstance(value, np.ndarray):
            np.testing.assert_array_equal(actual[name], value, name)
