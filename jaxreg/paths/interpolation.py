"""Ridge's leave-one-out and GCV (Golub, Heath and Wahba, 1979) where rows are fitted exactly.

At a small lambda, such a row's residual and one less its leverage are both small differences of
large numbers. Both are due to the penalty alone, and so can be had as products instead.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._core.numeric import eps, matmul
from jaxreg.paths.objective import Objective
from jaxreg.solvers.closed_form import Spectrum


class Interpolation(NamedTuple):
    """In the solver's units, and in those directions of the spectrum that the rows span."""

    spectrum: Spectrum
    l2: Array  # (r,) the ridge weights, before the change of basis
    score: Array  # (r,) at coefficients of 0
    shrinkage: Array  # (k, r) lambda times the gain

    @staticmethod
    def of(spectrum: Spectrum, objective: Objective, lambdas: Array) -> "Interpolation":
        l2 = (spectrum.reduction or objective.penalty).l2
        shrinkage = lambdas[:, None] * spectrum.gain * (spectrum.unpenalised_gain > 0)
        return Interpolation(spectrum, l2, spectrum.rotate(objective.problem.null_score), shrinkage)

    def fits_every_row(self, dimensions: Array | int) -> Array:
        """`dimensions` is the number of rows, less one for an intercept."""
        return jnp.count_nonzero(self.spectrum.unpenalised_gain) >= dimensions

    def gcv(self) -> Array:
        """(k,) the mean squared residual over the squared residual df, if `fits_every_row`."""
        basis = self.spectrum.basis
        df = matmul(self.shrinkage, matmul(self.l2, basis**2))
        coef = matmul(self.shrinkage * self.score / df[:, None], basis.T)
        gcv = matmul(matmul(self.l2 * coef, basis) ** 2, self.spectrum.unpenalised_gain)
        # If the unpenalised columns alone fit every row, it is 0 / 0.
        some = matmul(jnp.sign(self.l2), basis**2) > 1e3 * eps(df) * (basis**2).sum(0)
        return jnp.where((some & (self.spectrum.unpenalised_gain > 0)).any(), gcv, jnp.nan)

    def held_out(self, rows: Array, y: Array, room: Array, all_fit: Array) -> Array:
        """(k, m) held-out residuals of the rows that have leverage 1 at lambda 0; else NaN.

        Args:
            rows, y: (m, r) rotated and (m,), both times the root of the weight, like the result.
            room: (m,) one less the intercept's leverage.
            all_fit: `fits_every_row`.
        """
        basis, gain = self.spectrum.basis, self.spectrum.unpenalised_gain
        alone = matmul(rows * gain, basis.T)  # coefficients that fit this row, and 0 in the others
        length, coef = (alone**2).sum(1), matmul(basis, gain * self.score)
        left, residual = room - matmul(rows**2, gain), y - matmul(rows, gain * self.score)
        # Rounding in the Gram matrix reaches both through these coefficients.
        noise = 4 * self.spectrum.noise
        exact = left < noise * (1 + length)
        exact &= residual**2 < noise**2 * (1 + length) * (1 + (coef**2).sum())
        penalised = jnp.where(self.l2 > 0, alone**2, 0).sum(1) > 1e3 * eps(y) * length
        pull = matmul(alone * self.l2, basis)
        residuals = matmul(self.shrinkage * self.score, pull.T)
        held_out = residuals / matmul(self.shrinkage, (pull * rows).T)
        return jnp.where((exact | all_fit) & penalised, held_out, jnp.nan)
