"""Models from formulas as the plain fields that docs/saving.md lists, and back.

Files outlive classes. Whatever becomes of a class, its kind and its fields must stay as they are.
A `Design` is its rows and what its formula learnt from them, with expressions kept as text.
"""

import dataclasses
import datetime
import functools
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxreg._adapter import padding
from jaxreg._adapter.calling import Options, refit_keywords
from jaxreg.formula.coding import Coding, Term
from jaxreg.formula.design import Design
from jaxreg.formula.encoder import Encoder, Response
from jaxreg.formula.evaluation import Memory
from jaxreg.formula.syntax import Node, parse, spelling
from jaxreg.formula.values import Factor, Matrix, label_of
from jaxreg.io.catalogue import Function, Mismatch
from jaxreg.models import penalised, selection, unpenalised
from jaxreg.models.base import Model
from jaxreg.penalties import L1, L2, ElasticNet

# The class of each kind, and its fields beside `design` and `result`: the model's details.
_KINDS: dict[str, tuple[type[Model], list[str]]] = {
    "result": (Model, ["fit"]),
    "lm": (unpenalised.LinearModel, ["covariance"]),
    "glm": (unpenalised.GeneralizedLinearModel, ["covariance", "dispersion"]),
    "elastic_net": (penalised.PathModel, ["options"]),
    "elastic_net_cv": (penalised.CrossValidatedModel, ["options"]),
    "elastic_net_ic": (penalised.CriteriaModel, ["options"]),
    "lasso_budget": (penalised.BudgetModel, ["options", "budget"]),
    "adaptive_lasso": (penalised.AdaptiveModel, ["options", "pilot", "exponent"]),
    "adaptive_lasso_cv": (penalised.CrossValidatedAdaptiveModel, ["options", "pilot", "exponent"]),
    "relaxed_lasso": (penalised.RelaxedPathModel, ["options", "gamma"]),
    "relaxed_lasso_cv": (penalised.RelaxedModel, ["options"]),
    "subsets": (selection.SubsetModel, ["method", "terms", "measure"]),
    "bootstrap": (selection.BootstrapTable, ["fit"]),
    "selection_frequencies": (selection.FrequencyTable, []),
    "debiased_lasso": (selection.DebiasedTable, []),
}
# The fields of an unpenalised fit that have an entry for each row, and the axis of those.
_ROW_AXES = {"weights": 0, "residuals": 0, "y": 0, "trials": 0, "strata": 0}
_ROW_AXES |= {"eta": -1, "offset": -1}


def describe(model: Model | Design) -> tuple[str, dict[str, Any]]:
    if isinstance(model, Design):
        return "design", describe_design(model)
    kind = next((kind for kind, (cls, _) in _KINDS.items() if type(model) is cls), None)
    if kind is None:
        raise TypeError(f"A {type(model).__name__} is no model of jaxreg's, and cannot be saved.")
    fields = {"design": model.design, "result": model.result} | model._details
    if "options" in fields:
        fields["options"] = _with_l1_ratio(fields["options"])
    if kind in ("lm", "glm"):  # how many rows of padding a fit has is no part of the format
        fields["result"] = _by_row(model.result, lambda _, rows: rows[: model.naming.n])
    return kind, fields


def restore(kind: str, fields: dict[str, Any]) -> Model | Design:
    if kind != "design" and kind not in _KINDS:
        raise Mismatch(f"holds a model from {kind}, which this jaxreg lacks. Upgrade jaxreg.")
    model = restore_design(fields.pop) if kind == "design" else _restore_model(kind, fields.pop)
    if fields:
        raise Mismatch(f"holds a model with the further fields {list(fields)}. Upgrade jaxreg.")
    return model


def _restore_model(kind: str, take: Callable[[str], Any]) -> Model:
    (cls, names), design, result = _KINDS[kind], take("design"), take("result")
    details = {name: take(name) for name in names}
    if options := details.get("options"):
        if options.get("ridge"):
            del options["l1_ratio"]
        details["options"] = refit_keywords(options, L2())
    if kind in ("lm", "glm"):
        size = padding.n_rows(len(design.y), max(len(design.names), 1))
        result = _by_row(
            result, lambda name, x: padding.extended(x, size, 0 if name == "weights" else None)
        )
    return cls(design, result, details)


def _with_l1_ratio(options: Options) -> Options:
    """Files know the three penalties of the elastic net by that number."""
    if not isinstance(penalty := options["penalty"], L1 | L2 | ElasticNet):
        return options
    net = {"l1_ratio": float(penalty.l1_ratio)} | ({"ridge": True} if type(penalty) is L2 else {})
    return net | {name: x for name, x in options.items() if name != "penalty"}


def _by_row(fit: Any, change: Callable[[str, np.ndarray], np.ndarray]) -> Any:
    """`change` gets the name of a field, and its values with the rows first."""
    changes = {
        name: np.moveaxis(change(name, np.moveaxis(values, axis, 0)), 0, axis)
        for name, axis in _ROW_AXES.items()
        if isinstance(values := vars(fit).get(name), np.ndarray) and values.ndim
    }
    if getattr(vars(fit).get("family"), "strata", None) is not None:
        changes["family"] = _by_row(fit.family, change)
    return dataclasses.replace(fit, **changes)


# All of NumPy that a file can reach. These compute, and neither open files nor call a function.
_NUMPY: dict[str, Any] = {name: x for name, x in vars(np).items() if isinstance(x, np.ufunc)} | {
    name: getattr(np, name)
    for name in (
        "clip",
        "column_stack",
        "digitize",
        "interp",
        "isin",
        "nan_to_num",
        "round",
        "where",
    )
}
_NUMPY_NAMES = {id(function): name for name, function in _NUMPY.items()}


def describe_design(design: Design) -> dict[str, Any]:
    response, encoder = design.response, design.encoder
    return {
        "formula": design.formula,
        "X": design.X,
        "y": design.y,
        "weights": design.weights,
        "offset": design.offset,
        "family": design.family,
        "names": design.names,
        "intercept": design.intercept,
        "index": describe_index(design.data_index),
        "rows": None if isinstance(design.kept, slice) else design.kept,
        "n_dropped": design.n_dropped,
        "response": _text(response.node),
        "classes": plain_levels(response.classes),
        "outputs": plain_levels(response.outputs),
        "trials": response.trials,
        "columns": {name: _describe_value(x) for name, x in design.sources.items()},
        "extras": {name: _describe_value(x) for name, x in design.extras.items()},
        "terms": list(map(_describe_term, design.terms)),
        "variables": {label: _text(node) for label, node in encoder.variables.items()},
        "levels": {label: plain_levels(x) for label, x in encoder.levels.items()},
        "widths": encoder.widths,
        "offsets": list(map(_text, encoder.offsets)),
        "needs_offset": encoder.needs_offset,
        "constants": encoder.memory.constants,
        "states": {_text(node): plain(x) for node, x in encoder.memory.states.items()},
        "functions": {
            name: _NUMPY_NAMES.get(id(code)) or Function(name, code)
            for name, code in encoder.memory.functions.items()
        },
    }


def restore_design(take: Any) -> Design:
    """`take` gives a field by its name."""
    states: Any = {parse(text): state for text, state in take("states").items()}
    functions = {name: _restore_function(x) for name, x in take("functions").items()}
    encoder = Encoder(
        _restore_terms(take("terms")),
        variables={label: parse(text) for label, text in take("variables").items()},
        levels=take("levels"),
        widths=take("widths"),
        offsets=tuple(map(parse, take("offsets"))),
        needs_offset=take("needs_offset"),
        memory=Memory(take("constants"), functions, states),
    )
    parts = map(take, ["y", "family", "classes", "outputs", "trials"])
    return Design(
        formula=take("formula"),
        padded_X=padding.padded(take("X")),
        names=take("names"),
        intercept=take("intercept"),
        response=Response(parse(take("response")), *parts),
        weights=take("weights"),
        offset=take("offset"),
        kept=slice(None) if (rows := take("rows")) is None else rows,
        data_index=restore_index(take("index")),
        n_dropped=take("n_dropped"),
        extras={name: _restore_value(x) for name, x in take("extras").items()},
        sources={name: _restore_value(x) for name, x in take("columns").items()},
        encoder=encoder,
    )


def _text(node: Node) -> str:
    return spelling(node, exact=True)


def _restore_function(saved: Any) -> Any:
    if isinstance(saved, str) and saved not in _NUMPY:
        raise Mismatch(
            f"calls NumPy's {saved}, which this jaxreg lets no file call. Upgrade jaxreg."
        )
    return _NUMPY[saved] if isinstance(saved, str) else saved


def _describe_term(term: Term) -> dict[str, Any]:
    codings = [
        x and {"suffixes": x.suffixes, "first": x.first, "matrix": x.matrix} for x in term.codings
    ]
    return {"variables": term.variables, "width": len(term.columns), "codings": codings}


def _restore_terms(described: list[dict[str, Any]]) -> tuple[Term, ...]:
    terms, stop = [], 0
    for fields in described:
        variables, columns = fields["variables"], range(stop, stop := stop + fields["width"])
        codings = [x and Coding(x["suffixes"], x["first"], x["matrix"]) for x in fields["codings"]]
        terms.append(Term(":".join(variables), variables, columns, tuple(codings)))
    return tuple(terms)


def _describe_value(value: Any) -> Any:
    if isinstance(value, Factor):
        return {"codes": value.codes, "levels": plain_levels(value.levels), "origin": value.origin}
    return value.values if isinstance(value, Matrix) else value


def _restore_value(saved: Any) -> Any:
    if isinstance(saved, dict):
        return Factor(saved["codes"], saved["levels"], saved["origin"])
    return Matrix.numbered(saved) if np.ndim(saved) == 2 else saved


_zones = functools.cache(zoneinfo.available_timezones)


def plain(value: Any) -> Any:
    """A function's state, with its label in place of a level such as an interval of pandas."""
    if isinstance(value, dict):
        return {key: plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(plain, value))
    if isinstance(value, np.float64):  # each would otherwise be an array of the archive
        return float(value)
    is_level = type(value).__module__.partition(".")[0] in ("pandas", "decimal", "datetime")
    return label_of(value) if is_level and np.ndim(value) == 0 else value


def plain_levels(levels: Any) -> tuple[Any, ...] | None:
    """Levels are matched by label, so a label can stand for a level of any type."""
    return None if levels is None else tuple(map(_level, levels))


def _level(level: Any) -> Any:
    is_plain = isinstance(level, str | int | float | np.number | np.bool_)
    return level if is_plain else label_of(level)


def _row_label(label: Any) -> Any:
    if label is None or label is pd.NA or label is pd.NaT:
        return None
    return label if isinstance(label, datetime.date) else _level(label)


def describe_index(index: pd.Index) -> dict[str, Any]:
    if isinstance(index, pd.MultiIndex):
        return {"levels": [describe_index(index.get_level_values(k)) for k in range(index.nlevels)]}
    fields: dict[str, Any] = {"name": plain(index.name)}
    if isinstance(index, pd.RangeIndex):
        return fields | {"range": (index.start, index.stop, index.step)}
    if isinstance(index, pd.PeriodIndex):
        return fields | {"values": index.asi8, "period": index.freqstr}
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        offset = index.tz.utcoffset(None) or datetime.timedelta()
        zone = str(index.tz) if str(index.tz) in _zones() else offset.total_seconds()
        return fields | {"values": index.tz_convert(None).to_numpy(), "zone": zone}
    if (values := index.to_numpy()).dtype == object:
        values = np.fromiter(map(_row_label, values), object, len(values))
    return fields | {"values": values}


def restore_index(fields: dict[str, Any]) -> pd.Index:
    match fields:
        case {"levels": levels}:
            return pd.MultiIndex.from_arrays(list(map(restore_index, levels)))
        case {"range": (start, stop, step)}:
            index = pd.RangeIndex(start, stop, step)
        case {"values": values, "period": period}:
            index = pd.PeriodIndex.from_ordinals(values, freq=period)
        case {"values": values, "zone": zone}:
            index = pd.DatetimeIndex(values, tz=datetime.UTC).tz_convert(_zone(zone))
        case _:
            index = pd.Index(fields["values"])
    return index.rename(fields["name"])


def _zone(zone: str | float) -> datetime.tzinfo:
    """Looking a name up can import a module, so only known ones are. Others give UTC."""
    if isinstance(zone, str):
        return zoneinfo.ZoneInfo(zone) if zone in _zones() else datetime.UTC
    return datetime.timezone(datetime.timedelta(seconds=zone))
