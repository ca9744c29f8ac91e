"""Ridge (Hoerl and Kennard, 1970), the lasso (Tibshirani, 1996) and the elastic net (Zou and
Hastie, 2005).
"""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.pytree import pytree
from jaxreg._core.status import Rule, Status
from jaxreg.penalties.base import BasePenalty, Form
from jaxreg.penalties.scaled import ScaledPenalty


class _Net(BasePenalty):
    """The solvers know this form exactly, and so never call its `value`."""

    l1_ratio: Any

    def __init_subclass__(cls) -> None:
        if cls.__module__ != __name__:
            raise TypeError(f"{cls.__name__} must derive from BasePenalty, and define value.")

    def value(self, size: Array, lam: Array) -> Array:
        return lam * (self.l1_ratio * size + (1 - self.l1_ratio) * size**2 / 2)

    @property
    def form(self) -> Form:
        known = None if inputs.is_traced(self.l1_ratio) else float(np.asarray(self.l1_ratio))
        return "l1" if known == 1 else "l2" if known == 0 else None

    def kink(self, dtype: Any) -> Any:
        return self.l1_ratio

    def scaled(self, unit: ScaledPenalty) -> ScaledPenalty:
        # A ridge weight may overflow where the lasso has no use for it.
        l2 = jnp.zeros_like(unit.l2) if self.form == "l1" else (1 - self.l1_ratio) * unit.l2
        return dataclasses.replace(unit, l1=self.l1_ratio * unit.l1, l2=l2, curve=None)


@pytree
class L1(_Net):
    """The lasso: lambda * sum_j v_j |c_j|."""

    l1_ratio = 1.0


@pytree
class L2(_Net):
    """Ridge: lambda * sum_j v_j c_j^2 / 2."""

    l1_ratio = 0.0


@pytree
class ElasticNet(_Net):
    """lambda * sum_j v_j (l1_ratio |c_j| + (1 - l1_ratio) c_j^2 / (2 s)).

    In standardised least squares, s is the standard deviation of y, so that the fits do not depend
    on its units. Otherwise it is 1.

    Args:
        l1_ratio: 1 is `L1`, and 0 is `L2` at lambda / s. glmnet calls it alpha.
    """

    ridge_over_sd: ClassVar[bool] = True
    l1_ratio: Any = 0.5

    def rules(self) -> tuple[Rule, ...]:
        within = "lie in [0, 1]"
        return (Rule("l1_ratio", Status.BAD_L1_RATIO, within, lambda r: (r >= 0) & (r <= 1)),)

    def check(self, p: int) -> BasePenalty:
        checked = ElasticNet(inputs.scalar("l1_ratio", self.l1_ratio))
        return L1() if checked.form == "l1" else checked
