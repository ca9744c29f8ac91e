"""The model matrix, and the factor of its cross-product that all inference is drawn from."""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, shards
from jaxreg._core.numeric import diagonal, entry, eps, matmul, once, power_of_two, with_entry
from jaxreg._core.pytree import pytree
from jaxreg._core.sums import fold_rows, norm, summed


def model_matrix(X: Array, centre: Array | None, *more: Array) -> Array:
    """[1, X - centre, *more], or [X, *more] without an intercept."""
    if centre is None:
        return jnp.concatenate([X, *more], axis=1)
    # A CPU is quicker for the extra copy, which would double an accelerator's memory.
    centred = once(X - centre) if control.on_cpu() else X - centre
    return jnp.concatenate([jnp.ones_like(X[:, :1]), centred, *more], axis=1)


@pytree
class Basis:
    """Coordinates in which the information matrix is the identity.

    The inverse information is `root.T @ root`, for the coefficients of `model_matrix`. Variances
    are then sums of squares, which keep twice the digits that the inverse itself would.
    With several outputs, coefficients are in the order of `params.ravel()`.
    """

    centre: Array | None  # (p,) close to the mean of X; None without an intercept
    root: Array  # (q, q) with rows and columns of 0 where aliased
    aliased: Array  # (q,)

    def predictor(self, X: Array, theta: Array) -> Array:
        """`model_matrix @ theta`."""
        if self.centre is None:
            return matmul(X, theta)
        return matmul(X - self.centre, theta[1:]) + theta[0]

    def correlate(self, X: Array, rows: Array) -> Array:
        """`model_matrix.T @ rows.T`."""
        if self.centre is None:
            return matmul(rows, X).T
        return jnp.concatenate([rows.sum(1)[None], matmul(rows, X - self.centre).T])

    def whiten_rows(self, X: Array) -> Array:
        """(q, n) the rows of the model matrix, in these coordinates."""
        n, centre = X.shape[0], self.centre
        if centre is None:
            return matmul(self.root, X.T)
        if shards.count(X, 0) > 1 and not control.differentiating():
            return shards.locally(self.whiten_rows, X, out_axis=1)

        def fill(result: Array, _: Array, x: Array, index: Array) -> Array:
            block = matmul(self.root[:, 1:], (x - centre).T) + self.root[:, :1]
            return lax.dynamic_update_slice_in_dim(result, block, index[0], axis=1)

        empty = jnp.zeros((len(self.root), n), X.dtype)
        return fold_rows(fill, empty, jnp.ones(n, X.dtype), X, jnp.arange(n)) if n != 0 else empty

    @property
    def params_root(self) -> Array:
        """`root` for the user's parameters, whose intercept is the value at X = 0."""
        if self.centre is None:
            return self.root
        by_term = self.root.reshape(len(self.root), len(self.centre) + 1, -1)
        return self.uncentre(by_term).reshape(self.root.shape)

    def uncentre(self, theta: Array) -> Array:
        """The user's parameters from (..., terms, outputs) coefficients of `model_matrix`."""
        if self.centre is None:
            return theta
        shift = once(summed(theta * jnp.pad(self.centre, (1, 0))[:, None], -2))[..., None, :]
        return jnp.where(jnp.arange(theta.shape[-2])[:, None] == 0, theta - shift, theta)


_MOST_BY_ELIMINATION = 64  # columns; beyond that LAPACK is quicker


def inverse_root(matrix: Array) -> tuple[Array, Array]:
    """The lower triangle R with R' R = inverse of `matrix`, and each column's variance inflation.

    The inflation is how much rounding errors grow. It is not finite if `matrix` is singular.
    """
    scale = once(lax.rsqrt(diagonal(matrix)))
    unit = matrix * scale[:, None] * scale
    if not control.on_cpu() or len(matrix) > _MOST_BY_ELIMINATION:
        factor = lax.linalg.cholesky(unit, symmetrize_input=False)
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        root = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    else:
        root = _by_elimination(unit)
    return root * scale, summed(root**2, 0)


def _by_elimination(matrix: Array) -> Array:
    """Gaussian elimination that keeps the inverse of L, from L D L', in the entries it clears."""
    index = jnp.arange(len(matrix), dtype=jnp.int32)

    def clear_column(j: Array, work: Array) -> Array:
        row = once(entry(work, j))
        multipliers = once(jnp.where(index > j, row / entry(row, j), 0))
        return work - multipliers[:, None] * once(jnp.where(index == j, row + 1, row))

    work = lax.fori_loop(0, len(matrix) - 1, clear_column, matrix)
    inverse = jnp.where(index[:, None] > index, work, index[:, None] == index)
    return inverse * once(lax.rsqrt(diagonal(work)))[:, None]


_DATA_ROUNDING = 8  # in eps: how exactly the values of a derived column can be expected to fit
_ARITHMETIC = 16  # in eps: what a factorisation leaves of a column that is exactly aliased
_MOST_ERROR_GROWTH = 2e4  # in float32; standard errors then still have three or four digits
_NEARLY_DEPENDENT = 300  # the same measure


def factorise(model: Array, removed: Array) -> tuple[Array, Array, Array, Array]:
    """`orthogonalise` for a model matrix in any units, and whether it is too rough for float32.

    `removed` is the length that centring took from each column.
    """
    lengths, single = norm(model, axis=0), model.dtype == jnp.float32
    unit = power_of_two(lengths + removed)
    columns = (model / unit).T
    # In float32, the usual margin for the rounding of the data would take in years squared.
    sizes = (lengths + removed / (16 if single else 1)) / unit
    directions, root, aliased = orthogonalise(columns, sizes)
    is_rough = _exceeds_float32(columns, directions, root, aliased) if single else jnp.bool_(False)
    return directions, root / unit, aliased, is_rough


def orthogonalise(columns: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Gram-Schmidt, twice over, on the rows of `columns`.

    Args:
        columns: (q, m) one column in each row, of moderate scale.
        sizes: (q,) each column's norm before centring, which sets its rounding error.

    Returns:
        The orthonormal `root @ columns`, the triangle `root`, and which columns are aliased.
        Those have rows of 0.
    """
    q, most = len(columns), min(columns.shape)
    # R's 1e-7 would drop the last term of a polynomial of degree 10.
    least_share = 1e-9 if columns.dtype == jnp.float64 else 1e-4

    def add(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        done, rank = state
        # Beside each vector stand the coefficients that make it from the columns.
        column = entry(columns, j)
        rest = jnp.append(column, jnp.arange(q) == j)
        for _ in range(2):
            rest -= matmul(matmul(done[:, :-q], rest[:-q]), done)
        length = jnp.linalg.norm(rest[:-q])
        noise = _DATA_ROUNDING * eps(rest) * (jnp.abs(rest[-q:]) * sizes).sum()
        is_new = (length > least_share * jnp.linalg.norm(column) + noise) & (rank < most)
        vector = jnp.where(is_new, rest / jnp.where(is_new, length, 1), 0)
        return (with_entry(done, rank, vector), rank + is_new), jnp.where(is_new, rank, most)

    # The spare row stays 0, and stands for every aliased column.
    start = (jnp.zeros((most + 1, columns.shape[1] + q), columns.dtype), jnp.int32(0))
    (done, _), rows = lax.scan(add, start, jnp.arange(q))
    return done[rows, :-q], done[rows, -q:], rows == most


def _exceeds_float32(columns: Array, directions: Array, root: Array, aliased: Array) -> Array:
    """Whether `orthogonalise` kept a column too near the others, or may have dropped a real one."""
    lengths, parts = jnp.linalg.norm(columns, axis=1), matmul(columns, directions.T)
    left = jnp.linalg.norm(columns - matmul(parts, directions), axis=1)
    terms = jnp.abs(matmul(parts, root)) * lengths
    growth = jnp.linalg.norm(root * lengths, axis=0)
    above_rounding = left > _ARITHMETIC * eps(root) * (lengths + terms.sum(1))
    # After nearly dependent columns, as in a polynomial, rounding hides what a further one adds.
    hidden = ((terms > lengths[:, None] / 100) & (growth > _NEARLY_DEPENDENT)).any(1)
    return (aliased & (above_rounding | hidden)).any() | (growth > _MOST_ERROR_GROWTH).any()
