"""Losses. A family knows nothing of X or of penalties."""

from typing import Any

import jax

from jaxreg._core.registry import publish
from jaxreg.families import subclassing
from jaxreg.families.base import Family
from jaxreg.families.cox import Cox
from jaxreg.families.custom import Custom
from jaxreg.families.negative_binomial import NegativeBinomial
from jaxreg.families.scalar import Binomial, Gamma, Gaussian, Poisson, Probit, Tweedie
from jaxreg.families.vector import MultiGaussian, Multinomial

__all__ = [
    "Binomial",
    "Cox",
    "Custom",
    "Family",
    "Gamma",
    "Gaussian",
    "MultiGaussian",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Probit",
    "Tweedie",
]
publish(globals(), as_they_are=__all__)

_BY_NAME: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "multinomial": Multinomial,
    "mgaussian": MultiGaussian,
    "cox": Cox,
    "gamma": Gamma,
    "probit": Probit,
}


def as_family(family: Any) -> Family:
    """From a name, a `Family`, a function `loss(eta, y)`, or a pytree with such a method."""
    if isinstance(family, type):
        raise TypeError(f"family must be an instance: pass {family.__name__}().")
    if isinstance(family, str) and family in _BY_NAME:
        return _BY_NAME[family]()
    if hasattr(family, "loss"):
        if any(leaf is family for leaf in jax.tree.leaves(family)):
            raise TypeError("family must be a pytree: decorate its class with jaxreg.pytree.")
        if isinstance(family, Family):
            subclassing.check(family)
            return family
        methods = (getattr(type(family), name, None) for name in ("mean", "in_support"))
        return Custom(type(family).loss, next(methods), next(methods), family)
    if callable(family):
        return Custom(family)
    names = ", ".join(map(repr, _BY_NAME))
    raise ValueError(f"family must be one of {names}, a family object or a loss, not {family!r}.")
