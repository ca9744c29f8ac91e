"""Linear models and GLMs from formulas, against R. Most have five columns, to share programs."""

import functools
import pickle
import re

import jax
import numpy as np
import pandas as pd
import pytest
from compilations import compilations
from formula_cases import FITS, from_r, new, training
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg

DATA = training()


@functools.cache
def fitted(name):
    options = dict(FITS[name])
    fit = jaxreg.glm if "family" in options else jaxreg.lm
    with jax.enable_x64(False):
        return fit(options.pop("formula"), DATA, **options)


@pytest.fixture(autouse=True)
def single_precision():
    """JAX's default, which the wrapper must neither follow nor change."""
    with jax.enable_x64(False):
        yield
        assert not jax.config.jax_enable_x64


def figures(lines):
    """Every number and row of stars, as it is printed."""
    kept = [x for x in lines if not re.search("Signif|iterations|~|---|data =", x)]
    return re.findall(r"-?\d+\.?\d*(?:e[-+]\d+)?|\*+|\bNA\b|<(?= ?\d)", "\n".join(kept))


@pytest.mark.parametrize("name", FITS)
def test_summary_prints_what_r_prints(name):
    printed = from_r()["fits"][name]["printed"]
    start = next(k for k, line in enumerate(printed) if re.search("Residuals|Coefficients", line))
    assert figures(str(fitted(name).summary()).splitlines()) == figures(printed[start:])


@pytest.mark.parametrize("name", FITS)
def test_terms_are_tested_as_in_r(name):
    model, r = fitted(name), from_r()["fits"][name]
    # R leaves out a term that is wholly aliased, and does not repeat the deviance as a statistic.
    sequential = model.anova().query("df != 0").drop(columns="chi_squared", errors="ignore")
    assert_allclose(sequential, np.array(r["anova"], float), rtol=1e-6)
    if isinstance(model, jaxreg.LinearModel):
        columns = ["df", "sum_sq", "rss", "aic", "F", "p_value"]
    elif name == "trials":
        columns = ["df", "deviance", "F", "p_value"]
    else:
        columns = ["df", "deviance", "aic", "chi_squared", "p_value"]
    assert_allclose(model.drop1()[columns], np.array(r["drop1"], float), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", ["factors", "weighted", "aliased", "logistic", "rates"])
def test_predictions_and_rows_are_rs(name):
    model, r = pickle.loads(pickle.dumps(fitted(name))), from_r()["fits"][name]
    if isinstance(model, jaxreg.LinearModel):
        bands = model.predict(new(), interval="prediction", weights="w")
        columns, point = ["fit", "lower", "upper"], model.predict(new())
    else:
        bands = model.predict(new(), interval="confidence", scale="response")
        columns, point = ["fit", "se"], model.predict(new(), scale="response")
    assert_allclose(bands[columns], np.array(r["bands"], float), rtol=1e-6)
    assert type(point) is np.ndarray and point.dtype == np.float64
    assert_allclose(point, bands["fit"], rtol=1e-12)
    assert_allclose(model.fitted, r["fitted"], rtol=1e-7)
    assert_allclose(model.influence()["cooks_distance"], r["cooks"], rtol=1e-5)
    assert model.aic == pytest.approx(r["aic"], rel=1e-9)


def test_rows_keep_their_labels_and_the_dropped_are_counted():
    model = fitted("weighted")
    assert model.residuals.index.equals(DATA.dropna().index)
    assert "(7 observations deleted due to missingness)" in str(model)
    assert_array_equal(np.isnan(model.predict(DATA)), DATA.gap.isna())
    with pytest.raises(ValueError, match="weights of the new rows"):
        model.predict(new(), interval="prediction")


def test_a_prediction_that_aliasing_leaves_open_is_flagged(recwarn):
    has_cell = ~((DATA.g == "b") & (DATA.h == "Yes"))
    model = jaxreg.lm("y ~ g * h", DATA, subset=has_cell)
    assert np.isnan(model.params["gb:hYes"]) and np.isfinite(model.predict(DATA[has_cell])).all()
    assert not recwarn
    with pytest.warns(UserWarning, match=f"prediction for {(~has_cell).sum()} of these rows"):
        model.predict(DATA)


def test_a_new_number_of_rows_compiles_nothing():
    str(fitted("factors")), fitted("factors").predict(new())
    with compilations() as compiled:
        for n in (20, 77, 119):
            model = jaxreg.lm("y ~ g * x", DATA[:n])
            assert f"on {n - 6} degrees" in str(model) and len(model.predict(DATA[:n])) == n
    assert not compiled


def test_a_model_keeps_its_own_copy_of_the_data():
    columns = {name: DATA[name].to_numpy(copy=True) for name in ["y", "g", "x", "w"]}
    model = jaxreg.lm("y ~ g * x", columns, weights="w")
    before = model.fitted, model.design.weights.copy(), model.design.X.copy()
    for name in ["y", "x", "w"]:
        columns[name][:] = 0
    for now, then in zip((model.fitted, model.design.weights, model.design.X), before, strict=True):
        assert_array_equal(now, then)


def test_models_are_compared_on_the_same_rows():
    small, large = jaxreg.lm("y ~ 1", DATA), fitted("factors")
    assert small.params["(Intercept)"] == pytest.approx(DATA.y.mean())
    assert "F-statistic" not in str(small) and small.table().shape == (1, 4)
    assert_allclose(small.predict(new()), DATA.y.mean())
    table = jaxreg.anova(small, large)
    assert isinstance(table, pd.DataFrame) and "< 2.2e-16 ***" in str(table)
    assert table["F"].iloc[1] == pytest.approx(large.f_statistic)
    with pytest.raises(ValueError, match="different rows: 120 and 113"):
        large.anova(fitted("weighted"))
    with pytest.raises(ValueError, match="same response"):
        large.anova(jaxreg.lm("z ~ g * x", DATA))
    with pytest.raises(ValueError, match="all come from lm"):
        large.anova(fitted("logistic"))


def test_robust_covariances_and_hypotheses():
    model = fitted("factors")
    X = np.column_stack([np.ones(len(DATA)), model.design.X])
    bread, scores = np.linalg.inv(X.T @ X), X * model.residuals.to_numpy()[:, None]
    robust = model.robust("HC0")
    assert_allclose(robust.covariance, bread @ scores.T @ scores @ bread, atol=1e-12)
    assert model.naming.covariance is None and robust.se["x"] != model.se["x"]
    with pytest.raises(ValueError, match="classical covariance"):
        robust.anova()

    groups = DATA["count"].sample(frac=1, random_state=0)
    sums = pd.DataFrame(scores).groupby(groups).sum().to_numpy()
    expected = bread @ sums.T @ sums @ bread * len(sums) / (len(sums) - 1)
    assert_allclose(model.clustered(groups, "HC0").se, np.diag(expected) ** 0.5)

    both = model.hypothesis("`gb:x` = 0, `gC:x` = 0")
    assert both.statistic == pytest.approx(model.drop1().loc["g:x", "F"])
    assert model.hypothesis(["2 * x = 4", "gb - gC = 0"]).df == 2
    assert model.hypothesis("gb:x = 0, gC:x = 0e-3") == both
    assert model.hypothesis("(Intercept) = 0").p_value == pytest.approx(model.p_value.iloc[0])
    for text, ending in [("nothing = 0", "None is called 'nothing'."), ("x + = (", "'gC:x'.")]:
        with pytest.raises(ValueError, match=f"linear equations in the parameters.*{ending}$"):
            model.hypothesis(text)


def test_clusters_by_name():
    model = fitted("factors")
    with pytest.warns(UserWarning, match=r"NaN for the intercept, gb \(of g\), gC \(of g\)"):
        assert "F-statistic: NA, as" in str(model.clustered("g"))
    with pytest.warns(UserWarning, match="test of 'g:x' is NaN. With G clusters"):
        table = model.clustered(DATA["h"]).drop1(["x", "g:x"])
    assert table["p_value"].isna().tolist() == [False, True]
    # A way that is nested in another adds nothing to it.
    ways = pd.DataFrame({"outer": np.arange(120) % 10, "inner": np.arange(120) % 20})
    assert_allclose(model.clustered(ways).se, model.clustered(ways["outer"]).se)


def test_a_separated_level_is_named_and_the_rest_is_tested():
    data = DATA.assign(count=DATA["count"] * (DATA.g != "b"))
    with pytest.warns(jaxreg.ConvergenceWarning, match=r"for gb \(of g\), gb:x \(of g:x\);"):
        model = jaxreg.glm("count ~ g * x", data, "poisson")
    limit = jaxreg.glm("count ~ g * x", data, "poisson", weights=1.0 * (data.g != "b"))
    assert_allclose(model.confint(), limit.confint(), rtol=1e-6)
    assert_allclose(model.drop1()["deviance"], limit.drop1()["deviance"], rtol=1e-6)
    assert model.drop1()["p_value"].iloc[1] > 0
    assert "no finite estimate for gb, gb:x." in str(model) and "Pr(>|z|)" in str(model)
    bands = model.predict(interval="confidence")
    assert_array_equal(bands["lower"].isna(), data.g == "b")


@pytest.mark.slow
def test_theta_is_shown_and_held_while_terms_are_tested():
    data = DATA.assign(count=DATA["count"] ** 2)
    model = jaxreg.glm("count ~ g * x", data, jaxreg.NegativeBinomial())
    held = jaxreg.glm("count ~ g * x", data, jaxreg.NegativeBinomial(model.theta))
    assert f"Theta: {model.theta:.4g}, Std. Error: {model.theta_se:.4g}" in str(model)
    assert_allclose(
        model.drop1() - held.drop1().fillna(0),
        [[np.nan] * 2 + [0, 2] + [np.nan] * 2, [0, 0, 0, 2, 0, 0]],
        atol=1e-6,
    )


def test_weights_repeat_binomial_counts():
    options = {"formula": "cbind(count, event + 1) ~ g * x", "family": "binomial"}
    times = np.arange(len(DATA)) % 3
    weighted = jaxreg.glm(data=DATA, weights=times, **options)
    repeated = jaxreg.glm(data=DATA.loc[DATA.index.repeat(times)], **options)
    assert weighted.aic == pytest.approx(repeated.aic, rel=1e-10)


def test_classes_by_name():
    model = fitted("logistic")
    assert model.classes == ("no", "Yes") and "probability is that of Yes" in str(model)
    rows = new().assign(x=[-3, np.nan, 3, 3, 3, 3])[:3]
    assert model.predict(rows, scale="class").tolist() == ["no", None, "Yes"]
    as_truth = jaxreg.glm("I(h == 'Yes') ~ g * x", DATA, family="binomial")
    assert_allclose(as_truth.params, model.params)
    assert as_truth.predict(rows[::2], scale="class").tolist() == [False, True]
    with pytest.raises(ValueError, match='family="multinomial"'):
        jaxreg.glm("g ~ x", DATA, family="binomial")


def test_multinomial():
    model, r = jaxreg.glm("g ~ x + h", DATA, family="multinomial"), from_r()["multinomial"]
    assert_allclose(model.table()["estimate"], np.ravel(r["params"]), atol=1e-6)
    assert_allclose(model.se, np.ravel(r["se"]), rtol=1e-4)
    assert_allclose(np.diag(model.covariance), model.se**2)
    assert model.coef.index.tolist() == [("b", "x"), ("b", "hYes"), ("C", "x"), ("C", "hYes")]
    assert_array_equal(model.predict(scale="class"), model.fitted.idxmax(axis=1))


@pytest.mark.slow
def test_cox():
    model = jaxreg.glm("Surv(time, event + 1) ~ x + g + strata(h)", DATA, family="cox")
    r = from_r()["cox"]
    assert_allclose(model.table(), np.array(r["table"])[:, [0, 2, 3, 4]], rtol=1e-6)
    assert f"Concordance: {r['concordance']:.3f}" in str(model)
    assert_allclose(model.anova()["p_value"], np.array(r["anova"], float)[:, 3], rtol=1e-6)


def test_a_fit_that_did_not_converge_never_looks_as_if_it_had():
    with pytest.warns(jaxreg.ConvergenceWarning, match="separated"):
        model = jaxreg.glm("I(x > 0) ~ g * x", DATA, family="binomial")
    for text in (str(model), model._repr_html_()):
        assert "did not converge" in text and "Pr(&gt;" not in text and "Pr(>" not in text
    bands = model.predict(new(), interval="confidence")
    for table in (model.params, model.table(), model.confint(), model.drop1(), bands):
        assert "SEPARATED" in str(table)
    for values in (model.p_value, model.confint(), model.anova()["p_value"], bands["lower"]):
        assert np.isnan(values).all(axis=None)
    with pytest.raises(ValueError, match="nothing to test"):
        model.hypothesis("x = 0")


@pytest.mark.parametrize(
    "column, value, message",
    [
        ("x", np.inf, "x must be finite, but is inf in row 50 of data"),
        ("count", -1, "count must be finite and not negative.*but is -1 in row 50 of data"),
        ("u", 0, "offset must be finite, but is -inf in row 50 of data"),
    ],
)
def test_bad_values_are_found_in_the_data(column, value, message):
    data = DATA.copy()
    data.loc[:9, "z"], data.loc[50, column] = np.nan, value
    with pytest.raises(ValueError, match=message):
        jaxreg.glm(data=data, **FITS["rates"])


def test_names_stay_text():
    name = "<b>&$1\x1b[2J$"
    model = jaxreg.lm("y ~ g * x", DATA.replace({"b": name, "a": "!"}))
    assert "g" + name in model.params.index and "\x1b" not in str(model)
    markup = model._repr_html_()
    assert "<b>" not in markup and "&lt;b&gt;&amp;<span>$</span>1" in markup
