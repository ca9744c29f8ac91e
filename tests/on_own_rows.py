"""Devices that share rows must share the work on them too. tests/test_sharding.py runs this."""

import re

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg
from jaxreg._core.numeric import once
from jaxreg._core.sums import sum_rows
from jaxreg.cv.scoring import _as_on_one_device
from jaxreg.problems.data import Data, Rows
from jaxreg.problems.design import Columns, mean_and_variance
from jaxreg.problems.moments import moments_by_block, moments_of

N, FOLD = 40_000, 4000
rng = np.random.default_rng(0)
X, y = rng.normal(size=(N, 3)) + 1e6, rng.normal(size=N)
SHUFFLED, IN_ORDER = rng.permutation(N).astype(np.int32), np.arange(N, dtype=np.int32)


def a_fold_costs_its_own_rows(sharded):
    @jax.jit
    def visit(X, order, start, stop):
        data, rows = Data.of(X, y, None), Rows(order, start, stop, FOLD, 3 * FOLD)

        def add(sofar, first):
            chunk = rows.chunk(data, first)
            values = jnp.where(chunk.weights > 0, chunk.X[:, 0] * chunk.y + chunk.index, 0)
            return sofar[0] + len(values), sofar[1].at[chunk.position].add(values)

        return rows.reduce(data, add, (0, jnp.zeros(N)))

    # The second and third lie unevenly on the devices, and take several chunks.
    cases = [(SHUFFLED, FOLD, 1.2), (IN_ORDER, FOLD, 5), (IN_ORDER, 3 * FOLD, 4), (SHUFFLED, 0, 0)]
    for order, length, most_per_row in cases:
        held_out, expected = slice(9000, 9000 + length), np.zeros(N)
        expected[held_out] = (X[:, 0] * y + IN_ORDER)[order[held_out]]
        visited, found = visit(sharded, order, held_out.start, held_out.stop)
        np.testing.assert_allclose(found, expected)
        assert visited <= most_per_row * length


def a_whole_fold_is_scored_without_padding(sharded):
    def fold(X):
        data = Data.of(X, y, None)
        chunk = Rows(SHUFFLED, 10, 60, 50).chunk(data, jnp.int32(10), 50)
        return _as_on_one_device(data, chunk, 50, chunk.X[:, 0])

    expected = X[SHUFFLED[10:60], 0], np.full(50, 1 / N), SHUFFLED[10:60]
    np.testing.assert_array_equal(jax.jit(fold)(sharded), expected)


def no_running_sum_is_quadratic(sharded):
    columns = jax.jit(lambda X, weights: Columns.of(Data.of(X, y, weights), True))
    text = columns.lower(sharded, y**2).compile().as_text()
    assert max(map(int, re.findall(r"window={size=(\d+)", text))) < N // 10


def blocks_have_their_moments(sharded):
    """One is on a single device, one is on all, and one is empty."""
    edges = np.array([0, 5000, N, N], np.int32)
    blocks = Rows(IN_ORDER, edges[:-1], edges[1:], N // 2)
    unit = np.ones(4)
    found = jax.jit(lambda X: moments_by_block(Data.of(X, y, None, unit), blocks))(sharded)
    for scatter, rows in zip(found.scatter[:2], np.split(np.c_[X, y], [5000]), strict=True):
        np.testing.assert_allclose(scatter, np.cov(rows.T) * (len(rows) - 1) / N, atol=1e-13)
    assert not found.scatter[2].any()


def sums_copy_no_share_of_rows(sharded):
    def add(sofar, weights, block):
        return sofar + once(block.T * weights) @ block

    def sums(X, weights):
        spreads = jax.vmap(mean_and_variance, (None, 0))(X.T, weights)
        return sum_rows(add, jnp.zeros((3, 3)), weights[0], X, most=100), spreads

    weights = rng.dirichlet(np.ones(N), 8)
    compiled = jax.jit(sums).lower(sharded, weights).compile()
    gram, (mean, _) = compiled(sharded, weights)
    np.testing.assert_allclose(gram, X.T * weights[0] @ X)
    np.testing.assert_allclose(mean, weights @ X, rtol=1e-12)
    assert compiled.memory_analysis().temp_size_in_bytes < X.nbytes // 4


def a_slice_needs_no_equal_shares(sharded):
    def sums(X):
        data = Data.of(X, y[:51], None)
        total = sum_rows(lambda sofar, w, X: sofar + w @ X, jnp.zeros(3), data.weights, X)
        moments = moments_of(data, Rows.all(data))
        return total, mean_and_variance(X.T, data.weights)[0], moments.weight

    total, mean, weight = jax.jit(sums)(sharded[:51])
    np.testing.assert_allclose([total, mean / weight], [X[:51].mean(0)] * 2, rtol=1e-12)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_disable_most_optimizations", True)  # compiling is all the time
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    sharded = jaxreg.shard_rows(X, y)["X"]
    a_fold_costs_its_own_rows(sharded)
    a_whole_fold_is_scored_without_padding(sharded)
    no_running_sum_is_quadratic(sharded)
    blocks_have_their_moments(sharded)
    sums_copy_no_share_of_rows(sharded)
    a_slice_needs_no_equal_shares(sharded)
