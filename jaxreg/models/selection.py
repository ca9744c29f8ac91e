"""Models from searches over subsets, and tables from resampling and from the debiased lasso."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from jaxreg._adapter.calling import ADAPTERS, Adapter, Options
from jaxreg._adapter.lazy import load
from jaxreg._adapter.padding import compute
from jaxreg._core.status import Status
from jaxreg.formula.design import Design
from jaxreg.formula.values import listed
from jaxreg.models.base import Model, from_result
from jaxreg.models.unpenalised import lm
from jaxreg.selection import StabilitySelection
from jaxreg.summary import selection as summaries
from jaxreg.summary.report import INTERCEPT, marked, trouble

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


def structure(design: Design, options: Options) -> Options:
    """`options` with the formula's terms, each of which needs those that it contains."""
    if "terms" in options:
        raise TypeError("The formula decides terms, so it is no option here.")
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

    size = from_result("size", "The number of terms selected, beyond those that were forced in.")

    @classmethod
    def _fitted(cls, adapter: Adapter, design: Design, options: Options) -> Self:
        if options.get("criterion") == "cv" and options.get("folds") is None:
            options["folds"] = 10  # the function's own default would split the padding too
        return super()._fitted(adapter, design, structure(design, options))

    @property
    def status(self) -> Status:
        """Of the selected model."""
        return Status(int(self._select(None).status))

    @property
    def steps(self) -> list[str]:
        """The moves of a stepwise search up to the selected model, such as "+ x"."""
        return summaries.steps(self.result, self.naming)

    def terms(self, at: Any = None) -> list[str]:
        """Those that are in the model."""
        return summaries.chosen_terms(self._select(at).support, self.naming)

    def selected_formula(self, at: Any = None) -> str:
        """For `lm` or `glm`. Their tests hold only on rows that had no part in the selection."""
        return self.design.select(self.terms(at)).formula

    def predict(
        self, data: Any = None, *, at: Any = None, scale: str = "link", offset: Any = None
    ) -> np.ndarray:
        """For the rows of `data`, or of the fit. Only the model's own terms need columns in it."""
        if data is None:
            return super().predict(at=at, scale=scale, offset=offset)
        fit, rows = self._select(at), self.design.select(self.terms(at)).encoder(data, offset)
        columns = np.flatnonzero(fit.support) if fit.support.any() else [0]
        return self._predictions(fit._take_columns(columns), rows, scale)

    def plot(self, criterion: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """A criterion against the number of terms.

        Args:
            criterion: By default, the one that selected.
        """
        return load("plot.paths", "by_size")(self.result, self.naming, criterion, ax)

    def plot_terms(self, *, ax: "Axes | None" = None) -> "Axes":
        """Which terms the model of each size holds."""
        return load("plot.paths", "terms_by_size")(self.result, self.naming, ax)


class BootstrapTable(Model):
    """Each coefficient's spread over resamples. `fit` is by default `lm`, or else `glm`."""

    @classmethod
    def _fitted(cls, adapter: Adapter, design: Design, options: Options) -> Self:
        if not hasattr(options.get("fit"), "__name__"):
            if options.get("fit") is not None:
                raise TypeError("With a formula, fit must be a function such as jaxreg.lasso.")
            options["fit"] = lm if design.family.is_gaussian else ADAPTERS["glm"].function
        if options["fit"].__name__ in ("stepwise", "best_subsets"):
            options = structure(design, options)
        if "statistic" in options:
            raise TypeError("statistic is for arrays. With a formula, it is the coefficients.")
        return super()._fitted(adapter, design, options)

    @property
    def status(self) -> np.ndarray:
        """Of each resample's fit."""
        return np.asarray(self.result.status)

    @property
    def replicates(self) -> pd.DataFrame:
        """A row for each resample."""
        values = self.result.replicates.reshape(len(self.status), -1)
        return summaries.by_replicated(values.T, None, self.naming).T

    def confint(self, level: float = 0.95, method: str | None = None) -> pd.DataFrame:
        """`lower` and `upper` limits.

        Args:
            method: "percentile", "basic", "normal" or "bca"; by default as given to `bootstrap`.
        """
        limits = compute(self.result.confint, level, method).reshape(-1, 2)
        return summaries.by_replicated(limits, ["lower", "upper"], self.naming)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """`estimate`, `bias`, `se`, `lower`, `upper`, and the share of resamples `nonzero`."""
        return summaries.bootstrap_table(self.result, self.naming, level)

    def plot(self, level: float = 0.95, *, ax: "Axes | None" = None) -> "Axes":
        """Each slope and its limits."""
        table = self.table(level)
        table = table[table.index.get_level_values(0) != INTERCEPT]
        title = f"Estimate with {100 * level:g}% bootstrap limits"
        problem = summaries.bootstrap_trouble(self.result, self.naming)
        return load("plot.effects", "intervals")(summaries.foremost(table), title, problem, ax)


class FrequencyTable(Model):
    """How often resamples select each column, along the path."""

    @property
    def status(self) -> np.ndarray:
        return np.asarray(self.result.status)

    @property
    def frequency(self) -> pd.DataFrame:
        """A row for each column, and a column for each lambda."""
        lambdas = pd.Index(self.result.lambdas, name="lambda")
        table = pd.DataFrame(self.result.frequency.T, self.design.names, lambdas)
        return marked(table, self.status)

    @property
    def selected(self) -> list[str]:
        """The columns that stability selection keeps."""
        return [self.design.names[j] for j in np.flatnonzero(self._stable("selected").support)]

    @property
    def expected_false(self) -> float:
        """Stability selection's bound on the mean number of noise columns among `selected`."""
        return float(self._stable("expected_false").expected_false)

    def _stable(self, what: str) -> StabilitySelection:
        if not isinstance(self.result, StabilitySelection):
            raise AttributeError(f"Only the result of stability_selection has {what}.")
        return self.result

    def table(self) -> pd.DataFrame:
        """`probability` and `selected` for stability selection, and otherwise `frequency`."""
        return super().table() if isinstance(self.result, StabilitySelection) else self.frequency

    def plot(self, *, labels: int = 10, ax: "Axes | None" = None) -> "Axes":
        """The frequencies against log lambda.

        Args:
            labels: How many of the highest to name.
        """
        return load("plot.paths", "frequencies")(self.result, self.design.names, labels, ax)


class DebiasedTable(Model):
    """Debiased estimates, with tests and intervals that allow for the lasso's selection.

    `table()` has `lasso`, `estimate`, `se`, `statistic`, `p_value`, and Holm's `p_holm`.
    """

    @classmethod
    def _fitted(cls, adapter: Adapter, design: Design, options: Options) -> Self:
        if (given := options.get("columns")) is not None:
            names = [given] if isinstance(given, str) else given
            options["columns"] = design.per_column("columns", dict.fromkeys(names, True), False)
        return super()._fitted(adapter, design, options)

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """`lower` and `upper` limits."""
        limits = compute(self.result.confint, level)
        names = [self.design.names[j] for j in self.result.columns]
        return marked(pd.DataFrame(limits, names, ["lower", "upper"]), self.status)

    def plot(self, level: float = 0.95, *, ax: "Axes | None" = None) -> "Axes":
        """Each estimate and its confidence interval."""
        table = summaries.foremost(self.table().join(self.confint(level)))
        title = f"Debiased estimate with {100 * level:g}% confidence interval"
        return load("plot.effects", "intervals")(table, title, trouble(self.status), ax)
