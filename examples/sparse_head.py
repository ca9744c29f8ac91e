"""Train a small network end to end with a linear head that is sparse, or solved exactly.

Only 3 of the 20 inputs matter. The first model learns a lasso head with `jaxreg.proximal`, which
also drops whole inputs. The second has no head to learn: each step fits `jaxreg.ridge` on half of
the rows, and follows the gradient of the error on the other half through that fit, into the network
and lambda. Run with a number to change the 600 steps.
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxreg

STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 600
rng = np.random.default_rng(0)
X, X_test = rng.normal(size=(2, 1000, 20)).astype(np.float32)
y, y_test = (
    np.tanh(2 * x[:, 0]) - np.tanh(x[:, 1] + x[:, 2] + 1) + np.float32(rng.normal(0, 0.3, 1000))
    for x in (X, X_test)
)
network = {"W": np.float32(rng.normal(size=(20, 32)) / 10), "b": np.float32(rng.normal(size=32))}
head = {"head": np.float32(rng.normal(size=32) / 10), "intercept": np.float32(0)}
adam = optax.adam(optax.cosine_decay_schedule(0.03, STEPS))
drop_inputs = jaxreg.Penalty(0.02, group_axis=1)


def features(params, X):
    return jnp.tanh(X @ params["W"] + params["b"])


def train(loss, optimizer, params):
    def step(carry, key):
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params, key), state, params)
        return (optax.apply_updates(params, updates), state), None

    keys = jax.random.split(jax.random.key(0), STEPS)
    return jax.device_get(jax.lax.scan(step, (params, optimizer.init(params)), keys)[0][0])


def report(name, params, predicted):
    error = np.mean((y_test - np.asarray(predicted)) ** 2)
    print(f"{name}: test MSE {error:.3f}, using inputs {np.flatnonzero(params['W'].any(1))}")
    return error


def with_head(params, X):
    return features(params, X) @ params["head"] + params["intercept"]


def training_loss(params, key):
    return ((y - with_head(params, X)) ** 2).mean() / 2


def held_out_loss(params, key):
    hidden, trains = features(params, X), jax.random.bernoulli(key, shape=y.shape)
    fit = jaxreg.ridge(hidden, y, jnp.exp(params["log_lambda"]), weights=trains, standardize=False)
    return ((y - fit.predict(hidden)) ** 2).mean(where=~trains) / 2


plain = train(training_loss, adam, network | head)
plain_error = report("No penalty", plain, with_head(plain, X_test))

optimizer = jaxreg.proximal(adam, {"W": drop_inputs, "head": jaxreg.Penalty(0.01)})
sparse = train(training_loss, optimizer, network | head)
sparse_error = report("Lasso head", sparse, with_head(sparse, X_test))
print(f"  {np.count_nonzero(sparse['head'])} of 32 hidden units are left")

optimizer = jaxreg.proximal(adam, {"W": drop_inputs})
solved = train(held_out_loss, optimizer, network | {"log_lambda": np.float32(-4)})
fit = jaxreg.ridge(features(solved, X), y, np.exp(solved["log_lambda"]), standardize=False)
solved_error = report("Exact ridge head", solved, fit.predict(features(solved, X_test)))
