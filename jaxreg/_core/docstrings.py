"""Options that several functions share are explained once, and shown by `help()` on each."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

_ARGS = re.compile(r"^Args:\n((?: {4}.*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^ {4}([*\w, ]+): (.*(?:\n {8}.*)*)", re.MULTILINE)


def explanations(documented: Any) -> dict[str, str]:
    """The text on each argument under "Args:" in a docstring. Several names may share one."""
    section = _ARGS.search(inspect.cleandoc(documented.__doc__ or ""))
    entries = _ENTRY.findall(section[1]) if section else []
    return {name.lstrip("*"): text for names, text in entries for name in names.split(", ")}


def with_args_of(*sources: Any) -> Callable[[F], F]:
    """Explain the arguments that a function's or a class's own docstring does not, as the first of
    `sources` to have that name does.
    """

    def decorate(function: F) -> F:
        if function.__doc__ is None:  # under python -OO
            return function
        known: dict[str, str] = {}
        for source in (*reversed(sources), function):
            known |= explanations(source)
        names: dict[str, list[str]] = {}
        for name in inspect.signature(function).parameters:
            if name in known:
                names.setdefault(known[name], []).append(name)
        args = "Args:\n" + "".join(f"    {', '.join(x)}: {text}\n" for text, x in names.items())
        doc = _ARGS.sub("", inspect.cleandoc(function.__doc__))
        before, returns, after = doc.partition("\nReturns:")
        function.__doc__ = f"{before.rstrip()}\n\n{args}{returns}{after}"
        return function

    return decorate
