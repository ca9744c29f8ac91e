"""The left side of a formula, in the form that each family takes."""

import dataclasses
from typing import Any

import numpy as np

from jaxreg.families import Family, as_family
from jaxreg.formula.encoder import with_levels
from jaxreg.formula.syntax import Call, Node, spelling
from jaxreg.formula.values import Factor, Matrix, Value, as_factor, as_numbers, listed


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
