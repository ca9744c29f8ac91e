"""The audit's workloads and their budgets."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxreg
from benchmarks import designs
from benchmarks.audit.trips import Count, count

MEMBERS = 16  # of a batch, that are run to count its trips
Problem = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Case:
    fit: Callable[..., Any]
    shape: tuple[int, ...]  # of X, with a leading axis for a batch
    data: Callable[[tuple[int, ...]], Problem]  # from the shape of X
    trips: int | None = None  # the budget
    scratch: float | None = None  # the budget, in bytes

    def count(self, members: int = MEMBERS) -> Count:
        if len(self.shape) == 2:
            return count(self.fit, self.data(self.shape))
        batch, n, p = self.shape
        return count(jax.vmap(self.fit), self.data((min(members, batch), n, p)), batch)


def _one_factor(shape: tuple[int, ...], responses: int = 0, binary: bool = False) -> Problem:
    """Columns that share a factor, the first ten of which have an effect."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    X += rng.normal(size=(*shape[:-1], 1)) / 2
    signal = X[..., :10] @ rng.normal(size=(10, responses) if responses else 10)
    y = rng.normal(signal, 2)
    return X, (y > 0).astype(float) if binary else y


def _autoregressive(shape: tuple[int, ...], family: str, correlation: float) -> Problem:
    rng = np.random.default_rng(0)
    X = designs.design(rng, *shape, correlation)
    return X, designs.response(rng, X, family)


def _unbudgeted(
    family: str, shape: tuple[int, int], correlation: float = 0.5, l1_ratio: float = 1.0
) -> Case:
    known = jaxreg.Multinomial(n_classes=5) if family == "multinomial" else family
    fit = partial(jaxreg.elastic_net_cv, family=known, l1_ratio=l1_ratio)
    return Case(fit, shape, partial(_autoregressive, family=family, correlation=correlation))


_logistic_cv = partial(jaxreg.elastic_net_cv, family="binomial")
_mgaussian_cv = partial(jaxreg.lasso_cv, family="mgaussian")
_binary, _five = partial(_one_factor, binary=True), partial(_one_factor, responses=5)

CASES = {
    "lasso-cv": Case(jaxreg.lasso_cv, (1000, 100), _one_factor, trips=200),
    "logistic-cv": Case(_logistic_cv, (1000, 100), _binary, trips=200),
    "mgaussian-cv": Case(_mgaussian_cv, (1000, 100), _five, trips=300),
    "wide-lasso-cv": Case(jaxreg.lasso_cv, (200, 2000), _one_factor, trips=1500),
    "batch-lasso-cv": Case(jaxreg.lasso_cv, (10_000, 200, 50), _one_factor, scratch=5e9),
    "batch-logistic-cv": Case(_logistic_cv, (5000, 200, 30), _binary, trips=1500, scratch=3.6e9),
    "batch-ols": Case(jaxreg.ols, (10_000, 200, 50), _one_factor, scratch=1.2e9),
    # These show whether what meets the budgets carries over to other data and models.
    "correlated-mgaussian-cv": _unbudgeted("mgaussian", (1000, 100), 0.95),
    "multinomial-cv": _unbudgeted("multinomial", (1000, 50)),
    "wide-logistic-cv": _unbudgeted("binomial", (200, 2000)),
    "net-cv": _unbudgeted("gaussian", (1000, 100), l1_ratio=0.5),
}
