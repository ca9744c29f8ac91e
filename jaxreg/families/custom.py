"""A family made from a user's loss."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jaxreg._core.pytree import pytree, static
from jaxreg.families.base import Family, row_losses


@pytree
class Custom(Family):
    """A family from `function(eta, y)`: the loss of each row, convex and smooth in eta.

    Args:
        function: Takes and returns arrays of shape (n,). With `parameters`, it is called as
            `function(parameters, eta, y)`.
        inverse_link: Turns eta into the mean; by default, the identity.
        support: Says which values of y are allowed; by default, all finite ones.
        parameters: A pytree of numbers that can change, or be batched, without recompiling.
    """

    function: Callable[..., Array] = static()
    inverse_link: Callable[..., Array] | None = static(default=None)
    support: Callable[..., Any] | None = static(default=None)
    parameters: Any = None

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args) if self.parameters is None else function(self.parameters, *args)

    def loss(self, eta: Array, y: Array) -> Array:
        """The user's loss, which may differ from half the deviance by a function of y."""
        return row_losses(self._call(self.function, eta, y), eta)

    def constants(self, batch_axes: int = 0) -> dict[str, Any]:
        return {}

    def mean(self, eta: Array) -> Array:
        return eta if self.inverse_link is None else self._call(self.inverse_link, eta)

    def in_support(self, y: Any) -> Any:
        return super().in_support(y) if self.support is None else self._call(self.support, y)
