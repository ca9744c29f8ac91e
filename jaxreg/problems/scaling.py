"""The change of units between the user's columns and the solvers' coordinates."""

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import diagonal, matmul, once, power_of_two, ratio, square_root
from jaxreg._core.pytree import pytree, static
from jaxreg._core.sparse import Packed


@pytree
class Spread:
    """Where some columns lie, in the user's units."""

    centre: Array  # the mean, or 0 if the model is not centred
    norm: Array  # root mean square about the centre
    sd: Array  # about the mean

    @staticmethod
    def of(mean: Array, variance: Array, size: Array, centred: bool) -> "Spread":
        """From the moments of the columns over power_of_two(size)."""
        unit = power_of_two(size)
        sd = square_root(variance) * unit
        if centred:
            return Spread(mean * unit, sd, sd)
        return Spread(jnp.zeros_like(mean), square_root(variance + mean**2) * unit, sd)

    @property
    def inverse_norm(self) -> Array:
        """0 for a column that is constant at its centre, which is left out."""
        return ratio(1.0, self.norm)

    @property
    def scale(self) -> Array:
        """What standardising divides by: the sd, or for a constant column its magnitude."""
        return jnp.where(self.sd == 0, self.norm, self.sd)


@pytree
class Scaling:
    """The user's linear predictor is offset + base + unit * (the solver's), for each output.

    Solvers see columns with a mean square of 1, and a loss with a curvature near 1. They do so
    whatever `standardize` says, which only changes the penalty. Their coordinates are one flat
    vector: for each output, its columns and then, if it is explicit, its intercept.
    """

    x: Spread
    base: Array  # () or (outputs,)
    unit: Array  # () or (outputs,)
    # What a unit of lambda is to the solver's loss, in the L1 term and in the ridge term.
    l1_unit: Array
    l2_unit: Array
    net_unit: Array  # `l2_unit` for the elastic net's ridge term, which y's spread divides
    explicit_intercept: bool = static(default=False)

    @staticmethod
    def for_least_squares(x: Spread, base: Array, norm: Array) -> "Scaling":
        """With y centred, the intercept needs no coordinate. Each response has its own `norm`."""
        unit = jnp.where(norm.max() == 0, 1, norm.max())
        # The root of the total variance, which no rotation of several responses changes.
        total = square_root(((norm / unit) ** 2).sum()) if norm.ndim else 1
        spread = unit * jnp.where(total == 0, 1, total)
        units = jnp.broadcast_to(unit, norm.shape)
        return Scaling(x, base, units, 1 / unit, jnp.ones_like(unit), 1 / spread)

    @property
    def coef_unit(self) -> Array:
        """(p,) or (outputs, p): the user's coefficient for a standardised coefficient of 1."""
        return once(self.unit[..., None] * self.x.inverse_norm)

    def pack(self, columns: Array, intercept: float) -> Array:
        """Flat coordinates, from a value for each column and one for the intercept."""
        values = jnp.broadcast_to(columns, (*self.base.shape, len(self.x.sd)))
        padding = [(0, 0)] * self.base.ndim + [(0, int(self.explicit_intercept))]
        return jnp.pad(values, padding, constant_values=intercept).ravel()

    def columns(self, flat: Array) -> Array:
        """(..., [outputs,] p) the entries of flat coordinates that belong to columns."""
        return flat.reshape(*flat.shape[:-1], *self.base.shape, -1)[..., : len(self.x.sd)]

    def level(self, flat: Array) -> Array:
        """(..., [outputs]) the user's linear predictor at the columns' centre, less the offset."""
        last = flat.reshape(*flat.shape[:-1], *self.base.shape, -1)[..., -1]
        return self.base + (self.unit * last if self.explicit_intercept else jnp.zeros_like(last))

    def standardised(self, X: Array | Packed) -> Array:
        rows = X.dense() if isinstance(X, Packed) else X
        return (rows - self.x.centre) * once(self.x.inverse_norm)

    def predictor(self, flat: Array, X: Array | Packed) -> Array:
        """(..., [outputs,] len(X)) the user's linear predictor, less the offset."""
        if isinstance(X, Packed):
            coef = once(self.columns(flat) * self.x.inverse_norm)
            products = X.inner(coef) - matmul(coef, self.x.centre)[..., None]
        else:
            products = once(matmul(self.columns(flat), self.standardised(X).T))
        return self.level(flat)[..., None] + self.unit[..., None] * products


def hold_class_sums(
    hessian: Array, held: Array, classes: int, column: Array | None = None
) -> Array:
    """Add curvature along the moves that shift a column alike in every class, if all are `held`.

    They change neither loss nor gradient, so rounding would let the coefficients drift along them
    until few digits are left. `column` is that of each coordinate, unless they are in flat order.
    """
    if column is None:
        column = jnp.arange(len(hessian)) % (len(hessian) // classes)
    same = (column[:, None] == column) & held[:, None] & held
    least = jnp.where(same, diagonal(hessian), jnp.inf).min(1)
    return hessian + jnp.where(same & (same.sum(0) == classes), least, 0)
