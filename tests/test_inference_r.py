"""Agreement with R's lm, glm, anova, predict, coxph, car, lmtest and sandwich."""

from pathlib import Path

import numpy as np
import pytest
from inference_cases import data

import jaxreg
from jaxreg import Cox, NegativeBinomial, Tweedie

pytestmark = pytest.mark.usefixtures("x64_off")

D = data()
STORED = np.load(Path(__file__).parent / "reference" / "inference.npz")
# Each field compiles, so cases that add only a family or an option check what depends on that.
BRIEF = {"params", "se", "dispersion", "deviance", "aic", "r2", "adj_r2", "f_statistic"}
INFLUENCE = ("leverage", "standardized", "studentized", "cooks_distance", "press")


def assert_matches(case, fit, special, rtol, X=None, brief=False):
    """Compare every stored field: by `special` if it is there, else with the fit's own."""
    fields = [name.split("/")[1] for name in STORED if name.startswith(f"{case}/")]
    fields = [field for field in fields if field in BRIEF or not brief]
    assert fields
    kept = None if fit is None else ~np.isnan(fit.params)
    for field in fields:
        if field in special:
            ours = special[field]()
        elif field in INFLUENCE:
            ours = getattr(fit.influence(X), field)
        elif field.startswith("HC"):
            ours = fit.robust(X, field).covariance
        elif field == "clustered":
            ours = fit.clustered(X, D["groups"]).covariance
        elif field == "newey_west":
            ours = fit.newey_west(X, 3).covariance
        else:
            ours = getattr(fit, field)
        ours, expected = np.asarray(ours), STORED[f"{case}/{field}"]
        if ours.shape != expected.shape:  # R leaves out what is aliased
            ours = ours[kept][:, kept] if ours.shape == 2 * kept.shape else ours[kept]
        np.testing.assert_allclose(ours, expected, rtol=rtol, err_msg=field)


def limits(interval):
    return np.column_stack([interval.fit, interval.lower, interval.upper])


@pytest.mark.parametrize("case", ["plain", "weighted", "origin", "aliased"])
@pytest.mark.slow
def test_lm(case):
    X = D["X_aliased" if case == "aliased" else "X"]
    weights = None if case == "plain" else D["weights"]
    fit = jaxreg.ols(X, D["gaussian"], weights=weights, intercept=case != "origin")
    assert np.flatnonzero(np.isnan(fit.params)).tolist() == [3] * (case == "aliased")
    new = D["X_new"]
    special = {
        "confint": lambda: fit.confint(0.9),
        "confidence": lambda: limits(fit.interval(new)),
        "prediction": lambda: limits(fit.interval(new, kind="prediction", weights=np.arange(1, 8))),
    }
    assert_matches(case, fit, special, 1e-8, X, brief=case in ("plain", "origin"))


@pytest.mark.slow
def test_hypotheses_and_diagnostics():
    X, y = D["X"], D["gaussian"]
    fit = jaxreg.ols(X, y)
    # Columns of zeros are aliased, which gives the smaller models without new shapes.
    one, three = (jaxreg.ols(X * (np.arange(5) < k), y) for k in (1, 3))
    contrast = [[1, -1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1]]
    p_values = np.append(D["p_values"], np.nan)

    def pair(test):
        return [test.statistic, test.p_value]

    pagan = fit.breusch_pagan(X)
    special = {
        "anova": lambda: np.column_stack(list(vars(jaxreg.anova(one, three, fit)).values()))[1:],
        "hypothesis": lambda: pair(fit.hypothesis(contrast, [1, 0])),
        "hypothesis_hc3": lambda: pair(fit.robust(X).hypothesis(contrast, [1, 0])),
        "overall_hc3": lambda: fit.robust(X).f_statistic,
        "likelihood_ratio": lambda: pair(jaxreg.likelihood_ratio(one, fit)),
        "two_way": lambda: fit.clustered(X, np.c_[D["groups"], D["trials"]]).covariance,
        "vif": lambda: fit.vif().vif,
        "gvif": lambda: np.column_stack(list(vars(fit.vif(list("xwzff"))).values())),
        "condition": fit.condition_number,
        "condition_scaled": lambda: fit.condition_number(scaled=True),
        "breusch_pagan": lambda: [pagan.statistic, pagan.df, pagan.p_value],
        "holm": lambda: jaxreg.p_adjust(p_values)[:-1],
        "BH": lambda: jaxreg.p_adjust(p_values, "BH")[:-1],
    }
    assert_matches("tests", fit, special, 1e-8)


GLMS = {
    "gaussian": ("gaussian", "weights", {"family": "gaussian"}),
    "logistic": ("binary", "trials", {"family": "binomial"}),
    "proportions": ("proportion", "trials", {"family": "binomial"}),
    "probit": ("proportion", "trials", {"family": "probit"}),
    "poisson": ("count", "weights", {"family": "poisson"}),
    "quasipoisson": ("count", "weights", {"family": "poisson", "dispersion": "pearson"}),
    "gamma": ("amount", "weights", {"family": "gamma"}),
    "negative_binomial": ("count", "weights", {"family": NegativeBinomial(3)}),
    "tweedie": ("claims", "weights", {"family": Tweedie(1.5)}),
}


@pytest.mark.parametrize("case", GLMS)
def test_glm(case):
    response, weights, options = GLMS[case]
    X, options = D["X"], options | {"weights": D[weights], "offset": D["offset"]}
    fit = jaxreg.glm(X, D[response], **options)
    smaller = jaxreg.glm(X * (np.arange(5) < 1), D[response], **options)

    def interval():
        return fit.interval(D["X_new"], offset=D["offset"][:7], scale="response")

    special = {
        "anova_p": lambda: jaxreg.anova(smaller, fit).p_value[1],
        "mean": lambda: fit.predict(D["X_new"], offset=D["offset"][:7], scale="response"),
        "mean_se": lambda: interval().se,
    }
    assert_matches(
        case, fit, special, 1e-6, X, brief=case not in ("logistic", "proportions", "gamma")
    )


@pytest.mark.slow
def test_theta_is_that_of_glm_nb():
    options = {"family": NegativeBinomial(), "weights": D["weights"], "offset": D["offset"]}
    smaller, fit = (jaxreg.glm(D["X"] * (np.arange(5) < k), D["count"], **options) for k in (1, 5))
    assert_matches("theta", fit, {"anova_p": lambda: jaxreg.anova(smaller, fit).p_value[1]}, 2e-6)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.slow
@pytest.mark.sampled("efron")
def test_cox(ties):
    if ties == "efron":
        y, options = D["survival"][:, 1:], {"family": "cox", "offset": D["offset"]}
    else:
        y, options = D["survival"], {"family": Cox("breslow", strata=D["groups"] % 2)}
    fit = jaxreg.glm(D["X"], y, weights=D["weights"], **options)
    assert_matches(ties, fit, {"overall": lambda: fit.overall_test.statistic}, 1e-6)


def test_multinomial():
    fit = jaxreg.glm(D["X"], D["classes"], family="multinomial", weights=D["weights"])
    assert_matches("multinomial", fit, {}, 1e-6)
    np.testing.assert_allclose(fit.predict(D["X"], scale="response"), fit.fitted, rtol=1e-9)
    assert (fit.predict(D["X"], scale="class") == fit.fitted.argmax(1)).all()
    second_class_slope = np.eye(12)[2 * 1 + 1]
    test = fit.hypothesis(second_class_slope)
    np.testing.assert_allclose(test.p_value, fit.p_value[1, 1], rtol=1e-9)
