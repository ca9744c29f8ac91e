"""Model selection from a formula, and for scikit-learn."""

import re
import runpy
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from selection_cases import N, data, from_r, least_squares
from sklearn.datasets import load_diabetes
from sklearn.pipeline import make_pipeline

import jaxreg
from jaxreg.models.selection import structure
from jaxreg.selection.subsets.terms import make_terms

matplotlib.use("agg")

FRAME = pd.DataFrame(data()["factorial"][:, :7], columns=list("abcdefh"))
FRAME = FRAME.assign(g=np.array(["u", "v", "$w$"])[data()["level"]], y=data()["crossed"])
FORMULA = "y ~ a * g + a * b + c + d + e + f + h"
# The example's data, whose programs the other tests then reuse.
PATIENTS = load_diabetes(as_frame=True).frame
X, y = PATIENTS.drop(columns="target"), PATIENTS.target.to_numpy()
P_VALUES = re.compile(r"Pr\(|Std\. Error|\*\*")


@pytest.fixture(autouse=True)
def default_precision():
    with jax.enable_x64(False):
        yield
    pyplot.close("all")


@pytest.mark.slow
@pytest.mark.sampled()
def test_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "selection.py"))
    subsets, relaxed, stable, debiased = capsys.readouterr().out.split("-" * 60)
    assert "Selected by BIC: sex + bmi + bp + hdl + ltg" in subsets
    assert not P_VALUES.search(subsets + relaxed + stable)
    assert re.search(r"^bmi +1\.00 \*$", stable, re.MULTILINE)
    assert re.search(r"^bmi .* \*\*\*$", debiased, re.MULTILINE)
    assert (tmp_path / "selection.png").read_bytes().startswith(b"\x89PNG")


def test_factors_and_interactions_step_as_in_r():
    with_gap = pd.concat([FRAME, FRAME[:1].assign(c=np.nan)], ignore_index=True)
    model, expected = jaxreg.stepwise(FORMULA, with_gap, "both"), from_r()["step_both"]
    assert model.steps == expected["moves"].tolist()
    assert set(model.terms()) == set(expected["terms"])
    table = model.table()
    assert_allclose(table.aic[model.size], expected["aic"])
    assert all({"a", "g"} <= set(terms) for terms in table.terms if "a:g" in terms)

    design = jaxreg.model_matrix(model.selected_formula(), FRAME)
    params = least_squares(design.X, design.y, np.ones(N), slice(None))[0]
    assert_allclose(model.params[model.params != 0], params)
    # Columns that the model leaves out may be missing or absent.
    assert_allclose(
        model.predict(with_gap.drop(columns="h"))[:N], params[0] + design.X @ params[1:]
    )
    assert_allclose(model.predict(FRAME[:2], at=0), FRAME.y.mean())

    text = str(model)
    assert "1 observation deleted" in text and not P_VALUES.search(text)
    assert "$w$" not in model._repr_html_()
    assert model.plot().lines[1].get_xdata() == model.size
    model.plot_terms().figure.canvas.draw()


def test_forced_terms_bring_their_main_effects():
    options = structure(jaxreg.model_matrix(FORMULA, FRAME), {"force": "g : a"})
    forced = make_terms(12, **options).forced
    assert np.array(list(dict.fromkeys(options["terms"])))[forced].tolist() == ["a", "g", "a:g"]
    with pytest.raises(ValueError, match="force names 'z', but the terms are"):
        jaxreg.stepwise(FORMULA, FRAME, force=["z"])


def test_criteria_choose_the_published_lambda():
    model = jaxreg.lasso_ic("target ~ .", PATIENTS)
    assert_allclose(model.best_lambda(), 0.9958377, rtol=1e-5)
    assert np.count_nonzero(model.params) == 1 + 7
    assert model.best_lambda("aic") == model.table().set_index("lambda").aic.idxmin()
    assert len(model.plot().lines) == 4 and not P_VALUES.search(str(model))


def test_relaxed_estimators_agree_and_refit_exactly():
    model = jaxreg.relaxed_lasso_cv("target ~ .", PATIENTS)
    estimator = jaxreg.RelaxedLassoRegressorCV(rule="1se").fit(X, y)
    assert (estimator.lam_, estimator.gamma_) == (model.lambda_1se, 0)
    params = least_squares(X.to_numpy(), y, np.ones(len(y)), estimator.support_)[0]
    assert_allclose(estimator.coef_[estimator.support_], params[1:])
    assert_allclose(model.predict(at="1se"), estimator.predict(X))
    assert str(estimator.summary()).splitlines()[3:] == str(model).splitlines()[3:]


@pytest.mark.slow
@pytest.mark.sampled()
def test_adaptive_estimators_agree():
    model = jaxreg.adaptive_lasso_cv("target ~ .", PATIENTS)
    estimator = jaxreg.AdaptiveLassoRegressorCV().fit(X, y)
    slopes = least_squares(X.to_numpy(), y, np.ones(len(y)), slice(None))[0][1:]
    assert_allclose(model.penalty_factor, 1 / np.abs(slopes * X.std(ddof=0)))
    assert_allclose(model.params[1:], estimator.coef_)
    assert str(model).startswith("Adaptive lasso") and "Pilot: auto" in str(estimator.summary())


@pytest.mark.slow
def test_selectors_work_in_a_pipeline():
    selector = jaxreg.StabilitySelector(q=4, threshold=0.9)
    assert make_pipeline(selector).fit_transform(X, y).shape == (len(y), 3)
    assert_array_equal(selector.get_feature_names_out(), ["bmi", "bp", "s5"])
    best = jaxreg.BestSubsetsRegressor(criterion="bic").fit(X, y)
    assert_array_equal(X.columns[best.support_], ["sex", "bmi", "bp", "s3", "s5"])


@pytest.mark.slow
def test_bootstrap_draws_groups_among_the_rows_that_are_kept():
    twice = pd.concat([FRAME, FRAME]).rename_axis("person").reset_index()
    twice.loc[[3, N + 3], "a"] = np.nan
    table = jaxreg.bootstrap("y ~ a + d", twice, groups="person", draws=500).table()
    once = FRAME.drop(3)
    design = np.c_[np.ones(N - 1), once.a, once.d]
    hat = np.linalg.pinv(design)
    assert_allclose(table.estimate, hat @ once.y)
    # The copies are no new evidence: this is the sandwich for the rows taken once.
    assert_allclose(table.se, np.sqrt(hat**2 @ (once.y - design @ hat @ once.y) ** 2), rtol=0.12)
