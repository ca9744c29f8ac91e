"""What each fit function declares of its options, and the one routine that calls them."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import cv, paths, selection
from jaxreg._adapter.padding import Padded, Sample, can_be_padded, compute, extended, lent
from jaxreg._core.result import Result
from jaxreg.cv.schemes import as_scheme
from jaxreg.inference.glm import glm
from jaxreg.inference.ols import ols
from jaxreg.penalties import L1, L2, BasePenalty, ElasticNet

Options: TypeAlias = dict[str, Any]
Condition: TypeAlias = bool | Callable[[Sample, Options], bool]
Details: TypeAlias = Callable[[Options, Any], dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class Adapter:
    """A function of (X, y, ...) that returns a `Result`. `with_formula` explains the first six."""

    function: Callable[..., Any]
    by_row: Collection[str] = ()
    labels: Collection[str] = ()
    by_column: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    pad_rows: Condition = False
    pad_columns: Condition = False
    # If columns of 0 slow the fit, only estimators get them, as a pipeline has many widths.
    columns_cost: bool = False
    # From all options and the result, what summaries, refits and files need beside the result.
    describe: Details | None = None

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def defaults(self) -> Options:
        parameters = self.signature.parameters.items()
        return {name: x.default for name, x in parameters if x.default is not x.empty}

    def takes(self, name: str) -> bool:
        parameters = self.signature.parameters
        return name in parameters or any(x.kind == x.VAR_KEYWORD for x in parameters.values())

    def __call__(self, sample: Sample, options: Options, many_widths: bool = False) -> Any:
        """The result for the sample as it is, in NumPy's float64. Fields by row stay padded."""
        options, every = dict(options), self.defaults | options

        def holds(condition: Condition) -> bool:
            return condition(sample, every) if callable(condition) else condition

        scheme = None if every.get("folds") is None else as_scheme(every["folds"])
        rows = holds(self.pad_rows) and (scheme is None or can_be_padded(scheme))
        columns = holds(self.pad_columns) and (not self.columns_cost or (rows and many_widths))
        columns &= not any(_is_by_column(options.get(name)) for name in self.by_column)
        padded = sample.padded(columns) if rows else sample.padded(columns).trimmed()
        if rows and scheme is not None:
            options["folds"] = Padded(scheme, sample.n)
        for name in {*self.by_row, *self.labels} & options.keys():
            options[name] = extended(options[name], len(padded.y))
        if self.takes("family"):
            options["family"] = padded.family
        for name, values in [("weights", lent(padded.weights)), ("offset", padded.offset)]:
            if self.takes(name) or getattr(sample, name) is not None:  # or the function refuses it
                options[name] = values
        result = compute(self.function, lent(padded.X), padded.y, **options)
        if not isinstance(result, Result):
            raise TypeError(f"{self.function.__name__} must return a subclass of jaxreg.Result.")
        if columns and padded.X.shape[1] > sample.p:
            result = result._take_columns(np.arange(sample.p))
        return _held_out_of(result, sample.n) if rows else result

    def details(self, options: Options, result: Any) -> dict[str, Any]:
        if self.describe is None:
            return {"fit": self.function.__name__}
        return self.describe(self.defaults | options, result)


def _is_by_column(value: Any) -> bool:
    return isinstance(value, Result) or np.ndim(value) > 0


def _held_out_of(result: Any, n: int) -> Any:
    """`result` with the held-out predictions of its first n rows alone."""
    if not isinstance(result, cv.CrossValidation) or result.held_out is None:
        return result
    rows = (slice(None),) * result.l1_ratio.ndim + (slice(n),)
    changes = {name: getattr(result, name)[rows] for name in ("held_out", "held_out_rows")}
    return dataclasses.replace(result, **changes, candidates=_held_out_of(result.candidates, n))


# When padding leaves a fit as it is.


def _is_tall(sample: Sample, options: Options) -> bool:
    """Defaults that go by the shape of X are the same only where rows far outnumber columns."""
    return sample.n > 2 * sample.p + 22


def _has_spare_rows(sample: Sample, options: Options) -> bool:
    return sample.n > sample.p + 1


def _is_narrow_gaussian(sample: Sample, options: Options) -> bool:
    """Other families refit by Newton's method, which columns of 0 make many times slower."""
    return sample.family.is_gaussian and sample.p < 32


def _pilot_makes_no_splits(sample: Sample, options: Options) -> bool:
    pilot, n, p = options["pilot"], sample.n, sample.p
    if not isinstance(pilot, str):
        return not callable(pilot) and n >= p
    return sample.family.is_gaussian and pilot in ("auto", "ols") and n > 2 * (p + 1)


def _penalty_knows_no_columns(sample: Sample, options: Options) -> bool:
    given = options.get("penalty", [])
    return not any(np.ndim(leaf) for leaf in jax.tree.leaves(given)) and all(
        isinstance(penalty, BasePenalty) and penalty.blocks() is None
        for penalty in (given if isinstance(given, list | tuple) else [given])
    )


# What is kept of a call.


def refit_keywords(options: Options, penalty: BasePenalty = L1()) -> Options:
    """Those of `options` that `fit_path` needs at another lambda, with one `penalty`."""
    if "l1_ratio" in options:
        penalty = L1() if (ratio := float(options["l1_ratio"])) == 1 else ElasticNet(ratio)
    usual = ADAPTERS["fit_path"].defaults
    names = options.keys() & usual.keys() - {"lambdas", "n_lambdas", "lambda_min_ratio", "start"}
    own = {name: options[name] for name in sorted(names) if options[name] is not usual[name]}
    return {"penalty": penalty, "intercept": options["intercept"]} | own


def _of_path(penalty: BasePenalty = L1(), **kept: Callable[[Any], Any]) -> Details:
    """`penalty` holds if no option names one. The options in `kept` are converted, and kept too."""

    def describe(options: Options, result: Any) -> dict[str, Any]:
        # Each column of a matrix y chooses its own candidate, but those get no summary or refit.
        if isinstance(options.get("penalty"), list | tuple):
            options["penalty"] = options["penalty"][np.ravel(result.index_penalty)[0]]
        elif np.ndim(options.get("l1_ratio", 1)):
            options["l1_ratio"] = np.ravel(result.l1_ratio)[0]
        refit = refit_keywords(options | result.refit_options(), penalty)
        return {"options": refit} | {name: read(options[name]) for name, read in kept.items()}

    return describe


def _pilot_name(pilot: Any) -> str:
    return pilot if isinstance(pilot, str) else getattr(pilot, "__name__", "given")


def _of_subsets(options: Options, result: Any) -> dict[str, Any]:
    methods = {"forward": "Forward selection", "backward": "Backward elimination"}
    methods |= {"both": "Stepwise selection"}
    method = methods.get(options.get("direction", ""), "Best subsets")
    return {"method": method, "terms": options["terms"], "measure": options["measure"]}


# Two functions that take their arguments otherwise.

UNPENALISED = ("lm", "ols", "glm")


def _lm(X: Any, y: Any, *, weights: Any, offset: Any, intercept: bool) -> Any:
    return ols(X, lent(y if offset is None else y - offset), weights=weights, intercept=intercept)


def _with_intercept(result: Any) -> Any:
    """(1 + p[, outputs]), for any fit at one lambda."""
    fit = result.best() if hasattr(result, "best") else result
    if getattr(fit, "has_lambda_axis", False):
        raise ValueError(
            "With a formula, bootstrap needs one lambda: pass lambdas=, or a CV as fit."
        )
    return jnp.concatenate([fit.intercept[None], fit.coef])


def _bootstrap(X: Any, y: Any, fit: Any = None, **options: Any) -> Any:
    if fit.__name__ in ("lm", "ols"):
        fit, _ = _lm, options.pop("family")
    return selection.bootstrap(inspect.unwrap(fit), X, y, statistic=_with_intercept, **options)


_PER_COLUMN = {"penalty_factor": 1.0, "lower": -np.inf, "upper": np.inf}
_LABELS = ("groups", "strata")
_path = functools.partial(
    Adapter,
    by_column=_PER_COLUMN | {"start": 0.0},
    pad_rows=True,
    pad_columns=_penalty_knows_no_columns,
    describe=_of_path(),
)
_judged = functools.partial(Adapter, by_column=_PER_COLUMN, pad_rows=_is_tall, describe=_of_path())
_refitted = functools.partial(_path, pad_columns=_is_narrow_gaussian, columns_cost=True)
_adaptive = functools.partial(
    _refitted,
    by_column=_PER_COLUMN | {"pilot": 0.0},
    pad_rows=_pilot_makes_no_splits,
    describe=_of_path(pilot=_pilot_name, exponent=float),
)
_resampled = functools.partial(_refitted, labels=_LABELS, describe=lambda *_: {})

ADAPTERS = {
    adapter.function.__name__.lstrip("_"): adapter
    for adapter in [
        Adapter(_lm, pad_rows=True, describe=lambda *_: {"covariance": None}),
        Adapter(
            glm,
            pad_rows=True,
            describe=lambda options, _: {"covariance": None, "dispersion": options["dispersion"]},
        ),
        *map(_path, [paths.fit_path, paths.lasso, paths.elastic_net]),
        *map(_path, [cv.fit_path_cv, cv.lasso_cv, cv.elastic_net_cv]),
        *(_path(function, describe=_of_path(L2())) for function in (paths.ridge, cv.ridge_cv)),
        *map(_judged, [selection.lasso_ic, selection.elastic_net_ic]),
        _judged(selection.ridge_ic, describe=_of_path(L2())),
        _judged(selection.lasso_budget, describe=_of_path(budget=lambda x: np.array(x, float))),
        _judged(selection.debiased_lasso, describe=lambda *_: {}),
        *map(_adaptive, [selection.adaptive_lasso, selection.adaptive_lasso_cv]),
        _refitted(selection.relaxed_lasso, describe=_of_path(gamma=float)),
        _refitted(selection.relaxed_lasso_cv),
        *map(_resampled, [selection.selection_frequencies, selection.stability_selection]),
        Adapter(selection.best_subsets, pad_rows=_has_spare_rows, describe=_of_subsets),
        Adapter(selection.stepwise, pad_rows=_has_spare_rows, describe=_of_subsets),
        Adapter(
            _bootstrap,
            labels=_LABELS,
            by_column=_PER_COLUMN,
            pad_rows=lambda sample, x: x["fit"].__name__ in UNPENALISED and _is_tall(sample, x),
            describe=lambda options, _: {"fit": options["fit"].__name__},
        ),
    ]
}
