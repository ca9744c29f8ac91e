"""Inference under jit and vmap, on the CPU's code and on the accelerators'."""

import functools
import re

import chex
import jax
import jax.extend
import numpy as np
import pytest
from inference_cases import N, P, data

import jaxreg
from jaxreg import Status

D = data()
LOGISTIC = functools.partial(jaxreg.glm, family="binomial")


def mixed_batch():
    """An ordinary, an aliased, a bad and a separated member."""
    Xs = np.stack([D["X"], D["X_aliased"], D["X"], D["X"]])
    Xs[2, 3, 1] = np.nan
    return Xs, np.stack([D["binary"]] * 3 + [1.0 * (D["X"][:, 0] > 0.5)])


def report(fit, X):
    return fit.params, fit.se, fit.aic, fit.predict(X), fit.influence(X).leverage


@pytest.mark.parametrize("device", ["cpu", "lockstep"])
@pytest.mark.parametrize("function", [jaxreg.ols, LOGISTIC], ids=["ols", "glm"])
@pytest.mark.slow
def test_each_member_is_its_own_fit(function, device, request):
    Xs, ys = mixed_batch()
    ones = {"weights": np.ones(N)} | ({"offset": np.zeros(N)} if function is LOGISTIC else {})
    singles = [function(Xs[k], ys[k], **ones) for k in range(2)]
    if device == "lockstep":
        request.getfixturevalue("lockstep")
    fits = jax.vmap(function)(Xs, ys)
    assert fits.status.tolist() == [0, 0, Status.BAD_X, Status.SEPARATED * (function is LOGISTIC)]
    assert all(np.isnan(x[2]).all() for x in jax.tree.leaves(fits) if x.dtype.kind == "f")
    for k, single in enumerate(singles):
        np.testing.assert_allclose([fits.params[k], fits.se[k]], [single.params, single.se])
    if device == "cpu":
        results = report(fits, Xs)
        assert all(np.isnan(x[2]).all() for x in results)
        member = jax.tree.map(lambda x: x[1], fits)
        chex.assert_trees_all_close([x[1] for x in results], [*report(member, Xs[1])], atol=1e-10)


def test_intervals_and_tests_hold_their_level():
    rng, runs, X = np.random.default_rng(0), 4000, D["X"]
    coef, new = np.array([1, 0.1, -2, 0, 0]), D["X_new"][:1]
    ys = 2 + X @ coef + rng.normal(size=(runs, N)) / np.sqrt(D["weights"])
    future = 2 + new @ coef + rng.normal(size=runs)
    counts = rng.poisson(np.exp(2 + 0.3 * X[:, 0]), size=(runs, N))

    def covers(limits, truth):
        return (limits[0] < truth) & (truth < limits[1])

    @jax.jit
    @jax.vmap
    def trial(y, future, count):
        fit = jaxreg.ols(X, y, weights=D["weights"])
        interval = fit.interval(new, kind="prediction")
        return (
            covers(fit.confint()[1], 1),
            covers([interval.lower[0], interval.upper[0]], future),
            fit.hypothesis(np.eye(P + 1)[4:]).p_value > 0.05,
            jaxreg.glm(X, count, family="poisson").p_value[2] > 0.05,
        )

    rates = np.mean(trial(ys, future, counts), axis=1)
    np.testing.assert_allclose(rates, 0.95, atol=3 * np.sqrt(0.95 * 0.05 / runs))


def test_forward_derivative_of_least_squares():
    X, y = D["X"], D["gaussian"]
    slope = jax.jit(lambda y: jax.jvp(lambda y: jaxreg.ols(X, y).params, (y,), (D["count"],))[1])
    np.testing.assert_allclose(slope(y), jaxreg.ols(X, D["count"]).params, rtol=1e-8)


def test_accelerators_get_full_precision_and_keep_qr_behind_a_branch(lockstep):
    def run(X, y):
        fits = jaxreg.ols(X, y), LOGISTIC(X, y)
        return [(fit.newey_west(X).hypothesis(np.eye(P + 1)), fit.influence(X)) for fit in fits]

    Xs, ys = (x.astype(np.float32) for x in mixed_batch())
    traced = jax.jit(jax.vmap(run)).trace(Xs, ys)
    text = traced.lower().as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products and all("HIGHEST" in product for product in products)
    assert f"{N}x{N}x" not in text

    def unconditional(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            if equation.primitive.name != "cond":
                for inner in jax.extend.core.jaxprs_in_params(equation.params):
                    yield from unconditional(inner)

    names = set(unconditional(traced.jaxpr))
    assert "cholesky" in names and not names & {"qr", "geqrf", "svd"}
    assert "qr" in str(traced.jaxpr)
