"""What a family is: a loss, from which everything else follows by differentiation.

The terms are those of McCullagh and Nelder (1989), "Generalized Linear Models".
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg._core import inputs
from jaxreg._core.numeric import eps, ratio, square_root
from jaxreg._core.status import Rule, Status, finite
from jaxreg.families import subclassing
from jaxreg.families.divergence import gaussian_log_likelihood, saturated_poisson

Target: TypeAlias = Literal["real", "positive", "binary", "classes", "multi", "survival"]
Dispersion: TypeAlias = Literal["normal", "gamma"] | None

_NEWTON_STEPS = 60


class Family(abc.ABC):
    """A convex loss in the linear predictor `eta`, of shape (n,) or (outputs, n).

    A subclass, decorated with `jaxreg.pytree`, needs only `loss`. Most also define `mean` and set
    `target`. Every other method has a default that is derived from those, and may be overridden
    by a quicker or more exact form. Set flags as plain class attributes, without an annotation.

    Attributes:
        target: What y holds: "real", "positive" (at least 0) or "binary" (in [0, 1]); or, as in
            `Multinomial`, `MultiGaussian` and `Cox`, "classes", "multi" or "survival". It decides
            which y is allowed, how a formula reads it, and which measures can score it.
        dispersion: None if it is 1. Otherwise it is estimated, and the likelihood depends on it
            as that of the "normal" or the "gamma" distribution does.
        expected: Completes "y must ...", in the error for a y outside `in_support`.
        name: In summaries; by default, that of the class in lower case.
        unusual_link: The name of a link that a summary should mention.
        smooth: Whether the loss has a continuous slope.
        quadratic: Whether the loss is least squares, which allows closed forms.
        has_intercept: Whether a constant added to eta changes the loss.
        couples_rows: Whether a row's loss depends on other rows, as in a partial likelihood.
        shift_invariant: Whether one number added to all outputs changes nothing. Unpenalised
            fits then take the first output as their reference.
        saturates_at_zero: Whether each row's least loss is 0. If not, it is found numerically.
        has_known_link: Whether this is an exponential family with one output and a `link`. A fit
            then starts at `starting_mean`, and the null model is at the mean of y.
        canonical: Whether the link is the canonical one.
        overridden: What a subclass of a built-in family has replaced: "loss", "mean" or None.
    """

    target: ClassVar[Target] = "real"
    dispersion: ClassVar[Dispersion] = None
    expected: ClassVar[str] = "be finite and in the family's support"
    name: ClassVar[str]
    unusual_link: ClassVar[str | None] = None
    smooth: ClassVar[bool] = True
    quadratic: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True
    couples_rows: ClassVar[bool] = False
    shift_invariant: ClassVar[bool] = False
    saturates_at_zero: ClassVar[bool] = False
    has_known_link: ClassVar[bool] = False
    canonical: ClassVar[bool] = False
    overridden: ClassVar[str | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.name = vars(cls).get("name", cls.__name__.lower())
        subclassing.drop_shortcuts(cls, Family)

    @property
    def classifies(self) -> bool:
        """Whether y holds classes."""
        return self.target in ("binary", "classes")

    @property
    def is_gaussian(self) -> bool:
        """Whether the loss is least squares on one response."""
        return self.quadratic and self.target != "multi"

    @property
    def is_unitless(self) -> bool:
        """Whether eta is on a scale such as log odds, where 1 is much whatever the units of y."""
        return self.classifies or self.couples_rows or (self.has_known_link and not self.quadratic)

    @property
    def observed_is_expected(self) -> bool:
        """Whether the Hessian serves as the `information`: it is equal, or the other is unknown."""
        return self.canonical or type(self).information is Family.information

    @property
    def grouped_penalty(self) -> bool:
        """Whether a column's coefficients are penalised through their joint Euclidean norm."""
        return False

    @property
    def scales_each_output(self) -> bool:
        """Whether the penalty is on the coefficients for responses that are standardised."""
        return False

    @property
    def lacks_theta(self) -> bool:
        """Whether `glm` is to estimate a positive field `theta`, by `update`."""
        return False

    @property
    def label(self) -> str:
        """As a summary prints it."""
        numbers = [f"{key} = {float(value):g}" for key, value in self.constants().items()]
        return f"{type(self).__name__}({', '.join(numbers)})" if numbers else self.name

    def constants(self, batch_axes: int = 0) -> dict[str, Any]:
        """The fields that are single numbers. Deviances compare only where they are equal."""
        leaves = {id(leaf) for leaf in jax.tree.leaves(self)}
        fields = vars(self).items()
        return {key: x for key, x in fields if id(x) in leaves and np.ndim(x) == batch_axes}

    # The response.

    def in_support(self, y: Any) -> Any:
        """Which entries of the user's y are allowed. Must work on NumPy and JAX arrays."""
        if self.target == "binary":
            return (y >= 0) & (y <= 1)
        return y >= 0 if self.target == "positive" else finite(y)

    def rules(self) -> tuple[Rule, ...]:
        """Rules on the argument "y", and on this family's own fields by their names."""
        return (Rule("y", Status.BAD_Y, self.expected, lambda y: finite(y) & self.in_support(y)),)

    def check(self, y: Any, n: int) -> tuple[Self, Any]:
        """Check the shape of y. Returns this family, with what y tells of it filled in, and y."""
        return self, inputs.vector("y", y, n, "row")

    def n_outputs(self, y: Array) -> int | None:
        """The length of eta's first axis, if it has two."""
        return None

    def response(self, y: Array) -> Any:
        """The user's y in the form that `loss` takes, with the rows on the last axis."""
        return y

    def row_weights(self, y: Array, weights: Array | None) -> Array | None:
        """The user's weights, times any that are implicit in y."""
        return weights

    def sample_size(self, y: Array, weights: Array) -> Array:
        """What BIC counts, from the user's y and the `row_weights`."""
        return (weights > 0).sum()

    def take_rows(self, index: Any) -> Self:
        """With what it holds for each row, such as strata, taken at `index`; or dropped if None."""
        return self

    def strata_for_folds(self, y: Any) -> Any:
        """(n,) classes that each fold should hold in equal shares, or None."""
        return y if self.target == "binary" else None

    def is_informative(self, y: Any, weights: Array) -> Array:
        """Whether a model with an intercept alone has a finite fit."""
        if self.target not in ("binary", "positive"):
            return jnp.bool_(True)
        some = ((weights > 0) & (y > 0)).any()
        return some & ((weights > 0) & (y < 1)).any() if self.target == "binary" else some

    # The loss, and what follows from it.

    @abc.abstractmethod
    def loss(self, eta: Array, y: Any) -> Array:
        """(n,) each row's minus log-likelihood, up to a function of y, as `response` gives it."""

    def mean(self, eta: Array) -> Array:
        """The inverse link. By default it is the identity.

        For a binary target, it is the chance of a 1 at which eta has the least expected loss.
        """
        if self.target != "binary":
            return eta
        no, yes = (_slope(self, jnp.full_like(eta, y))(eta) for y in (0, 1))
        return no / (no - yes)

    def decision(self, eta: Array) -> Array:
        """For a binary target: positive where 1 is the likelier class."""
        return self.mean(eta) - 0.5

    def link(self, mean: Array) -> Array:
        """The eta of a mean. Only a family that `has_known_link` needs it."""
        raise NotImplementedError(f"{type(self).__name__} defines no link.")

    def starting_mean(self, y: Array, weights: Array) -> Array:
        """(n,) y, moved in from the edge of its range."""
        if self.target != "positive":
            return (y + 0.5) / 2 if self.target == "binary" else y
        average = (weights * y).sum() / weights.sum()
        return (y + jnp.where(average > 0, average, 1)) / 2

    def total_loss(self, eta: Array, y: Any, weights: Array) -> Array:
        """The weighted sum of the losses."""
        return jnp.where(weights > 0, weights * self.loss(eta, y), 0).sum()

    def unit_deviance(self, eta: Array, y: Any) -> Array:
        """(n,) twice the loss beyond its least, which with several outputs is taken to be 0."""
        if self.saturates_at_zero or eta.ndim > 1:
            return 2 * self.loss(eta, y)
        return 2 * (self.loss(eta, y) - _saturated_loss(self, y))

    def held_out_deviance(self, eta: Array, y: Any) -> Array:
        """(n,) the unit deviance, as cross-validation counts it."""
        return self.unit_deviance(eta, y)

    def deviance(self, eta: Array, y: Any, weights: Array) -> Array:
        """Twice the total loss beyond that of the saturated model."""
        if self.saturates_at_zero:
            return 2 * self.total_loss(eta, y, weights)
        return jnp.where(weights > 0, weights * self.unit_deviance(eta, y), 0).sum()

    def log_likelihood(
        self, eta: Array, y: Any, weights: Array, trials: Array | None = None
    ) -> Array:
        """R's `logLik`. By default it is minus the loss, or its value at the best `dispersion`.

        A binomial row counts weights / trials times. By default, its weight is its trials.
        """
        if self.dispersion is None:
            return -self.total_loss(eta, y, weights)
        deviance = self.deviance(eta, y, weights)
        if self.dispersion == "normal":
            return gaussian_log_likelihood(jnp.sqrt(deviance), jnp.broadcast_to(weights, eta.shape))
        shape = weights.sum() / deviance
        return weights.sum() * (jnp.log(shape) + saturated_poisson(shape) - 0.5)

    def residual(self, eta: Array, y: Any, weights: Array) -> Array:
        """Minus the gradient of the total loss in eta."""
        return jnp.where(weights > 0, -weights * _slope(self, y)(eta), 0)

    def hessian_times(self, eta: Array, y: Any, weights: Array) -> Callable[[Array], Array]:
        """Multiplication by the Hessian of the total loss in eta."""
        return jax.linearize(lambda eta: -self.residual(eta, y, weights), eta)[1]

    # These four are for one output and independent rows.

    def curvature(self, eta: Array, y: Array, weights: Array) -> Array:
        """(n,) the second derivative of each row's weighted loss: the observed information."""
        return self.hessian_times(eta, y, weights)(jnp.ones_like(eta))

    def information(self, eta: Array, y: Array, weights: Array) -> Array:
        """(n,) R's working weights, behind standard errors. By default, the `curvature`."""
        return self.curvature(eta, y, weights)

    def pearson_residuals(self, eta: Array, y: Array, weights: Array) -> Array:
        """(n,) residuals over their standard deviation at a dispersion of 1."""
        spread = square_root(self.information(eta, y, weights))
        return ratio(self.residual(eta, y, weights), spread)

    def working_residuals(self, eta: Array, y: Array) -> Array:
        """(n,) residuals on the scale of eta."""
        ones = jnp.ones_like(eta)
        return ratio(self.residual(eta, y, ones), self.information(eta, y, ones))

    # These two are for a family that `lacks_theta`. `glm` calls them with a theta filled in.

    def update(self, eta: Array, y: Array, weights: Array) -> Self:
        """With theta at its maximum likelihood for this eta, searched for from its own."""
        return self

    def theta_score(self, log_theta: Array, eta: Array, y: Array, weights: Array) -> Array:
        """The slope of the log-likelihood in log theta, behind theta's standard error."""
        raise NotImplementedError(f"{type(self).__name__} defines no theta_score.")


def row_losses(losses: Array, eta: Array) -> Array:
    """What a user's loss returned, checked."""
    if jnp.shape(losses) != eta.shape:
        raise ValueError(
            f"family's loss must give one value per row, {eta.shape}, not {jnp.shape(losses)}."
        )
    return losses.astype(eta.dtype)


def _slope(family: Family, y: Any) -> Callable[[Array], Array]:
    """The derivative of each row's loss, as a function of eta."""

    def total(eta: Array) -> Array:
        losses = family.loss(eta, y)
        return (row_losses(losses, eta) if eta.ndim == 1 else losses).sum()

    return jax.grad(total)


def _saturated_loss(family: Family, y: Array) -> Array:
    """(n,) the least loss of each row, by Newton's method inside a radius that adapts."""
    fixed, known = lax.stop_gradient((family, y))

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        eta, radius = state
        gradient, curvature = jax.jvp(_slope(fixed, known), (eta,), (jnp.ones_like(eta),))
        move = jnp.where(curvature > 0, gradient / curvature, jnp.sign(gradient) * radius)
        moved = eta - jnp.clip(move, -radius, radius)
        better = fixed.loss(moved, known) < fixed.loss(eta, known)
        return jnp.where(better, moved, eta), radius * jnp.where(better, 4, 0.25)

    eta, _ = lax.fori_loop(0, _NEWTON_STEPS, step, (jnp.zeros_like(y), jnp.ones_like(y)))
    # The minimiser moves with y. One more Newton step from it has the right derivatives.
    gradient, curvature = jax.jvp(_slope(family, y), (eta,), (jnp.ones_like(eta),))
    attained = jnp.abs(gradient) < eps(eta) ** 0.25 * curvature
    gradient, curvature = jnp.where(attained, gradient, 0), jnp.where(attained, curvature, 1)
    return family.loss(eta, y) - gradient**2 / (2 * curvature)
