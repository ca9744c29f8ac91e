"""What a result offers to models and estimators, and how one of several fits is picked."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")
Tables: TypeAlias = dict[str, dict[str, Any]]


class Result:
    """The base of what a fit function returns. With it come names, a summary and an estimator.

    A subclass, decorated with `jaxreg.pytree`, needs the fields `coef` (p,), `intercept` and
    `status`, or else a `select` that gives a result with them. To predict, that one also needs
    `predict(X)`, which gets `offset=` and `scale=` only if they are asked for.
    """

    if TYPE_CHECKING:

        @property
        def status(self) -> Any: ...

    def select(self, at: Any = None) -> Any:
        """One of the fits that this holds. On NumPy's arrays, it compiles nothing.

        Args:
            at: Which: "min" or "1se" after cross-validation, a criterion's name, a size, or among
                the lambdas of a path. By default, the one that was chosen.
        """
        if at is not None:
            raise ValueError(f"A {type(self).__name__} is one fit, so it has none at {at!r}.")
        return self

    def coefficients(self) -> tuple[Any, Any]:
        """The `coef` and `intercept` that give the linear predictor of the chosen fit."""
        fit = self.select()
        return fit.coef, fit.intercept

    def refit_options(self) -> dict[str, Any]:
        """The options that the fit settled, and that one at another lambda needs."""
        return {}

    def statistics(self) -> dict[str, Any]:
        """Single numbers by name, for a summary."""
        return {}

    def tables(self) -> Tables:
        """Arrays by name, under what their rows stand for. The first table is the main one.

        Those by "coefficient" have 1 + p rows, the intercept's first. Those by "column" have p, or
        the ones that their array "column" lists. Others, such as by "lambda", have any number.
        """
        coef, intercept = self.coefficients()
        xp = namespace(coef, intercept)
        return {"coefficient": {"estimate": xp.concatenate([xp.asarray(intercept)[None], coef])}}

    def _column_axes(self) -> dict[str, int]:
        """The fields with an entry for each column of X, and the axis of those."""
        return {"coef": 0} if "coef" in vars(self) else {}

    def _take_columns(self, index: np.ndarray) -> Self:
        fields, axes = vars(self), self._column_axes()
        changes = {k: x._take_columns(index) for k, x in fields.items() if isinstance(x, Result)}
        changes |= {name: fields[name].take(index, axis) for name, axis in axes.items()}
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def namespace(*arrays: Any) -> Any:
    """NumPy if all of `arrays` are its own, where JAX would compile each operation."""
    return np if all(isinstance(x, np.ndarray | np.generic | int) for x in arrays) else jnp


def pick(stacks: T, index: Any, batch: tuple[int, ...] = (), last: tuple[int, ...] = ()) -> T:
    """Entry `index` of the axis after the `batch` axes, in every leaf. Past its end, that is NaN.

    Each member of the batch may have its own index, and so may each entry of the `last` axes.
    """
    leaves, axis = jax.tree.leaves(stacks), len(batch)
    on_host = namespace(index, *leaves) is np and np.all(np.abs(index) < leaves[0].shape[axis])
    xp: Any = np if on_host else jnp
    position = xp.broadcast_to(xp.asarray(index), (*batch, *last))

    def one(values: Any) -> Any:
        where = position.reshape(*batch, *[1] * (values.ndim - position.ndim), *last)
        fill = {"fill_value": False} if values.dtype == bool and not on_host else {}
        return xp.take_along_axis(values, where, axis, **fill).squeeze(axis)

    return jax.tree.map(one, stacks)
