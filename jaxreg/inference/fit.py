"""What every unpenalised fit offers. Methods check their arguments here, and compute elsewhere."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg._core import inputs
from jaxreg._core.inputs import ArrayLike
from jaxreg._core.numeric import matmul
from jaxreg._core.pytree import pytree
from jaxreg._core.result import Result, Tables, namespace
from jaxreg._core.status import Rule, Status, checked, finite
from jaxreg.inference import diagnostics, messages, wald
from jaxreg.inference.arguments import Argument, derived, per_fit
from jaxreg.inference.distributions import StudentT
from jaxreg.inference.results import Estimates, HypothesisTest, Inflation, Influence

LEVEL = Rule("level", Status.BAD_TOL, "lie strictly between 0 and 1", lambda x: (x > 0) & (x < 1))
_LAGS = Rule("lags", Status.BAD_TOL, "be a whole number from 0", lambda x: (x >= 0) & (x % 1 == 0))
_MOST_WAYS = 4  # each one more doubles the work of a clustered covariance


@pytree
class Fit(Estimates, Result, abc.ABC):
    """Estimates of q parameters from n rows. Batch axes come before the shapes given here.

    A fit does not keep X, so methods that look at the rows take it again.
    """

    @property
    @abc.abstractmethod
    def n_parameters(self) -> Array:
        """What AIC counts: the rank, and one more if the likelihood has a free dispersion."""

    @property
    def per_response(self) -> tuple[str, ...]:
        """The fields that have a last axis of responses."""
        return ()

    @derived
    def coef(self) -> Array:
        """(p,) the slopes."""
        return self.params[int(self.has_intercept) :]

    @derived
    def intercept(self) -> Array:
        """() 0 if there is none."""
        return self.params[0] if self.has_intercept else jnp.zeros_like(self.params[0])

    @property
    def dispersion(self) -> Array:
        return self.sigma**2

    @property
    def statistic(self) -> Array:
        """(q,) t, or z if the dispersion is known."""
        return self.params / self.se

    @derived
    def p_value(self) -> Array:
        """(q,) two-sided."""
        return 2 * StudentT(self.df_test).sf(jnp.abs(self.statistic))

    @derived
    def covariance(self) -> Array:
        """(q, q) of `params`."""
        return wald.covariance_matrix(self)

    @derived
    def aic(self) -> Array:
        return 2 * (self.n_parameters - self.log_likelihood)

    @derived
    def bic(self) -> Array:
        size = self._bic_size().astype(self.params.dtype)
        return jnp.log(size) * self.n_parameters - 2 * self.log_likelihood

    def coefficients(self) -> tuple[Array, Array]:
        """Of one fit, with 0 for aliased columns and for a multinomial's reference class."""
        xp, params = namespace(self.params), self.params
        aliased = self.basis.aliased.reshape(len(params), *[-1] * (params.ndim - 1))
        params = xp.where(aliased, 0, params)
        if getattr(self, "_has_classes", False):
            params = xp.pad(params, [(0, 0), (1, 0)])
        return (params[1:], params[0]) if self.has_intercept else (params, xp.zeros_like(params[0]))

    def statistics(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("deviance", "df_resid", "aic", "bic")}

    def tables(self) -> Tables:
        """By entry of `params`."""
        tests = {name: getattr(self, name) for name in ("se", "statistic", "p_value")}
        return {"parameter": {"estimate": self.params} | tests}

    def confint(self, level: ArrayLike = 0.95) -> Array:
        """(q, 2) lower and upper Wald limits."""
        return per_fit(wald.confint, self, self._level(level))

    def hypothesis(self, matrix: ArrayLike, value: ArrayLike = 0.0) -> HypothesisTest:
        """The Wald test of `matrix @ params = value`, for a (q,) or (r, q) matrix.

        It is NaN, with a warning, where separation or a robust covariance leaves nothing to test.
        """
        test = self._hypothesis(matrix, value)
        if self._is_plain(test.statistic) and self._is_void(test):
            involves = np.reshape(matrix, (-1, self.basis.aliased.size)) != 0
            diverges = (involves & np.asarray(self._without_estimate)).any()
            messages.warn_of_no_test("this hypothesis", is_robust=not diverges)
        return test

    def _hypothesis(self, matrix: ArrayLike, value: ArrayLike = 0.0) -> HypothesisTest:
        rows, q = inputs.numbers("matrix", matrix), self.basis.aliased.shape[-1]
        if rows.ndim not in (1, 2) or rows.shape[-1] != q or not rows.size:
            raise ValueError(
                f"matrix must have a column for each of the {q} params, not shape {rows.shape}."
            )
        rows, target = rows.reshape(-1, q), inputs.numbers("value", value)
        if target.shape not in [(), (len(rows),)]:
            raise ValueError(f"value must have shape ({len(rows)},), not {target.shape}.")
        arguments = [
            self._argument(name, checked(Rule(name, Status.BAD_X, "be finite", finite), x), x.ndim)
            for name, x in [("matrix", rows), ("value", target)]
        ]
        test = per_fit(wald.linear_hypothesis, self, *arguments)
        if self._is_plain(test.statistic) and self._is_void(test):
            blank: dict[str, Any] = dict.fromkeys(
                vars(self).keys() & {"meat", "untestable", "diverging"}
            )
            classical = dataclasses.replace(self, **blank)
            if self._is_void(per_fit(wald.linear_hypothesis, classical, *arguments)):
                raise ValueError(
                    "matrix must have independent rows that involve no aliased parameter."
                )
        return test

    def _is_plain(self, result: Array) -> bool:
        return not inputs.is_traced(result) and not self.status.ndim

    def _is_void(self, test: HypothesisTest) -> bool:
        return bool(
            np.isnan(np.asarray(test.statistic)).all() and (np.asarray(self.sigma) > 0).all()
        )

    def robust(self, X: ArrayLike, kind: str = "HC3") -> Self:
        """This fit with a covariance that allows unequal variances: "HC0" to "HC3"."""
        kind = inputs.choice("kind", kind, wald.KINDS)
        return self._with_meat(wald.heteroskedastic, self._own_rows(X), kind=kind)

    def clustered(self, X: ArrayLike, groups: ArrayLike, kind: str | None = None) -> Self:
        """This fit with a covariance that allows dependence within groups, as `vcovCL` gives it.

        Args:
            X: The rows of the fit.
            groups: (n,) labels, or (n, ways) to cluster in several ways at once.
            kind: "HC0" has a factor G / (G - 1) for G groups, and is the default for `glm`. "HC1"
                has (n - 1) / (n - rank) as well, and is the default for `ols`.

        t and F tests take G - 1 degrees of freedom, for the way with the fewest groups.
        """
        kind = self._cluster_kind() if kind is None else kind
        kind, n = inputs.choice("kind", kind, wald.KINDS[:2]), self.weights.shape[-1]
        arguments = self._own_rows(X), Argument("groups", _cluster_codes(groups, n), 2)
        return self._with_meat(wald.clustered, *arguments, kind=kind)

    def newey_west(self, X: ArrayLike, lags: ArrayLike | None = None) -> Self:
        """This fit with a covariance that allows autocorrelation, for rows in time order.

        Weights fall linearly over `lags`, by default floor(4 (n / 100)^(2/9)).
        """
        lags = None if lags is None else checked(_LAGS, inputs.scalar("lags", lags))
        arguments = self._own_rows(X), self._argument("lags", lags, 0)
        return self._with_meat(wald.newey_west, *arguments)

    def influence(self, X: ArrayLike) -> Influence:
        """Leverage, scaled residuals, Cook's distance and PRESS."""
        return per_fit(diagnostics.influence, self, self._own_rows(X))

    def vif(self, terms: ArrayLike | None = None) -> Inflation:
        """Variance inflation factors. Columns with the same label in `terms` are taken together.

        Terms are listed in the order in which they first appear.
        """
        self._require_one_output("vif")
        labels = list(range(self._n_columns)) if terms is None else np.asarray(terms).tolist()
        if np.shape(labels) != (self._n_columns,):
            raise ValueError(f"terms must have a label for each of the {self._n_columns} columns.")
        numbers = {label: k for k, label in enumerate(dict.fromkeys(labels))}
        return per_fit(diagnostics.inflation, self, terms=tuple(map(numbers.get, labels)))

    def condition_number(self, *, scaled: bool = False) -> Array:
        """Of the weighted [1, X]; if `scaled`, with columns of length 1. Infinite if aliased."""
        self._require_one_output("condition_number")
        return per_fit(diagnostics.condition_number, self, scaled=inputs.flag("scaled", scaled))

    def _require_one_output(self, what: str) -> None:
        """Raise if the model has several linear predictors."""
        return

    def _require_plain_rows(self, what: str) -> None:
        """Raise unless each row has one linear predictor and a loss of its own."""
        return

    def _cluster_kind(self) -> str:
        return "HC1"

    def _bic_size(self) -> Array:
        return self.n_obs

    def _linear_predictor(self, X: Array) -> Array:
        params = jnp.where(self.basis.aliased.reshape(self.params.shape), 0, self.params)
        return matmul(X, params[1:]) + params[0] if self.has_intercept else matmul(X, params)

    def _with_meat(self, make: Callable[..., Any], *arguments: Argument, **options: Any) -> Self:
        (meat, untestable, df), se = per_fit(_sandwiched, self, *arguments, make=make, **options)
        if self._is_plain(se):
            lost = np.isnan(np.asarray(se)) & ~np.isnan(np.asarray(self.se))
            if lost.any():
                messages.warn_of_lost_errors(lost, self.has_intercept)
        df_test = df[..., 0] if self.per_response else df
        return dataclasses.replace(self, meat=meat, untestable=untestable, df_test=df_test, se=se)

    @property
    def _n_columns(self) -> int:
        return self.params.shape[self.status.ndim] - self.has_intercept

    def _argument(self, name: str, value: Any, ndim: int) -> Argument:
        cast = None if value is None else inputs.as_dtype(value, self.params.dtype)
        return Argument(name, cast, ndim)

    def _level(self, level: ArrayLike) -> Argument:
        return self._argument("level", checked(LEVEL, inputs.scalar("level", level)), 0)

    def _new_rows(self, X: ArrayLike) -> Argument:
        return self._argument("X", inputs.new_rows(X, self._n_columns), 2)

    def _own_rows(self, X: ArrayLike) -> Argument:
        self._require_plain_rows("Influence or a robust covariance")
        rows, n = self._new_rows(X), self.weights.shape[-1]
        if rows.value.shape[-2] != n:
            raise ValueError(f"X must be the {n} rows of the fit, not {rows.value.shape[-2]}.")
        return rows

    def _per_new_row(self, name: str, value: ArrayLike, rows: Argument) -> Argument:
        array, n = inputs.numbers(name, value), rows.value.shape[-2]
        if array.shape != (*self.status.shape, n):
            array = inputs.vector(name, array, n, "row", or_scalar=True)
        return self._argument(name, array, min(array.ndim, 1))


def _cluster_codes(groups: Any, n: int) -> Any:
    """(n, ways) numbers."""
    table = groups if inputs.is_traced(groups) else np.asarray(groups)
    if table.ndim not in (1, 2) or table.shape[0] != n or not 0 < table.size // n <= _MOST_WAYS:
        raise ValueError(
            f"groups must have one label per row of X, shape ({n},), or a column of them for each "
            f"of up to {_MOST_WAYS} ways to cluster; not {table.shape}."
        )
    if inputs.is_traced(table):
        return table.reshape(n, -1)
    ways = [inputs.labels("groups", column, n) for column in table.reshape(n, -1).T]
    if any(len(names) < 2 for names, _ in ways):
        raise ValueError("groups must hold at least two different labels.")
    return np.column_stack([codes for _, codes in ways])


def _sandwiched(
    fit: Fit, *values: Array, make: Callable[..., wald.Sandwich], **options: Any
) -> tuple[wald.Sandwich, Array]:
    classical_df = fit.df_resid if fit.estimates_dispersion else jnp.inf
    fit = dataclasses.replace(fit, df_test=jnp.asarray(classical_df, fit.params.dtype))
    found = make(fit, *values, **options)
    fit = dataclasses.replace(fit, meat=found.meat, untestable=found.untestable)
    return found, wald.standard_errors(fit)
