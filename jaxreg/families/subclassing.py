"""A user's subclass of a built-in family must not inherit what holds only for the built-in loss."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs

# What a built-in family may know of its own loss through its own link, and of its loss alone.
_OF_THE_LINK = (
    *("quadratic", "has_known_link", "canonical", "unusual_link", "dispersion"),
    *("residual", "hessian_times", "held_out_deviance", "decision"),
    *("information", "pearson_residuals", "working_residuals"),
)
_OF_THE_LOSS = ("saturates_at_zero", "log_likelihood")


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("jaxreg.")


def _built_in(cls: type) -> Any:
    return next(filter(_is_ours, cls.__mro__))


def _depth(cls: type, name: str) -> int:
    """How far up the method resolution order `name` is defined."""
    return next((k for k, base in enumerate(cls.__mro__) if name in vars(base)), len(cls.__mro__))


def _has_link(cls: Any) -> bool:
    return cls.has_known_link or cls.canonical


def drop_shortcuts(cls: Any, generic: Any) -> None:
    """If `cls` has its own loss or mean, derive from those all that is defined further up."""
    parent = _built_in(cls)
    if parent in (cls, generic):
        return
    ours = cls.__mro__.index(parent)
    loss, mean, log_mean = (_depth(cls, name) for name in ("loss", "mean", "log_mean"))
    nearest = min(loss, mean, log_mean)
    # A parent without a link, such as `Custom`, has a loss that does not depend on its mean.
    if nearest >= ours or (loss >= ours and not (_has_link(parent) or parent.quadratic)):
        return
    if log_mean < min(mean, ours):
        cls.mean = lambda family, eta: jnp.exp(family.log_mean(eta))
    if loss >= ours or cls.loss is _loss_at_own_mean:
        cls.loss, cls.overridden = _loss_at_own_mean, "mean"
    else:
        cls.overridden = "loss"
    for name in _OF_THE_LINK + _OF_THE_LOSS * (cls.overridden == "loss"):
        if _depth(cls, name) > nearest:
            setattr(cls, name, getattr(generic, name))


def _loss_at_own_mean(family: Any, eta: Array, y: Array) -> Array:
    """The built-in loss, through the subclass's link."""
    parent = _built_in(type(family))
    plain = parent(**{x.name: getattr(family, x.name) for x in dataclasses.fields(parent)})
    mean, info = family.mean(eta), jnp.finfo(eta.dtype)
    # A mean that has been rounded to the edge where y lies has no link.
    mean += jnp.where(mean == y, jnp.where(y == 0, info.tiny**0.25, -info.eps * y), 0)
    return plain.loss(plain.link(mean), y)


def check(family: Any) -> None:
    """Raise if the family overrides what no fit could honour."""
    cls = type(family)
    parent = _built_in(cls)
    if parent is cls:
        return
    targets = ["real", "positive", "binary", "classes", "multi", "survival"]
    inputs.choice(f"{cls.__name__}.target", family.target, targets)
    if family.dispersion is not None:
        flag = f"{cls.__name__}.dispersion, if not None,"
        inputs.choice(flag, family.dispersion, ["normal", "gamma"])
    own = {
        name
        for name in ("loss", "total_loss", "link")
        if _depth(cls, name) < cls.__mro__.index(parent)
    }
    kind = f"{cls.__name__}, a subclass of {parent.__name__},"
    if parent.couples_rows and own & {"loss", "total_loss"}:
        raise TypeError(f"{kind} cannot override the loss: a partial likelihood has no other.")
    if "link" in own and _has_link(parent) and not family.overridden:
        raise TypeError(f"{kind} overrides link, but a fit uses its inverse. Override mean.")
    if family.overridden == "mean" and (parent.dispersion is not None):
        raise TypeError(
            f"{kind} overrides mean, so it must override loss too, with one that is convex in eta."
        )
