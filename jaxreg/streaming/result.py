"""`Moments`: what is kept of the rows, and the fits that follow from it."""

import functools
import operator
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.program import Program
from jaxreg._core.pytree import pytree
from jaxreg.cv.result import CrossValidation
from jaxreg.paths.result import Path
from jaxreg.penalties import L2
from jaxreg.streaming import fits
from jaxreg.streaming.sums import Sums, add, select

_ADD = Program(add)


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
        """The moments of `X[:, columns]`, for a smaller model without another pass."""
        chosen = np.atleast_1d(np.arange(self.sums.n_columns)[columns])
        if chosen.ndim > 1 or not len(chosen):
            raise ValueError(f"columns must pick at least one column, as a list, not {columns!r}.")
        return Moments(select(self._usable(), chosen))

    def ols(self, *, intercept: bool = True) -> fits.MomentFit:
        return fits.least_squares(self._usable(), inputs.flag("intercept", intercept))

    def elastic_net(self, lambdas: ArrayLike | None = None, **options: Any) -> Path:
        return fits.path(self._usable(), lambdas, options)

    def lasso(self, lambdas: ArrayLike | None = None, **options: Any) -> Path:
        return self.elastic_net(lambdas, l1_ratio=1.0, **options)

    def ridge(self, lambdas: ArrayLike | None = None, **options: Any) -> Path:
        return self.elastic_net(lambdas, penalty=L2(), **options)

    def elastic_net_cv(self, lambdas: ArrayLike | None = None, **options: Any) -> CrossValidation:
        """By mean squared error, on the folds that the moments were gathered in."""
        return fits.cross_validation(self._usable(), lambdas, options)

    def lasso_cv(self, lambdas: ArrayLike | None = None, **options: Any) -> CrossValidation:
        return self.elastic_net_cv(lambdas, l1_ratio=1.0, **options)

    def ridge_cv(self, lambdas: ArrayLike | None = None, **options: Any) -> CrossValidation:
        return self.elastic_net_cv(lambdas, penalty=L2(), **options)

    def _usable(self) -> Sums:
        if self.status.ndim:
            raise ValueError("These are the moments of a batch. Fit them under jax.vmap.")
        if not inputs.any_traced(self) and not (np.asarray(self.sums.weight) > 0).any():
            raise ValueError("There is nothing to fit: all weights were 0, or a value was bad.")
        return self.sums
