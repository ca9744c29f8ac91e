"""The coding of a formula's two sides, fixed on the training rows and applied to new ones."""

import dataclasses
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.families import Family, as_family
from jaxreg.formula.coding import Term, as_matrix, assemble
from jaxreg.formula.evaluation import Evaluator, Memory
from jaxreg.formula.frames import Frame
from jaxreg.formula.syntax import Call, Name, Node, spelling
from jaxreg.formula.values import Factor, Matrix, Value, as_factor, as_numbers, is_missing, listed


@dataclasses.dataclass(frozen=True)
class NewRows:
    """The rows of new data in which nothing that the model needs is missing."""

    padded_X: np.ndarray
    offset: np.ndarray | None  # (m,) or (m, outputs)
    complete: np.ndarray  # (n,) which rows of the data those m are
    index: pd.Index  # (n,)

    @property
    def X(self) -> np.ndarray:
        return self.padded_X[: self.complete.sum()]

    def spread(self, values: np.ndarray, missing: Any = np.nan) -> np.ndarray:
        """One result for each row of the data, from one for each row of X or of `padded_X`."""
        if self.complete.all():
            return np.array(values[: len(self.complete)])
        dtype = object if missing is None else float
        result = np.full((len(self.complete), *values.shape[1:]), missing, dtype)
        result[self.complete] = values[: self.complete.sum()]
        return result


def _has_nan(array: np.ndarray) -> bool:
    # The least value is NaN if any is, and is found sooner than a mask is made.
    return math.isnan(np.minimum.reduce(array, None, initial=0))


def complete_rows(values: Collection[Value], n: int) -> np.ndarray:
    complete = np.ones(n, bool)
    # Columns that are interleaved in memory are read many times faster together.
    apart = [x for x in values if isinstance(x, np.ndarray) and not x.flags.contiguous]
    apart = apart[1:]  # the first may be a response, from anywhere among them
    matrix = as_matrix(apart) if len(apart) > 2 else None
    clean = set() if matrix is None or _has_nan(matrix) else set(map(id, apart))
    for value in values:
        if not isinstance(value, np.ndarray) or (id(value) not in clean and _has_nan(value)):
            complete &= ~is_missing(value)
    return complete


def positions(chosen: np.ndarray) -> np.ndarray | slice:
    """An index for the chosen rows, which copies nothing if they are all."""
    return slice(None) if chosen.all() else np.flatnonzero(chosen)


def total_offset(parts: list[Value], rows: Any) -> np.ndarray | None:
    arrays = [as_numbers(part, "offset")[rows] for part in parts]
    return np.asarray(sum(x.T for x in arrays)).T if arrays else None


@dataclasses.dataclass(frozen=True)
class Encoder:
    terms: tuple[Term, ...]
    variables: dict[str, Node]
    levels: dict[str, tuple[Any, ...]]  # of the variables that are factors
    widths: dict[str, int]  # of those that are matrices
    offsets: tuple[Node, ...]
    needs_offset: bool  # the fit had one as an array, which new data cannot supply
    memory: Memory

    def __call__(self, data: Any, offset: Any = None) -> NewRows:
        frame = Frame(data)
        evaluate = Evaluator(frame, self.memory)
        frame.read_together([x.name for x in self.variables.values() if isinstance(x, Name)])
        values = {
            label: self._as_trained(label, evaluate(x)) for label, x in self.variables.items()
        }
        offsets = [evaluate(node) for node in self.offsets]
        if self.needs_offset != (offset is not None):
            raise ValueError(
                "The fit had an array as its offset, so this needs one: offset=0 leaves it out."
                if self.needs_offset
                else "offset is only for a fit that had an array as its offset."
            )
        if offset is not None:
            offsets.append(self.argument(frame, offset, "offset"))
        complete = complete_rows([*values.values(), *offsets], len(frame))
        X = assemble(self.terms, values, positions(complete), int(np.count_nonzero(complete)))
        return NewRows(X, total_offset(offsets, complete), complete, frame.index)

    def argument(self, frame: Frame, value: Any, what: str) -> Value:
        """From an array, the name of a column, or an expression in the columns."""
        node = frame.expression(value)
        return frame.aligned(value, what) if node is None else Evaluator(frame, Memory(), {})(node)

    def _as_trained(self, label: str, value: Value) -> Value:
        if label in self.levels:
            return with_levels(label, value, self.levels[label])
        width = len(value.suffixes) if isinstance(value, Matrix) else None
        if width != self.widths.get(label):
            raise ValueError(
                f"{label} must have {self.widths.get(label, 1)} columns, as in the fit."
            )
        return as_numbers(value, label) if isinstance(value, Factor) else value


def with_levels(label: str, value: Value, levels: tuple[Any, ...]) -> Factor:
    """`value` coded by the training levels. Any other is an error."""
    factor = as_factor(value)
    if unseen := factor.others(levels):
        raise ValueError(
            f"{label} has the level {listed(unseen)}, which the fit did not see. Its levels are "
            f"{listed(levels)}."
        )
    return factor.recoded(levels)


@dataclasses.dataclass(frozen=True)
class Response:
    node: Node
    y: np.ndarray
    family: Family  # with its strata or its number of classes
    classes: tuple[Any, ...] | None = None  # what 0, 1, ... in y stand for
    outputs: tuple[Any, ...] | None = None  # the names of several linear predictors
    trials: np.ndarray | None = None  # (n,) of cbind(yes, no)

    @property
    def name(self) -> str:
        return spelling(self.node)

    def read_again(self, value: Value) -> tuple[np.ndarray, np.ndarray | None]:
        """The `y` and the `trials` of new rows, for a binomial model."""
        if self.classes is None or (self.classes == (0, 1) and not isinstance(value, Factor)):
            again = _binomial(self.node, value, self.family)
            return again.y, again.trials
        return with_levels(self.name, value, self.classes).by_level([0, 1], np.nan), None


def is_cox(family: Any) -> bool:
    return as_family(family).target == "survival"


def _column_names(node: Node, value: Matrix) -> tuple[str, ...]:
    if isinstance(node, Call) and node.function == "cbind":
        names = (*map(spelling, node.args), *(name for name, _ in node.keywords))
        if len(names) == len(value.suffixes):
            return names
    return tuple(spelling(node) + suffix for suffix in value.suffixes)


def _binomial(node: Node, value: Value, family: Family) -> Response:
    name = spelling(node)
    if isinstance(value, np.ndarray):
        return Response(node, value, family, classes=(0, 1))
    if isinstance(value, Matrix):
        if len(value.suffixes) != 2 or (value.values < 0).any():
            raise ValueError(f"{name} must be two counts, of successes and of failures.")
        trials = value.values.sum(1)
        shares = value.values[:, 0] / np.where(trials > 0, trials, 1)
        return Response(node, shares, family, classes=(0, 1), trials=trials)
    factor = value.used()
    if len(factor.levels) != 2:
        hint = ' For more, use family="multinomial".' if len(factor.levels) > 2 else ""
        raise ValueError(f"{name} must have two classes, but has {listed(factor.levels)}.{hint}")
    return Response(node, factor.codes.astype(float), family, classes=factor.levels)


def _multinomial(node: Node, value: Value, family: Any) -> Response:
    if isinstance(value, Matrix):
        y, classes = value.values, _column_names(node, value)
    else:
        factor = as_factor(value).used()
        y, classes = factor.codes.astype(float), factor.levels
        if len(classes) < 2 or any(isinstance(x, float) and x % 1 for x in classes):
            raise ValueError(f"{spelling(node)} must hold classes, not {listed(classes, 4)}.")
    return Response(node, y, dataclasses.replace(family, n_classes=len(classes)), classes, classes)


def read_response(node: Node, value: Value, given: Any, strata: Value | None) -> Response:
    family, name = as_family(given), spelling(node)
    is_survival = isinstance(node, Call) and node.function == "Surv"
    if (is_survival or strata is not None) and family.target != "survival":
        raise ValueError('Surv() and strata() are for family="cox".')
    if family.target == "binary":
        return _binomial(node, value, family)
    if family.target == "classes":
        return _multinomial(node, value, family)
    if family.target == "survival":
        if not isinstance(value, Matrix):
            raise ValueError(f"A Cox model's response is Surv(time, event), not {name}.")
        layers = None if strata is None else as_factor(strata).used().codes
        stratified = dataclasses.replace(family.take_rows(None), strata=layers)  # type: ignore[type-var]
        return Response(node, value.values, stratified)
    if family.target == "multi":
        if not isinstance(value, Matrix):
            raise ValueError(f"For mgaussian the response is cbind(y1, y2, ...), not {name}.")
        return Response(node, value.values, family, outputs=_column_names(node, value))
    if isinstance(value, Matrix):
        raise ValueError(f"{name} has several columns, but this model takes one response.")
    if isinstance(value, Factor) and value.origin != "logical":
        raise ValueError(
            f"The response {name} must hold numbers, but has text or levels: "
            f'{listed(value.used().labels, 4)}. For classes, use family="binomial" or '
            f'"multinomial". For numbers stored as text, write as.numeric({name}).'
        )
    return Response(node, as_numbers(value), family)
