"""Expand a formula into its terms, in R's order."""

import dataclasses
import functools
from collections.abc import Iterable

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import Factor, OrderedSet, Term

from jaxreg._estimators.formulas.syntax import Call, Constant, Name, Node, names_in, parse, spelling

MOST_TERMS = 1_000_000

_ALGEBRA = {each.symbol: each.to_terms for each in DefaultOperatorResolver().operators}
_NOT_TERMS = {"<", "<=", ">", ">=", "==", "!=", "&", "!", "%%", "%/%"}

# The variables that a term multiplies, by name, in the order in which the formula first has them.
Product = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Expansion:
    response: Node
    terms: list[Product]
    variables: dict[str, Node]  # every one that is mentioned, even if only to be removed
    offsets: list[Node]
    strata: list[Node]
    intercept: bool


class _Expander:
    def __init__(self, dot: Iterable[str]) -> None:
        self.dot, self.intercept = dot, True
        self.variables: dict[str, Node] = {}
        self.specials: dict[str, list[Node]] = {"offset": [], "strata": []}

    def sum(self, node: Node, sign: int | None) -> list[Product]:
        """`sign` is what this part is added with; None inside a product."""
        parts = []
        while isinstance(node, Call) and node.function in ("+", "-") and len(node.args) == 2:
            parts.append((node.args[1], 1 if node.function == "+" else -1))
            node = node.args[0]  # a loop, as a sum can be too long for recursion
        terms: dict[Product, None] = {}
        for part, own in [(node, 1), *reversed(parts)]:
            while isinstance(part, Call) and part.function in ("+", "-") and len(part.args) == 1:
                own = own if part.function == "+" else -own
                part = part.args[0]
            for term in self.part(part, None if sign is None else sign * own):
                if own > 0:
                    terms[term] = None
                else:
                    terms.pop(term, None)
        return list(terms)

    def part(self, node: Node, sign: int | None) -> list[Product]:
        match node:
            case Constant(0 | 1 as value) if sign is not None:
                self.intercept = (value == 1) == (sign > 0)
                return []
            case Constant():
                raise ValueError(
                    f"{spelling(node)} is not a term. Put arithmetic in I(...), a name in "
                    "backticks, and the 0 or 1 for the intercept outside any product."
                )
            case Name("."):
                return [self.variable(Name(name)) for name in self.dot]
            case Call("(", (inner,)):
                return self.sum(inner, sign)
            case Call("offset" | "strata" as special, args):
                if sign != 1 or node.keywords or not args or (special == "offset" and args[1:]):
                    raise ValueError(f"{spelling(node)} must be added as a term of its own.")
                self.specials[special] += [x for x in args if x not in self.specials[special]]
                return []
            case Call("^", (base, exponent)):
                return self.power(node, self.sum(base, None), exponent)
            case Call("*" | ":" | "/" | "%in%" as symbol, (left, right)):
                return self.combine(symbol, self.sum(left, None), self.sum(right, None))
            case Call("|" | "~" as symbol):
                raise ValueError(
                    f"A formula cannot have this {symbol}: there are no random effects or "
                    "instruments. For a logical or, write I(a | b)."
                )
            case Call(symbol) if symbol in _NOT_TERMS:
                # R takes these as variables, but `y ~ a + b > 0` is seldom meant as I(a + b > 0).
                if any(
                    isinstance(x, Call) and x.function in "+-" and x.args[1:] for x in node.args
                ):
                    raise ValueError(f"{spelling(node)} is ambiguous. Put the test in I(...).")
        return [self.variable(node)]

    def variable(self, node: Node) -> Product:
        self.variables.setdefault(label := spelling(node), node)
        return (label,)

    def combine(self, symbol: str, left: list[Product], right: list[Product]) -> list[Product]:
        if not left or not right:
            raise ValueError(f"The formula has no terms on one side of a {symbol}.")
        if symbol == "%in%":  # R's adds no main effects, where formulaic's does
            symbol, right = ":", [tuple(dict.fromkeys(x for term in right for x in term))]
        if len(left) * len(right) > MOST_TERMS:
            raise ValueError(f"The formula expands to more than the limit of {MOST_TERMS:,} terms.")
        sides = (OrderedSet(Term(map(Factor, term)) for term in side) for side in (left, right))
        place = {label: k for k, label in enumerate(self.variables)}
        return [
            tuple(sorted((factor.expr for factor in term.factors), key=place.__getitem__))
            for term in _ALGEBRA[symbol](*sides)
        ]

    def power(self, node: Node, base: list[Product], exponent: Node) -> list[Product]:
        value = exponent.value if isinstance(exponent, Constant) else ""
        if len(base) < 2 or isinstance(value, str) or value < 1 or value % 1:
            raise ValueError(
                "In a formula ^ crosses a sum of terms, as in (a + b + c)^2. For a power, write "
                f"I({spelling(node)})."
            )
        copies = [base] * min(int(value), len(base))
        return functools.reduce(lambda sofar, more: self.combine(":", sofar, more), copies)


def expand(formula: str, columns: Iterable[str]) -> Expansion:
    """`.` stands for those of `columns` that the response does not use."""
    tree = parse(formula)
    if not isinstance(tree, Call) or tree.function != "~":
        raise ValueError(f"The formula {formula!r} has no ~. Write it as 'response ~ terms'.")
    if len(tree.args) < 2:
        raise ValueError(f"The formula {formula!r} has no response before its ~.")
    response, taken = tree.args[0], set(names_in(tree.args[0]))
    expander = _Expander([name for name in columns if name not in taken])
    terms = sorted(expander.sum(tree.args[-1], 1), key=len)
    if not terms and not expander.intercept:
        raise ValueError(f"The formula {formula!r} leaves nothing to estimate.")
    if (spelling(response),) in terms:
        raise ValueError(f"The response {spelling(response)} is also a term of the formula.")
    offsets, strata = expander.specials.values()
    return Expansion(response, terms, expander.variables, offsets, strata, expander.intercept)
