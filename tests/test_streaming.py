"""Fits from moments against the same fits in memory. Cases share one width, to compile less."""

import inspect
import itertools
import tracemalloc

import jax
import numpy as np
import pytest
from compilations import compilations, quick_compiles  # noqa: F401

import jaxreg
from jaxreg.streaming import reading

N, P = 700, 5
rng = np.random.default_rng(0)
X = rng.normal(size=(N, P)) @ rng.normal(size=(P, P)) + np.arange(P)
y = X[:, :3] @ [1, -1, 0.2] + rng.normal(size=N)
WEIGHTS = rng.uniform(size=N) * (np.arange(N) % 9 > 0)
FOLDS = rng.integers(3, size=N)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(reading, "_block_rows", lambda p: 128)
    monkeypatch.setattr(reading, "_LONGEST_RUN", 4)


def gather(X=X, y=y, weights=WEIGHTS):
    return jaxreg.moments(X, y, weights=weights, folds=FOLDS)


def assert_close(actual, expected, names, rtol=1e-8, atol=0):
    for name in names.split():
        a, b = getattr(actual, name), getattr(expected, name)
        np.testing.assert_allclose(a, b, rtol, atol, err_msg=name)


def awkward(kind):
    Z, noise = X.copy(), y - X[:, :3] @ [1, -1, 0.2]
    if kind == "huge means":
        Z += 1e8
    if kind == "scales":
        Z *= [1e-170, 1, 1e170, 1e-5, 1e5]
    if kind == "constant and duplicate":
        Z[:, 3], Z[:, 4] = 0.1, Z[:, 0]
    if kind == "zero until late, and in two folds":
        Z[:, 4] = (np.arange(N) > 500) & (FOLDS == 1)
    if kind == "drift":
        Z[:, 4] = 1e6 * np.arange(N)
    return Z, y + noise


KINDS = ["plain", "huge means", "scales", "constant and duplicate", "drift"]
KINDS += ["zero until late, and in two folds"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_ols_and_elastic_net_cv_equal_the_fits_in_memory(kind):
    X, y = awkward(kind)
    sums = gather(X, y)
    names = "params se sigma rank n_obs df_resid residual_norm explained_norm"
    assert_close(sums.ols(), jaxreg.ols(X, y, weights=WEIGHTS), names, rtol=1e-7)
    cv = sums.elastic_net_cv(tol=1e-11)
    expected = jaxreg.elastic_net_cv(X, y, weights=WEIGHTS, folds=FOLDS, tol=1e-11)
    assert_close(cv, expected, "lambdas mean se lambda_min lambda_1se status", rtol=1e-6)
    assert_close(cv.path, expected.path, "coef intercept dev_ratio", rtol=1e-6, atol=1e-200)


@jaxreg.pytree
class GroupLasso(jaxreg.penalties.BasePenalty):
    groups: np.ndarray

    def blocks(self):
        return self.groups

    def value(self, size, lam):
        return lam * size


@pytest.mark.slow
def test_a_penalty_of_the_user_gives_the_fit_to_the_rows():
    options = {"penalty": GroupLasso(np.array([0, 0, 1, 2, 2])), "n_lambdas": 8, "tol": 1e-10}
    cv, expected = (
        gather().fit_path_cv(**options),
        jaxreg.fit_path_cv(X, y, weights=WEIGHTS, folds=FOLDS, **options),
    )
    assert_close(cv, expected, "lambdas mean se", rtol=1e-6)
    assert_close(cv.path, expected.path, "coef intercept", rtol=1e-6, atol=1e-8)


def test_the_methods_have_the_options_and_defaults_of_the_functions():
    def defaults(function, *skipped):
        parameters = inspect.signature(function).parameters.items()
        return {name: x.default for name, x in parameters if name not in (*skipped, "family")}

    for base, suffix in itertools.product(
        ["fit_path", "lasso", "ridge", "elastic_net"], ["", "_cv"]
    ):
        own = defaults(getattr(jaxreg.Moments, base + suffix), "self")
        by_row = "X", "y", "weights", "offset", "folds", "key", "keep"
        assert own == defaults(getattr(jaxreg, base + suffix), *by_row)


def test_inference_needs_no_rows():
    fit, expected = gather().ols(), jaxreg.ols(X, y, weights=WEIGHTS)
    assert_close(fit, expected, "log_likelihood")
    for needs_rows in [lambda: fit.robust(X), lambda: fit.durbin_watson]:
        with pytest.raises(TypeError, match="residual of each row"):
            needs_rows()


def test_selected_columns_need_no_second_pass():
    order = [4, 0, 2, 1, 3]
    sums, expected = gather().select(order), gather(X[:, order])
    assert_close(sums.ols(), expected.ols(), "params se")
    assert_close(sums.elastic_net_cv(tol=1e-11), expected.elastic_net_cv(tol=1e-11), "mean")
    assert gather().select(np.arange(P) > 2).sums.scatter.shape == (3, 3, 3)
    with pytest.raises(IndexError):
        gather().select([P])


def test_ols_keeps_the_digits_that_squaring_would_lose():
    t = np.linspace(0, 1, N) / 30 + 1
    powers = t[:, None] ** np.arange(1, P + 1)  # the cross-products are singular in float64
    powers[:, 4] = X[:, 0]
    response = powers.sum(1) + 1e-9 * y
    fit = gather(powers, response).ols()
    expected = jaxreg.ols(powers, response, weights=WEIGHTS)
    assert_close(fit, expected, "params", rtol=0, atol=1e-6)
    assert_close(fit, expected, "se sigma", rtol=1e-5)


def test_ridge_through_the_origin_with_an_offset():
    options = {"intercept": False, "standardize": False}
    sums = jaxreg.moments(X, y, offset=X[:, 4], folds=None)
    fit, net = jax.device_get(sums.ridge(**options)), y - X[:, 4]
    inverse = np.linalg.inv(X.T @ X + N * fit.lambdas[80] * np.eye(P))
    coef, df = inverse @ X.T @ net, np.trace(inverse @ X.T @ X)
    gcv = np.mean((net - X @ coef) ** 2) / (1 - df / N) ** 2
    np.testing.assert_allclose([*fit.coef[80], fit.effective_df[80], fit.gcv[80]], [*coef, df, gcv])
    assert fit.has_offset and not fit.intercept.any()
    with pytest.raises(ValueError, match="at least two folds"):
        sums.ridge_cv()


def test_fewer_rows_than_columns():
    sums = jaxreg.moments(X[:4], y[:4], offset=0, folds=None)
    lambdas = np.asarray(sums.ridge(intercept=False, standardize=False).lambdas)
    np.testing.assert_allclose(lambdas[-1] / lambdas[0], 1e-2)
    fit = jaxreg.moments(X[:4], y[:4], folds=3).ols()
    assert fit.rank == 4 and np.isnan(fit.se).all() and np.isnan(fit.params)[4:].all()
    np.testing.assert_allclose(fit.predict(X[:4]), y[:4])


def test_several_responses_through_the_origin():
    Y = np.column_stack([y, X[:, 4]])
    fit = jaxreg.moments(X[:, :4], Y, folds=None).ols(intercept=False)
    params, rss = np.linalg.lstsq(X[:, :4], Y)[:2]
    np.testing.assert_allclose(fit.params, params)
    np.testing.assert_allclose(fit.sigma, np.sqrt(rss / (N - 4)))


def test_where_chunks_are_cut_changes_nothing_and_does_not_recompile():
    whole = jaxreg.moments(X, y, folds=3)
    cuts = [0, 1, 1, 130, 131, 500, N]
    with compilations() as compiled:
        chunks = ((X[a:b].tolist() or X[:0], y[a:b]) for a, b in itertools.pairwise(cuts))
        cut = jaxreg.moments_of_chunks(chunks, folds=3)
        jaxreg.moments(2 * X[:300], y[:300], folds=3)
    assert not compiled
    jax.tree.map(np.testing.assert_array_equal, cut, whole)
    assert np.ptp(np.asarray(whole.sums.weight)) <= 1 + 1e-9


def test_moments_add_in_any_order_and_survive_saving(tmp_path):
    def part(rows):
        chunk = {"X": X[rows], "y": y[rows], "weights": WEIGHTS[rows], "folds": FOLDS[rows]}
        return jaxreg.moments_of_chunks([chunk], folds=3)

    jaxreg.save(tmp_path / "part.npz", part(slice(300, None)))
    total = sum([part(slice(1)), jaxreg.load(tmp_path / "part.npz"), part(slice(1, 300))])
    assert_close(total.ols(), gather().ols(), "params se n_obs log_weights")
    assert_close(total.elastic_net_cv(tol=1e-11), gather().elastic_net_cv(tol=1e-11), "mean se")


def test_default_folds_do_not_follow_a_period_in_the_rows():
    labels = reading._dealt(0, 10_000, 10).astype(int)
    table = np.bincount(10 * labels + np.arange(10_000) % 10)
    assert table.min() > 60 and (np.bincount(labels) == 1000).all()


def test_a_memory_map_is_read_in_bounded_memory(tmp_path):
    np.save(tmp_path / "rows.npy", np.tile(np.column_stack([X, y]), (60, 1)))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    jaxreg.moments(X, y, folds=3)
    tracemalloc.start()
    sums = jaxreg.moments(rows[:, :P], rows[:, P], folds=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 8
    np.testing.assert_allclose(sums.ols().params, np.linalg.lstsq(np.c_[np.ones(N), X], y)[0])


def test_float32_far_from_zero_under_vmap_with_a_bad_member():
    batch = np.stack([X + 5000, X]).astype(np.float32)
    batch[1, 3, 2] = np.nan
    response = y.astype(np.float32)
    fits = jax.jit(jax.vmap(lambda X: jaxreg.moments(X, response, folds=None).ols()))(batch)
    expected = np.linalg.lstsq(np.c_[np.ones(N), batch[0] - 5000], response.astype(float))[0]
    assert fits.params.dtype == np.float32
    np.testing.assert_allclose(np.asarray(fits.params)[0, 1:], expected[1:], atol=1e-4)
    assert fits.status.tolist() == [0, jaxreg.Status.BAD_X] and np.isnan(fits.params)[1].all()


def spoilt(values, index, value):
    values = values.astype(float)
    values[index] = value
    return values


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: gather(X=spoilt(X, (600, 2), np.nan)), ValueError, r"X\[600, 2\] is nan"),
        (lambda: gather(y=spoilt(y, 130, np.inf)), ValueError, r"y\[130\] is inf"),
        (lambda: gather(weights=spoilt(WEIGHTS, 699, -1)), ValueError, r"weights\[699\] is -1"),
        (lambda: gather(weights=0 * WEIGHTS).ols(), ValueError, "all weights were 0"),
        (lambda: gather(y=y[1:]), ValueError, "y must have the 700 rows"),
        (lambda: gather(X=y), ValueError, "reshape"),
        (lambda: jaxreg.moments(X, y, folds=spoilt(FOLDS, 200, -1)), ValueError, r"folds\[200\]"),
        (lambda: jaxreg.moments(X, y, folds=np.arange(N) * 9), ValueError, "at most 1,000"),
        (lambda: jaxreg.moments_of_chunks([]), ValueError, "no rows"),
        (lambda: jaxreg.moments_of_chunks([X]), TypeError, r"Chunk 0 must be \(X, y\)"),
        (lambda: jaxreg.moments_of_chunks([(X[:9], y[:9]), (X[:, 1:], y)]), ValueError, "row 9"),
        (lambda: gather() + jaxreg.moments(X, y, offset=1, folds=None), ValueError, "folds"),
        (lambda: gather().lasso(family="poisson"), ValueError, "only gaussian"),
        (lambda: gather().lasso_cv(folds=5), TypeError, "when the moments are gathered"),
        (lambda: gather().lasso_cv(measure="mae"), ValueError, "'mse'"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_chunks_set_the_precision_with_x64_off():
    seconds, settings = X * 900 + np.r_[1.7e9, np.zeros(P - 1)], []

    def chunks(*dtypes):
        for rows, dtype in zip(np.array_split(np.arange(len(y)), 2), dtypes, strict=True):
            settings.append(jax.enable_x64.value)
            yield seconds[rows].astype(dtype), y[rows].astype(dtype)

    with jax.enable_x64(False):
        sums = jaxreg.moments_of_chunks(chunks(float, float))
        coef = sum([sums, jaxreg.moments(seconds, y)]).ols().coef
        with pytest.raises(ValueError, match="needs float64, but the first set float32"):
            jaxreg.moments_of_chunks(chunks(np.float32, float))
    np.testing.assert_allclose(coef, np.linalg.lstsq(X - X.mean(0), y - y.mean())[0] / 900, 1e-6)
    assert not any(settings)
