"""Formulas give R's columns, under R's names. Nothing here compiles."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formula_cases import MATRICES, from_r, new, training
from numpy.testing import assert_allclose, assert_array_equal

from jaxreg import model_matrix
from jaxreg.formula import terms

DATA = training()
MANY = [f"x{k}" for k in range(21)]


def as_polars(frame):
    return pl.DataFrame({name: frame[name].tolist() for name in frame}).fill_nan(None)


@pytest.mark.parametrize("kind", [pd.DataFrame, as_polars])
@pytest.mark.parametrize("formula", MATRICES)
def test_columns_are_rs(formula, kind):
    design, r = model_matrix(formula, kind(DATA)), from_r()["matrices"][formula]
    assert list(design.names) == [name.replace(", Inf]", ",Inf]") for name in r["names"]]
    assert [term.label for term in design.terms] == r["terms"]
    assert (design.term_of_column + 1).tolist() == r["assign"]
    assert (design.intercept, len(design.X)) == (r["intercept"], r["n"])
    assert_allclose(design.X[:6], r["first"], atol=1e-10)
    assert_allclose(np.arange(1, r["n"] + 1) @ design.X, r["sums"], atol=1e-7)

    # New rows, in another order of columns, together and one at a time.
    encoder, rows = pickle.loads(pickle.dumps(design.encoder)), new().iloc[:, ::-1]
    expected = np.array(r["new"], float)
    complete = ~np.isnan(expected).any(1)
    assert_array_equal(encoder(kind(rows)).complete, complete)
    assert_allclose(encoder(kind(rows)).X, expected[complete], atol=1e-9)
    assert_allclose(encoder(kind(rows[5:])).X, expected[5:], atol=1e-9)


@pytest.mark.parametrize(
    "formula, message",
    [
        ("y ~ x^2", r"write I\(x\^2\)"),
        ("y ~ 2 * x", "2 is not a term"),
        ("y ~ 'x'", "is not a term"),
        ("y ~ x + (1 | g)", "no random effects"),
        ("y ~ x + z > 0", "ambiguous"),
        ("y ~ I(0 < x < 1)", "cannot be chained"),
        ("y ~ d$x", "column alone"),
        ("y ~ x[1]", "cannot index"),
        ("y ~ net pay", "backticks"),
        ("y ~ x +", "ends too soon"),
        ("y + x", "has no ~"),
        ("~ x", "no response"),
        ("y ~ 0", "nothing to estimate"),
        ("y ~ x + y", "also a term"),
        ("y ~ Flag", "no column 'Flag'. Is it 'flag'"),
        ("y ~ x + z - zz", "no column 'zz'"),
        ("y ~ log(cout)", "no column 'cout'. Is it 'count'"),
        ("y ~ s(x)", r"calls s\(\)"),
        ("y ~ log(x)", r"log\(x\) is undefined in row 5 of data"),
        ("y ~ I(sqrt(x) * (g == 'a') > 1)", "is undefined in row 5"),
        ("y ~ cut(k, c(4, 6, 8))", "is undefined in row"),
        ("y ~ factor(k + 2^60)", "cannot serve as labels"),
        ("y ~ log(g)", "must hold numbers"),
        ("y ~ exp(x, z)", "takes 1 argument"),
        ("y ~ mean(x)", "one value for each row"),
        ("y ~ poly(k, 3)", "less than the 3 distinct"),
        ("y ~ poly(x, z)", "one whole number"),
        ("y ~ ns(k, 6)", "lower df"),
        ("y ~ x:offset(z)", "term of its own"),
        ("y ~ x + strata(g)", 'for family="cox"'),
        ("y ~ relevel(g, 'd')", "the levels are 'a', 'b', 'C'"),
        ("y ~ relevel(factor(k / 2 - 2), 1)", "Put the level in quotes"),
        ("y ~ factor(g, levels = c('a', 'b'))", "'C', outside the levels"),
        ("y ~ C(g, contr.treatment(3))", "baseline in quotes"),
        ("y ~ as.numeric(factor(k))", "positions of the levels"),
        ("g ~ x", 'family="binomial"'),
        ("cbind(y, z) ~ x", "one response"),
    ],
)
def test_what_could_be_misread_is_refused(formula, message):
    with pytest.raises(ValueError, match=message):
        model_matrix(formula, DATA)


@pytest.mark.parametrize(
    "term",
    ["relevel(g, 'b')", "C(g, Treatment('b'))", "C(g, contr.treatment(base='b'))", "C(g, base=2)"],
)
def test_ways_to_choose_a_baseline(term):
    assert_array_equal(model_matrix(f"y ~ {term}", DATA).X, DATA[["g", "g"]] == ["a", "C"])


def test_declared_levels_keep_their_order_and_unused_ones_go():
    levels = ["unused", "b", "C", "a"]
    for data in (
        DATA.assign(g=pd.Categorical(DATA.g, levels)),
        as_polars(DATA).with_columns(pl.col("g").cast(pl.Enum(levels))),
    ):
        assert model_matrix("y ~ g", data).names == ("gC", "ga")
    assert model_matrix("y ~ g", DATA, subset="g != 'a'").names == ("gC",)
    with pytest.raises(ValueError, match="g has only the level 'a'"):
        model_matrix("y ~ g", DATA, subset=DATA.g == "a")


def test_every_kind_of_column_can_have_missing_values():
    n = 9
    columns = {
        "i": pd.array([1, None, *range(7)], "Int64"),
        "f": pd.array([0.5, 1, None, *range(6)], "Float32"),
        "b": pd.array([True, False, True, None, *[True, False] * 2, True], "boolean"),
        "s": pd.array([*"abab", None, *"abba"], "string"),
        "c": pd.Categorical([1, 2, 1, 2, 1, None, 2, 1, 2]),
        "o": np.array([1, 2.5, 3, 4, 5, 6, None, 8, 9], object),
    }
    frame = pd.DataFrame({"y": np.arange(n), **columns})
    listed = frame.astype(object).where(frame.notna(), None).to_dict("list")
    polars = pl.DataFrame(listed, strict=False).with_columns(
        pl.col("c").cast(str).cast(pl.Categorical)
    )
    for data in (frame, polars, listed | {"c": columns["c"]}):
        design = model_matrix("y ~ .", data)
        assert design.names == ("i", "f", "bTRUE", "sb", "c2", "o")
        assert (design.rows.tolist(), design.n_dropped) == ([0, 7, 8], 6)
        assert_array_equal(design.X, [[1, 0.5, 1, 0, 0, 1], [5, 4, 0, 1, 0, 8], [6, 5, 1, 0, 1, 9]])


def test_weights_and_offsets_follow_the_rows():
    data = DATA.set_axis([f"r{k}" for k in range(len(DATA))])
    data.loc["r0", "w"] = data.loc["r1", "u"] = np.nan
    kept = data.dropna()
    shuffled = data.sample(frac=1, random_state=0)
    for weights, offset in [("w", "u"), (data.w.to_numpy(), list(data.u)), (shuffled.w, "2 * u/2")]:
        design = model_matrix("y ~ gap + offset(x)", data, weights=weights, offset=offset)
        assert design.index.equals(kept.index) and design.n_dropped == len(data) - len(kept)
        assert_array_equal(design.weights, kept.w)
        assert_allclose(design.offset, kept.x + kept.u)
    dotted = model_matrix("y ~ . - gap", DATA[["y", "x", "gap", "w"]], weights="w")
    assert (dotted.names, dotted.n_dropped) == (("x",), 0)
    with pytest.raises(ValueError, match="index of weights does not match"):
        model_matrix("y ~ x", data, weights=DATA.w)
    with pytest.raises(ValueError, match="weights has 3 values, but data has 120 rows"):
        model_matrix("y ~ x", data, weights=[1, 2, 3])
    with pytest.raises(ValueError, match="gap is missing in 120 of 120"):
        model_matrix("y ~ x + gap", data.assign(gap=None))


@pytest.mark.parametrize(
    "spell", ["{:.2f}".format, "{:,.0f}".format, "${:.2f}".format, "{:.1f} %".format]
)
@pytest.mark.parametrize("kind", [pd.DataFrame, as_polars])
def test_numbers_stored_as_text_are_named(spell, kind):
    text = ["?", *map(spell, 1000 * DATA.u[1:])]
    with pytest.raises(ValueError, match=r"power is text.* beside '\?'.*factor\(power\)"):
        model_matrix("y ~ .", kind(DATA.assign(power=text)))


def test_text_can_be_read_either_way_on_request():
    data = DATA.assign(power=["?", *map(str, DATA.k[1:])], name=[f"car {k}" for k in DATA.index])
    design = model_matrix("y ~ as.numeric(power)", data)
    assert design.n_dropped == 1 and (design.X[:, 0] == DATA.k[1:]).all()
    assert len(model_matrix("y ~ factor(power)", data).names) == 3
    with pytest.raises(ValueError, match="not plain numbers: '1,5'"):
        model_matrix("y ~ as.numeric(power)", data.replace({"?": "1,5"}))
    with pytest.raises(ValueError, match="name is text that differs in every row"):
        model_matrix("y ~ . - power", data)
    with pytest.raises(TypeError, match="'day' holds dates"):
        model_matrix("y ~ day", DATA.assign(day=pd.Timestamp("2020-01-01")))


def test_new_rows_are_checked():
    encode = model_matrix("y ~ x + g + factor(k) + offset(log(u))", DATA).encoder
    row = {"x": 1, "g": "b", "k": 8.0, "u": 1}
    assert_array_equal(encode(row).X, [[1, 1, 0, 0, 1]])
    assert encode(row | {"g": None}).complete.tolist() == [False]
    assert encode(DATA[:0]).X.shape == (0, 5)
    for change, message in [
        ({"g": "d"}, "g has the level 'd', which the fit did not see"),
        ({"k": 5}, r"factor\(k\) has the level '5'"),
        ({"x": "1"}, "x must hold numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            encode(row | change)
    with pytest.raises(ValueError, match="no column 'u'"):
        encode(DATA.drop(columns="u"))
    with pytest.raises(ValueError, match="several columns named 'x'"):
        encode(pd.concat([DATA, DATA.x], axis=1))
    with pytest.raises(ValueError, match="needs one: offset=0"):
        model_matrix("y ~ x", DATA, offset=DATA.u).encoder(DATA)


def test_a_formula_sees_its_callers_functions_and_constants():
    def hinge(values, knot):
        return np.maximum(values - knot, 0)

    degree, knots = 2, [0.0]
    formula = "y ~ hinge(x, 1) + np.tanh(z) + poly(u, degree, raw=True) + ns(z, knots=knots)"
    design = model_matrix(formula, DATA)
    degree, knots[0] = 3, 0.5  # later changes do not reach the model
    assert_array_equal(design.encoder(DATA).X, design.X)
    assert_allclose(design.X[:, :4].T, [hinge(DATA.x, 1), np.tanh(DATA.z), DATA.u, DATA.u**2])
    assert degree == 3

    outside = DATA.x.to_numpy()
    with pytest.raises(ValueError, match="Make it a column"):
        model_matrix("y ~ I(outside * 2)", DATA)
    assert outside.size


@pytest.mark.parametrize("term", ["I(x - mean(x))", "I(x - np.mean(x))", "center(x)"])
def test_summaries_of_a_column_are_those_of_the_training_rows(term):
    encode = model_matrix(f"y ~ {term}", DATA).encoder
    assert_allclose(encode({"x": 1.0}).X, [[1 - DATA.x.mean()]])


def test_a_column_keeps_its_name_when_a_dummy_would_take_it():
    design = model_matrix("y ~ (g + gb) * z", DATA.assign(gb=DATA.x))
    assert design.names == ("gb.1", "gC", "gb", "z", "gb:z.1", "gC:z", "gb:z")
    assert_array_equal(design.X[:, design.names.index("gb")], DATA.x)


@pytest.mark.parametrize(
    "pattern",
    [
        *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y"),
        *("%Y-%m", "%b %Y", "%Y-%m-%dT%H:%M:%S+01:00", "%a, %d %b %Y %I:%M %p", "%H:%M"),
    ],
)
def test_dates_stored_as_text_are_named(pattern):
    days = pd.date_range("2024-01-01", periods=20, freq="401h").repeat(6).strftime(pattern)
    with pytest.raises(ValueError, match=r"day is text, but holds dates.*factor\(day\)"):
        model_matrix("y ~ day", DATA.assign(day=days))
    assert len(model_matrix("y ~ factor(day)", DATA.assign(day=days)).names) == days.nunique() - 1


@pytest.mark.parametrize(
    "labels",
    [
        ["Jan", "Feb", "March"],
        ["18-24", "25-34", "35-44"],
        ["5 mg", "10 mg", "20 mg"],
        ["2023 Q4", "2024 Q1", "2024 Q2"],
        ["2024-01-01", "2024-07-01"],
    ],
)
def test_labels_that_only_resemble_dates_or_numbers_are_levels(labels):
    data = DATA.assign(g=np.resize(labels, len(DATA)))
    assert len(model_matrix("y ~ g", data).names) == len(labels) - 1


@pytest.mark.parametrize("kind", [pd.DataFrame, as_polars, lambda x: x.astype({"g": "category"})])
def test_labels_that_differ_only_by_spaces_are_one_level(kind):
    clean = DATA.replace({"b": "b c", "C": "d"})
    spoilt = clean.copy()
    spoilt.loc[(clean.g == "b c").to_numpy().nonzero()[0][:3], "g"] = [
        "b c ",
        "b\u00a0 c",
        "b c\u200b",
    ]
    spoilt.loc[5, "h"] = f" {clean.h[5]}"
    formula = "h ~ g + I(g == 'b c') + I(g %in% c('b c')):x"
    got, want = (model_matrix(formula, kind(x), family="binomial") for x in (spoilt, clean))
    assert (got.names, got.response.classes) == (want.names, ("no", "Yes"))
    assert_array_equal(np.c_[got.X, got.y], np.c_[want.X, want.y])
    assert_array_equal(want.encoder(kind(spoilt)).X, want.X)


def test_labels_that_all_have_a_space_keep_it():
    design = model_matrix("y ~ relevel(g, 'b')", DATA.assign(g=" " + DATA.g))
    assert design.names == ('relevel(g, "b") a', 'relevel(g, "b") C')
    assert_array_equal(design.encoder(DATA).X, design.X)


@pytest.mark.parametrize(
    "labels, message, remedy, count",
    [
        (["a", "b", "B", "c"], "'b' and 'B', which differ only by case", "tolower(g)", 2),
        (["a", "b", " ", "c"], "blank in 30 of its rows", 'ifelse(g == "", NA, g)', 2),
        ([f"{k} kg" for k in range(12)], "numbers with a unit", "factor(g)", 11),
    ],
)
def test_doubtful_labels_are_named_with_a_remedy(labels, message, remedy, count):
    data = DATA.assign(g=np.resize(labels, len(DATA)))
    with pytest.raises(ValueError, match=f"{message}.*{re.escape(remedy)}"):
        model_matrix("y ~ g", data)
    assert len(model_matrix(f"y ~ {remedy}", data).names) == count


def test_classes_that_differ_only_by_case_are_named():
    with pytest.raises(ValueError, match="differ only by case"):
        model_matrix("g ~ x", DATA.replace({"C": "B"}), family="multinomial")


@pytest.mark.parametrize(
    "kind",
    [
        lambda table: table,
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: dict(zip(table.column_names, table.columns, strict=True)),
    ],
)
def test_an_arrow_dictionary_is_a_factor(kind):
    def encoded(rows):  # each part lists its values in another order
        k, g = (pa.array(rows[name]).dictionary_encode() for name in "kg")
        return pa.table({"y": rows.y, "k": k, "g": g})

    data = DATA.assign(k=DATA.k.astype("Int64").mask(DATA.gap.isna()))
    table = pa.concat_tables([encoded(data[:2]), encoded(data[2:])])
    design = model_matrix("y ~ k + g", kind(table))
    assert design.names == ("k6", "k8", "gb", "gC")
    assert_array_equal(design.X, model_matrix("y ~ factor(k) + g", data).X)
    ordered = pa.table(DATA.assign(k=pd.Categorical(DATA.k, [8, 4, 6], ordered=True)))
    assert model_matrix("y ~ k", kind(ordered)).names == ("k4", "k6")


def test_accents_match_however_they_are_stored():
    data = DATA.rename(columns={"x": "cafe\u0301"}).replace({"a": "e\u0301"})
    design = model_matrix("y ~ caf\u00e9 + g", data)
    assert design.encoder({"caf\u00e9": 2, "g": "\u00e9"}).X.tolist() == [[2, 0, 1]]


def test_long_formulas_and_size_limits():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(5, 3000))).add_prefix("v")
    assert_array_equal(
        model_matrix("v0 ~ " + " + ".join(wide.columns[1:]), wide).X, wide.values[:, 1:]
    )
    total = model_matrix(f"v0 ~ I({' - '.join(wide.columns[1:])})", wide)
    assert_allclose(total.encoder(wide).X[:, 0], wide.v1 - wide.values[:, 2:].sum(1))
    with pytest.raises(ValueError, match="nests too many"):
        model_matrix(f"v0 ~ {'abs(' * 2000}v1{')' * 2000}", wide)

    many = {"y": np.zeros(70_000), "id": np.arange(70_000)}
    with pytest.raises(ValueError, match="makes 69,999 columns"):
        model_matrix("y ~ factor(id)", many)


@pytest.mark.parametrize("right", [".^2", " * ".join(MANY), f"({' + '.join(MANY)})^21"])
def test_too_many_terms_are_refused_before_any_is_made(right, monkeypatch):
    monkeypatch.delattr(terms._Expander, "combine")
    with pytest.raises(ValueError, match="limit of 1,000,000 terms"):
        model_matrix(f"y ~ {right}", {"y": 0} | {f"x{k}": 0 for k in range(1500)})


def test_a_variable_that_repeats_does_not_count_towards_the_limit():
    assert model_matrix("y ~ " + " * ".join(["x", "z"] * 20), DATA).names == ("x", "z", "x:z")


def test_selected_terms_keep_their_rows_and_coding():
    design = model_matrix("y ~ gap + g * poly(x, 2) + offset(z)", DATA)
    part = design.select(["poly(x, 2)", "g"])
    assert part.formula == "y ~ g + poly(x, 2) + offset(z)"
    assert_array_equal(part.X, design.X[:, 1:5])
    assert_allclose(part.encoder(DATA[["g", "x", "z"]]).X[design.rows], part.X)


@pytest.mark.parametrize("with_gaps", [False, True])
@pytest.mark.parametrize("layout", ["by row", "by column", "apart"])
def test_tall_data_in_any_layout(layout, with_gaps):
    values = np.random.default_rng(0).normal(size=(41_000, 60))
    values[:: 7 if with_gaps else len(values), 40] = np.nan if with_gaps else 0
    stored = {
        "by row": values,
        "by column": np.asfortranarray(values),
        "apart": dict(enumerate(column.copy() for column in values.T)),
    }
    data = pd.DataFrame(stored[layout], copy=False).add_prefix("v").assign(b=values[:, 5] > 0)
    kept = values[~np.isnan(values).any(1)]
    expected = np.column_stack([kept[:, 1:], kept[:, 5] > 0, kept[:, 1] * (kept[:, 5] > 0)])
    assert np.array_equal(model_matrix("v0 ~ . + v1:b", data).X, expected)
