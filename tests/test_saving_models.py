"""Models from formulas come back whole, and their files run no code."""

import datetime
import json
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from formula_cases import MATRICES, new, training
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import DATA, FORMULA, MODELS, NEW, assert_same_answers, main_numbers
from scipy import special

import jaxreg
from jaxreg._adapter import padding
from jaxreg.models.saving import _KINDS

STORED = sorted((Path(__file__).parent / "reference" / "saved" / "models").glob("*.npz"))
QUICK = ("Design", "lm clustered", "lasso_cv")


@pytest.fixture
def file(tmp_path):
    with jax.enable_x64(False):
        yield tmp_path / "model.npz"


def again(file, model, **options):
    jaxreg.save(file, model)
    return jaxreg.load(file, **options)


def assert_same_lines(*axes):
    assert axes[0].lines
    for ours, theirs in zip(*(ax.lines for ax in axes), strict=True):
        assert_array_equal(ours.get_xydata(), theirs.get_xydata())


def manifest_of(file):
    with np.load(file) as archive:
        return archive["manifest"].item().decode()


def replace_in(file, old, new):
    manifest = manifest_of(file)
    assert old in manifest
    with np.load(file) as archive:
        arrays = dict(archive)
    np.savez(file, **arrays | {"manifest": manifest.replace(old, new).encode()})


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in MODELS]
)
@pytest.mark.sampled("lm*", "glm theta", "lasso_cv", "ridge", "stepwise", "bootstrap", "Design")
def test_a_model_answers_as_it_did(name, file):
    loaded = again(file, model := MODELS[name]())
    assert type(loaded) is type(model)
    assert_same_answers(loaded, model)
    assert vars(loaded).keys() == vars(model).keys()
    if hasattr(model, "plot") and not hasattr(model, "drop1"):
        assert_same_lines(loaded.plot(ax=Figure().subplots()), model.plot(ax=Figure().subplots()))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_files_from_earlier_releases_still_load_and_predict(path, file):
    record = jaxreg.load(path)
    assert_allclose(main_numbers(record["model"]), record["numbers"], atol=1e-12)
    assert_array_equal(main_numbers(again(file, record["model"])), main_numbers(record["model"]))


def test_every_kind_of_model_has_a_stored_file():
    stored = {type(jaxreg.load(path)["model"]) for path in STORED}
    assert stored == {jaxreg.Design, *(cls for cls, _ in _KINDS.values())}


def test_a_file_does_not_depend_on_the_padding(file, monkeypatch):
    jaxreg.save(file, model := jaxreg.lm(FORMULA, DATA))
    with np.load(file) as archive:
        assert max(len(np.atleast_1d(x)) for x in archive.values()) == model.n_obs
    expected = model.influence()
    monkeypatch.setattr(padding, "n_rows", lambda n, p: n + 3)
    assert_allclose(jaxreg.load(file).influence(), expected)


def test_a_loaded_model_is_tested_against_a_new_one_and_drawn(file):
    # Both have five columns, and so one program; two of the smaller are aliased.
    small = jaxreg.lm("y ~ g + poly(gap, 1) + gap + I(2 * gap)", DATA)
    large = jaxreg.lm("y ~ g * gap", DATA)
    loaded = again(file, {"small": small})["small"]
    assert jaxreg.anova(loaded, large).equals(jaxreg.anova(small, large))
    assert_same_lines(*(x.plot_fit("gap", by="g", ax=Figure().subplots()) for x in (loaded, small)))
    assert loaded.clustered(DATA.time).se.equals(small.clustered(DATA.time).se)


@pytest.mark.parametrize("formula", MATRICES)
def test_every_formula_codes_new_rows_as_it_did(formula, file):
    design = jaxreg.model_matrix(formula, training())
    loaded = again(file, design)
    assert loaded.names == design.names and loaded.encoder.variables == design.encoder.variables
    assert_array_equal(loaded.X, design.X)
    assert_array_equal(loaded.encoder(new()).X, design.encoder(new()).X)


def test_constants_and_odd_levels_are_exact(file):
    knots = [-0.5, 0.5]
    data = DATA.assign(
        band=pd.cut(DATA.x, 3),
        day=pd.Categorical(pd.to_datetime(DATA.k, unit="D")),
        g=DATA.g.replace("b", 'say "\\"'),
    ).rename(columns={"u": ""})
    formula = r"""y ~ relevel(band, 2) + factor(day, labels = 1:3) + I(g == 'say "\\"') + ``"""
    formula += " + I(x * 0.12345678901234567) + pmin(z, 1e999) + bs(z, knots = knots)"
    design = jaxreg.model_matrix(formula, data)
    assert_array_equal(again(file, design).encoder(data).X, design.X)
    assert design.encoder.memory.constants["knots"].tolist() == knots


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(5, 85, 2, name="id"),
        pd.Index([None, *range(38), "last"]),
        pd.date_range("2024-03-20", periods=40, tz="Europe/Paris"),
        pd.date_range("2024-03-20", periods=40, tz=datetime.timezone(datetime.timedelta(hours=2))),
        pd.period_range("2020-01", periods=40, freq="M"),
        pd.MultiIndex.from_product([["a", "b"], pd.date_range("2024", periods=20)], names=[0, "t"]),
    ],
)
def test_rows_keep_their_labels(index, file):
    design = jaxreg.model_matrix("y ~ gap", DATA.set_axis(index))
    pd.testing.assert_index_equal(again(file, design).index, design.index)


def test_a_formulas_own_functions_are_passed_back_by_name(file):
    def hinge(values):
        return np.maximum(values, 0)

    model = jaxreg.lm("y ~ g + hinge(x) + special.expit(z) + np.tanh(u - np.mean(u))", DATA)
    without = again(file, again(file, model))
    assert str(without) == str(model)
    with pytest.raises(ValueError, match=r"hinge\(x\) cannot.*custom=\{'hinge': \.\.\.\}"):
        without.predict(NEW)  # although this scope has one
    loaded = jaxreg.load(file, custom={"hinge": hinge, "special.expit": special.expit})
    assert_array_equal(loaded.predict(NEW), model.predict(NEW))


@pytest.mark.parametrize(
    "call",
    [
        "open(",
        "np.save(",
        "np.ctypeslib.os.mkdir(",
        "any.__class__.__subclasses__(",
        "abs.__call__(",
    ],
)
def test_a_formula_in_a_file_reaches_no_other_function(call, file):
    jaxreg.save(file, jaxreg.model_matrix("y ~ np.tanh(x) + exp(z)", DATA))
    target = file.with_name("made")
    replace_in(file, "exp(z)", json.dumps(f"{call}{str(target)!r})")[1:-1])
    modules, design = set(sys.modules), jaxreg.load(file)
    with pytest.raises(ValueError, match="neither one of the R functions"):
        design.encoder(DATA)
    assert list(file.parent.iterdir()) == [file] and set(sys.modules) == modules


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"tanh"]', '"load"]', "NumPy's load, which this jaxreg lets no file call"),
        ('"model": "lm"', '"model": "lmer"', "model from lmer.*Upgrade"),
        ('"covariance":', '"later": 1, "covariance":', "'later'.*Upgrade"),
        ('"model": "design"', '"type": "Design"', "holds a Design"),
        ('"needs_offset":', '"needs":', "damaged"),
    ],
)
def test_other_descriptions_are_refused(old, new, message, file):
    jaxreg.save(file, jaxreg.lm("y ~ g * np.tanh(x)", DATA))
    replace_in(file, old, new)
    with pytest.raises(ValueError, match=message):
        jaxreg.load(file)


def test_only_a_file_with_a_model_needs_the_newer_format(file):
    for value, version in [([1, jaxreg.Poisson()], 1), ([1, MODELS["Design"]()], 2)]:
        jaxreg.save(file, value)
        assert json.loads(manifest_of(file))["version"] == version


def test_a_fitted_estimator_is_not_saved_without_its_fit(file):
    with pytest.raises(TypeError, match="fitted estimator for scikit-learn"):
        jaxreg.save(file, jaxreg.OLSRegressor().fit(DATA[["x", "z", "u", "w", "k"]], DATA.y))
