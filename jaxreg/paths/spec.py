"""The arguments of a penalised fit, checked and sorted into numbers and structure."""

import dataclasses
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs, sparse
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.pytree import pytree, static
from jaxreg._core.sparse import SparseMatrix
from jaxreg._core.status import RULES, Rule
from jaxreg.families import Family, as_family
from jaxreg.problems.moments import SharedMoments

FIRST_ORDER = ("coordinate", "proximal_gradient")
SOLVERS = ("auto", "active_set", *FIRST_ORDER)


# The options that make `ridge` of an elastic net. Its lambda is not divided by the sd of y.
RIDGE: dict[str, Any] = {"l1_ratio": 0.0, "_ridge": True}


class RowCounts(NamedTuple):
    present: Array | int  # rows of positive weight
    repeated: Array | int  # the same, but whole weights count as repeated rows


@pytree
class PathSpec:
    X: Any  # an array or a `SparseMatrix`
    y: Array
    family: Family
    weights: Array | None
    offset: Array | None
    lambdas: Array | None
    lambda_min_ratio: Array | None
    l1_ratio: Array
    penalty_factor: Array | None
    lower: Array | None
    upper: Array | None
    tol: Array
    max_iter: Array | None
    # What is known of l1_ratio while tracing: the two ends have quicker methods.
    mix: Literal["lasso", "ridge", "any"] = static()
    may_be_unpenalised: bool = static()  # whether a GLM's lambdas or penalty factors may hold a 0
    n_lambdas: int = static()
    standardize: bool = static()
    intercept: bool = static()
    glmnet_scaling: bool = static()
    ridge_over_sd: bool = static()  # whether the spread of y divides the ridge term
    solver: str = static()
    family_type: type = static()  # JAX may confuse two classes of a user's; see `pytree`
    mend: bool = static(default=True)  # see `strategy.may_need_mending`
    provisional: bool = static(default=False)  # whether float64 takes over if this fails
    shared: SharedMoments | None = None  # see `sharing`
    stretch: Array | None = None  # a factor on the default `lambda_min_ratio`; see `extension`
    stands_for: RowCounts | None = None  # the real rows, if these are made up from their moments

    def with_l1_ratio(self, l1_ratio: Any) -> "PathSpec":
        ratio = inputs.as_dtype(inputs.scalar("l1_ratio", l1_ratio), self.X.dtype)
        return dataclasses.replace(self, l1_ratio=ratio, mix=_mix(l1_ratio))

    def rules(self) -> tuple[Rule, ...]:
        return self.family.rules() + RULES

    def arguments(self) -> dict[str, Any]:
        """What the rules apply to, by name."""
        return vars(self.family) | vars(self)

    @property
    def rows(self) -> RowCounts:
        if self.stands_for is not None:
            return self.stands_for
        if (weights := self.weights) is None:
            return RowCounts(self.X.shape[0], self.X.shape[0])
        repeats = jnp.where((weights == jnp.round(weights)).all(), weights, weights > 0)
        return RowCounts(jnp.count_nonzero(weights), repeats.sum())

    @property
    def sparse(self) -> bool:
        return isinstance(self.X, SparseMatrix)

    @property
    def bounded(self) -> bool:
        return self.lower is not None or self.upper is not None

    @property
    def grouped(self) -> bool:
        return self.family.grouped_penalty

    @property
    def outputs(self) -> int:
        return self.family.n_outputs(self.y) or 1

    @property
    def per_response(self) -> bool:
        """Whether each column of y gets a fit of its own; see `responses`."""
        return self.family.is_gaussian and self.y.ndim == 2

    @property
    def single_lambda(self) -> bool:
        return self.lambdas is not None and self.lambdas.ndim == 0


def _check_y(family: Family, y: ArrayLike, n: int, may_be_matrix: bool) -> tuple[Family, Any]:
    if may_be_matrix and family.is_gaussian:
        y = inputs.numbers("y", y)
        if y.ndim == 2 and y.shape[0] == n and y.shape[1] > 1:
            return family, y
    return family.check(y, n)


def _mix(l1_ratio: Any) -> Literal["lasso", "ridge", "any"]:
    known = None if inputs.is_traced(l1_ratio) else float(np.asarray(l1_ratio))
    return "lasso" if known == 1 else "ridge" if known == 0 else "any"


def _may_be_zero(values: Any) -> bool:
    return values is not None and (inputs.any_traced(values) or not np.asarray(values).all())


def _lambdas(value: ArrayLike) -> Any:
    lambdas = inputs.numbers("lambdas", value)
    if lambdas.ndim > 1 or lambdas.size == 0:
        raise ValueError(
            f"lambdas must be a number or a vector of at least one, not of shape {lambdas.shape}."
        )
    return lambdas


def default_tol(family: Family, solver: str, double: bool) -> float:
    if not double:
        return 1e-4
    # On ill-conditioned data, first-order methods stop much further from the optimum than
    # pivoting does at the same violation.
    return 1e-8 if solver in FIRST_ORDER else 1e-6 if family.quadratic else 5e-6


def make_spec(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None,
    *,
    l1_ratio: ArrayLike,
    family: Any,
    weights: ArrayLike | None,
    offset: ArrayLike | None,
    penalty_factor: ArrayLike | None,
    lower: ArrayLike | None,
    upper: ArrayLike | None,
    standardize: bool,
    intercept: bool,
    n_lambdas: int,
    lambda_min_ratio: ArrayLike | None,
    glmnet_scaling: bool,
    solver: str,
    tol: ArrayLike | None,
    max_iter: int | None,
    _matrix_y: bool = False,
    _ridge: bool = False,
    _stands_for: RowCounts | None = None,
) -> PathSpec:
    """The options with an underscore are for this package's own callers."""
    given = sparse.checked("X", X)
    n, p = given.shape
    family = as_family(family)
    fixed_rows = sparse.is_sparse(X) or family.couples_rows
    if inputs.is_symbolic(p) or (inputs.is_symbolic(n) and fixed_rows):
        raise ValueError(
            "Under jax.export, only the number of rows may be symbolic, and not for a sparse X or "
            "a Cox model. Pad X and y to a fixed length with rows of weight 0."
        )
    family, response = _check_y(family, y, n, _matrix_y)
    outputs = family.n_outputs(response)
    if offset is not None and family.is_gaussian and response.ndim == 2:
        offset = inputs.numbers("offset", offset)  # one for all columns of y, or one for each
        outputs = None if offset.shape[1:] in [(), (1,)] else response.shape[1]
    dtype = inputs.float_dtype(given, response)
    mixing = inputs.scalar("l1_ratio", l1_ratio)

    def optional(check: Any, name: str, value: Any, *args: Any, **options: Any) -> Any:
        return (
            None if value is None else inputs.as_dtype(check(name, value, *args, **options), dtype)
        )

    standardize = inputs.flag("standardize", standardize)
    glmnet_scaling = inputs.flag("glmnet_scaling", glmnet_scaling)
    # glmnet scales a single response alone, but always.
    scales_y = family.is_gaussian if glmnet_scaling else standardize and not _ridge
    if tol is None:
        tol = default_tol(family, solver, dtype == np.float64)
    return PathSpec(
        y=inputs.as_dtype(response, dtype),
        family=inputs.parameters("family", family, dtype),
        weights=optional(inputs.vector, "weights", weights, n, "row"),
        offset=optional(inputs.offset, "offset", offset, n, outputs),
        lambdas=None if lambdas is None else inputs.as_dtype(_lambdas(lambdas), dtype),
        lambda_min_ratio=optional(inputs.scalar, "lambda_min_ratio", lambda_min_ratio),
        l1_ratio=inputs.as_dtype(mixing, dtype),
        penalty_factor=optional(inputs.vector, "penalty_factor", penalty_factor, p, "column"),
        lower=optional(inputs.vector, "lower", lower, p, "column", or_scalar=True),
        upper=optional(inputs.vector, "upper", upper, p, "column", or_scalar=True),
        tol=optional(inputs.scalar, "tol", tol),
        max_iter=None if max_iter is None else jnp.int32(inputs.count("max_iter", max_iter)),
        mix=_mix(mixing),
        may_be_unpenalised=not family.quadratic
        and (_may_be_zero(lambdas) or _may_be_zero(penalty_factor)),
        family_type=type(family),
        n_lambdas=inputs.count("n_lambdas", n_lambdas),
        standardize=standardize,
        intercept=inputs.flag("intercept", intercept),
        glmnet_scaling=glmnet_scaling,
        ridge_over_sd=scales_y and family.quadratic,
        stands_for=_stands_for,
        solver=inputs.choice("solver", solver, SOLVERS),
        X=sparse.as_dtype("X", given, dtype),
    )
