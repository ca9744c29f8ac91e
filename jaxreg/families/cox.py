"""The proportional hazards model of Cox (1972), with ties as in Efron (1977) or Breslow (1974)."""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.numeric import ratio
from jaxreg._core.pytree import pytree, static
from jaxreg._core.status import Rule, Status, finite
from jaxreg.families.base import Family, Target
from jaxreg.families.risk_sets import RiskSets, merge_near_ties, running_sum


class Events(NamedTuple):
    """For each entry of the risk sets; 0 where it is no event."""

    weight: Array  # under Efron's rule, the mean weight of the tied events
    gone: Array | None  # the share of the tied events that Efron's rule has taken out of risk


class Hazards(NamedTuple):
    events: Events
    risk: Array  # (m,) signed weight * exp(eta - shift) of each entry
    denominator: Array  # (m,) the risk that each event competes with; 1 elsewhere
    shift: Array


@pytree
class Cox(Family):
    """Minus the log partial likelihood. There is no intercept.

    y is (n, 2): time and event (1, or 0 if censored); or (n, 3): start, stop and event. Times
    that differ only by rounding are tied.

    Args:
        ties: "efron" or "breslow".
        strata: One label per row. Each stratum has its own baseline hazard.
    """

    target: ClassVar[Target] = "survival"
    name: ClassVar[str] = "Cox"
    has_intercept: ClassVar[bool] = False
    couples_rows: ClassVar[bool] = True
    ties: str = static(default="efron")
    strata: Any = None
    # Filled in by `check`, which turns concrete strata into positions in this tuple.
    stratum_names: tuple[Any, ...] | None = static(default=None)

    def check(self, y: Any, n: int) -> tuple[Self, Any]:
        inputs.choice("ties", self.ties, ["efron", "breslow"])
        y = inputs.numbers("y", y)
        if y.shape[1:] not in [(2,), (3,)]:
            found = f"{y.shape[1]:,}" if y.ndim == 2 else "1" if y.ndim == 1 else f"{y.ndim} axes"
            raise ValueError(
                "y must have 2 columns for a Cox model, holding time and event, or 3, holding "
                f"start, stop and event; not {found}."
            )
        if y.shape[0] != n:
            raise ValueError(f"y must have a row for each of the {n} rows of X, not {y.shape[0]}.")
        y = merge_near_ties(y)
        if self.strata is None:
            return self, y
        if inputs.is_traced(self.strata) or self.stratum_names is not None:
            return dataclasses.replace(
                self, strata=inputs.vector("strata", self.strata, n, "row")
            ), y
        names, codes = inputs.labels("strata", self.strata, n)
        known = {"strata": codes.astype(np.int32), "stratum_names": tuple(names.tolist())}
        return dataclasses.replace(self, **known), y  # type: ignore[arg-type]

    def rules(self) -> tuple[Rule, ...]:
        def column(y: Any, k: int) -> Any:
            return np.arange(y.shape[1]) == k % y.shape[1]

        def in_order(y: Any) -> Any:
            return (y.shape[1] == 2) | ~column(y, 1) | (y > y[:, :1])

        events = "have events, 0 or 1, in its last column"
        return (
            Rule("y", Status.BAD_Y, "be finite", finite),
            Rule("y", Status.BAD_Y, events, lambda y: ~column(y, -1) | (y == 0) | (y == 1)),
            Rule("y", Status.BAD_Y, "have each stop time after its start time", in_order),
        )

    def response(self, y: Array) -> RiskSets:
        return RiskSets.of(y, None if self.strata is None else jnp.asarray(self.strata, jnp.int32))

    def sample_size(self, y: Array, weights: Array) -> Array:
        """The number of events."""
        return ((y[:, -1] > 0) & (weights > 0)).sum()

    def take_rows(self, index: Any) -> Self:
        if self.strata is None or index is None:
            return dataclasses.replace(self, strata=None, stratum_names=None)
        strata = self.strata if inputs.is_traced(self.strata) else np.asarray(self.strata)
        return dataclasses.replace(self, strata=strata[index])

    def strata_for_folds(self, y: Any) -> Any:
        return y[:, -1]

    def is_informative(self, y: RiskSets, weights: Array) -> Array:
        return (y.is_event & (y.entries(weights) > 0)).any()

    def mean(self, eta: Array) -> Array:
        """The relative risk."""
        return jnp.exp(eta)

    def loss(self, eta: Array, y: RiskSets) -> Array:
        raise TypeError("A partial likelihood is not a sum over rows; use total_loss.")

    def events(self, y: RiskSets, weights: Array) -> Events:
        weight = jnp.where(y.is_event, y.entries(weights), 0)
        if self.ties == "breslow":
            return Events(weight, None)
        counted = (weight > 0).astype(weight.dtype)
        share = counted * ratio(1.0, y.tied_sum(counted))
        return Events(y.tied_sum(weight) * share, (running_sum(counted, y.tie) - 1) * share)

    def hazards(self, eta: Array, y: RiskSets, weights: Array) -> Hazards:
        eta = jnp.where(weights > 0, eta, -jnp.inf)
        shift = lax.stop_gradient(eta.max())
        events, risk = self.events(y, weights), y.entries(weights * jnp.exp(eta - shift))
        denominator = y.at_risk(risk)
        if events.gone is not None:
            denominator -= events.gone * y.tied_sum(risk)
        return Hazards(events, risk, jnp.where(events.weight > 0, denominator, 1), shift)

    def total_loss(self, eta: Array, y: RiskSets, weights: Array) -> Array:
        events, _, denominator, shift = self.hazards(eta, y, weights)
        own = jnp.where(
            y.is_event, y.entries(jnp.where(weights > 0, weights * (eta - shift), 0)), 0
        )
        return (events.weight * jnp.log(denominator) - own).sum()

    def deviance(self, eta: Array, y: RiskSets, weights: Array) -> Array:
        # In the saturated model, tied events compete with each other alone.
        events = self.events(y, weights)
        tied = y.tied_sum(events.weight) * (1 if events.gone is None else 1 - events.gone)
        saturated = (events.weight * jnp.log(jnp.where(events.weight > 0, tied, 1))).sum()
        return 2 * (self.total_loss(eta, y, weights) - saturated)

    def residual(self, eta: Array, y: RiskSets, weights: Array) -> Array:
        # Differentiating the loss would turn each gather into a scatter, which is far slower.
        events, risk, denominator, _ = self.hazards(eta, y, weights)
        hazard = events.weight / denominator
        exposure = y.up_to_now(hazard)
        if events.gone is not None:
            exposure -= y.tied_sum(events.gone * hazard)
        observed = y.to_rows(y.is_event.astype(eta.dtype), eta.shape[0]) * weights
        return observed - y.to_rows(risk * y.sign * exposure, eta.shape[0])
