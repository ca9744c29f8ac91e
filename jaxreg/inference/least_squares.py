"""Weighted least squares: by Cholesky, and by QR for those designs alone that need it.

Iterative refinement, as in Björck (1967), uses products in more than the working precision. Each
factor is split into leading bits on a common grid, whose products add up exactly, and a small rest.
The estimates then come close to the exact solution for the data as stored.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg._core import control, implicit, shards
from jaxreg._core.inputs import is_symbolic
from jaxreg._core.numeric import (
    cross,
    diagonal,
    entry,
    eps,
    matmul,
    once,
    power_of_two,
    square_root,
)
from jaxreg._core.pytree import select
from jaxreg._core.sums import (
    MOST_IN_ONE_PRODUCT,
    at_most,
    fold_rows,
    largest,
    norm,
    sum_rows,
    times,
    weighted_sum,
)
from jaxreg.inference import derivatives
from jaxreg.inference.basis import Basis, factorise, inverse_root, model_matrix

T = TypeVar("T")

_MOST_CANCELLATION = 1e3  # of a fitted value's terms against its residual, without refinement


class Projection(NamedTuple):
    basis: Basis
    level: Array  # (m,) taken off each response beforehand; 0 without an intercept
    effects: Array  # (q, m) the rest of the responses, in the basis
    x_mean: Array  # (p,) not finite if any value in the column is not
    needs_qr: Array  # ()
    is_rough: Array  # () whether float32 may leave fewer than three digits

    @property
    def theta(self) -> Array:
        """(q, m) the coefficients of `model_matrix` for the responses less `level`."""
        return times(self.basis.root.T, self.effects)


class _Factors(NamedTuple):
    root: Array
    effects: Array
    aliased: Array
    is_rough: Array


def _with_fallback(fallback: bool, needed: Array, quick: T, careful: Callable[[], T]) -> T:
    """`quick`, or `careful()` where it is `needed`. A batch skips that if no member needs it."""
    if not fallback:
        return quick

    def repaired() -> T:
        return select(needed, careful(), quick)

    anywhere = control.any_in_batch(needed)
    return lax.cond(anywhere, lambda: control.rarely(repaired), lambda: quick)


def project(
    X: Array, Y: Array, weights: Array, intercept: bool, fallback: bool = True
) -> Projection:
    """Factorise the model matrix, and project the (n, m) responses on it."""
    heaviest = jnp.argmax(weights)
    top = power_of_two(entry(weights, heaviest))
    weights = weights / top
    total = weights.sum()
    x_mean = weighted_sum(weights / total, X)
    # The column of ones makes up for any error in the centres, so they need not be exact.
    centre, level = (x_mean if intercept else None), jnp.zeros_like(Y[0])
    if intercept:
        anchor = entry(Y, heaviest)  # leaves a constant response at exactly 0
        level = anchor + ((Y - anchor) * (weights / total)[:, None]).sum(0)
    rest, root_weights = Y - level, jnp.sqrt(weights)
    # What centring took from each column's norm.
    removed = jnp.pad(jnp.abs(x_mean), (1, 0)) * jnp.sqrt(total) if intercept else 0 * x_mean

    arguments = X, rest, root_weights, centre, removed
    if at_most(X.shape[0], len(removed) - 1):
        (root, effects, aliased, is_rough), reliable = _by_qr(*arguments), jnp.bool_(False)
    else:
        quick, reliable = _by_cholesky(*arguments)
        root, effects, aliased, is_rough = _with_fallback(
            fallback, ~reliable, quick, lambda: _by_qr(*arguments)
        )
    basis = Basis(centre, root * lax.rsqrt(top), aliased)
    return Projection(basis, level, effects * jnp.sqrt(top), x_mean, ~reliable, is_rough)


def _cross_products(X: Array, Y: Array, root_weights: Array, centre: Array | None) -> Array:
    """(q, q + m) the weighted products of `model_matrix` with itself and with Y."""
    p, m = X.shape[1], Y.shape[1]

    def in_one(w: Array, x: Array, y: Array) -> list[Array]:
        block = once(model_matrix(x, centre, y) * w[:, None])
        return [cross(block, block)]

    def in_halves(w: Array, x: Array, y: Array) -> list[Array]:
        # This skips the lower left quarter, and the products among the responses.
        def columns(start: int, stop: int) -> Array:
            part = x[:, start:stop] if centre is None else x[:, start:stop] - centre[start:stop]
            return once(part * w[:, None]).T

        ones = [] if centre is None else [w[None]]
        first = once(jnp.concatenate([*ones, columns(0, p // 2)]))
        second = once(jnp.concatenate([columns(p // 2, p), y.T * w]))
        below = second if m == 1 else second[:-m]
        return [matmul(first, first.T), matmul(first, second.T), matmul(below, second.T)]

    products = in_halves if p + m > MOST_IN_ONE_PRODUCT else in_one
    shapes = jax.eval_shape(products, root_weights, X, Y)
    sums = sum_rows(
        lambda sofar, *block: [a + b for a, b in zip(sofar, products(*block), strict=True)],
        [jnp.zeros_like(shape) for shape in shapes],
        *(root_weights, X, Y),
    )
    if len(sums) == 1:
        return sums[0][:-m]
    corner, beside, below = sums
    return jnp.block([[corner, beside], [beside.T[:-m], below[: p - p // 2]]])


def _by_cholesky(
    X: Array, Y: Array, root_weights: Array, centre: Array | None, removed: Array
) -> tuple[_Factors, Array]:
    q = len(removed)
    products = _cross_products(X, Y, root_weights, centre)
    root, inflation = inverse_root(products[:, :q])
    effects, squares = times(root, products[:, q:]), diagonal(products[:, :q])

    info = jnp.finfo(X.dtype)
    accurate = inflation < (1e3 if X.dtype == jnp.float64 else 1e2)
    above_rounding = q * inflation * (64 * eps(X) * removed) ** 2 < squares
    in_range = (squares > info.tiny**0.5) & (squares < info.max**0.5)
    reliable = (accurate & above_rounding & in_range & jnp.isfinite(effects).all(1)).all()
    return _Factors(root, effects, jnp.zeros(q, bool), jnp.bool_(False)), reliable


def _by_qr(
    X: Array, Y: Array, root_weights: Array, centre: Array | None, removed: Array
) -> _Factors:
    q = len(removed)

    def add(sofar: Array, w: Array, x: Array, y: Array) -> Array:
        stacked = jnp.concatenate([sofar, model_matrix(x, centre, y) * w[:, None]])
        if Y.shape[1] <= q:
            return jnp.linalg.qr(stacked, mode="r")[:q]
        rotation, upper = jnp.linalg.qr(stacked[:, :q])
        return jnp.concatenate([upper, matmul(rotation.T, stacked[:, q:])], axis=1)

    if at_most(X.shape[0], q):
        reduced = model_matrix(X, centre, Y) * root_weights[:, None]  # no rows to be rid of
    else:
        empty = jnp.zeros((q, q + Y.shape[1]), X.dtype)
        if shards.count(X, 0) == 1:
            reduced = fold_rows(add, empty, root_weights, X, Y)
        else:  # the devices' triangles, end to end, have the cross-products of all rows
            stack = shards.each(functools.partial(fold_rows, add, empty), root_weights, X, Y)
            reduced = stack.reshape(-1, empty.shape[1])
    directions, root, aliased, is_rough = factorise(reduced[:, :q], removed)
    return _Factors(root, matmul(directions, reduced[:, q:]), aliased, is_rough)


class LeastSquaresSolution(NamedTuple):
    projection: Projection
    params: Array  # (q, m) 0 where aliased
    residuals: Array  # (n, m)
    residual_norm: Array  # (m,) weighted
    needs_fallback: Array  # ()


def solve(
    X: Array, Y: Array, weights: Array, intercept: bool, fallback: bool = True
) -> LeastSquaresSolution:
    """Without `fallback` there is no QR or refinement, so the result is wrong if it needs them."""
    found = control.constant(lambda: _solve(X, Y, weights, intercept, fallback))
    if not control.differentiating():
        return found
    projection, loss = found.projection, derivatives.Squares(weights)
    params, eta, basis = derivatives.attach(
        loss, X, -Y.T, found.params, -found.residuals.T, projection.basis
    )
    effects = implicit.moving_as(
        _effects, projection.effects, X, Y - projection.level, weights, basis
    )
    residual_norm = norm(eta * square_root(weights))
    projection = projection._replace(basis=basis, effects=effects)
    return LeastSquaresSolution(projection, params, -eta.T, residual_norm, found.needs_fallback)


def _effects(X: Array, rest: Array, weights: Array, basis: Basis) -> Array:
    return matmul(basis.root, basis.correlate(X, rest.T * weights))


def _solve(
    X: Array, Y: Array, weights: Array, intercept: bool, fallback: bool
) -> LeastSquaresSolution:
    projection = project(X, Y, weights, intercept, fallback)
    basis, theta, rest = projection.basis, projection.theta, Y - projection.level
    root_weights = jnp.sqrt(weights)[:, None]

    slopes = theta[int(intercept) :]
    residuals = rest - times(X, slopes) - (basis.uncentre(theta)[0] if intercept else 0)
    residual_norm = norm(residuals * root_weights, axis=0)
    terms = jnp.abs(slopes * projection.x_mean[:, None]).sum(0) * jnp.sqrt(weights.sum())
    terms += jnp.abs(projection.effects).sum(0)
    rough = projection.needs_qr | (terms > _MOST_CANCELLATION * residual_norm).any()
    first = (theta, residuals, residual_norm)

    def refined() -> tuple[Array, Array, Array]:
        better, left = _refine(X, Y, projection.level, weights, basis, theta)
        return better, left, norm(left * root_weights, axis=0)

    theta, residuals, residual_norm = _with_fallback(fallback, rough, first, refined)
    params = basis.uncentre(theta).at[0].add(projection.level)
    return LeastSquaresSolution(projection, params, residuals, residual_norm, rough)


_STEPS = 2


def _subtraction_error(a: Array, b: Array) -> Array:
    """What rounding takes from a - b, by Knuth's two-sum."""
    difference = a - b
    kept = difference - a
    return (a - (difference - kept)) - (b + kept)


def _unit(x: Array) -> Array:
    return power_of_two(largest(x, 0))


def _leading(x: Array, grid: Array | float) -> Array:
    """x, which is below 2 in size, in steps of 1 / grid."""
    return jnp.round(x * grid) / grid


def _grid(model: Array) -> Array | float:
    """The finest power of two on which products add up exactly along either axis."""
    mantissa = jnp.finfo(model.dtype).nmant
    if is_symbolic(model.shape[0]):
        length = 32 - lax.clz(jnp.maximum(jnp.asarray(model.shape[0], jnp.int32), model.shape[1]))
        return (1 << jnp.maximum((mantissa - length) // 2 - 1, 0)).astype(model.dtype)
    return 2.0 ** max((mantissa - max(model.shape).bit_length()) // 2 - 1, 0)


def _refine(
    X: Array, Y: Array, level: Array, weights: Array, basis: Basis, theta: Array
) -> tuple[Array, Array]:
    """Better (q, m) coefficients of `model_matrix` for Y - level, and their (n, m) residuals."""
    model = model_matrix(X, basis.centre)
    grid, unit = _grid(model), _unit(model)
    high = once(_leading(model / unit, grid))
    low = model / unit - high
    if basis.centre is not None:
        low += jnp.pad(_subtraction_error(X, basis.centre), [(0, 0), (1, 0)]) / unit
    root = basis.root * unit

    def product(factor: Array, axis: int) -> tuple[Array, Array]:
        """`factor` contracted with this axis of the model: the exact part, and the rest."""
        size = _unit(factor)
        head = _leading(factor / size, grid) * size

        def times(a: Array, b: Array) -> Array:
            if axis == 0 and b.shape[1] == 1:
                return weighted_sum(b[:, 0], a)[:, None]
            return matmul(a if axis else a.T, b)

        return times(high, head), times(high, factor - head) + times(low, factor)

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The first turn has no residuals yet, and only makes them.
        theta, residuals = state
        scores = jnp.add(*product(residuals * weights[:, None], 0))
        change = matmul(root.T, matmul(root, scores))
        theta += jnp.where(jnp.isfinite(change).all(0), change, 0)
        exact, rest = product(theta, 1)
        return theta, ((Y - level) - exact) + (_subtraction_error(Y, level) - rest)

    start = (theta * unit[:, None], jnp.zeros_like(Y))
    theta, residuals = lax.fori_loop(0, _STEPS + 1, step, start)
    return theta / unit[:, None], residuals
