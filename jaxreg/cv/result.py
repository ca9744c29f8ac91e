"""The result of a cross-validation."""

from typing import Any, Literal, TypeAlias

import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.pytree import pytree, static
from jaxreg.cv.measures import Measure, as_loss
from jaxreg.paths.result import Path
from jaxreg.paths.run import still_improving

RuleName: TypeAlias = Literal["min", "1se"]
Scale: TypeAlias = Literal["link", "response", "class"]


def wants_minimum(rule: str) -> bool:
    """Whether `rule` asks for the best score, and not the simplest fit near it."""
    return inputs.choice("rule", rule, ["min", "1se"]) == "min"


def improves_at_end(lambdas: Any, loss: Any) -> np.ndarray:
    """`still_improving` for a saved result that lacks the field. Its lambdas have any order."""
    lambdas, loss = np.broadcast_arrays(lambdas, loss)
    falling = np.argsort(-lambdas)
    lambdas, loss = (np.take_along_axis(x, falling, -1) for x in (lambdas, loss))
    return np.asarray(still_improving(lambdas, loss))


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
            given = self.lambdas, as_loss(self.measure, np.asarray(self.mean))
            along = ... if self.path.has_lambda_axis else (..., None)
            vars(self)["still_improving"] = improves_at_end(*(np.asarray(x)[along] for x in given))

    @property
    def lambdas(self) -> Array:
        return self.path.lambdas

    def best(self, rule: RuleName = "min") -> Path:
        """The fit to all rows at `lambda_min` or `lambda_1se`.

        Args:
            rule: "min" is the fit with the best mean score, and "1se" the simplest within one
                standard error of it.
        """
        index = self.index_min if wants_minimum(rule) else self.index_1se
        return self.path.at(index) if self.path.has_lambda_axis else self.path

    @with_args_of(best, Path.predict)
    def predict(
        self,
        X: ArrayLike,
        *,
        rule: RuleName = "min",
        offset: ArrayLike | None = None,
        scale: Scale = "link",
    ) -> Array:
        """`Path.predict` at `lambda_min` or `lambda_1se`."""
        return self.best(rule).predict(X, offset=offset, scale=scale)
