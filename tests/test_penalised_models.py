"""Penalised models from formulas. Padding must leave the fits and the folds as they would be."""

import functools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from compilations import compilations
from formula_cases import new, training
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg._adapter.padding import Padded

DATA = training()
FORMULA = "y ~ g * x + z + gap + h"


@functools.cache
def validated():
    with jax.enable_x64(False):
        return jaxreg.lasso_cv(FORMULA, DATA, weights="w")


def assert_optimal(model, at):
    """The lasso's conditions, from the model's own rows."""
    X, weights = model.design.X, model.design.weights / model.design.weights.sum()
    coef = model.coefficients(at).to_numpy()[1:]
    spread = np.sqrt(weights @ (X - weights @ X) ** 2)
    score = X.T @ (weights * (model.design.y - model.predict(at=at))) / spread / at
    assert 0 < np.count_nonzero(coef) < len(coef) and np.abs(score).max() < 1 + 1e-9
    assert_allclose(score[coef != 0], np.sign(coef[coef != 0]))


def test_cross_validation_is_the_functions():
    model, design = validated(), validated().design
    expected = jaxreg.lasso_cv(design.X, design.y, weights=design.weights)
    table = model.table()
    assert_allclose(table["lambda"], expected.lambdas, rtol=1e-12)
    assert_allclose(table[["mean", "se"]].T, [expected.mean, expected.se], rtol=1e-9)
    assert_allclose(model.path.params[1:].T, expected.path.coef, atol=1e-10)
    assert model.lambda_1se == pytest.approx(float(expected.lambda_1se), rel=1e-12)


def test_any_lambda_is_solved_exactly():
    model = pickle.loads(pickle.dumps(validated()))
    with jax.enable_x64(False):
        for at in (0.0789, model.lambda_1se):
            assert_optimal(model, at)
    assert_array_equal(model.coefficients("1se"), model.coefficients(model.lambda_1se))
    assert_array_equal(model.params, model.at("min").params)
    assert model.predict(new(), at=model.lambdas[:3]).shape == (6, 3)
    assert np.isnan(model.predict(new())).tolist() == new().gap.isna().tolist()
    with pytest.raises(ValueError, match="only a cross-validated model"):
        model.path.coefficients("min")
    with pytest.raises(ValueError, match="must be one of 'min', '1se'"):
        model.coefficients("best")


def test_summaries():
    model = validated()
    text = str(model)
    assert "Lasso, cross-validated (gaussian): " + FORMULA in text and "7 observations" in text
    row = next(line.split() for line in text.splitlines() if line.startswith("1se"))
    assert float(row[1]) == pytest.approx(model.lambda_1se, rel=1e-3)
    assert int(row[4]) == np.count_nonzero(model.coefficients("1se")[1:])
    assert "20 of the 100 lambdas" in str(model.path) and "<table>" in model._repr_html_()


def test_new_rows_and_columns_compile_nothing():
    validated()
    with compilations() as compiled:
        narrow = jaxreg.lasso_cv("y ~ x + z", DATA[:18])
        wide = jaxreg.lasso_cv("y ~ (g + x + z + u + w)^2", DATA[:18])
    assert not compiled
    assert wide.lambdas[-1] / wide.lambdas[0] == pytest.approx(1e-2)
    assert narrow.lambdas[-1] / narrow.lambdas[0] == pytest.approx(1e-4)


def test_fold_labels_follow_the_rows():
    data = DATA.assign(fold=[f"f{k % 10}" for k in range(len(DATA))])[["y", "x", "gap", "fold"]]
    expected = jaxreg.lasso_cv("y ~ x + gap", data.dropna(), folds=data.dropna().fold.to_numpy())
    for folds in ("fold", list(data.fold), jaxreg.Labels(data.fold), jaxreg.GroupKFold("fold")):
        formula = "y ~ ." if isinstance(folds, str) else "y ~ x + gap"
        found = jaxreg.lasso_cv(formula, data, folds=folds)
        assert_allclose(found.table()["mean"], expected.table()["mean"], rtol=1e-10)


@pytest.mark.parametrize("n", [10, 37, 255, 256])
def test_padding_leaves_the_folds_as_they_are(n):
    classes = np.arange(256) % 3 == 0
    plain = jaxreg.KFold(7).indices(n, None, classes[:n])
    padded = Padded(jaxreg.KFold(7), n).indices(256, None, classes)
    for (_, own), (_, more) in zip(plain, padded, strict=True):
        assert_array_equal(more[more < n], own)
        assert len(more) in (36, 37)
    assert_array_equal(np.sort(np.concatenate([test for _, test in padded])), np.arange(256))


def test_options_by_name_and_a_failure_to_converge():
    options = {"penalty_factor": {"g": 0, "z": np.inf}, "upper": pd.Series({"x": 0.5})}
    fit = functools.partial(
        jaxreg.lasso, FORMULA, DATA, [9, 0.01], solver="proximal_gradient", **options
    )
    coef = fit(max_iter=100_000).params
    assert coef[9].index[coef[9] != 0].tolist() == ["(Intercept)", "gb", "gC"]
    assert coef.loc["z", 0.01] == 0 and coef.loc["x", 0.01] == pytest.approx(0.5)

    with pytest.warns(jaxreg.ConvergenceWarning):
        unfinished = fit(max_iter=1)
    assert "did not converge at" in str(unfinished) and "NOT_CONVERGED" in str(unfinished.params)
    assert "NOT_CONVERGED" in unfinished.table()["status"].tolist()
    with pytest.raises(ValueError, match="penalty_factor names 'zz'"):
        jaxreg.lasso(FORMULA, DATA, penalty_factor={"zz": 0})
    with pytest.raises(TypeError, match="glmnet's alpha is l1_ratio"):
        jaxreg.elastic_net(FORMULA, DATA, alpha=0.5)


def test_several_outputs_have_names():
    model = jaxreg.elastic_net("g ~ x + z", DATA, 0.01, family="multinomial")
    assert model.params.columns.tolist() == ["a", "b", "C"]
    chances = model.predict(new(), scale="response")
    assert_allclose(chances.sum(1), 1)
    assert_array_equal(model.predict(new(), scale="class"), model.params.columns[chances.argmax(1)])
