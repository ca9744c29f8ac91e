"""The results of a search over subsets."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.pytree import pytree, static
from jaxreg._core.result import Result, Tables, pick
from jaxreg.cv.result import CrossValidation, RuleName, wants_minimum
from jaxreg.families import Family
from jaxreg.paths.result import Path, Scale
from jaxreg.selection import criteria
from jaxreg.selection.criteria import Criteria, least


@pytree
class Submodel(Result):
    """An unpenalised fit to some of the columns.

    It has no standard errors, because the usual ones ignore that the data chose the columns.
    """

    support: Array  # (p,) whether each column is in
    coef: Array  # (p,) or (p, classes); 0 off the support and where aliased
    intercept: Array
    deviance: Array  # for least squares, the weighted residual sum of squares
    df: Array  # the rank, without the intercept
    criteria: Criteria
    status: Array
    family: Family
    has_offset: bool = static()

    @with_args_of(Path.predict)
    def predict(
        self, X: ArrayLike, *, offset: ArrayLike | None = None, scale: Scale = "link"
    ) -> Array:
        """As `Path.predict`, for rows with all p columns."""
        zero = jnp.zeros_like(self.deviance)
        numbers = zero, self.coef, self.intercept, zero, zero, self.status
        path = Path(*numbers, self.family, False, self.has_offset)
        return path.predict(X, offset=offset, scale=scale)


@pytree
class Subsets(Result):
    """One model for each size 1, 2, ..., which counts the terms beyond those forced in."""

    models: Submodel  # stacked from size 0, which the properties below leave out
    size: Array  # () of the selected model; it may be 0
    size_1se: Array | None  # () under cross-validation, the least within one standard error of it
    held_out: Array | None  # (sizes + 1, 2) under cross-validation, mean score and standard error
    moves: Array | None  # a stepwise search's, until it stopped: +-(1 + term), then zeros
    criterion: str = static()

    def _from_one(self, values: Array) -> Array:
        return jax.lax.slice_in_dim(values, 1, None, axis=self.size.ndim)

    @property
    def support(self) -> Array:
        """(sizes, p)"""
        return self._from_one(self.models.support)

    @property
    def rss(self) -> Array:
        """(sizes,) the weighted residual sum of squares; in other families, the deviance."""
        return self._from_one(self.models.deviance)

    deviance = rss

    @property
    def coef(self) -> Array:
        """(sizes, p) or (sizes, p, classes)"""
        return self._from_one(self.models.coef)

    @property
    def intercept(self) -> Array:
        return self._from_one(self.models.intercept)

    @property
    def df(self) -> Array:
        return self._from_one(self.models.df)

    @property
    def status(self) -> Array:
        return self._from_one(self.models.status)

    @property
    def criteria(self) -> Criteria:
        return jax.tree.map(self._from_one, self.models.criteria)

    @property
    def mean(self) -> Array | None:
        """(sizes,) the mean held-out score, under cross-validation."""
        return None if self.held_out is None else self._from_one(self.held_out[..., 0])

    @property
    def se(self) -> Array | None:
        return None if self.held_out is None else self._from_one(self.held_out[..., 1])

    def at(self, size: ArrayLike) -> Submodel:
        """The model of one size.

        Args:
            size: From 0. In a batch, each member may have its own.
        """
        largest = self.models.status.shape[-1] - 1
        if isinstance(size, int) and not 0 <= size <= largest:
            raise IndexError(f"size must lie between 0 and {largest}, not {size}.")
        numbers = dataclasses.replace(self.models, family=None)  # type: ignore[arg-type]
        return dataclasses.replace(pick(numbers, size, self.size.shape), family=self.models.family)

    def size_at(self, at: Any = None) -> Any:
        """The size of one of the models.

        Args:
            at: A criterion's name, for the best by that; "1se" under cross-validation; or a size.
                By default, and with "min", the selected model.
        """
        if at is not None and not isinstance(at, str):
            if (size := inputs.count("at", at, 0)) > (largest := self.models.status.shape[-1] - 1):
                raise ValueError(f"at must be a size up to {largest}, not {size}.")
            return size
        if at == "1se" and self.size_1se is None:
            raise ValueError("rule='1se' is only for a search with criterion='cv'.")
        if at in (None, "min", "1se"):
            return self.size_1se if at == "1se" else self.size
        return least(at, self.models.criteria.loss(inputs.choice("criterion", at, criteria.NAMES)))

    @with_args_of(size_at)
    def select(self, at: Any = None) -> Submodel:
        """One of the models."""
        return self.at(self.size_at(at))

    def tables(self) -> Tables:
        """By size, from 0."""
        models = self.models
        own = {"df": models.df, "deviance": models.deviance} | vars(models.criteria)
        if self.held_out is not None:
            own |= {"mean": self.held_out[..., 0], "se": self.held_out[..., 1]}
        return {"size": own | {"status": models.status}}

    @with_args_of(CrossValidation.best)
    def best(self, criterion: str | None = None, *, rule: RuleName = "min") -> Submodel:
        """The selected model.

        Args:
            criterion: Take the best by this over all sizes instead.
        """
        if not wants_minimum(rule) and criterion is not None:
            raise ValueError("rule='1se' is only for a search with criterion='cv'.")
        return self.select(rule if criterion is None else criterion)

    @with_args_of(CrossValidation.predict)
    def predict(
        self,
        X: ArrayLike,
        *,
        rule: RuleName = "min",
        offset: ArrayLike | None = None,
        scale: Scale = "link",
    ) -> Array:
        """From the selected model."""
        return self.best(rule=rule).predict(X, offset=offset, scale=scale)
