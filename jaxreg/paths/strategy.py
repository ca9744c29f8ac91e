"""Which form a problem takes, and which method solves it, from shapes and options alone."""

from types import ModuleType

import jax

from jaxreg._core import inputs
from jaxreg.paths.spec import PathSpec
from jaxreg.problems.sparse_design import MOST_DENSE
from jaxreg.solvers import active_set, block_newton, coordinate, proximal_gradient

# The most coordinates, over all outputs, for which the default solver factorises a Hessian.
_MOST_SWEPT, _MOST_IN_GROUPS = 4000, 1500
_MOST_IF_SPARSE = 1500  # where products cost less, and a Hessian more
_MOST_FOR_ANY_ROWS = 192  # columns whose Hessian is cheap however few the rows


def is_closed_form(spec: PathSpec) -> bool:
    return is_plain_ridge(spec) and spec.family.is_gaussian


def may_interpolate(spec: PathSpec) -> bool:
    """Whether ridge's closed form may have enough columns to fit every row of positive weight."""
    n, p = spec.X.shape
    unknown = spec.weights is not None or inputs.is_symbolic(n)
    return is_closed_form(spec) and (unknown or p + spec.intercept >= n)


def is_plain_ridge(spec: PathSpec) -> bool:
    unbounded = spec.mix == "ridge" and spec.solver == "auto" and not spec.bounded
    return unbounded and not is_large_and_sparse(spec)


def is_large_and_sparse(spec: PathSpec) -> bool:
    """Whether even a working set may be too large for a Hessian."""
    n, p = spec.X.shape
    return spec.sparse and min(p, 5 * n // 4) * spec.outputs > _MOST_IF_SPARSE


def is_piecewise_linear(spec: PathSpec) -> bool:
    """Whether one homotopy gives the whole path."""
    exact = spec.family.is_gaussian and method(spec) is active_set
    return exact and spec.mix == "lasso"


def may_need_mending(spec: PathSpec) -> bool:
    """Whether a second method follows the first, for the lambdas that it did not solve."""
    if is_large_and_sparse(spec):
        return False  # the second is often needed, and then part of the plan
    return is_piecewise_linear(spec) or (is_wide(spec) and not is_plain_ridge(spec))


def uses_moments(spec: PathSpec) -> bool:
    return spec.family.is_gaussian and not is_wide(spec) and not spec.sparse


def kept_from_kernel(spec: PathSpec) -> int:
    """How many of the least penalised columns keep their own coordinates in a wide ridge fit."""
    centred = spec.intercept or not spec.family.has_intercept
    if spec.standardize and centred and spec.penalty_factor is None:
        return int(spec.family.has_intercept and not spec.family.quadratic)
    return jax.core.min_dim(*spec.X.shape)


def working_set_sizes(spec: PathSpec) -> tuple[int, ...]:
    """In columns. A lasso fit needs no more than there are rows, for each output."""
    n, p = spec.X.shape
    if is_large_and_sparse(spec):
        sizes = (min(MOST_DENSE // n, 96), *([p // 20] if p > 20_000 else []), p // 4)
        return () if spec.mix == "ridge" else tuple(size for size in sizes if size >= 32)
    if spec.outputs > 1 and spec.family.quadratic:
        most = int(max(3 * n // 2, 128) * min(spec.outputs, 9) ** 0.5)
        return (most // 2, most) if most >= 320 else (most,)
    return (n // 2, 5 * n // 4) if n >= 256 else (max(3 * n // 2, 128),)


def picks_coefficients(spec: PathSpec) -> bool:
    """Whether a working set holds single coefficients rather than whole columns."""
    return spec.outputs > 1 and not spec.grouped and not spec.sparse


def coefficient_set_sizes(spec: PathSpec) -> tuple[int, ...]:
    """The nonzeros of a multinomial lasso grow about as the root of the number of classes."""
    most = int(max(5 * len(spec.X) // 4, 128) * spec.outputs**0.5)
    return (most // 2, most) if most >= 320 else (most,)


def is_wide(spec: PathSpec) -> bool:
    """Whether a Hessian over all columns is to be avoided."""
    n, p = spec.X.shape
    if inputs.is_symbolic(n):
        if p > _MOST_FOR_ANY_ROWS and jax.core.max_dim(n, p) != n:
            raise ValueError(
                "The method depends on whether X is wide. Under jax.export, fix its number of "
                f"rows, or add the constraint {n} >= {p}."
            )
        return False
    if is_large_and_sparse(spec):
        return True
    if is_plain_ridge(spec):
        return p > n + kept_from_kernel(spec)
    return p > 1.5 * working_set_sizes(spec)[-1]


def factorised_columns(spec: PathSpec, available: int) -> int:
    """The most columns that a derivative builds a Hessian over."""
    if is_large_and_sparse(spec):
        return min(available, 128)
    most = working_set_sizes(spec)[-1] if is_wide(spec) else available
    return min(most, available, max(_MOST_SWEPT // spec.outputs, 1))


def checked_columns(spec: PathSpec, available: int) -> int:
    """The most columns that the checks of a fit build a Hessian over."""
    most = factorised_columns(spec, available)
    # The solvers of a group penalty never pay for a larger one.
    return min(most, max(_MOST_IN_GROUPS // spec.outputs, 1)) if spec.grouped else most


def splits_may_be_worse(spec: PathSpec) -> bool:
    """Whether leaving rows out may cost much precision, which it does as they near the columns."""
    n, p = spec.X.shape
    return inputs.is_symbolic(n) or p / 2 < n < 3 * p


def method(spec: PathSpec) -> ModuleType:
    """The module whose `solve` is to be used."""
    if is_large_and_sparse(spec):
        if spec.solver not in ("auto", "proximal_gradient"):
            raise ValueError(
                f"solver={spec.solver!r} needs a Hessian, which for a sparse X is limited to "
                f"{_MOST_IF_SPARSE:,} coefficients. Use solver='auto'."
            )
        return proximal_gradient
    n, p = spec.X.shape
    size = p * spec.outputs
    if is_wide(spec) and is_plain_ridge(spec):
        size = (n + kept_from_kernel(spec)) * spec.outputs
    elif is_wide(spec) and picks_coefficients(spec):
        size = coefficient_set_sizes(spec)[-1]
    elif is_wide(spec):
        size = working_set_sizes(spec)[-1] * spec.outputs
    if spec.family.quadratic and not spec.bounded:
        size //= spec.outputs  # they share one Hessian
    most = _MOST_IN_GROUPS if spec.grouped else _MOST_SWEPT
    if spec.solver == "auto" and spec.outputs > 1 and size > most:
        return coordinate if spec.family.quadratic else proximal_gradient
    first_order = {"coordinate": coordinate, "proximal_gradient": proximal_gradient}
    return first_order.get(spec.solver, block_newton if spec.grouped else active_set)
