"""Linear equations in a model's parameters, under the names that its summary prints."""

import re
from collections.abc import Sequence

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints

from jaxreg.formula.values import listed

_STAND_IN = "_parameter_{}_"
_EXPONENT = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)[eE][-+]?\d+")  # which formulaic cannot read


def read_equations(equations: Sequence[str], names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the value of `matrix @ params = value`."""
    text = ", ".join(equations)
    # Names hold brackets, commas and operators, so they are found first, the longest before others.
    places = {f"`{name}`": k for k, name in enumerate(names)}
    places |= {name: k for k, name in enumerate(names)}
    spellings = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    known = re.compile(rf"(?<![\w.:`])(?:{spellings})(?![\w.:`])")
    plain = known.sub(lambda found: f" {_STAND_IN.format(places[found[0]])} ", text)
    plain = _EXPONENT.sub(
        lambda found: np.format_float_positional(float(found[0]), trim="0"), plain
    )
    try:
        parsed = LinearConstraints.from_spec(plain, list(map(_STAND_IN.format, range(len(names)))))
    except (FormulaicError, KeyError, RuntimeError, SyntaxError, TypeError, ValueError):
        unknown = re.search(r"`[^`]*`|(?<![\w.])[^\W\d][\w.:]*", known.sub(" ", text))
        raise ValueError(
            f"{text!r} must be linear equations in the parameters {listed(names)}."
            + (f" None is called {unknown[0].strip('`')!r}." if unknown else "")
        ) from None
    return parsed.constraint_matrix, parsed.constraint_values
