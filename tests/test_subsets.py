"""`best_subsets` and `stepwise`, against leaps, R's `step` and brute force."""

import itertools

import jax
import numpy as np
import pytest
from compilations import compilations
from numpy.testing import assert_allclose, assert_array_equal
from selection_cases import (
    LABELS,
    REQUIRES,
    N,
    P,
    data,
    from_r,
    hierarchical_models,
    least_squares,
)

import jaxreg
from jaxreg import Status

X, y, weights = (data()[name] for name in ("X", "y", "weights"))
ONES = np.ones(N)
BY_TERM = {"terms": LABELS, "requires": REQUIRES}


def named_moves(result, names):
    return [f"{'+' if move > 0 else '-'} {names[abs(move) - 1]}" for move in result.moves if move]


def awkward(seed):
    """Correlated columns with a duplicate, a sum of two others, a constant and a huge scale."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, P)) + 2 * rng.normal(size=(N, 1))
    a, b, c, d, e, f = rng.permutation(P)[:6]
    X[:, a], X[:, d], X[:, e] = X[:, b], X[:, b] + X[:, c], 3.0
    y = X @ (rng.normal(size=P) * (rng.random(P) < 0.5)) + rng.normal(size=N)
    return X, X * np.where(np.arange(P) == f, 1e9, 1), y


def logistic_deviance(X, y):
    design = np.c_[np.ones(len(y)), X]
    params = np.zeros(design.shape[1])
    for _ in range(9):
        mean = 1 / (1 + np.exp(-design @ params))
        params += np.linalg.solve((design.T * mean * (1 - mean)) @ design, (y - mean) @ design)
    return 2 * np.logaddexp(0, (1 - 2 * y) * (design @ params)).sum()


@pytest.mark.parametrize("method", ["exhaustive", "forward", "backward"])
@pytest.mark.slow
def test_every_size_is_that_of_leaps(method):
    if method == "exhaustive":
        result = jaxreg.best_subsets(X, y, weights=weights)
    else:
        result = jaxreg.stepwise(X, y, direction=method, weights=weights)
    expected = from_r()[method]
    assert_array_equal(result.support, expected["support"])
    assert_allclose(result.rss, expected["rss"], rtol=1e-10)
    assert_allclose(result.criteria.cp, expected["cp"], rtol=1e-9)
    assert_allclose(result.criteria.adj_r2, expected["adj_r2"], rtol=1e-10)
    assert result.best("cp").df == expected["cp"].argmin() + 1
    assert result.best("adj_r2").df == expected["adj_r2"].argmax() + 1
    model = result.at(4)
    params = least_squares(X, y, weights, np.asarray(model.support))[0]
    assert_allclose(model.predict(X), params[0] + X[:, model.support] @ params[1:])


@pytest.mark.parametrize("seed", range(3))
def test_best_subsets_of_aliased_columns_are_those_of_brute_force(seed):
    tame, X, y = awkward(seed)
    result = jaxreg.best_subsets(X, y, weights=weights)
    for size in (1, 2, 3, 9, 10, 12):
        sets = map(list, itertools.combinations(range(P), size))
        best = min(least_squares(tame, y, weights, columns)[1] for columns in sets)
        assert_allclose(result.rss[size - 1], best, rtol=1e-9)
        assert result.support[size - 1].sum() == size
    assert result.df[-1] == P - 3 and not result.status.any()


@pytest.mark.parametrize("seed", range(3))
def test_backward_drops_aliased_columns_first(seed):
    tame, X, y = awkward(seed)
    result = jaxreg.stepwise(X, y, "backward", weights=weights)
    for larger, rss in zip(np.asarray(result.support[1:]), result.rss, strict=False):
        drops = [larger & (np.arange(P) != j) for j in np.flatnonzero(larger)]
        assert_allclose(rss, min(least_squares(tame, y, weights, d)[1] for d in drops), rtol=1e-9)
    assert_array_equal(result.df, np.minimum(np.arange(1, P + 1), P - 3))


def test_exact_and_empty_signals_select_the_least_model_without_recompiling():
    jaxreg.best_subsets(X, y, weights=weights), jaxreg.stepwise(X, y, weights=weights)
    for search in (jaxreg.best_subsets, jaxreg.stepwise):
        with compilations() as compiled:
            exact = search(X, 2 * X[:, 5] + 1, weights=ONES)
            flat = search(X, 0 * y + 4, weights=ONES)
        assert not compiled
        assert_array_equal(np.flatnonzero(exact.best().support), [5])
        assert exact.rss.max() < 1e-20
        assert flat.size == 0
        assert_allclose(flat.predict(X), 4)


def test_rows_of_weight_zero_are_absent():
    kept = np.arange(N) % 3 > 0
    result = jaxreg.best_subsets(X, np.where(kept, y, 1e6), weights=1.0 * kept)
    _, rss, _ = least_squares(X[kept], y[kept], ONES[kept], np.asarray(result.support[2]))
    n = kept.sum()
    assert_allclose(result.criteria.bic[2], n * np.log(2 * np.pi * np.e * rss / n) + 5 * np.log(n))


@pytest.mark.slow
def test_logistic_terms_move_as_in_r():
    X, y, expected = data()["factorial"], data()["crossed_yes"], from_r()["step_logistic"]
    result = jaxreg.stepwise(X, y, "both", family="binomial", start="full", **BY_TERM)
    assert named_moves(result, list(dict.fromkeys(LABELS))) == expected["moves"].tolist()
    best = result.best()
    assert_allclose([best.criteria.aic, best.deviance], [expected["aic"], expected["deviance"]])
    allowed = {(size, tuple(columns)) for size, columns in hierarchical_models()}
    assert set(enumerate(map(tuple, result.support.tolist()), 1)) <= allowed


def test_both_ways_gives_up_a_proxy_as_r_does():
    result, expected = jaxreg.stepwise(X, y, "both", weights=weights), from_r()["step_proxy"]
    assert named_moves(result, [f"X{j + 1}" for j in range(P)]) == expected["moves"].tolist()
    assert_allclose(result.best().criteria.aic, expected["aic"])
    assert_array_equal(result.support.sum(1), np.arange(1, P + 1))


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.slow
@pytest.mark.sampled()
def test_best_terms_are_those_of_brute_force(family):
    X, y = data()["factorial"], data()["crossed" if family == "gaussian" else "crossed_yes"]
    result = jaxreg.best_subsets(X, y, family=family, force="e", criterion="bic", **BY_TERM)
    best = np.full(10, np.inf)
    for size, columns in hierarchical_models():
        if columns[LABELS.index("e")]:
            if family == "gaussian":
                rss = least_squares(X, y, ONES, columns)[1]
                misfit = N * np.log(2 * np.pi * np.e * rss / N) + np.log(N)
            else:
                misfit = logistic_deviance(X[:, columns], y)
            best[size - 1] = min(best[size - 1], misfit + np.log(N) * (columns.sum() + 1))
    assert_allclose(result.models.criteria.bic, best, rtol=1e-10)
    assert result.size == best.argmin()


def test_cross_validation_searches_again_in_each_fold():
    folds = data()["folds"]
    result = jaxreg.stepwise(X, y, weights=weights, criterion="cv", folds=folds)
    errors, supports = np.zeros((N, P)), set()
    for fold in range(5):
        own = jaxreg.stepwise(X, y, weights=weights * (folds != fold))
        predictions = X @ np.asarray(own.coef).T + np.asarray(own.intercept)
        errors[folds == fold] = ((y[:, None] - predictions) ** 2)[folds == fold]
        supports.add(np.asarray(own.support).tobytes())
    assert len(supports) > 1
    mean = weights @ errors / weights.sum()
    assert_allclose(result.mean, mean)
    assert result.size == mean.argmin() + 1
    assert result.size_1se == 1 + np.argmax(mean <= mean.min() + result.se[mean.argmin()])
    assert result.best(rule="1se").df == result.size_1se


def test_forward_on_wide_data_in_a_float32_batch():
    rng = np.random.default_rng(0)
    Xs = rng.normal(size=(3, 40, 300)).astype(np.float32)
    ys = 3 * Xs[..., 7] - 2 * Xs[..., 250] + 0.3 * rng.normal(size=(3, 40)).astype(np.float32)
    Xs[1, 3, 3] = np.nan
    batch = jax.vmap(lambda X, y: jaxreg.stepwise(X, y, max_size=6))(Xs, ys)
    assert batch.rss.dtype == np.float32 and batch.criterion == "ebic"
    assert_array_equal(batch.status[:, 0], [0, Status.BAD_X, 0])
    assert np.isnan(batch.rss[1]).all() and not batch.support[1].any()
    assert_array_equal(np.flatnonzero(batch.best().support[0]), [7, 250])
    X, y, chosen = Xs[2].astype(float), ys[2].astype(float), []
    for rss in batch.rss[2]:
        fits = [least_squares(X, y, ONES[:40], [*chosen, j])[1] for j in range(300)]
        chosen.append(np.argmin(fits))
        assert_allclose(rss, min(fits), rtol=1e-4)


def single(*arrays):
    return [x.astype(np.float32) for x in arrays]


@pytest.mark.parametrize("y_unit, x_unit", [(1e-25, 1), (1e-12, 1e-20), (1e18, 1e20), (1e25, 1)])
def test_float32_selects_the_same_in_any_units(y_unit, x_unit):
    expected = jaxreg.best_subsets(X, y, weights=weights)
    result = jaxreg.best_subsets(*single(X * x_unit, y * y_unit), weights=weights)
    assert_array_equal(result.support, expected.support)
    assert result.size == expected.size > 0 and result.best("cp").df == expected.best("cp").df
    assert_allclose(result.criteria.bic - 2 * N * np.log(y_unit), expected.criteria.bic, atol=0.02)


def hard_for_float32(case):
    rng = np.random.default_rng(1)
    x, noise = rng.uniform(1, 3, N), rng.normal(size=N)
    if case == "powers":
        return single(x[:, None] ** np.arange(1, P + 1), np.sin(2 * x) + 1e-3 * noise)
    if case == "close fit":
        return single(X, X[:, 0] / X[:, 0].std() + 1e-4 * y)
    return single(np.c_[X[:, :-1], X[:, -2] + 3e-4 * X[:, -2].std() * noise], y + 9 * noise)


@pytest.mark.parametrize("case", ["powers", "close fit", "hidden pair"])
def test_float32_finds_the_best_subsets_or_under_a_trace_says_not(case, traced_search):
    X, y = hard_for_float32(case)
    result = jaxreg.best_subsets(X, y, weights=weights)
    assert result.rss.dtype == np.float32 and not result.status.any()
    Z, y64 = (X - X.mean(0, float)) / X.std(0, float), y.astype(float)
    for size in (2, 3):
        sets = map(list, itertools.combinations(range(P), size))
        best = min(least_squares(Z, y64, weights, columns)[1] for columns in sets)
        assert_allclose(result.rss[size - 1], best, rtol=1e-4)
    assert (traced_search(X, y).status[1:] == Status.NOT_CONVERGED).all()


def test_ordinary_float32_data_raise_no_doubt(traced_search):
    assert not traced_search(*single(X, y)).status.any()
    assert not traced_search(*single(*awkward(0)[1:])).status.any()


@pytest.fixture(scope="module")
def traced_search():
    return jax.jit(lambda X, y: jaxreg.best_subsets(X, y, weights=weights))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.sampled("gaussian")
def test_backward_in_float32_keeps_a_nearly_collinear_pair(family):
    X, y = hard_for_float32("hidden pair")
    y = y if family == "gaussian" else np.float32(y + 30 * np.sin(np.arange(N)) > 3)
    result = jaxreg.stepwise(X, y, "backward", family=family)
    expected = jaxreg.stepwise(X.astype(float), y, "backward", family=family)
    assert result.df[-1] == P and not result.status.any()
    assert_allclose(result.rss, expected.rss, rtol=1e-5)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: jaxreg.best_subsets(np.ones((500, 80)), np.ones(500)), "50 terms.*stepwise"),
        (lambda: jaxreg.best_subsets(np.ones((20, 40)), np.ones(20)), "max_size=6"),
        (lambda: jaxreg.best_subsets(np.ones((99, 17)), ONES[:99], family="poisson"), "16 terms"),
        (lambda: jaxreg.stepwise(X[:10], y[:10], "backward"), "direction='forward'"),
        (lambda: jaxreg.stepwise(X[:10], y[:10], criterion="cp"), "dispersion="),
        (lambda: jaxreg.stepwise(X, y, "up"), "direction must be one of"),
        (lambda: jaxreg.stepwise(X, y, folds=5), "criterion='cv'"),
        (lambda: jaxreg.stepwise(X, y, force=[12]), "from 0 to 11, not 12"),
        (lambda: jaxreg.stepwise(X, y, force=range(P)), "nothing to choose"),
        (lambda: jaxreg.stepwise(X, y, terms=[1, 2]), "each of the 12 columns"),
        (lambda: jaxreg.stepwise(X, y, requires={0: [1], 1: [0]}), "need itself"),
        (lambda: jaxreg.stepwise(X, y, weights=-weights), r"weights\[0\] is -"),
    ],
)
def test_refusals_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
