import functools
import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from compilations import compilations, quick_compiles  # noqa: F401

import jaxreg
from jaxreg import Penalty
from jaxreg.optax.tuning import _Validation

rng = np.random.default_rng(0)
X = rng.normal(size=(100, 6)) * [1, 2, 0.5, 1, 1, 3]
Y = X[:, :3] @ rng.normal(size=(3, 2)) + rng.normal(size=(100, 2))
DECAY = optax.cosine_decay_schedule(0.03, 3000)


def example(name, argument, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", argument])
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / name))


def train(optimizer, y):
    def loss(params):
        return ((y - X @ params["w"] - params["b"]) ** 2).sum() / 200

    def step(carry, _):
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        return (optax.apply_updates(params, updates), state), None

    params = {"w": jnp.ones((6, *y.shape[1:])), "b": jnp.zeros(y.shape[1:])}
    return jax.lax.scan(step, (params, optimizer.init(params)), length=3000)[0][0]


def gradient_at(params, y):
    return X.T @ (X @ np.asarray(params["w"]) + np.asarray(params["b"]) - y) / 100


def soft(x, threshold):
    return np.sign(x) * np.maximum(abs(x) - threshold, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_step_is_the_textbook_one(dtype):
    gradients = (rng.normal(size=(4, 5)) * [1, 10, 1e-4, 0, 1]).astype(dtype)
    for name, plain in {"sgd": optax.sgd(0.1), "adam": optax.adam(0.1)}.items():
        optimizer = jaxreg.proximal(plain, [Penalty(0.4, l1_ratio=0.5), None])
        params = [np.array([1, -2, 0.5, 1, 0.01], dtype)] * 2
        state, update, (w, free), m, v = (
            optimizer.init(params),
            jax.jit(optimizer.update),
            params,
            0,
            0,
        )
        for t, g in enumerate(gradients, 1):
            updates, state = update([g, g], state, params)
            params = [p + np.asarray(u) for p, u in zip(params, updates, strict=True)]
            m, v, size, direction = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2, 0.1, g
            if name == "adam":
                size, direction = 0.1 / (np.sqrt(v / (1 - 0.999**t)) + 1e-8), m / (1 - 0.9**t)
            w = soft(w - size * direction, 0.2 * size) / (1 + 0.2 * size)
            free = free - size * direction
            np.testing.assert_allclose(params, [w, free], 1e-3 if dtype == np.float32 else 1e-6)
            assert params[0].dtype == dtype


@pytest.mark.parametrize(
    "wrap",
    [
        lambda proximal: proximal(optax.sgd(0.01, momentum=0.9, nesterov=True)),
        lambda proximal: proximal(optax.chain(optax.clip_by_global_norm(0.1), optax.adam(DECAY))),
        lambda proximal: proximal(optax.rmsprop(DECAY), clip=0.05),
        lambda proximal: optax.MultiSteps(proximal(optax.adagrad(0.5)), 2),
        lambda proximal: optax.inject_hyperparams(lambda rate: proximal(optax.adam(rate)))(DECAY),
    ],
    ids=["nesterov", "clipped adam", "clipped rmsprop", "accumulated adagrad", "injected adam"],
)
def test_training_reaches_the_elastic_net_with_exact_zeros(wrap):
    factors = np.array([1, 0, np.inf, 1, 2, 1])
    penalties = {"w": Penalty(0.2, 0.8, factors)}
    params = train(wrap(functools.partial(jaxreg.proximal, penalties=penalties)), Y[:, 0])
    w, gradient = np.asarray(params["w"]), gradient_at(params, Y[:, 0])
    active = w != 0
    assert w[2] == 0 and 2 <= active.sum() <= 4
    pull = 0.2 * factors[active] * (0.8 * np.sign(w) + 0.2 * w)[active]
    np.testing.assert_allclose(-gradient[active], pull, atol=1e-5)
    assert (abs(gradient) <= 0.16 * factors)[~active].all()


@pytest.mark.parametrize(
    "penalty",
    [
        lambda strength: Penalty(strength),
        # What depends on the parameters' values stays as it was at the start.
        lambda strength: lambda w: Penalty(strength * 3 / w.size, penalty_factor=abs(w) / 5),
        lambda _: Penalty(lambda count: 0.1 * (count + 1)),
    ],
    ids=["injected", "injected into a function", "scheduled"],
)
def test_each_step_has_the_strength_of_its_schedule(penalty):
    def build(strength):
        return jaxreg.proximal(optax.sgd(1.0), penalty(strength))

    optimizer = optax.inject_hyperparams(build)(lambda count: 0.1 * (count + 1))
    w = jnp.full(3, 5.0)
    state = optimizer.init(w)
    for update, strength in zip(
        [optimizer.update, *[jax.jit(optimizer.update)] * 2], [0.1, 0.2, 0.3], strict=True
    ):
        with jax.numpy_rank_promotion("raise"):
            move, state = update(0 * w, state, w)
        np.testing.assert_allclose(move, -strength, rtol=1e-6)
        w += move


def test_groups_vanish_together_under_adam():
    params = train(jaxreg.proximal(optax.adam(DECAY), {"w": Penalty(0.4, group_axis=1)}), Y)
    w, gradient = np.asarray(params["w"]), gradient_at(params, Y)
    norms = np.linalg.norm(w, axis=1)
    active = norms > 0
    assert 0 < active.sum() < 6 and w[active].all()
    np.testing.assert_allclose(-gradient[active], 0.4 * w[active] / norms[active, None], atol=1e-5)
    assert (np.linalg.norm(gradient[~active], axis=1) <= 0.4).all()


def test_bounds_batches_of_settings_and_a_bad_member():
    def fit(rate, strength):
        penalty = {"w": Penalty(strength, lower=0.0)}
        return train(jaxreg.proximal(optax.sgd(rate), penalty), -Y[:, 0])

    fits = jax.vmap(fit)(jnp.array([0.05, 0.02, 0.05]), jnp.array([0.02, 0.02, -1]))
    first, second, bad = np.asarray(fits["w"])
    gradient = gradient_at({"w": first, "b": fits["b"][0]}, -Y[:, 0])
    assert first.min() == 0 and gradient.max() > 0.02 and np.isnan(bad).all()
    np.testing.assert_allclose(np.where(first > 0, gradient, np.minimum(gradient, -0.02)), -0.02)
    np.testing.assert_allclose(first, second, atol=1e-5)


def test_a_new_strength_does_not_recompile():
    adam, params = optax.adam(0.1), np.ones(3)
    update = jax.jit(jaxreg.proximal(adam, Penalty(1)).update)
    update(params, jaxreg.proximal(adam, Penalty(1)).init(params), params)
    with compilations() as compiled:
        moves, _ = update(params, jaxreg.proximal(adam, Penalty(3.0)).init(params), params)
    assert not compiled
    np.testing.assert_allclose(moves, -0.4)


@pytest.mark.parametrize(
    "optimizer, penalties, error, message",
    [
        (optax.scale_by_adam(), Penalty(1), ValueError, "cannot be measured"),
        (optax.rprop(0.1), Penalty(1), ValueError, "cannot be measured"),
        (optax.adadelta(1.0), Penalty(1), ValueError, "cannot be measured"),
        (optax.lbfgs(), Penalty(1), ValueError, "cannot be measured"),
        (optax.MultiSteps(optax.sgd(0.1), 4), Penalty(1), ValueError, "MultiSteps and lookahead"),
        (optax.lookahead(optax.sgd(0.1), 4, 0.5), Penalty(1), ValueError, "lookahead around"),
        (optax.chain(optax.clip(1), optax.sgd(0.1)), Penalty(1), ValueError, "pass clip="),
        (optax.adadelta(lambda count: 1.0 * (count > 9)), Penalty(1), ValueError, "be measured"),
        (optax.contrib.cocob(), Penalty(1), ValueError, "cannot be measured"),
        (optax.adam, Penalty(1), TypeError, "optimizer must be"),
        (optax.sgd(1), {"v": Penalty(1)}, ValueError, "has no 'v'"),
        (optax.sgd(1), {"w": 0.1}, TypeError, r"penalties\['w'\] must be a jaxreg.Penalty"),
        (optax.sgd(1), {}, ValueError, "none of the parameters"),
        (optax.sgd(1), Penalty(-1), ValueError, "strength must be finite and not negative"),
        (optax.sgd(1), Penalty(1, 1, np.ones(6)), ValueError, r"broadcast to \(6, 2\)"),
        (optax.sgd(1), Penalty(1, 1, np.ones(2), group_axis=1), ValueError, r"to \(6, 1\)"),
    ],
)
def test_bad_optimisers_and_penalties(optimizer, penalties, error, message):
    with pytest.raises(error, match=message):
        jaxreg.proximal(optimizer, penalties).init({"w": np.ones((6, 2))})


@pytest.mark.slow
def test_tuning_finds_the_least_held_out_error_between_grid_points():
    """In the shapes of the example, whose program it shares."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(150, 60))
    y = X @ rng.normal(size=60) / 5 + rng.normal(size=150)

    def error(strength, factors=1.0):
        errors = np.empty(150)
        for train, test in jaxreg.KFold().indices(150):
            Z = (X - X[train].mean(0)) / X[train].std(0)
            ridge = len(train) * strength * factors / y[train].std()
            gram = Z[train].T @ Z[train] + ridge * np.eye(60)
            coef = np.linalg.solve(gram, Z[train].T @ y[train])
            errors[test] = y[test] - y[train].mean() - Z[test] @ coef
        return np.mean(errors**2)

    tuned = jax.device_get(jaxreg.tune_penalty(X, y, l1_ratio=0))
    assert tuned.status == 0 and tuned.loss < tuned.losses[0] and (tuned.penalty_factor == 1).all()
    np.testing.assert_allclose(tuned.loss, error(tuned.strength))
    assert tuned.loss < min(error(0.99 * tuned.strength), error(1.01 * tuned.strength))
    with compilations() as compiled:
        each = jaxreg.tune_penalty(X, y, l1_ratio=0, factors=True, learning_rate=0.1)
    assert not compiled
    each = jax.device_get(each)
    np.testing.assert_allclose(each.loss, error(each.strength, each.penalty_factor))
    assert each.loss < 0.9 * tuned.loss


def test_a_validation_set_is_one_split():
    ((train, test),) = _Validation(np.array([True, False, False, True, False])).indices(5)
    assert (train.tolist(), test.tolist()) == ([1, 2, 4], [0, 3])


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"validation": np.arange(100)}, ValueError, "True for the held-out rows"),
        ({"validation": X[:, 0] > 0, "folds": 5}, TypeError, "not both"),
        ({"measure": "auc"}, ValueError, "To have a gradient"),
        ({"factors": [0, 1]}, ValueError, "each of the 6 columns"),
        ({"spread": 0}, ValueError, "spread must be positive"),
    ],
)
def test_bad_tuning_options(options, error, message):
    with pytest.raises(error, match=message):
        jaxreg.tune_penalty(X, Y[:, 0], **options)


@pytest.mark.slow
@pytest.mark.sampled()
def test_learned_penalties_example(monkeypatch):
    result = example("learned_penalties.py", "1", monkeypatch)
    grid, by_group, by_column = np.array(list(result["errors"].values()))
    assert (by_group < 0.85 * grid).all() and (by_column < grid).all()
    factors = np.asarray(result["by_group"].penalty_factor).reshape(6, 10)
    assert not np.ptp(factors, axis=1).any() and factors[0, 0] < factors[2:].min()


@pytest.mark.slow
@pytest.mark.sampled()
def test_sparse_head_example(monkeypatch):
    with jax.enable_x64(False):
        result = example("sparse_head.py", "200", monkeypatch)
    assert np.flatnonzero(result["sparse"]["W"].any(1)).tolist() == [0, 1, 2]
    assert np.count_nonzero(result["sparse"]["head"]) < 16
    assert max(result["sparse_error"], result["solved_error"]) < 0.2  # the noise is 0.09
