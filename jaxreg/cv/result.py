"""The result of a cross-validation."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.pytree import pytree, static
from jaxreg.cv.measures import Measure, higher_is_better
from jaxreg.paths.result import Path
from jaxreg.paths.run import still_improving


@pytree
class CrossValidation:
    """Held-out scores along a path, and the path fitted to all rows.

    With a matrix y in the Gaussian family, every array has a last axis for its columns.
    """

    path: Path
    mean: Array  # (k,) weighted mean held-out score
    se: Array  # (k,) its standard error
    status: Array  # (k,) `Status` codes, over the path and every split
    index_min: Array  # () the position of `lambda_min` in `lambdas`; k if no lambda has a score
    index_1se: Array  # ()
    lambda_min: Array  # () the largest lambda with the best mean
    lambda_1se: Array  # () the largest lambda within one standard error of that
    l1_ratio: Array  # () of the elastic net; for any penalty, its slope at 0 over the lasso's
    held_out: Array | None  # (m, k[, outputs]) linear predictors, if asked for
    held_out_rows: Array | None  # (m,) the row of each, ascending
    candidates: "CrossValidation | None"  # of a list of penalties, stacked along a new axis
    measure: Measure = static()
    # () whether the least lambda is the best, and a smaller one would clearly do better
    still_improving: Array = None  # type: ignore[assignment]
    index_penalty: Array | None = None  # () the position of the best among the `candidates`

    def __post_init__(self) -> None:
        if self.still_improving is None:  # from a file that lacks the field
            lambdas, mean = np.asarray(self.lambdas), np.asarray(self.mean)
            if not self.path.has_lambda_axis:
                lambdas, mean = lambdas[..., None], mean[..., None]
            falling = np.argsort(-lambdas)
            loss = np.take_along_axis(
                -mean if higher_is_better(self.measure) else mean, falling, -1
            )
            found = still_improving(np.take_along_axis(lambdas, falling, -1), loss)
            vars(self)["still_improving"] = np.asarray(found)

    @property
    def lambdas(self) -> Array:
        return self.path.lambdas

    def best(self, rule: Literal["min", "1se"] = "min") -> Path:
        """The fit to all rows at `lambda_min` or `lambda_1se`."""
        index = (
            self.index_min
            if inputs.choice("rule", rule, ["min", "1se"]) == "min"
            else self.index_1se
        )
        return self.path.at(index) if self.path.has_lambda_axis else self.path

    def predict(
        self, X: ArrayLike, *, rule: Literal["min", "1se"] = "min", **options: Any
    ) -> Array:
        """`Path.predict` at `lambda_min` or `lambda_1se`."""
        return self.best(rule).predict(X, **options)


def choose(lambdas: Array, mean: Array, se: Array) -> tuple[Array, Array]:
    """The positions of `lambda_min` and `lambda_1se`; len(lambdas) if no mean is finite."""
    usable = jnp.isfinite(mean)

    def largest(candidates: Array) -> Array:
        index = jnp.argmax(jnp.where(candidates, lambdas, -1)).astype(jnp.int32)
        return jnp.where(candidates.any(), index, len(lambdas))

    least = jnp.where(usable, mean, jnp.inf).min()
    best = largest(usable & (mean == least))
    margin = jnp.nan_to_num(se[best], nan=0.0)
    return best, largest(usable & (mean <= least + margin))
