"""Evaluate a formula's expressions on the training rows, and in the same way on new rows."""

import dataclasses
import functools
import sys
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxreg.formula.frames import Frame
from jaxreg.formula.functions import CONSTANTS, FUNCTIONS, STATEFUL
from jaxreg.formula.syntax import Call, Chain, Constant, Name, Node, names_in, spelling
from jaxreg.formula.values import Factor, Matrix, Value, as_numbers, as_value, is_missing

_ABSENT = object()


@dataclasses.dataclass
class Memory:
    """What the training rows and the caller's variables settled."""

    constants: dict[str, Any] = dataclasses.field(default_factory=dict)
    functions: dict[str, Any] = dataclasses.field(default_factory=dict)
    states: dict[Call, dict[str, Any]] = dataclasses.field(default_factory=dict)


def callers_variables() -> Mapping[str, Any]:
    """Those of the first caller outside this package, as R would see them."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] == "jaxreg":
        frame = frame.f_back
    return ChainMap(dict(frame.f_locals), frame.f_globals, {"np": np})


class Evaluator:
    """With the caller's `variables` it trains `memory`. Without them it recalls it.

    A formula that is recalled may come from a file. It reaches only the functions in `FUNCTIONS`,
    `STATEFUL` and `memory`.
    """

    def __init__(
        self, frame: Frame, memory: Memory, variables: Mapping[str, Any] | None = None
    ) -> None:
        self.frame, self.memory, self._variables = frame, memory, variables

    def __call__(self, node: Node) -> Value:
        """A value for every row."""
        if isinstance(node, Name):
            return self.frame[node.name]
        with np.errstate(all="ignore"):
            value = self._evaluate(node)
        label = spelling(node)
        if not isinstance(value, Value) or len(value) != len(self.frame):
            for name in names_in(node):
                self.frame.require(name)
            raise ValueError(f"{label} does not give one value for each row of data.")
        value = as_value(value, label)
        self._refuse_undefined(node, value)
        return value

    def columns_in(self, node: Node) -> list[str]:
        return [x for x in names_in(node) if x in self.frame and x not in self.memory.constants]

    def _refuse_undefined(self, node: Node, value: Value) -> None:
        """R drops the rows that `log` or `cut` has no value for, and so biases the fit."""
        undefined = is_missing(value)
        if not undefined.any() or "NA" in names_in(node):
            return
        converts = "as.numeric(" in spelling(node) or "as.integer(" in spelling(node)
        for name in self.columns_in(node):
            undefined &= ~is_missing(source := self.frame[name])
            if converts and isinstance(source, Factor):  # text such as "?" becomes missing
                has_digits = [any(map(str.isdigit, label)) for label in source.labels]
                undefined &= source.by_level(has_digits, False)
        if undefined.any():
            row = self.frame.index[undefined.argmax()]
            raise ValueError(
                f"{spelling(node)} is undefined in row {row} of data, and {undefined.sum():,} "
                "in all, though nothing is missing there. Mend or remove those rows."
            )

    def _evaluate(self, node: Node) -> Any:
        if isinstance(node, Constant):
            return node.value
        if isinstance(node, Name):
            return self._look_up(node.name)
        if isinstance(node, Chain):
            value = self._evaluate(node.args[0])
            for symbol, operand in zip(node.symbols, node.args[1:], strict=True):
                value = _apply(node, FUNCTIONS[symbol], value, self._evaluate(operand))
            return value
        function = self._function(node.function)
        args = [self._evaluate(x) for x in node.args]
        named = {name.replace(".", "_"): self._evaluate(x) for name, x in node.keywords}
        if node.function in FUNCTIONS:
            return _apply(node, function, *args, **named)
        state = self.memory.states.setdefault(node, {})
        if node.function in STATEFUL:
            return _apply(node, function, *args, **named | {"_state": state})
        return _apply(node, self._call_foreign, function, args, named, state)

    def _call_foreign(
        self, function: Any, args: list[Any], named: dict[str, Any], state: dict[str, Any]
    ) -> Any:
        if "value" in state:
            return state["value"]
        named = {name: _for_python(x) for name, x in named.items()}
        if getattr(function, "__is_stateful_transform__", False):  # one of formulaic's
            named["_state"] = state.setdefault("state", {})
        result = function(*map(_for_python, args), **named)
        result = getattr(result, "__wrapped__", result)
        if isinstance(result, Mapping):
            result = np.column_stack(list(result.values()))
        if np.shape(result)[:1] == (len(self.frame),):
            return as_value(result, "Its result")
        if self._variables is not None:
            state["value"] = result  # a summary of the training rows, such as their mean
        return result

    def _look_up(self, name: str) -> Any:
        if name in self.memory.constants:
            return self.memory.constants[name]
        if name in self.frame or self._variables is None:
            return self.frame[name]
        # The short names are R's variables, not its keywords, so the caller's come first.
        value = self._callers(name) if name not in ("TRUE", "FALSE", "NA") else _ABSENT
        value = CONSTANTS.get(name, _ABSENT) if value is _ABSENT or callable(value) else value
        if value is _ABSENT:
            self.frame.require(name)
        if isinstance(value, np.generic):
            value = value.item()
        elif hasattr(value, "__len__") and not isinstance(value, str | Mapping):
            if len(value) == len(self.frame):
                raise ValueError(f"{name} has a value for each row. Make it a column of data.")
            value = np.array(value)
        self.memory.constants[name] = value
        return value

    def _function(self, name: str) -> Any:
        for known in (FUNCTIONS, STATEFUL, self.memory.functions):
            if name in known:
                return known[name]
        if not callable(function := self._callers(name)):
            raise ValueError(
                f"The formula calls {name}(), which is neither one of the R functions that jaxreg "
                "knows nor a function where the formula was written."
            )
        self.memory.functions[name] = function
        return function

    def _callers(self, dotted: str) -> Any:
        first, *rest = dotted.split(".")
        # Without this, `any.__class__` would lead from `_ABSENT` to the rest of Python.
        if (start := (self._variables or {}).get(first, _ABSENT)) is _ABSENT:
            return _ABSENT
        return functools.reduce(lambda owner, name: getattr(owner, name, _ABSENT), rest, start)


def _apply(node: Node, function: Any, /, *args: Any, **named: Any) -> Any:
    try:
        return function(*args, **named)
    except (TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{spelling(node)} cannot be evaluated. {error}") from error


def _for_python(value: Any) -> Any:
    """What a function of the caller's gets: copies as NumPy arrays, and whole numbers as int."""
    if isinstance(value, Factor):
        if value.origin == "logical":
            return as_numbers(value) if is_missing(value).any() else value.codes == 1
        return value.by_level(value.levels, None, object)
    if isinstance(value, Matrix | np.ndarray):
        return np.array(value.values if isinstance(value, Matrix) else value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
