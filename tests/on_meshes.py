"""Fits under JAX's default meshes. `test_sharding.py` runs this in a process with two devices."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)

mesh, first = jax.make_mesh((2,), ("data",)), jax.P("data")
Xs = np.random.default_rng(0).normal(size=(4, 40, 5)).astype(np.float32)
ys = Xs[..., 0] + np.sin(7 * Xs[..., 1])


def split(*arrays):
    return jax.device_put(arrays, jax.NamedSharding(mesh, first))


def lasso(X, y):
    return jaxreg.lasso(X, y, 0.1).predict(X)


def lower_limits(X, y):
    return jaxreg.ols(X, y).confint()[:, 0]


def check(got, want):
    assert_allclose(got, want, rtol=1e-4, atol=1e-4)


def on_each_device(function, **specs):
    specs = {"in_specs": first, "out_specs": first} | specs
    return jax.jit(jax.shard_map(function, mesh=mesh, **specs))


for fit in lasso, lower_limits:
    want = jax.jit(jax.vmap(fit))(Xs, ys)
    check(jax.jit(fit)(*split(Xs[0], ys[0])), want[0])
    check(jax.vmap(fit)(*split(Xs, ys)), want)
    check(on_each_device(jax.vmap(fit))(*split(Xs, ys)), want)

with jax.set_mesh(mesh):
    X, y = split(Xs[0], ys[0])
    path = jaxreg.lasso(X, y, 0.1)
    check(X @ path.coef + path.intercept, lasso(Xs[0], ys[0]))  # the result is on the user's mesh


def loss(lam, Xs, ys):
    return jax.vmap(lambda X, y: (jaxreg.lasso(X, y, lam).coef ** 2).sum())(Xs, ys)


# The gradient in what devices share is summed over them, and that in their own data is not.
gradient = jax.jit(jax.grad(lambda *args: loss(*args).sum(), (0, 2)))
mapped = on_each_device(loss, in_specs=(jax.P(), first, first))
want = gradient(0.1, Xs, ys)
with jax.set_mesh(mesh):
    got = jax.jit(jax.grad(lambda *args: mapped(*args).sum(), (0, 2)))(0.1, *split(Xs, ys))
    jax.tree.map(check, got, want)
    jax.tree.map(check, gradient(0.1, *split(Xs, ys)), want)


def closing_over_y(X, y):
    family = jaxreg.Custom(jnp.subtract, inverse_link=lambda eta: eta * y.std())
    return dataclasses.replace(jaxreg.lasso(X, y, 0.1), family=family).predict(X, scale="response")


with pytest.raises(TypeError, match="closes over a value that varies"):
    on_each_device(closing_over_y).eval_shape(*split(Xs[0], ys[0]))
