"""`Moments`: what is kept of the rows, and the fits that follow from it."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from jaxreg._core import inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg._core.pytree import pytree
from jaxreg.cv import api as cv
from jaxreg.cv.result import CrossValidation
from jaxreg.paths import api as paths
from jaxreg.paths.result import Path
from jaxreg.paths.spec import FamilyLike
from jaxreg.penalties import L1, L2, BasePenalty, ElasticNet
from jaxreg.solvers.base import Solver
from jaxreg.streaming import fits
from jaxreg.streaming.sums import Sums, add, select

F = TypeVar("F", bound=Callable[..., Any])

_ADD = Program(add)
_NEED_ROWS = {
    "weights": "Give weights with the rows, when the moments are gathered.",
    "offset": "Give the offset with the rows, when the moments are gathered.",
    "folds": "The folds are set when the moments are gathered.",
    "key": "The folds are set when the moments are gathered.",
    "keep": "Held-out predictions need the rows.",
}


def _from_moments(*sources: Any) -> Callable[[F], F]:
    """Explain a method's options as `sources` do, and say why it lacks those that need rows."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def call(*args: Any, **options: Any) -> Any:
            for name in options.keys() & _NEED_ROWS.keys():
                raise TypeError(f"A fit from moments takes no {name}. {_NEED_ROWS[name]}")
            return method(*args, **options)

        return cast(F, with_args_of(*sources)(call))

    return decorate


@pytree
class Moments:
    """Means and centred cross-products of X and y, in each fold. `a + b` holds the rows of both.

    The fits take the options of the functions with the same names, and give their answers.
    """

    sums: Sums

    @property
    def n_obs(self) -> Array:
        """The number of rows of positive weight."""
        return self.sums.n_obs

    @property
    def status(self) -> Array:
        return self.sums.status

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        ours, theirs = self._traits(), other._traits()
        for name in ours:
            if ours[name] != theirs[name]:
                raise ValueError(
                    f"These moments cannot be added: their {name} differs, "
                    f"{ours[name]} against {theirs[name]}."
                )
        total = _ADD(self.sums, other.sums)
        if not inputs.any_traced(total) and total.n_obs.dtype == np.int32 and int(total.n_obs) < 0:
            raise OverflowError("More than 2^31 rows can only be counted with jax_enable_x64 on.")
        return Moments(total)

    def __radd__(self, other: int) -> "Moments":
        """So that `sum` works."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def _traits(self) -> dict[str, Any]:
        sums = self.sums
        return {
            "number of columns": sums.n_columns,
            "number of responses": sums.unit.shape[-1] - sums.n_columns,
            "number of folds": sums.weight.shape[-1],
            "use of an offset": sums.has_offset,
            "precision": sums.unit.dtype,
        }

    def across_processes(self) -> "Moments":
        """The sum of every process's moments, under `jax.distributed`. All must call this."""
        stacked = multihost_utils.process_allgather(jax.device_get(self))
        each = [jax.tree.map(operator.itemgetter(k), stacked) for k in range(jax.process_count())]
        return functools.reduce(operator.add, each)

    def select(self, columns: Any) -> "Moments":
        """The moments of `X[:, columns]`, for a smaller model without another pass.

        Args:
            columns: Positions, a mask or a slice.
        """
        chosen = np.atleast_1d(np.arange(self.sums.n_columns)[columns])
        if chosen.ndim > 1 or not len(chosen):
            raise ValueError(f"columns must pick at least one column, as a list, not {columns!r}.")
        return Moments(select(self._usable(), chosen))

    def ols(self, *, intercept: bool = True) -> fits.MomentFit:
        """`jaxreg.ols`, without what needs each row's residual.

        Args:
            intercept: Whether to fit one.
        """
        return fits.least_squares(self._usable(), inputs.flag("intercept", intercept))

    @_from_moments(paths.fit_path)
    def fit_path(
        self,
        lambdas: ArrayLike | None = None,
        *,
        penalty: BasePenalty = L1(),
        family: FamilyLike | None = None,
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
    ) -> Path:
        """`jaxreg.fit_path` on the rows that these moments are of.

        Args:
            family: "gaussian" or "mgaussian". By default the latter if there are several responses.
        """
        return Moments._path(**locals())

    @_from_moments(fit_path)
    def lasso(
        self,
        lambdas: ArrayLike | None = None,
        *,
        family: FamilyLike | None = None,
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
    ) -> Path:
        """`fit_path` with the penalty of `jaxreg.lasso`."""
        return Moments._path(**locals(), penalty=L1())

    @_from_moments(fit_path)
    def ridge(
        self,
        lambdas: ArrayLike | None = None,
        *,
        family: FamilyLike | None = None,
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
    ) -> Path:
        """`fit_path` with the penalty of `jaxreg.ridge`."""
        return Moments._path(**locals(), penalty=L2())

    @_from_moments(fit_path, ElasticNet)
    def elastic_net(
        self,
        lambdas: ArrayLike | None = None,
        *,
        l1_ratio: ArrayLike = 0.5,
        family: FamilyLike | None = None,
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
    ) -> Path:
        """`fit_path` with the penalty of `jaxreg.elastic_net`."""
        options = dict(locals())
        return Moments._path(penalty=ElasticNet(options.pop("l1_ratio")), **options)

    @_from_moments(fit_path)
    def fit_path_cv(
        self,
        lambdas: ArrayLike | None = None,
        *,
        penalty: BasePenalty | Sequence[BasePenalty] = L1(),
        measure: str | None = None,
        family: FamilyLike | None = None,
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
    ) -> CrossValidation:
        """`jaxreg.fit_path_cv` on the folds that the moments were gathered in.

        Args:
            penalty: One of `jaxreg.penalties` or a `BasePenalty` of your own. A list tries each,
                and returns the best.
            measure: "deviance" (the default) or "mse". Both are mean squared errors.
        """
        return Moments._cv(**locals())

    @_from_moments(fit_path_cv)
    def lasso_cv(
        self,
        lambdas: ArrayLike | None = None,
        *,
        measure: str | None = None,
        family: FamilyLike | None = None,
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
    ) -> CrossValidation:
        """`fit_path_cv` for `lasso`."""
        return Moments._cv(**locals(), penalty=L1())

    @_from_moments(fit_path_cv)
    def ridge_cv(
        self,
        lambdas: ArrayLike | None = None,
        *,
        measure: str | None = None,
        family: FamilyLike | None = None,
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
    ) -> CrossValidation:
        """`fit_path_cv` for `ridge`."""
        return Moments._cv(**locals(), penalty=L2())

    @_from_moments(fit_path_cv, cv.elastic_net_cv)
    def elastic_net_cv(
        self,
        lambdas: ArrayLike | None = None,
        *,
        l1_ratio: ArrayLike = 0.5,
        measure: str | None = None,
        family: FamilyLike | None = None,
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
    ) -> CrossValidation:
        """`fit_path_cv` for `elastic_net`."""
        options = dict(locals())
        return Moments._cv(penalty=cv.elastic_nets(options.pop("l1_ratio")), **options)

    def _path(self, **options: Any) -> Path:
        return fits.path(self._usable(), **options)

    def _cv(self, **options: Any) -> CrossValidation:
        return fits.cross_validation(self._usable(), **options)

    def _usable(self) -> Sums:
        if self.status.ndim:
            raise ValueError("These are the moments of a batch. Fit them under jax.vmap.")
        if not inputs.any_traced(self) and not (np.asarray(self.sums.weight) > 0).any():
            raise ValueError("There is nothing to fit: all weights were 0, or a value was bad.")
        return self.sums
