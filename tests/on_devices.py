"""Checks that need several devices, which a process must ask for before it uses any.

tests/test_sharding.py runs them, as `on_devices.py CHECK FOLDER [PROCESS PORT]`.
"""

import functools
import math
import re
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from compilations import compilations
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import _jax

import jaxreg
from jaxreg._core import control
from jaxreg._core.entry import entry_point
from jaxreg._core.program import Program, in_threads
from jaxreg.studies import api

N, P = 1203, 7
LAMBDAS = [0.1, 0.01]
rng = np.random.default_rng(0)
X = rng.normal(size=(N, P)) + np.arange(P)
y = X[:, 0] - X[:, 1] + rng.normal(size=N)
FOLDS = rng.integers(3, size=N)
Xs, ys = X[:1170].reshape(13, 90, P), y[:1170].reshape(13, 90)
_EXCHANGE = r"= (.*?) (?:all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\S*\("


def exchanged(compiled):
    """The shapes of the floats that pass between devices."""
    results = " ".join(re.findall(_EXCHANGE, compiled.as_text()))
    return [tuple(map(int, re.findall(r"\d+", s))) for s in re.findall(r"f64\[(.*?)\]", results)]


def run_sharded(fit, response, per_row=1):
    """Only sums may pass between devices, and up to `per_row` numbers for each row."""
    data = jaxreg.shard_rows(X, response)
    assert [part.data.shape for part in data["X"].addressable_shards] == [(301, P)] * 4
    compiled = jax.jit(fit).lower(**data).compile()
    assert exchanged(compiled)
    for shape in exchanged(compiled):
        assert math.prod(shape) <= per_row * (N + 64), shape
        assert max(shape, default=0) < 100 or not {P, P + 1} & set(shape), shape
    return jax.device_get(compiled(**data))


def assert_optimal(path, residual):
    """`residual(eta)` is minus the gradient of the summed loss."""
    assert not path.status.any()
    for lam, coef, intercept in zip(LAMBDAS, path.coef, path.intercept, strict=True):
        score = X.T @ residual(X @ coef + intercept) / N / X.std(0) / lam
        assert coef.any() and abs(score).max() < 1 + 1e-4
        np.testing.assert_allclose(score[coef != 0], np.sign(coef[coef != 0]), atol=1e-4)


def least_squares(rows=slice(None), columns=X):
    return np.linalg.lstsq(np.c_[np.ones(N), columns][rows], y[rows])[0]


def ridge_error(lam):
    errors = np.empty(N)
    for fold in range(3):
        train = fold != FOLDS
        Z = (X - X[train].mean(0)) / X[train].std(0)
        gram = Z[train].T @ Z[train] + lam * train.sum() * np.eye(P)
        fitted = y[train].mean() + Z @ np.linalg.solve(gram, Z[train].T @ y[train])
        errors[~train] = (y - fitted)[~train]
    return np.mean(errors**2)


def rows(folder):
    folds = np.append(FOLDS, 0)
    cv = run_sharded(functools.partial(jaxreg.ridge_cv, lambdas=LAMBDAS, folds=folds), y)
    np.testing.assert_allclose(cv.mean, list(map(ridge_error, LAMBDAS)))

    logistic = functools.partial(jaxreg.lasso, lambdas=LAMBDAS, family="binomial")
    assert_optimal(run_sharded(logistic, y > 0), lambda eta: (y > 0) - 1 / (1 + np.exp(-eta)))

    def breslow_residual(eta):
        at_risk = y[:, None] <= y
        return 1 - np.exp(eta) * (1 / (at_risk @ np.exp(eta)) @ at_risk)

    # Risk sets span devices, so each row's linear predictors travel. No row of X does.
    cox = functools.partial(jaxreg.lasso, lambdas=LAMBDAS, family=jaxreg.Cox("breslow"))
    assert_optimal(run_sharded(cox, np.c_[y, np.ones(N)], 4), breslow_residual)

    # A plain call on a mesh of the user's own, with an aliased column that calls for QR.
    own = NamedSharding(jax.make_mesh((4,), ("data",)), PartitionSpec("data"))
    twice = np.c_[X[:, :3], X[:, 0]]
    fit = jaxreg.ols(jax.device_put(twice[:1200], own), jax.device_put(y[:1200], own))
    expected = np.append(least_squares(slice(1200), X[:, :3]), np.nan)
    np.testing.assert_allclose(fit.params, expected)
    with pytest.raises(ValueError, match="offset must have the 1,203 rows"):
        jaxreg.shard_rows(X, y, offset=y[1:])


def slope(X, y):
    """A stand-in for a fit that is quick to compile, with a loop of a length of its own."""
    steps = jax.lax.while_loop(lambda k: k < 10 * y[0], lambda k: k + 1.0, 0.0)
    return y @ X / (X**2).sum(0) + steps


SLOPES = np.einsum("bn,bnp->bp", ys, Xs) / (Xs**2).sum(1) + np.ceil(10 * ys[:, :1]).clip(0)


def batches(folder):
    fit = jaxreg.shard_batch(lambda X, y: jaxreg.ridge(X, y, 0.0).coef)
    compiled = jax.jit(fit).lower(Xs[:12], ys[:12]).compile()
    assert not re.search(_EXCHANGE, compiled.as_text())
    coef = compiled(Xs[:12], ys[:12])
    assert [part.data.shape for part in coef.addressable_shards] == [(3, P)] * 4
    np.testing.assert_allclose(
        coef, [least_squares(slice(k, k + 90))[1:] for k in range(0, 1080, 90)]
    )

    slopes = jaxreg.shard_batch(slope)
    np.testing.assert_allclose(slopes(Xs, ys), SLOPES)
    with compilations() as compiled:
        slopes(2 * Xs, ys)
    assert not compiled
    own = NamedSharding(jax.make_mesh((2,), ("data",)), PartitionSpec("data"))
    result = slopes(jax.device_put(Xs[:12], own), ys[:12])
    assert result.sharding.device_set == own.device_set
    np.testing.assert_allclose(result, SLOPES[:12])
    scaled = jaxreg.shard_batch(lambda y, scale: scale * y.sum(), (0, None))
    np.testing.assert_allclose(jax.grad(lambda scale: scaled(ys, scale).sum())(2.0), ys.sum())

    spread = jaxreg.map_batch(slope, Xs, ys, chunk_size=6, devices=jax.devices())
    np.testing.assert_allclose(spread, SLOPES)
    np.testing.assert_array_equal(spread, jaxreg.map_batch(slope, Xs, ys))

    # From here on the first device passes for a GPU, and the others stay CPUs.
    with mock.patch.object(jax, "default_backend", lambda: "gpu"):
        code_follows_the_data()
        studies_take_the_devices_of_their_data()
        chunks_of_a_sharded_batch_stay_on_their_devices()


def cpu_mark(y):
    """Positive from the CPU's code."""
    return y.sum() ** 2 * (1 if control.on_cpu() else -1)


def code_follows_the_data():
    fit, cpu = entry_point(Program(cpu_mark, differentiable=True).__call__), jax.devices()[2]
    ones = np.ones((4, 3))
    committed = jax.device_put(ones, cpu)
    with jax.default_device(cpu):
        loose = jax.device_put(ones)
        assert fit(ones) > 0 and jax.jit(fit)(ones) > 0
        assert in_threads(lambda _: control.on_cpu(), [0], 1) == [True]
    assert fit(ones) < 0 and fit(jax.device_put(ones)) < 0
    for call in [fit, jax.vmap(fit), jax.grad(fit), jax.vmap(jax.grad(fit))]:
        assert (np.asarray([call(committed), call(loose)]) > 0).all()
        assert call(committed).devices() == {cpu}
    assert jax.jit(lambda: fit(loose))() < 0
    with jax.default_device(jax.devices()[1]):
        assert fit(loose).devices() == {jax.devices()[1]}
    assert jaxreg.ols(jax.device_put(X, cpu), y).se.devices() == {cpu}


def studies_take_the_devices_of_their_data():
    every, ones = jax.devices(), np.ones((4, 3))
    pair = NamedSharding(Mesh(every[2:], ("data",)), PartitionSpec("data"))
    third = jax.device_put(ones, every[2])
    for study, expected in [
        (lambda: jaxreg.map_batch(cpu_mark, ones), every[:1]),
        (lambda: jaxreg.map_batch(cpu_mark, third), every[2:3]),
        (lambda: jaxreg.map_batch(cpu_mark, jax.device_put(ones, pair)), every[2:]),
        (lambda: jaxreg.map_batch(cpu_mark, ones, devices=every[1:]), every[1:]),
        (lambda: jaxreg.simulate(lambda _: cpu_mark(third), jax.random.key(0), 4), every[2:3]),
    ]:
        with mock.patch.object(api, "Engine", wraps=api.Engine) as engine:
            marks = np.asarray(study())
        assert engine.call_args.args[3].local_devices == expected
        assert ((marks > 0) == (every[0] not in expected)).all()
    assert (jaxreg.shard_batch(cpu_mark, devices=every[2:])(ones) > 0).all()


def chunks_of_a_sharded_batch_stay_on_their_devices():
    spread = NamedSharding(Mesh(jax.devices(), ("data",)), PartitionSpec("data"))
    batch = jax.device_put(X[:1200], spread)
    squares = jax.vmap(Program(lambda row: jax.numpy.outer(row, row).max()))
    compiled = jax.jit(control.within(20_000, squares)).lower(batch).compile()
    assert "while" in compiled.as_text() and not exchanged(compiled)
    np.testing.assert_allclose(compiled(batch), (X[:1200] ** 2).max(1))
    assert squares(batch).sharding.mesh == spread.mesh  # the members are not taken for rows


def processes(folder):
    own = slice(500) if jax.process_index() == 0 else slice(500, None)
    data = jaxreg.shard_rows(X[own], y[own])
    assert not data["X"].is_fully_addressable
    fit = jaxreg.ridge(**data, lambdas=0.0)
    np.testing.assert_allclose([fit.intercept, *np.asarray(fit.coef)], least_squares())
    jaxreg.save(f"{folder}/fit-{jax.process_index()}.npz", fit)

    stored = jaxreg.load(Path(__file__).parent / "reference/saved/Moments-1.npz")["result"]
    mine = jax.tree.map(np.asarray, stored + stored if jax.process_index() else stored)
    np.testing.assert_allclose(
        mine.across_processes().sums.scatter, 3 * np.asarray(stored.sums.scatter)
    )

    for _ in range(2):  # the second call only reads
        study = jaxreg.map_batch(slope, Xs, ys, chunk_size=8, checkpoint=f"{folder}/study")
        np.testing.assert_allclose(study, SLOPES)
    result = jaxreg.shard_batch(slope)(Xs[:12], ys[:12])
    np.testing.assert_allclose(multihost_utils.process_allgather(result, tiled=True), SLOPES[:12])


if __name__ == "__main__":
    assert not {"optax", "tqdm"} & sys.modules.keys(), "importing jaxreg must not import these"
    check, folder, *cluster = sys.argv[1:]
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)  # compiling is all the time
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2 if cluster else 4)
    if cluster:
        # Gloo would otherwise listen at the host name's address.
        gloo = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
        _jax.make_gloo_tcp_collectives = gloo
        address = f"127.0.0.1:{cluster[1]}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(cluster[0]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
            initialization_timeout=120,
        )
    globals()[check](folder)
