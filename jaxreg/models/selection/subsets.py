"""The result of `stepwise` and `best_subsets` with a formula."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxreg._adapter.calling import call
from jaxreg._adapter.lazy import load
from jaxreg._adapter.scope import compute
from jaxreg._core.status import Status
from jaxreg.formula.design import Design
from jaxreg.formula.values import listed
from jaxreg.models.base import Model, padded_arguments, spread_predictions
from jaxreg.models.penalised import _predict
from jaxreg.selection import Subsets
from jaxreg.summary import selection as summaries
from jaxreg.summary.penalised import coefficients
from jaxreg.summary.report import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _labels(design: Design, given: Any, what: str) -> list[str]:
    """Terms as the formula spells them, whatever their spaces and the order of their variables."""

    def key(label: str) -> frozenset[str]:
        return frozenset("".join(part.split()).strip("`") for part in label.split(":"))

    known = {key(term.label): term.label for term in design.terms}
    labels = [given] if isinstance(given, str) else list(given)
    for label in labels:
        if not isinstance(label, str) or key(label) not in known:
            raise ValueError(f"{what} names {label!r}, but the terms are {listed(known.values())}.")
    return [known[key(label)] for label in labels]


def structure(design: Design, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with the formula's terms, each of which needs those that it contains."""
    if taken := options.keys() & {"terms", "intercept"}:
        raise TypeError(f"The formula decides {taken.pop()}, so it is no option here.")
    if not design.terms:
        raise ValueError("The formula has no terms to choose from.")
    variables = {term.label: set(term.variables) for term in design.terms}
    requires = {
        label: [other for other in variables if variables[other] < own]
        for label, own in variables.items()
        if len(own) > 1
    }
    for label, others in (options.get("requires") or {}).items():
        (own_label,) = _labels(design, label, "requires")
        requires[own_label] = requires.get(own_label, []) + _labels(design, others, "requires")
    force = [] if options.get("force") is None else _labels(design, options["force"], "force")
    factors = [term.label for term in design.terms if any(term.codings)]
    if not design.intercept and design.family.has_intercept and len(factors) > 1:
        force.append(factors[0])  # it stands for the intercept, on which the others' coding rests
    terms = [design.terms[k].label for k in design.term_of_column]
    requires = {label: others for label, others in requires.items() if others}
    return options | {"terms": terms, "force": force, "requires": requires}


class SubsetModel(Model):
    """A model for each number of terms, and the one that was selected.

    Wherever a method takes `at`, it is a size, a criterion's name for the best size by that, or
    under cross-validation "min" or "1se". The default is the selected model.
    """

    def __init__(
        self, design: Design, search: Callable[..., Subsets], method: str, **options: Any
    ) -> None:
        super().__init__(design)
        options = structure(design, options)
        self._method, self._labels, self._measure = method, options["terms"], options.get("measure")
        with design.naming_positions():
            self._result = call(search, design.sample(), intercept=design.intercept, **options)

    @property
    def size(self) -> int:
        """The number of terms selected, beyond those that were forced in."""
        return int(self._result.size)

    @property
    def status(self) -> Status:
        """Of the selected model."""
        return Status(int(self._result.models.status[self.size]))

    @property
    def steps(self) -> list[str]:
        """The moves of a stepwise search up to the selected model, such as "+ x"."""
        return summaries.steps(self._result, self._labels)

    def terms(self, at: Any = None) -> list[str]:
        support = self._result.models.support[summaries.size_at(self._result, at)]
        return summaries.chosen_terms(support, self._labels)

    def selected_formula(self, at: Any = None) -> str:
        """For `lm` or `glm`. Their tests hold only on rows that had no part in the selection."""
        return self.design.select(self.terms(at)).formula

    def table(self) -> pd.DataFrame:
        """For each size from 0: `df`, `deviance`, the criteria, `terms` and `status`."""
        return summaries.subsets_table(self._result, self._labels)

    def coefficients(self, at: Any = None) -> pd.Series | pd.DataFrame:
        """By name, with the intercept first, and 0 for the terms that are out."""
        fit = summaries.submodel(self._result, summaries.size_at(self._result, at))
        return coefficients(fit, self.naming)

    @property
    def params(self) -> pd.Series | pd.DataFrame:
        """`coefficients()`."""
        return self.coefficients()

    def predict(
        self, data: Any = None, *, at: Any = None, scale: str = "link", offset: Any = None
    ) -> np.ndarray:
        """For the rows of `data`, or of the fit. Only the model's own terms need columns in it."""
        size = summaries.size_at(self._result, at)
        fit, support = summaries.submodel(self._result, size), self._result.models.support[size]
        if data is None:
            rows = self._rows(data, offset)
        else:
            rows = self.design.select(self.terms(size)).encoder(data, offset)
            coef = fit.coef[support] if support.any() else fit.coef[:1]
            fit = dataclasses.replace(fit, coef=coef)
        values = compute(_predict, fit, *padded_arguments(rows), scale)
        return spread_predictions(rows, values, self.classes if scale == "class" else None)

    def summary(self) -> Summary:
        arguments = self.naming, self._labels, self._method, self._measure
        return summaries.subsets_summary(self._result, *arguments)

    def plot(self, criterion: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """A criterion against the number of terms; by default, the one that selected."""
        return load("plot.selection", "by_size")(self._result, criterion, self._measure, ax)

    def plot_terms(self, *, ax: "Axes | None" = None) -> "Axes":
        """Which terms the model of each size holds."""
        return load("plot.selection", "terms_by_size")(self._result, self._labels, ax)
