"""The arguments of a penalised fit, checked and sorted into numbers and structure."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import min_dim

from jaxreg._core import control, inputs, sparse
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.pytree import pytree, static
from jaxreg._core.sparse import SparseMatrix
from jaxreg._core.status import RULES, Rule
from jaxreg.families import Family, as_family
from jaxreg.paths.result import Path
from jaxreg.penalties.base import KINK_RULE, BasePenalty, Form, as_penalty, rule_for_groups
from jaxreg.penalties.elastic_net import L1
from jaxreg.problems.moments import SharedMoments
from jaxreg.solvers import auto
from jaxreg.solvers.base import Solver
from jaxreg.solvers.traits import Traits

FamilyLike: TypeAlias = str | Family | Callable[[Array, Array], Array]


class RowCounts(NamedTuple):
    present: Array | int  # rows of positive weight
    repeated: Array | int  # the same, but whole weights count as repeated rows


@pytree
class PathSpec:
    """The arguments of `fit_path`."""

    X: Any  # an array or a `SparseMatrix`
    y: Array
    family: Family
    weights: Array | None
    offset: Array | None
    lambdas: Array | None
    lambda_min_ratio: Array | None
    penalty: BasePenalty
    groups: Array | None  # (p,) the first column of each column's group
    penalty_factor: Array | None
    lower: Array | None
    upper: Array | None
    tol: Array
    max_iter: Array | None
    start: Array | None  # (p[, outputs])
    start_intercept: Array | None
    form: Form = static()  # the two ends of the elastic net have quicker methods
    may_be_unpenalised: bool = static()  # whether a GLM's lambdas or penalty factors may hold a 0
    n_lambdas: int = static()
    standardize: bool = static()
    intercept: bool = static()
    glmnet_scaling: bool = static()
    solver: str | Solver = static()
    types: tuple[type, ...] = static()  # JAX may confuse two classes of a user's; see `pytree`
    fallback: bool = static(default=True)  # see `auto.choose`
    provisional: bool = static(default=False)  # whether float64 takes over if this fails
    shared: SharedMoments | None = None  # see `sharing`
    stretch: Array | None = None  # a factor on the default `lambda_min_ratio`; see `run_to_optimum`
    stands_for: RowCounts | None = None  # the real rows, if these are made up from their moments

    def with_penalty(self, penalty: Any) -> "PathSpec":
        return dataclasses.replace(
            self, **_of_penalty(penalty, self.family, self.X.shape[1], self.X.dtype)
        )

    def _name(self, field: str) -> str:
        """Of a field of the penalty, apart from the other arguments."""
        return f"penalty.{field}" if field in vars(self) or field in vars(self.family) else field

    def rules(self) -> tuple[Rule, ...]:
        own = [rule._replace(argument=self._name(rule.argument)) for rule in self.penalty.rules()]
        last = () if self.groups is None else (rule_for_groups(self.groups),)
        return (*self.family.rules(), *own, KINK_RULE, *RULES, *last)

    def arguments(self) -> dict[str, Any]:
        """What the rules apply to, by name."""
        own = {self._name(field): value for field, value in vars(self.penalty).items()}
        return vars(self.family) | own | vars(self) | {"penalty": self.l1_ratio}

    @property
    def l1_ratio(self) -> Any:
        """Of the elastic net; for any penalty, its slope at 0 over that of the lasso."""
        return self.penalty.kink(self.X.dtype)

    @property
    def ridge_over_sd(self) -> bool:
        """Whether the spread of y divides the ridge term. glmnet does so for one response alone."""
        if self.glmnet_scaling:
            return self.family.is_gaussian
        return self.family.quadratic and self.standardize and self.penalty.ridge_over_sd

    @property
    def traits(self) -> Traits:
        family, (n, p) = self.family, self.X.shape
        centred = self.intercept or not family.has_intercept
        is_even = self.standardize and centred and self.penalty_factor is None
        n_kept = int(family.has_intercept and not family.quadratic) if is_even else min_dim(n, p)
        by_column = "columns" if family.grouped_penalty else "coefficients"
        return Traits(
            n,
            p,
            self.outputs,
            sparse=self.sparse,
            bounded=self.bounded,
            quadratic=family.quadratic,
            smooth=family.smooth,
            couples_rows=family.couples_rows,
            form=self.form,
            convex=self.penalty.convex,
            blocks=by_column if self.groups is None else "groups",  # type: ignore[arg-type]
            accelerator=not control.on_cpu(),
            named_solver=self.solver != "auto",
            n_kept=n_kept,
        )

    @property
    def method(self) -> Solver:
        return auto.method(self.traits, self.solver)

    @property
    def uses_moments(self) -> bool:
        return self.family.is_gaussian and not self.sparse and not self.traits.is_wide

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
    def outputs(self) -> int:
        return self.family.n_outputs(self.y) or 1

    @property
    def per_response(self) -> bool:
        """Whether each column of y gets a fit of its own."""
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


def _of_penalty(penalty: Any, family: Family, p: int, dtype: np.dtype) -> dict[str, Any]:
    penalty, groups = as_penalty(penalty, p)
    return {
        "penalty": inputs.parameters("penalty", penalty, dtype),
        "groups": groups,
        "form": penalty.form,
        "types": (type(family), type(penalty)),
    }


def _start(start: Any, shape: tuple[int, ...], dtype: np.dtype) -> tuple[Any, Any]:
    """Its coefficients, and its intercept if it has one."""
    if start is None:
        return None, None
    is_fit = isinstance(start, Path)
    coef = inputs.numbers("start", start.coef if is_fit else start)
    if coef.shape != shape:
        raise ValueError(
            f"start must be one fit, such as path.at(0) or cv.best(), or coefficients of shape "
            f"{shape}, not {coef.shape}."
        )
    return inputs.as_dtype(coef, dtype), inputs.as_dtype(start.intercept, dtype) if is_fit else None


def _may_be_zero(values: Any) -> bool:
    return values is not None and (inputs.any_traced(values) or not np.asarray(values).all())


def _lambdas(value: ArrayLike) -> Any:
    lambdas = inputs.numbers("lambdas", value)
    if lambdas.ndim > 1 or lambdas.size == 0:
        raise ValueError(
            f"lambdas must be a number or a vector of at least one, not of shape {lambdas.shape}."
        )
    return lambdas


def default_tol(family: Family, solver: str | Solver, double: bool) -> float:
    if not double:
        return 1e-4
    # On ill-conditioned data, first-order methods stop much further from the optimum than
    # pivoting does at the same violation.
    return 1e-8 if auto.is_first_order(solver) else 1e-6 if family.quadratic else 5e-6


def make_spec(
    X: ArrayLike,
    y: ArrayLike,
    lambdas: ArrayLike | None = None,
    *,
    penalty: BasePenalty = L1(),
    family: Any = "gaussian",
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    standardize: bool = True,
    intercept: bool = True,
    n_lambdas: int = 100,
    lambda_min_ratio: ArrayLike | None = None,
    glmnet_scaling: bool = False,
    start: Path | ArrayLike | None = None,
    solver: str | Solver = "auto",
    tol: ArrayLike | None = None,
    max_iter: int | None = None,
    matrix_y: bool = False,
) -> PathSpec:
    """From the arguments of `fit_path`. Only with `matrix_y` may a Gaussian y have columns."""
    given = sparse.checked("X", X)
    n, p = given.shape
    family = as_family(family)
    fixed_rows = sparse.is_sparse(X) or family.couples_rows
    if inputs.is_symbolic(p) or (inputs.is_symbolic(n) and fixed_rows):
        raise ValueError(
            "Under jax.export, only the number of rows may be symbolic, and not for a sparse X or "
            "a Cox model. Pad X and y to a fixed length with rows of weight 0."
        )
    family, response = _check_y(family, y, n, matrix_y)
    outputs = family.n_outputs(response)
    if offset is not None and family.is_gaussian and response.ndim == 2:
        offset = inputs.numbers("offset", offset)  # one for all columns of y, or one for each
        outputs = None if offset.shape[1:] in [(), (1,)] else response.shape[1]
    dtype = inputs.float_dtype(given, response)
    solver = auto.as_solver(solver)

    def optional(check: Any, name: str, value: Any, *args: Any, **options: Any) -> Any:
        return (
            None if value is None else inputs.as_dtype(check(name, value, *args, **options), dtype)
        )

    last = response.shape[1:] if family.is_gaussian else () if outputs is None else (outputs,)
    start_coef, start_intercept = _start(start, (p, *last), dtype)
    if tol is None:
        tol = default_tol(family, solver, dtype == np.float64)
    return PathSpec(
        y=inputs.as_dtype(response, dtype),
        family=inputs.parameters("family", family, dtype),
        weights=optional(inputs.vector, "weights", weights, n, "row"),
        offset=optional(inputs.offset, "offset", offset, n, outputs),
        lambdas=None if lambdas is None else inputs.as_dtype(_lambdas(lambdas), dtype),
        lambda_min_ratio=optional(inputs.scalar, "lambda_min_ratio", lambda_min_ratio),
        **_of_penalty(penalty, family, p, dtype),
        penalty_factor=optional(inputs.vector, "penalty_factor", penalty_factor, p, "column"),
        lower=optional(inputs.vector, "lower", lower, p, "column", or_scalar=True),
        upper=optional(inputs.vector, "upper", upper, p, "column", or_scalar=True),
        tol=optional(inputs.scalar, "tol", tol),
        max_iter=None if max_iter is None else jnp.int32(inputs.count("max_iter", max_iter)),
        start=start_coef,
        start_intercept=start_intercept,
        may_be_unpenalised=not family.quadratic
        and (_may_be_zero(lambdas) or _may_be_zero(penalty_factor)),
        n_lambdas=inputs.count("n_lambdas", n_lambdas),
        standardize=inputs.flag("standardize", standardize),
        intercept=inputs.flag("intercept", intercept),
        glmnet_scaling=inputs.flag("glmnet_scaling", glmnet_scaling),
        solver=solver,
        X=sparse.as_dtype("X", given, dtype),
    )


def spec_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a function's `arguments` that are keywords of `make_spec`."""
    return {name: x for name, x in arguments.items() if name in (make_spec.__kwdefaults__ or {})}
