"""What every fitted model has."""

import abc
from typing import Any

import numpy as np

from jaxreg._adapter import padding
from jaxreg._adapter.scope import lent
from jaxreg.formula.design import Design
from jaxreg.formula.encoder import NewRows
from jaxreg.formula.evaluation import Evaluator
from jaxreg.formula.frames import Frame
from jaxreg.summary.naming import Naming
from jaxreg.summary.report import Summary


class Model(abc.ABC):
    is_model = True  # by which `taking_formulas` knows one without importing this module
    is_saved_by_description = True  # see `saving`

    def __init__(self, design: Design) -> None:
        self.design = design
        self.naming = Naming(
            columns=design.names,
            intercept=design.intercept,
            n=len(design.y),
            formula=design.formula,
            n_dropped=design.n_dropped,
            classes=design.response.classes,
            outputs=design.response.outputs,
        )

    @property
    def formula(self) -> str:
        return self.design.formula

    @property
    def n_dropped(self) -> int:
        """Rows of the data that were left out for missing values."""
        return self.design.n_dropped

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """Of a classifier, in the order of its probabilities. With two, it models the second."""
        return self.design.response.classes

    @abc.abstractmethod
    def summary(self) -> Summary:
        """It prints as text, and shows in a notebook as HTML."""

    @abc.abstractmethod
    def predict(self, data: Any = None) -> Any: ...

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _rows(self, data: Any, offset: Any) -> NewRows:
        """The rows of `data` to predict at, or those of the fit."""
        if data is not None:
            return self.design.encoder(data, offset)
        if offset is not None:
            raise ValueError("offset is for new rows, so it needs data.")
        design = self.design
        return NewRows(design.padded_X, design.offset, np.ones(len(design.y), bool), design.index)

    def _outcomes(self, data: Any, **options: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For a ROC curve: the 0 or 1, the linear predictor and the weight of each complete row."""
        design = self.design
        if design.family.target != "binary":
            raise ValueError("A ROC curve needs a model of two classes.")
        score, y, weights = self.predict(data, **options), design.y, design.weights
        if score.ndim > 1:
            raise ValueError("A ROC curve needs one lambda: give it as `at`.")
        if data is not None:
            value = Evaluator(Frame(data), design.encoder.memory)(design.response.node)
            y, weights = design.response.read_again(value)
        known = ~np.isnan(score + y)
        return score[known], y[known], (np.ones(len(y)) if weights is None else weights)[known]


def padded_arguments(rows: NewRows) -> tuple[Any, Any]:
    """X and the offset, as a jitted function takes them."""
    X = rows.padded_X if rows.padded_X.shape[1] else np.zeros((len(rows.padded_X), 1))
    return lent(X), padding.extended(rows.offset, len(X))


def spread_predictions(rows: NewRows, values: np.ndarray, classes: Any) -> np.ndarray:
    """One for each row of the data. With `classes`, the values are positions among them."""
    if classes is None:
        return rows.spread(values)
    positions = values[: rows.complete.sum()]
    if (positions < 0).any() or isinstance(classes[0], str):
        return rows.spread(np.array([*classes, None], object)[positions], None)
    return rows.spread(np.array(classes)[positions], None)
