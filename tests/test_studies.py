import itertools
import runpy
import sys
import types
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compilations import compilations, quick_compiles  # noqa: F401

import jaxreg
from jaxreg.studies import api, engine

KEY = jax.random.key(0)
rng = np.random.default_rng(0)
Xs, ys = rng.normal(size=(23, 30, 4)), rng.normal(size=(23, 30))


def draw(key, scale=1.0):
    return scale * jax.random.normal(key, (3,))


def product(X, y):
    return jnp.sin(y @ X)


@pytest.fixture
def chunks(monkeypatch):
    """The spans of members that are computed. An exception put first in the list interrupts."""
    spans, run = [], engine.Engine.run

    def noting(self, start, stop):
        if spans and isinstance(spans[0], BaseException) and len(spans) > 2:
            raise spans[0]
        spans.append((start, stop))
        return run(self, start, stop)

    monkeypatch.setattr(engine.Engine, "run", noting)
    return spans


@pytest.mark.cpu_only
def test_a_batch_of_fits_equals_a_loop_and_a_failure_spoils_no_other():
    spoilt = Xs.copy()
    spoilt[5, 0, 0] = np.nan
    with pytest.warns(jaxreg.ConvergenceWarning, match=r"1 BAD_X \(the first is member 5\)"):
        fits = jaxreg.map_batch(jaxreg.ols, spoilt, ys)
    with compilations() as compiled:
        clean = jaxreg.map_batch(jaxreg.ols, Xs[:20], ys[:20])
    assert not compiled
    assert isinstance(fits, jaxreg.LinearFit) and np.isnan(fits.params[5]).all()
    np.testing.assert_array_equal(np.delete(fits.params, 5, 0)[:19], np.delete(clean.params, 5, 0))
    for X, y, params in zip(Xs, ys, np.asarray(clean.params), strict=False):
        np.testing.assert_allclose(params, np.linalg.lstsq(np.c_[np.ones(30), X], y)[0])


@pytest.mark.parametrize("options", [{"chunk_size": 1}, {"chunk_size": 7}, {"memory": 20_000}])
def test_chunking_changes_no_bit(options, chunks):
    chunked = jaxreg.map_batch(product, Xs, ys, **options)
    assert max(stop - start for start, stop in chunks) <= options.get("chunk_size", 20_000 // 1200)
    assert sorted(k for span in chunks for k in range(*span)) == list(range(23))
    np.testing.assert_array_equal(chunked, jaxreg.map_batch(product, Xs, ys))


@pytest.mark.cpu_only
def test_slow_members_go_in_small_chunks(monkeypatch, chunks):
    clock = itertools.count()  # every chunk seems to take a second or more
    monkeypatch.setattr(engine, "time", types.SimpleNamespace(perf_counter=clock.__next__))
    jaxreg.map_batch(product, Xs, ys)
    assert sorted(chunks) == [(k, k + 1) for k in range(23)]


def test_accelerator_chunks_shrink_until_hidden_work_fits(monkeypatch, chunks):
    monkeypatch.setattr(engine.control, "on_cpu", lambda: False)
    hidden = jax.jit(lambda y: jnp.sort(jnp.outer(y, y).ravel())[-1])  # 7,200 bytes
    result = jaxreg.map_batch(hidden, jnp.asarray(ys), memory=100_000)
    assert 1 < max(stop - start for start, stop in chunks) <= 100_000 // 7200
    np.testing.assert_allclose(result, (ys**2).max(1))


def test_shared_arguments_other_axes_and_memory_maps(tmp_path):
    X, Y = rng.normal(size=(200, 100)), rng.normal(size=(200, 9))
    np.save(tmp_path / "Y.npy", Y)

    def function(X, y, power, name):
        return {name: (y @ X)[:power] ** power}

    mapped = np.load(tmp_path / "Y.npy", mmap_mode="r")
    result = jaxreg.map_batch(function, X, mapped, 2, "s", in_axes=(None, 1, None, None))
    np.testing.assert_allclose(result["s"], (Y.T @ X)[:, :2] ** 2)


@pytest.mark.cpu_only
def test_a_replicate_depends_on_its_key_alone():
    study = jaxreg.simulate(draw, KEY, 40, 2.0)
    with compilations() as compiled:
        shorter, other = jaxreg.simulate(draw, KEY, 9, 4.0), jaxreg.simulate(draw, KEY, 40, 2.0)
    assert not compiled
    np.testing.assert_array_equal(shorter, 2 * np.asarray(study)[:9])
    np.testing.assert_array_equal(other, study)
    np.testing.assert_allclose(np.asarray(study)[17], draw(jax.random.fold_in(KEY, 17), 2.0))
    keys = jaxreg.simulate(lambda key: key, KEY, 40)
    np.testing.assert_allclose(jaxreg.map_batch(draw, keys), np.asarray(study) / 2)


def test_changed_globals_are_seen_and_changed_arrays_do_not_recompile():
    def shifted(y):
        return y[0] + shift + offsets.sum() + (offsets * y[:2]).sum()

    shift, offsets = 1.0, np.zeros(2)
    np.testing.assert_allclose(jaxreg.map_batch(shifted, ys), ys[:, 0] + 1)
    shift, offsets = 0.0, np.array([1.0, 0])
    with compilations() as compiled:
        jaxreg.map_batch(shifted, ys)
    assert compiled
    offsets = np.array([0, 1.0])
    with compilations() as compiled:
        result = jaxreg.map_batch(shifted, ys)
    assert not compiled
    np.testing.assert_allclose(result, ys[:, 0] + ys[:, 1] + 1)


def test_under_jit_and_grad():
    def total(scale):
        return jaxreg.map_batch(lambda y: (scale * y**2).sum(), ys, chunk_size=5).sum()

    np.testing.assert_allclose(jax.jit(jax.grad(total))(3.0), (ys**2).sum())


@pytest.mark.parametrize("axis", [0, 1])
def test_under_jit_neither_the_batch_nor_an_inner_call_breaks_the_budget(axis):
    hidden = jax.jit(lambda y: jnp.sort(jnp.outer(y, y).ravel())[-1])  # 7,200 bytes
    study = jax.jit(lambda ys: jaxreg.map_batch(hidden, ys, in_axes=axis, memory=1e5))
    batch = np.random.default_rng(1).normal(size=(1009, 30))  # 242,160 bytes
    given = np.moveaxis(batch, 0, axis)
    compiled = study.lower(given).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1e5
    np.testing.assert_allclose(compiled(given), (batch**2).max(1))


def test_long_integers_are_kept_or_refused_with_x64_off(tmp_path):
    times = 1_700_000_000_000 + np.arange(8).reshape(4, 2) ** 2

    def mean(row):
        return row.mean()

    with jax.enable_x64(False):
        for _ in range(2):  # the second reads what the first one's threads wrote
            result = jaxreg.map_batch(mean, times, checkpoint=tmp_path)
            np.testing.assert_array_equal(result, times.mean(1))
        np.testing.assert_array_equal(jaxreg.shard_batch(mean)(times), times.mean(1))
        with pytest.raises(ValueError, match="would wrap"):
            jax.jit(lambda: jaxreg.map_batch(mean, times))()
        with pytest.raises(ValueError, match="would wrap"):
            jaxreg.simulate(draw, KEY, 4, times[0, :1])
        study = jaxreg.simulate(draw, KEY, 4)
        np.testing.assert_array_equal(study[3], draw(jax.random.fold_in(KEY, 3)))


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_a_monte_carlo_error_in_float32_follows_the_units(unit):
    mean = jaxreg.monte_carlo((unit * ys[:, 0]).astype(np.float32))
    np.testing.assert_allclose(mean.se, unit * ys[:, 0].std(ddof=1) / 23**0.5, rtol=1e-5)


def test_an_interrupted_study_resumes_and_extends(tmp_path, chunks):
    chunks.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        jaxreg.simulate(draw, KEY, 40, 2.0, checkpoint=tmp_path, chunk_size=6)
    before = [k for span in chunks[1:] for k in range(*span)]
    chunks.clear()
    resumed = jaxreg.simulate(draw, KEY, 50, 2.0, checkpoint=tmp_path)
    assert before
    assert sorted(before + [k for span in chunks for k in range(*span)]) == list(range(50))
    chunks.clear()
    np.testing.assert_array_equal(jaxreg.simulate(draw, KEY, 50, 2.0, checkpoint=tmp_path), resumed)
    assert not chunks
    np.testing.assert_array_equal(resumed, jaxreg.simulate(draw, KEY, 50, 2.0))


def test_a_checkpoint_of_another_study_is_refused(tmp_path):
    jaxreg.simulate(draw, KEY, 40, 2.0, checkpoint=tmp_path / "a")
    files = sorted((tmp_path / "a").iterdir())
    for args, cause in [
        ((draw, jax.random.key(1), 40, 2.0), "the key"),
        ((draw, KEY, 40, 3.0), "a shared argument"),
        ((lambda key, scale: draw(key, scale) + 1e-9, KEY, 40, 2.0), "the function"),
        ((draw, KEY, 30, 2.0), "this one has 30"),
    ]:
        with pytest.raises(ValueError, match=f"different study.*{cause}"):
            jaxreg.simulate(*args, checkpoint=tmp_path / "a")
    assert sorted((tmp_path / "a").iterdir()) == files
    files[0].write_bytes(b"")
    with pytest.raises(ValueError, match=r"damaged.*Delete it"):
        jaxreg.simulate(draw, KEY, 40, 2.0, checkpoint=tmp_path / "a")

    jaxreg.map_batch(product, Xs, ys, checkpoint=tmp_path / "b")
    with pytest.raises(ValueError, match="inputs of a member"):
        jaxreg.map_batch(
            product, Xs, ys + (np.arange(23) == 22)[:, None], checkpoint=tmp_path / "b"
        )


def test_a_checkpoint_sees_changes_inside_jitted_functions(tmp_path):
    def study(constant):
        return jaxreg.map_batch(jax.jit(lambda y: y * constant), ys, checkpoint=tmp_path)

    study(np.ones(30))
    study(np.ones(30))
    with pytest.raises(ValueError, match="different study"):
        study(np.arange(30.0))


def test_progress_bar(monkeypatch, capsys):
    monkeypatch.setattr(api, "_QUIET_SECONDS", 0)
    jaxreg.map_batch(product, Xs, ys, progress=False)
    assert not capsys.readouterr().err
    jaxreg.map_batch(product, Xs, ys)
    assert "23/23" in capsys.readouterr().err


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: jaxreg.map_batch(product, Xs[0], ys), ValueError, r"\[30, 23\].*None in in_axes"),
        (lambda: jaxreg.map_batch(product, Xs[:0], ys[:0]), ValueError, "empty"),
        (lambda: jaxreg.map_batch(product, Xs, 1.0), ValueError, "Argument 1 has no axis 0"),
        (lambda: jaxreg.map_batch(product, Xs, ys, in_axes=(0,)), ValueError, "each of the 2"),
        (lambda: jaxreg.map_batch(product, Xs, ys, memory="2GB"), ValueError, "number of bytes"),
        (lambda: jaxreg.map_batch(product, Xs, ys, devices=2), TypeError, "devices must"),
        (lambda: jaxreg.simulate(draw, 0, 5), TypeError, "random key"),
        (lambda: jaxreg.simulate(lambda _: jnp.zeros(10**9), KEY, 10**6), MemoryError, "less"),
        (lambda: jaxreg.estimation_error(ys, np.zeros(23)), ValueError, "one replicate"),
        (lambda: jaxreg.estimation_error(ys, 0, sum_over=0), ValueError, "first axis"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_errors_and_their_standard_errors_over_many_studies():
    truth, bias, root = np.array([1.0, 2]), np.array([0.5, -0.3]), np.array([[1, 0.8], [0, 0.6]])
    noise = np.random.default_rng(1).normal(size=(100, 4000, 2)) @ root  # replicates, studies, p
    error = jax.device_get(jaxreg.estimation_error(truth + bias + noise, truth, sum_over=-1))
    np.testing.assert_allclose(error.squared_bias.value + error.variance.value, error.mse.value)
    exact = {"bias": bias, "squared_bias": 0.34, "variance": 2, "mse": 2.34}
    for name, value in exact.items():
        figure = getattr(error, name)
        spread = figure.value.std(0)
        assert np.all(abs(figure.value.mean(0) - value) < 4 * spread / np.sqrt(4000))
        margin = 0.15 if name == "squared_bias" else 0.05
        np.testing.assert_allclose(np.sqrt((figure.se**2).mean(0)), spread, rtol=margin)


def test_coverage_and_support_by_hand():
    covered = jaxreg.coverage([0, 1, 2, -np.inf], [1, 3, 3, np.inf], 1.0)
    assert (covered.value, covered.se, covered.n) == (0.75, 0.25, 4)
    assert jaxreg.monte_carlo([True, True, False, True]) == covered
    coef = [[1, 2, 0, 0], [1, 0, 3, 4], [0, 0, 0, 0], [np.nan] * 4]
    with pytest.warns(jaxreg.ConvergenceWarning, match="1 of 4 replicates"):
        found = jaxreg.support_recovery(coef, [1, -1, 0, 0])
    expected = [1 / 3, 1 / 2, 1 / 3, 2 / 9, 5 / 3, [2 / 3, 1 / 3, 1 / 3, 1 / 3]]
    for figure, value in zip(vars(found).values(), expected, strict=True):
        np.testing.assert_allclose(figure.value, value)
        assert np.all(np.asarray(figure.n) == 3)


def test_failed_replicates_are_left_out_whole_and_counted():
    estimates = ys[:, :2].copy()
    estimates[0, 1] = np.nan
    with pytest.warns(jaxreg.ConvergenceWarning, match="1 of 23"):
        error = jaxreg.estimation_error(estimates, 0, sum_over=-1)
    assert error.mse.n == 22
    np.testing.assert_allclose(error.variance.value, estimates[1:].var(0, ddof=1).sum())


@pytest.mark.slow
@pytest.mark.sampled()
def test_bias_variance_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(sys, "argv", ["", "400"])
    errors = runpy.run_path(str(Path(__file__).parents[1] / "examples/bias_variance.py"))["errors"]
    mse = errors["Least squares"].mse
    assert abs(mse.value - 30 / (50 - 30 - 2)) < 4 * mse.se  # the mean of an inverse Wishart
    assert max(errors[name].mse.value.min() for name in ["Ridge", "Lasso"]) < 0.8 * mse.value
    assert (tmp_path / "bias_variance.png").read_bytes().startswith(b"\x89PNG")
