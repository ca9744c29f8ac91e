"""Learn how an old Hessian errs, from the steps that were taken with it.

A step that is meant to take up some of the score misses by a linear function of that amount.
Broyden's updates fit the function, and the next step asks for more or less accordingly.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg._base.numeric import once, ratio, with_entry
from jaxreg._base.reductions import total

_MEMORY = 8


class Secants(NamedTuple):
    asked: Array  # (memory, p) each over its squared length
    missed: Array  # (memory, p) the part that the earlier ones did not explain
    slot: Array

    @staticmethod
    def none(like: Array) -> "Secants":
        zeros = jnp.zeros((_MEMORY, len(like)), like.dtype)
        return Secants(zeros, zeros, jnp.int32(0))

    def miss(self, asked: Array) -> Array:
        return once(total(once(total(self.asked * asked))[:, None] * self.missed, axis=0))

    def learn(self, asked: Array, missed: Array) -> "Secants":
        length = total(asked * asked)
        # A miss as large as the step is no small error, but a change of the active set or noise.
        useful = total(missed * missed) < length
        rest = self._replace(asked=with_entry(self.asked, self.slot, jnp.zeros_like(asked)))
        return Secants(
            with_entry(rest.asked, self.slot, jnp.where(useful, asked * ratio(1.0, length), 0)),
            with_entry(rest.missed, self.slot, jnp.where(useful, missed - rest.miss(asked), 0)),
            (self.slot + 1) % _MEMORY,
        )
