"""The result of a cross-validation."""

import dataclasses
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeAlias, TypeVar

import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.docstrings import with_args_of
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.pytree import pytree, static
from jaxreg._core.result import Result, Tables
from jaxreg.cv.measures import Measure, as_loss
from jaxreg.paths.result import Path, Scale
from jaxreg.paths.run import still_improving

P = TypeVar("P", bound=Path)
RuleName: TypeAlias = Literal["min", "1se"]


def wants_minimum(rule: str) -> bool:
    """Whether `rule` asks for the best score, and not the simplest fit near it."""
    return inputs.choice("rule", rule, ["min", "1se"]) == "min"


def improves_at_end(lambdas: Any, loss: Any) -> np.ndarray:
    """`still_improving` for a saved result that lacks the field. Its lambdas have any order."""
    lambdas, loss = np.broadcast_arrays(lambdas, loss)
    falling = np.argsort(-lambdas)
    lambdas, loss = (np.take_along_axis(x, falling, -1) for x in (lambdas, loss))
    return np.asarray(still_improving(lambdas, loss))


class Validated(Result, Generic[P]):
    """Fits to all rows along a path, of which held-out scores have chosen two."""

    index_min: Array
    index_1se: Array
    lambda_min: Array
    lambda_1se: Array

    if TYPE_CHECKING:

        @property
        def path(self) -> P: ...

    def _fit_at(self, index: Array) -> P:
        raise NotImplementedError

    def _with_status(self) -> Any:
        """With the status of the splits in its fits too."""
        raise NotImplementedError

    def best(self, rule: RuleName = "min") -> P:
        """The fit to all rows that `rule` chooses.

        Args:
            rule: "min" is the fit with the best mean score, and "1se" the simplest within one
                standard error of it.
        """
        return self._fit_at(self.index_min if wants_minimum(rule) else self.index_1se)

    def select(self, at: Any = None) -> P:
        """`best`, with the status of its splits too. A plain call raises if nothing has a score.

        Args:
            at: "min", the default; "1se"; or among the `lambdas`.
        """
        if at is not None and not isinstance(at, str):
            return self.path.select(at)
        if not inputs.is_traced(self.lambda_min) and np.isnan(np.asarray(self.lambda_min)).any():
            raise ValueError("No lambda has a held-out score, so none can be chosen.")
        return self._with_status().best("min" if at is None else at.removeprefix("lambda."))

    @with_args_of(best, Path.predict)
    def predict(
        self,
        X: ArrayLike,
        *,
        rule: RuleName = "min",
        offset: ArrayLike | None = None,
        scale: Scale = "link",
    ) -> Array:
        """`Path.predict` for the fit that `rule` chooses."""
        return self.best(rule).predict(X, offset=offset, scale=scale)

    def statistics(self) -> dict[str, Any]:
        return {"lambda_min": self.lambda_min, "lambda_1se": self.lambda_1se}


@pytree
class CrossValidation(Validated[Path]):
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

    def _fit_at(self, index: Array) -> Path:
        return self.path.at(index) if self.path.has_lambda_axis else self.path

    def _with_status(self) -> Self:
        return dataclasses.replace(self, path=dataclasses.replace(self.path, status=self.status))

    def refit_options(self) -> dict[str, Any]:
        return self.path.refit_options()

    def tables(self) -> Tables:
        own = self.path.tables()["lambda"] | {"status": self.status}
        first = {"lambda": self.lambdas, "df": own["df"], "mean": self.mean, "se": self.se}
        return {"lambda": first | own}
