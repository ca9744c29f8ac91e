"""What a family is: a loss, from which everything else follows by differentiation."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.status import Rule, Status, finite
from jaxreg.families import subclassing

# What y holds. It decides how a formula reads it, and which measures score a prediction of it.
Target: TypeAlias = Literal["real", "positive", "binary", "classes", "multi", "survival"]


class Family(abc.ABC):
    """A convex loss in the linear predictor `eta`.

    `eta` has shape (n,), or (outputs, n) in a family with several outputs. A subclass must be a
    pytree, and needs only `loss`; the rest have defaults.
    """

    expected: ClassVar[str] = "be finite"  # completes "y must ..."
    target: ClassVar[Target] = "real"
    smooth: ClassVar[bool] = True  # whether the loss has a continuous slope
    # Whether adding one number to all outputs changes nothing, as in the multinomial.
    shift_invariant: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True
    # Whether a row's loss depends on other rows, so that the Hessian in eta is not diagonal.
    couples_rows: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False  # whether the loss is least squares
    has_known_link: ClassVar[bool] = False  # whether `ExponentialFamily`'s formulas hold
    has_free_dispersion: ClassVar[bool] = False
    # What a user's subclass of a built-in family has replaced: "loss", "mean" or nothing.
    overridden: ClassVar[str | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        subclassing.drop_shortcuts(cls, Family)

    @property
    def classifies(self) -> bool:
        return self.target in ("binary", "classes")

    @property
    def is_gaussian(self) -> bool:
        """Whether the loss is least squares on one response."""
        return self.quadratic and self.target != "multi"

    @property
    def scales_each_output(self) -> bool:
        """Whether the penalty is on the coefficients for responses that are standardised."""
        return False

    @property
    def lacks_theta(self) -> bool:
        """Whether the loss has a parameter that `glm` is to estimate."""
        return False

    @abc.abstractmethod
    def loss(self, eta: Array, y: Any) -> Array:
        """(n,) half the unit deviance, for y as `response` gives it."""

    def mean(self, eta: Array) -> Array:
        """The inverse link."""
        return eta

    def in_support(self, y: Any) -> Any:
        """Which entries of the user's y are allowed. Must work on NumPy and JAX arrays."""
        return finite(y)

    def rules(self) -> tuple[Rule, ...]:
        """Rules on the argument "y", and on this family's own fields by their names."""
        return (Rule("y", Status.BAD_Y, self.expected, lambda y: finite(y) & self.in_support(y)),)

    def check(self, y: Any, n: int) -> tuple[Self, Any]:
        """Check the shape of y. Returns this family, with what y tells of it filled in, and y."""
        return self, inputs.vector("y", y, n, "row")

    def n_outputs(self, y: Array) -> int | None:
        """The length of eta's first axis, if it has two."""
        return None

    @property
    def grouped_penalty(self) -> bool:
        """Whether a column's coefficients are penalised through their joint Euclidean norm."""
        return False

    def response(self, y: Array) -> Any:
        """y in the form that `loss` takes, with the rows on the last axis."""
        return y

    def row_weights(self, y: Array, weights: Array | None) -> Array | None:
        """The user's weights, times any that are implicit in y."""
        return weights

    def strata_for_folds(self, y: Any) -> Any:
        """(n,) classes that each fold should hold in equal shares, or None."""
        return None

    def is_informative(self, y: Any, weights: Array) -> Array:
        """Whether a model with an intercept alone has a finite fit."""
        return jnp.bool_(True)

    def total_loss(self, eta: Array, y: Any, weights: Array) -> Array:
        return jnp.where(weights > 0, weights * self.loss(eta, y), 0).sum()

    def deviance(self, eta: Array, y: Any, weights: Array) -> Array:
        """Twice the total loss beyond that of the saturated model."""
        return 2 * self.total_loss(eta, y, weights)

    def held_out_deviance(self, eta: Array, y: Any) -> Array:
        """(n,) the unit deviance, as cross-validation counts it."""
        return 2 * self.loss(eta, y)

    def residual(self, eta: Array, y: Any, weights: Array) -> Array:
        """Minus the gradient of the total loss in eta."""
        gradient = jax.grad(lambda eta: self.loss(eta, y).sum())(eta)
        return jnp.where(weights > 0, -weights * gradient, 0)

    def hessian_times(self, eta: Array, y: Any, weights: Array) -> Callable[[Array], Array]:
        """Multiplication by the Hessian of the total loss in eta."""
        return jax.linearize(lambda eta: -self.residual(eta, y, weights), eta)[1]
