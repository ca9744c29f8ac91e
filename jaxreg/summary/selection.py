"""The summaries of subsets, which show no p-value, of resamples and of the debiased lasso."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxreg._adapter.calling import UNPENALISED
from jaxreg._adapter.padding import compute
from jaxreg.selection import Bootstrap, DebiasedLasso, StabilitySelection, Subsets
from jaxreg.summary import penalised, report
from jaxreg.summary.penalised import CRITERIA
from jaxreg.summary.report import Alert, Naming, Summary, Table, aligned, number, trouble

_MOST_SIZES, _MOST_STEPS, _MOST_COLUMNS, _MOST_LAMBDAS = 25, 30, 30, 6  # that a summary lists
_tables = jax.jit(lambda result: result.tables())  # one program, and not one for each operation


def chosen_terms(support: Any, naming: Naming) -> list[str]:
    return list(dict.fromkeys(itertools.compress(naming.terms, support)))


def subsets_table(result: Subsets, naming: Naming) -> pd.DataFrame:
    table, supports = report.main_table(result, naming), result.models.support
    return table.assign(
        terms=[chosen_terms(support, naming) for support in supports], status=table.pop("status")
    )


def steps(result: Subsets, naming: Naming) -> list[str]:
    labels = list(dict.fromkeys(naming.terms))
    moves: Any = [] if result.moves is None else np.trim_zeros(np.asarray(result.moves))
    return [f"{'+' if move > 0 else '-'} {labels[abs(move) - 1]}" for move in moves]


def _changes(models: Sequence[list[str]]) -> list[str]:
    """How each model differs from the one before."""
    lines = []
    for before, now in zip([[], *models], models, strict=False):
        added = [f"+ {term}" for term in now if term not in before]
        lines.append(" ".join(added + [f"- {term}" for term in before if term not in now]))
    return lines


def _criterion_cells(name: str, values: pd.Series) -> list[str]:
    if name == "gcv":
        return aligned(values)
    places = 4 if name == "adj_r2" else 2
    return ["NA" if np.isnan(x) else f"{round(x, places) + 0.0:.{places}f}" for x in values]


def subsets_summary(result: Subsets, naming: Naming) -> Summary:
    family, size, table = result.models.family, int(result.size), subsets_table(result, naming)
    first = max(size - _MOST_SIZES + 5, 0)
    shown = table.assign(change=_changes(table["terms"].tolist())).iloc[first : first + _MOST_SIZES]
    shown = shown[shown["deviance"].notna()]
    gaussian = getattr(family, "is_gaussian", False)  # a `StandIn` has no flags
    columns = {"Df": list(map(str, shown["df"]))}
    columns["RSS" if gaussian else "Deviance"] = aligned(shown["deviance"], 5)
    names = ["aic", "bic", *["cp", "adj_r2"] * gaussian, result.criterion]
    columns |= {CRITERIA[x]: _criterion_cells(x, shown[x]) for x in names if x in CRITERIA}
    measure = penalised.measure_name(naming.details.get("measure"), family)
    by, fits = (
        CRITERIA.get(result.criterion, f"cross-validation ({measure})"),
        {"": result.select()},
    )
    if result.size_1se is not None:
        columns |= {"Held out": aligned(shown["mean"]), "SE": aligned(shown["se"])}
        fits = {rule: result.select(rule) for rule in ("min", "1se")}
    columns |= {" ": shown["change"].tolist()} | penalised.failures(shown, "  ")
    title = f"{len(shown)} of {len(table)} sizes" if len(shown) < len(table) else "Sizes"
    moves, problem = steps(result, naming), trouble(result.models.status[size])
    more = f", and {len(moves) - _MOST_STEPS} more" * (len(moves) > _MOST_STEPS)
    return Summary(
        naming.sized_heading(naming.details.get("method", "Subsets"), family),
        problem and Alert(f"For the selected model, {problem}."),
        moves and f"Steps: {', '.join(moves[:_MOST_STEPS])}{more}",
        Table(columns, [f"{k}{'*' * (k == size)}" for k in shown.index], title),
        f"* Selected by {by}: {' + '.join(table['terms'][size]) or 'no terms'}",
        *penalised.side_by_side(fits, naming),
        penalised.NO_TESTS,
    )


def frequency_summary(result: Any, naming: Naming) -> Summary:
    frequency, lambdas = np.asarray(result.frequency), np.asarray(result.lambdas)
    is_stable = isinstance(result, StabilitySelection)
    order = np.lexsort((-frequency.sum(0), -frequency.max(0) * is_stable))[:_MOST_COLUMNS]
    name = "Stability selection" if is_stable else "Selection frequencies"
    top = naming.sized_heading(name, naming.family)
    if is_stable:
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
    return Summary(top, penalised.path_alert(result.status), table, rest, notes)


def foremost(table: pd.DataFrame) -> pd.DataFrame:
    """The rows that are most often `nonzero`, or have the largest `statistic`, in their order."""
    size = table["nonzero"] if "nonzero" in table else table["statistic"].abs().fillna(-1)
    return table.iloc[np.sort(np.argsort(-size.to_numpy(), kind="stable")[: report.MOST_ROWS])]


def by_replicated(values: np.ndarray, columns: Any, naming: Naming) -> pd.DataFrame:
    """From a row for each entry of a bootstrap's (1 + p[, outputs]) coefficients."""
    outputs = naming.outputs and naming.outputs[-(len(values) // (1 + len(naming.columns))) :]
    return report.by_coefficient(pd.DataFrame(values, columns=columns), naming, outputs)


def bootstrap_table(result: Bootstrap, naming: Naming, level: float = 0.95) -> pd.DataFrame:
    figures, limits = compute(_tables, result)["entry"], compute(result.confint, level)
    figures |= {"lower": limits[..., 0], "upper": limits[..., 1]}
    names = ["estimate", "bias", "se", "lower", "upper", "nonzero"]
    return by_replicated(np.column_stack([figures[x].ravel() for x in names]), names, naming)


def bootstrap_trouble(result: Any, naming: Naming) -> str | None:
    counts = zip(*np.unique(result.status[result.status > 0], return_counts=True), strict=True)
    causes = [f"{trouble(code)} in {count:,} resamples" for code, count in counts]
    lacks = np.isnan(result.replicates) & ~np.isnan(result.estimate)
    if lacking := int(lacks.reshape(len(lacks), -1).any(1).sum()):
        causes.append(f"{lacking:,} resamples lack a value, and are left out of its limits")
    return "; ".join(causes) or None


def bootstrap_summary(result: Bootstrap, naming: Naming) -> Summary:
    table = foremost(whole := bootstrap_table(result, naming))
    names = {"estimate": "Estimate", "bias": "Bias", "se": "Std. Error"}
    names |= {"lower": "2.5 %", "upper": "97.5 %"}
    cells = {label: [number(x) for x in table[name]] for name, label in names.items()}
    if selects := naming.details["fit"] not in UNPENALISED:
        cells["Selected"] = [f"{x:.3f}" for x in table["nonzero"]]
    top = naming.sized_heading(f"Bootstrap of {naming.details['fit']}", naming.family)
    top.append(f"{len(result.status):,} resamples, {result.method} limits")
    caution = [
        "The limits show how this estimator varies. Shrinkage and selection bias it, so they",
        "are no confidence intervals for the true coefficients. For those, use debiased_lasso.",
    ]
    blocks = Table(cells, report.flat_labels(table.index)), report.unlisted(whole)
    return Summary(top, report.alert(bootstrap_trouble(result, naming)), *blocks, caution * selects)


def debiased_summary(result: DebiasedLasso, naming: Naming) -> Summary:
    table = foremost(whole := report.main_table(result, naming))
    letter = "z" if np.isinf(float(result.df_test)) else "t"
    cells = {
        "Lasso": [number(x) if x else "." for x in table["lasso"]],
        "Debiased": [number(x) for x in table["estimate"]],
        "Std. Error": [number(x) for x in table["se"]],
        f"{letter} value": ["NA" if np.isnan(x) else f"{x:.3f}" for x in table["statistic"]],
        f"Pr(>|{letter}|)": report.p_values(table["p_value"]),
        "Holm": report.p_values(table["p_holm"]),
        " ": report.stars(table["p_holm"]),
    }
    top = naming.sized_heading("Debiased lasso", naming.family)
    top.append(f"Lambda: {number(result.lasso.lambdas)}, dispersion: {number(result.dispersion)}")
    notes = [f"Stars go by Holm's adjustment for {len(whole):,} tests.", report.STARS_LEGEND]
    notes.append("The tests hold as n grows, if few of the coefficients are far from 0.")
    problem = report.alert(trouble(result.status.max()))
    return Summary(top, problem, Table(cells, list(table.index)), report.unlisted(whole), notes)
