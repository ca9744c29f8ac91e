"""Which form a problem takes, and which method solves it, from shapes and options alone."""

from types import ModuleType

import jax

from jaxreg._base import inputs
from jaxreg._model.problems import is_gaussian, is_least_squares
from jaxreg._model.sparse_design import MOST_DENSE
from jaxreg._path.request import Request
from jaxreg._solvers import active_set, coordinate, group_newton, proximal_gradient

# The most coordinates, over all outputs, for which the default solver factorises a Hessian.
_MOST_SWEPT, _MOST_IN_GROUPS = 4000, 1500
_MOST_IF_SPARSE = 1500  # where products cost less, and a Hessian more
_MOST_FOR_ANY_ROWS = 192  # columns whose Hessian is cheap however few the rows


def is_closed_form(request: Request) -> bool:
    return is_plain_ridge(request) and is_gaussian(request.family)


def may_interpolate(request: Request) -> bool:
    """Whether ridge's closed form may have enough columns to fit every row of positive weight."""
    n, p = request.X.shape
    unknown = request.weights is not None or inputs.is_symbolic(n)
    return is_closed_form(request) and (unknown or p + request.intercept >= n)


def is_plain_ridge(request: Request) -> bool:
    unbounded = request.mix == "ridge" and request.solver == "auto" and not request.bounded
    return unbounded and not is_large_and_sparse(request)


def is_large_and_sparse(request: Request) -> bool:
    """Whether even a working set may be too large for a Hessian."""
    n, p = request.X.shape
    return request.sparse and min(p, 5 * n // 4) * request.outputs > _MOST_IF_SPARSE


def is_traceable(request: Request) -> bool:
    """Whether one homotopy gives the whole path."""
    exact = is_gaussian(request.family) and method(request) is active_set
    return exact and request.mix == "lasso"


def may_need_mending(request: Request) -> bool:
    """Whether a second method follows the first, for the lambdas that it did not solve."""
    if is_large_and_sparse(request):
        return False  # the second is often needed, and then part of the plan
    return is_traceable(request) or (is_wide(request) and not is_plain_ridge(request))


def uses_moments(request: Request) -> bool:
    return is_gaussian(request.family) and not is_wide(request) and not request.sparse


def kept_from_kernel(request: Request) -> int:
    """How many of the least penalised columns keep their own coordinates in a wide ridge fit."""
    centred = request.intercept or not request.family.has_intercept
    if request.standardize and centred and request.penalty_factor is None:
        return int(request.family.has_intercept and not is_least_squares(request.family))
    return jax.core.min_dim(*request.X.shape)


def working_set_sizes(request: Request) -> tuple[int, ...]:
    """In columns. A lasso fit needs no more than there are rows, for each output."""
    n, p = request.X.shape
    if is_large_and_sparse(request):
        sizes = (min(MOST_DENSE // n, 96), *([p // 20] if p > 20_000 else []), p // 4)
        return () if request.mix == "ridge" else tuple(size for size in sizes if size >= 32)
    if request.outputs > 1 and is_least_squares(request.family):
        most = int(max(3 * n // 2, 128) * min(request.outputs, 9) ** 0.5)
        return (most // 2, most) if most >= 320 else (most,)
    return (n // 2, 5 * n // 4) if n >= 256 else (max(3 * n // 2, 128),)


def picks_coefficients(request: Request) -> bool:
    """Whether a working set holds single coefficients rather than whole columns."""
    return request.outputs > 1 and not request.grouped and not request.sparse


def coefficient_set_sizes(request: Request) -> tuple[int, ...]:
    """The nonzeros of a multinomial lasso grow about as the root of the number of classes."""
    most = int(max(5 * len(request.X) // 4, 128) * request.outputs**0.5)
    return (most // 2, most) if most >= 320 else (most,)


def is_wide(request: Request) -> bool:
    """Whether a Hessian over all columns is to be avoided."""
    n, p = request.X.shape
    if inputs.is_symbolic(n):
        if p > _MOST_FOR_ANY_ROWS and jax.core.max_dim(n, p) != n:
            raise ValueError(
                "The method depends on whether X is wide. Under jax.export, fix its number of "
                f"rows, or add the constraint {n} >= {p}."
            )
        return False
    if is_large_and_sparse(request):
        return True
    if is_plain_ridge(request):
        return p > n + kept_from_kernel(request)
    return p > 1.5 * working_set_sizes(request)[-1]


def factorised_columns(request: Request, available: int) -> int:
    """The most columns that a derivative builds a Hessian over."""
    if is_large_and_sparse(request):
        return min(available, 128)
    most = working_set_sizes(request)[-1] if is_wide(request) else available
    return min(most, available, max(_MOST_SWEPT // request.outputs, 1))


def checked_columns(request: Request, available: int) -> int:
    """The most columns that the checks of a fit build a Hessian over."""
    most = factorised_columns(request, available)
    # The solvers of a group penalty never pay for a larger one.
    return min(most, max(_MOST_IN_GROUPS // request.outputs, 1)) if request.grouped else most


def splits_may_be_worse(request: Request) -> bool:
    """Whether leaving rows out may cost much precision, which it does as they near the columns."""
    n, p = request.X.shape
    return inputs.is_symbolic(n) or p / 2 < n < 3 * p


def method(request: Request) -> ModuleType:
    """The module whose `solve` is to be used."""
    if is_large_and_sparse(request):
        if request.solver not in ("auto", "proximal_gradient"):
            raise ValueError(
                f"solver={request.solver!r} needs a Hessian, which for a sparse X is limited to "
                f"{_MOST_IF_SPARSE:,} coefficients. Use solver='auto'."
            )
        return proximal_gradient
    n, p = request.X.shape
    size = p * request.outputs
    if is_wide(request) and is_plain_ridge(request):
        size = (n + kept_from_kernel(request)) * request.outputs
    elif is_wide(request) and picks_coefficients(request):
        size = coefficient_set_sizes(request)[-1]
    elif is_wide(request):
        size = working_set_sizes(request)[-1] * request.outputs
    if is_least_squares(request.family) and not request.bounded:
        size //= request.outputs  # they share one Hessian
    most = _MOST_IN_GROUPS if request.grouped else _MOST_SWEPT
    if request.solver == "auto" and request.outputs > 1 and size > most:
        return coordinate if is_least_squares(request.family) else proximal_gradient
    first_order = {"coordinate": coordinate, "proximal_gradient": proximal_gradient}
    return first_order.get(request.solver, group_newton if request.grouped else active_set)
