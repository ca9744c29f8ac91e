"""The tables and summaries of selected models. None of them shows an ordinary p-value."""

import dataclasses
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from jaxreg._adapter import fitting
from jaxreg._core import inputs
from jaxreg._core.status import Status
from jaxreg.paths.result import Path
from jaxreg.selection import (
    Criteria,
    PathCriteria,
    RelaxedCV,
    SelectionFrequencies,
    StabilitySelection,
    Subsets,
)
from jaxreg.summary import penalised
from jaxreg.summary.naming import Naming, family_name
from jaxreg.summary.numbers import aligned, number
from jaxreg.summary.report import Alert, Summary, Table, trouble

LABELS = {
    "aic": "AIC",
    "aicc": "AICc",
    "bic": "BIC",
    "ebic": "EBIC",
    "cp": "Cp",
    "gcv": "GCV",
    "adj_r2": "Adj.R2",
}
NO_TESTS = [
    "The data chose this model, so ordinary standard errors and p-values would be too small.",
    "For tests and intervals, use debiased_lasso, or fit the model to new rows.",
]
_MOST_SIZES, _MOST_STEPS, _MOST_COLUMNS, _MOST_LAMBDAS = 25, 30, 30, 6  # that a summary lists


def heading(what: str, family: Any, naming: Naming) -> list[str]:
    size = f"{naming.n:,} observations, {len(naming.columns):,} columns"
    return [*naming.heading(f"{what} ({family_name(family)})"), size, *naming.dropped]


def best_position(criteria: Criteria, name: str, order: Any = None) -> int:
    """The first that is best by the criterion `name`, going through the positions in `order`."""
    losses = np.asarray(criteria.loss(inputs.choice("The criterion", name, LABELS)))
    if np.isnan(losses).all():
        raise ValueError(f"{name} is undefined for every model: there are too few rows.")
    order = np.arange(len(losses)) if order is None else order
    return int(order[np.nanargmin(losses[order])])


def _by_criterion(table: pd.DataFrame, names: Sequence[str]) -> dict[str, list[str]]:
    def cells(name: str) -> list[str]:
        if name == "gcv":
            return aligned(table[name])
        places = 4 if name == "adj_r2" else 2
        return [
            "NA" if np.isnan(x) else f"{round(x, places) + 0.0:.{places}f}" for x in table[name]
        ]

    return {LABELS[name]: cells(name) for name in dict.fromkeys(names) if name in LABELS}


def _failures(table: pd.DataFrame) -> dict[str, list[str]]:
    failures = table["status"].replace("OK", "")
    return {"  ": failures.tolist()} if failures.any() else {}


def submodel(result: Subsets, size: int) -> Path:
    """In the form that the penalised models' tables and predictions take."""
    models, zero = result.models, np.zeros(())
    own = {
        name: np.asarray(getattr(models, name)[size]) for name in ("coef", "intercept", "status")
    }
    numbers: dict[str, Any] = own | dict.fromkeys(["lambdas", "dev_ratio", "kkt"], zero)
    return Path(
        **numbers, family=models.family, has_lambda_axis=False, has_offset=models.has_offset
    )


def chosen_terms(support: Any, terms: Sequence[str]) -> list[str]:
    """`terms` has a label for each column."""
    return list(dict.fromkeys(label for label, is_in in zip(terms, support, strict=True) if is_in))


def size_at(result: Subsets, at: Any) -> int:
    """From a size, a criterion, "min" or "1se"; or None for the selected model."""
    if at is None or (at == "min" and result.criterion == "cv"):
        return int(result.size)
    if at == "1se" and result.size_1se is not None:
        return int(result.size_1se)
    if isinstance(at, str):
        return best_position(result.models.criteria, at)
    if (size := inputs.count("at", at, 0)) >= len(result.models.status):
        raise ValueError(f"at must be a size up to {len(result.models.status) - 1}, not {size}.")
    return size


def subsets_table(result: Subsets, terms: Sequence[str]) -> pd.DataFrame:
    models = result.models
    columns: dict[str, Any] = {"df": models.df, "deviance": models.deviance} | vars(models.criteria)
    if result.held_out is not None:
        columns |= {"mean": result.held_out[:, 0], "se": result.held_out[:, 1]}
    columns["terms"] = [chosen_terms(support, terms) for support in models.support]
    columns["status"] = [Status(int(code)).name for code in models.status]
    return pd.DataFrame(columns).rename_axis("size")


def steps(result: Subsets, terms: Sequence[str]) -> list[str]:
    labels = list(dict.fromkeys(terms))
    moves: Any = [] if result.moves is None else np.trim_zeros(np.asarray(result.moves))
    return [f"{'+' if move > 0 else '-'} {labels[abs(move) - 1]}" for move in moves]


def score_name(measure: Any, family: Any) -> str:
    stand_in: Any = SimpleNamespace(
        measure=measure or "deviance", path=SimpleNamespace(family=family)
    )
    return penalised.measure_name(stand_in)


def _changes(models: Sequence[list[str]]) -> list[str]:
    """How each model differs from the one before."""
    lines = []
    for before, now in zip([[], *models], models, strict=False):
        added = [f"+ {term}" for term in now if term not in before]
        lines.append(" ".join(added + [f"- {term}" for term in before if term not in now]))
    return lines


def subsets_summary(
    result: Subsets, naming: Naming, terms: Sequence[str], method: str, measure: Any
) -> Summary:
    family, size, table = result.models.family, int(result.size), subsets_table(result, terms)
    first = max(size - _MOST_SIZES + 5, 0)
    shown = table.assign(change=_changes(table["terms"].tolist())).iloc[first : first + _MOST_SIZES]
    shown = shown[shown["deviance"].notna()]
    gaussian = getattr(family, "is_gaussian", False)  # a `StandIn` has no flags
    columns = {"Df": list(map(str, shown["df"]))}
    columns["RSS" if gaussian else "Deviance"] = aligned(shown["deviance"], 5)
    usual = ["aic", "bic", *["cp", "adj_r2"] * gaussian]
    columns |= _by_criterion(shown, [*usual, result.criterion])
    by = LABELS.get(result.criterion, f"cross-validation ({score_name(measure, family)})")
    fits = {"": submodel(result, size)}
    if result.size_1se is not None:
        columns |= {"Held out": aligned(shown["mean"]), "SE": aligned(shown["se"])}
        fits = {"min": fits[""], "1se": submodel(result, int(result.size_1se))}
    columns |= {" ": shown["change"].tolist()} | _failures(shown)
    rows = [f"{k}{'*' * (k == size)}" for k in shown.index]
    moves = steps(result, terms)
    more = f", and {len(moves) - _MOST_STEPS} more" * (len(moves) > _MOST_STEPS)
    problem = trouble(result.models.status[size])
    return Summary(
        heading(method, family, naming),
        problem and Alert(f"For the selected model, {problem}."),
        moves and f"Steps: {', '.join(moves[:_MOST_STEPS])}{more}",
        Table(
            columns,
            rows,
            f"{len(shown)} of {len(table)} sizes" if len(shown) < len(table) else "Sizes",
        ),
        f"* Selected by {by}: {' + '.join(table['terms'][size]) or 'no terms'}",
        *penalised._nonzero(fits, naming),
        NO_TESTS,
    )


def criteria_table(result: PathCriteria) -> pd.DataFrame:
    table = penalised.path_table(result.path).drop(columns="gcv", errors="ignore")
    return table.assign(effective_df=result.df, deviance=result.deviance, **vars(result.criteria))


def criteria_positions(result: PathCriteria, names: Any) -> dict[str, int]:
    """Of the best lambda by each of the criteria that are defined."""
    falling = np.argsort(-result.lambdas)
    defined = [name for name in names if not np.isnan(np.asarray(result.criteria.loss(name))).all()]
    return {name: best_position(result.criteria, name, falling) for name in defined}


def criteria_summary(result: PathCriteria, naming: Naming, l1_ratio: float) -> Summary:
    best = criteria_positions(result, [result.criterion, "aic", "aicc", "bic", "ebic", "cp", "gcv"])
    table = criteria_table(result).iloc[list(best.values())]
    top = penalised._heading(result.path, naming, l1_ratio, f", by {LABELS[result.criterion]}")
    top += [f"Dispersion: {number(result.dispersion)}"] * bool(result.dispersion != 1)
    names = [name for name in dict.fromkeys([result.criterion, "aic"]) if name in best]
    fits = {LABELS[name]: fitting.pick(result.path, best[name]) for name in names}
    values = [table[name].iloc[k] for k, name in enumerate(best)]
    columns = {"Value": [number(x, 6) for x in values]} | penalised._by_lambda(table)
    return Summary(
        top,
        penalised._alert(result.status),
        Table(columns, [LABELS[name] for name in best], "The best lambda by each criterion"),
        penalised.grid_note(result),
        *(penalised._nonzero(fits, naming) if fits else []),
        NO_TESTS,
    )


def relaxed_table(result: RelaxedCV) -> pd.DataFrame:
    status = np.tile(result.status, len(result.gammas))
    table = penalised.path_table(dataclasses.replace(result.fits, status=status))  # type: ignore[arg-type]
    table.insert(1, "gamma", result.fits.gamma)
    table.insert(3, "mean", result.mean.ravel())
    table.insert(4, "se", result.se.ravel())
    return table.assign(refitted=result.fits.refitted)


def relaxed_choice(result: RelaxedCV, rule: Any) -> Path:
    """The fit that `rule` chooses, with the status of its splits too."""
    index = getattr(result, "index_" + inputs.choice("The rule", rule, ["min", "1se"]))
    if index >= result.mean.size:
        raise ValueError("No lambda has a held-out score, so none can be chosen.")
    status = np.asarray(result.status[index % len(result.status)])
    return dataclasses.replace(fitting.pick(result.fits, index), status=status)  # type: ignore[arg-type]


def relaxed_summary(result: RelaxedCV, naming: Naming) -> Summary:
    family = result.fits.family
    top = heading("Relaxed lasso, cross-validated", family, naming)
    top.append(f"Measure: {score_name(result.measure, family)}")
    if result.index_min >= result.mean.size:
        return Summary(top, penalised._alert(result.status))
    table = relaxed_table(result).iloc[[int(result.index_min), int(result.index_1se)]]
    fits = {rule: relaxed_choice(result, rule) for rule in ("min", "1se")}
    columns = {"Gamma": [f"{x:g}" for x in table["gamma"]]} | penalised._by_lambda(table)
    blocks = penalised._alert(result.status), Table(columns, list(fits))
    return Summary(
        top, *blocks, penalised.grid_note(result), *penalised._nonzero(fits, naming), NO_TESTS
    )


def frequency_summary(result: SelectionFrequencies, naming: Naming, family: Any) -> Summary:
    frequency, lambdas = np.asarray(result.frequency), np.asarray(result.lambdas)
    is_stable = isinstance(result, StabilitySelection)
    order = np.lexsort((-frequency.sum(0), -frequency.max(0) * is_stable))[:_MOST_COLUMNS]
    top = heading("Stability selection" if is_stable else "Selection frequencies", family, naming)
    if isinstance(result, StabilitySelection):
        top.append(f"{result.draws:,} half-samples, each selecting up to {result.q:g} columns")
        columns = {"Probability": [f"{x:.2f}" for x in result.probability[order]]}
        columns[" "] = ["*" * bool(kept) for kept in result.support[order]]
        title, notes = "", [f"* Selected: {result.support.sum()} reach {result.threshold:g}."]
        notes.append(f"On average, at most {result.expected_false:.3g} of those are noise columns.")
    else:
        top.append(f"{result.draws:,} resamples")
        # Far down the path nearly everything is selected, so the early lambdas tell more.
        falling = np.argsort(-lambdas)
        last = np.argmax(np.append(frequency[falling].mean(1)[:-1] > 0.75, True))
        spots = falling[np.unique(np.linspace(0, last, _MOST_LAMBDAS).round().astype(int))]
        columns = {number(lambdas[k], 3): [f"{x:.2f}" for x in frequency[k, order]] for k in spots}
        title, notes = "By lambda", []
    left = len(naming.columns) - len(order)
    table = Table(columns, [naming.columns[j] for j in order], title)
    rest = f"Not listed: {left:,} that are selected less often." if left else ""
    return Summary(top, penalised._alert(result.status), table, rest, notes)


def retitled(summary: Summary, adjective: str, detail: str) -> Summary:
    """A penalised model's summary, for a variant of it."""
    (title, *lines), *blocks = summary.blocks  # type: ignore[misc]
    return Summary(
        [f"{adjective} {title[0].lower()}{title[1:]}", *lines, detail], *blocks, NO_TESTS
    )


def pilot_name(pilot: Any) -> str:
    return pilot if isinstance(pilot, str) else getattr(pilot, "__name__", "given")


def adaptive(summary: Summary, pilot: Any, exponent: Any, factors: Any) -> Summary:
    name = pilot_name(pilot)
    count = int(np.isinf(factors).sum())
    excluded = f"; it excludes {count:,} of the columns" if count else ""
    return retitled(summary, "Adaptive", f"Pilot: {name}, exponent {float(exponent):g}{excluded}")


def plain_path(path: Path) -> Path:
    """Without the fields that a variant adds."""
    return Path(**{field.name: getattr(path, field.name) for field in dataclasses.fields(Path)})
