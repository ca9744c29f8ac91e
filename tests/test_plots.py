"""What the plots draw. They use the fits of other tests' shapes."""

import functools
import io
import itertools

import jax
import matplotlib
import numpy as np
import pytest
from formula_cases import training
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import roc_auc_score

import jaxreg
from jaxreg.inference.diagnostics import roc
from jaxreg.plot.canvas import name_columns, name_rows

matplotlib.use("agg")
DATA = training()


@pytest.fixture
def ax():
    with jax.enable_x64(False):
        yield Figure().subplots()


@functools.cache
def linear():
    return jaxreg.lm("y ~ g * x", DATA)


@functools.cache
def validated():
    return jaxreg.lasso_cv("y ~ g * x + z", DATA)


def texts(ax):
    return [text.get_text() for text in ax.texts]


def test_diagnostics():
    model = linear()
    rows, figure = model.influence(), model.plot(Figure())
    residuals, quantiles, sizes, leverage = (panel.lines[0].get_data() for panel in figure.axes)
    assert_allclose(residuals, [model.fitted, model.residuals], atol=1e-12)
    assert_allclose(quantiles[0], stats.norm.ppf((rows.standardized.rank() - 0.5) / len(rows)))
    assert_allclose(sizes[1] ** 2, rows.standardized.abs())
    assert_allclose(leverage, [rows.leverage, rows.standardized])
    assert set(map(str, rows.cooks_distance.nlargest(3).index)) <= set(texts(figure.axes[3]))


def test_a_fit_with_its_bands(ax):
    model = linear()
    model.plot_fit("x", by="g", ax=ax)
    x, y = next(line for line in ax.lines if line.get_label() == "b").get_data()
    band = model.predict({"x": x, "g": "b"}, interval="confidence")
    assert_allclose(y, band["fit"])
    assert_allclose(ax.collections[1].get_paths()[0].vertices[:, 1].max(), band["upper"].max())
    with pytest.raises(ValueError, match="which column"):
        model.plot_fit(ax=ax)


def test_a_fit_by_level_holds_other_columns_at_their_median(ax):
    linear().plot_fit("g", ax=ax)
    expected = linear().predict({"g": ["a", "b", "C"], "x": np.sort(DATA.x)[59]})
    assert_allclose(ax.containers[0].lines[0].get_ydata().astype(float), expected)


def test_coefficient_intervals(ax):
    linear().plot_coefficients(0.9, ax=ax)
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], linear().confint(0.9)[1:])


@pytest.mark.parametrize("against", ["lambda", "l1", "deviance", "df"])
def test_paths(ax, against):
    model = validated()
    table, coef = model.table(), model.path.params[1:]
    x = {"lambda": np.log(table["lambda"]), "l1": coef.abs().sum(), "deviance": table.dev_ratio}
    model.plot_path(against, labels=2, ax=ax)
    curve = next(line for line in ax.lines if line.get_gid() == "x")
    assert_allclose(curve.get_data(), [x.get(against, table.df), coef.loc["x"]])
    sizes = coef.iloc[:, -1].abs() * model.design.X.std(0)
    assert set(texts(ax)) == set(sizes.nlargest(2).index)


def test_units_do_not_decide_which_paths_are_named():
    data = DATA.assign(x=1e4 * DATA.x + 1e9, z=DATA.z / 1e4)
    model = jaxreg.lasso_cv("y ~ g + x + z", data)
    estimator = jaxreg.LassoRegressorCV().fit(data[["z", "x", "u"]], data.y)
    for each in (model, estimator):
        assert texts(each.plot_path(labels=1, ax=Figure().subplots())) == ["x"]


def overlap(figure, labels):
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in labels]
    return any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.mark.parametrize("size", [(9, 7), (5, 4)])
def test_the_names_of_nearby_outliers_stay_apart(size):
    data = DATA.rename(index="patient {}".format)
    data.loc[data.index[:3], ["g", "x", "y"]] = [["a", 1 + k / 1e3, 12 + k / 1e3] for k in range(3)]
    figure = jaxreg.lm("y ~ g * x", data).plot(Figure(size, layout="constrained"))
    for panel in figure.axes:
        names = [text for text in panel.texts if "patient" in text.get_text()]
        assert len(names) == 3 and not overlap(figure, names)


@pytest.mark.parametrize(
    "pattern, count, is_level",
    [
        ("{}", 8, True),
        ("Region no. {}", 8, True),
        ("Wolverhampton{}", 8, False),
        ("{}", 200, False),
    ],
)
def test_tick_labels_stay_apart(ax, pattern, count, is_level):
    name_columns(ax, names := [pattern.format(k) for k in range(count)])
    labels = ax.get_xticklabels()
    assert [x.get_text().replace("\n", " ") for x in labels] == [names[k] for k in ax.get_xticks()]
    assert (labels[0].get_rotation() == 0) == is_level and len(labels) >= min(count, 40)
    # The boxes around slanted labels overlap, though the labels do not.
    assert 0 < labels[0].get_rotation() < 90 or not overlap(ax.figure, labels)
    name_rows(ax, names)
    assert not overlap(ax.figure, ax.get_yticklabels())


@pytest.mark.parametrize("x", ["x", "h"])
def test_a_level_that_starts_with_an_underscore_is_in_the_legend(ax, x):
    jaxreg.lm(f"y ~ g * {x}", DATA.replace({"b": "_other"})).plot_fit(x, by="g", ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_other", "a", "C"]


def test_held_out_scores(ax):
    model = validated()
    bars = np.array(model.plot(ax).collections[0].get_segments())[..., 1]
    assert_allclose([bars.mean(1), np.ptp(bars, 1) / 2], model.table()[["mean", "se"]].T)
    marks = [line.get_xdata()[0] for line in ax.lines if "lambda" in line.get_label()]
    assert_allclose(np.exp(marks), [model.lambda_min, model.lambda_1se])


def test_roc(ax):
    model = jaxreg.glm("h ~ g * x", DATA[:80], family="binomial")
    rows = DATA[80:].assign(x=DATA.x.mask(DATA.gap.isna()))
    model.plot_roc(rows, ax=ax)
    rows = rows.dropna()
    area = roc_auc_score(rows.h == "Yes", model.predict(rows))
    assert np.trapezoid(*ax.lines[-1].get_data()[::-1]) == pytest.approx(area)
    assert ax.get_legend().get_texts()[0].get_text() == f"new rows, AUC {area:.3f}"


def test_roc_with_ties_and_weights():
    rng = np.random.default_rng(0)
    score, y, weights = (rng.integers(top, size=256).astype(float) for top in (5, 2, 3))
    expected = roc_auc_score(y, score, sample_weight=weights)
    assert roc(score, y, weights).area == pytest.approx(expected)


def test_names_stay_text_and_failure_shows():
    name = r"$\nonsense$"
    data = DATA.replace({"b": name, "a": "!"}).rename(index=lambda k: f"{name}{k}")
    with pytest.warns(jaxreg.ConvergenceWarning):
        model = jaxreg.glm("I(x > 0) ~ g * x", data, family="binomial")
    panels = (figure := Figure(dpi=20)).subplots(3)
    model.plot_coefficients(ax=panels[0])
    model.plot_fit("x", by="g", ax=panels[1])
    model.plot_residuals(ax=panels[2])
    figure.savefig(io.BytesIO())  # which raises on unknown mathematics
    assert all(any("separated" in text for text in texts(panel)) for panel in panels)
