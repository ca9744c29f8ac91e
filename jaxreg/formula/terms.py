"""Expand a formula into its terms, in R's order."""

import dataclasses
import math
from collections.abc import Iterable
from typing import TypeGuard

from jaxreg.formula.syntax import Call, Chain, Constant, Name, Node, names_in, parse, spelling

MOST_TERMS = 1_000_000

# The terms that make no columns, by their function or operator, and the most arguments of each.
# `ModelFrame` gives each its meaning.
SPECIALS = {"offset": 1, "strata": math.inf}
_NOT_TERMS = {"<", "<=", ">", ">=", "==", "!=", "&", "!", "%%", "%/%"}
_PRODUCTS = {"*", ":", "/", "%in%"}

# The variables that a term multiplies, by name, in the order in which the formula first has them.
Product = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Expansion:
    response: Node
    terms: list[Product]
    variables: dict[str, Node]  # every one that is mentioned, even if only to be removed
    specials: dict[str, list[tuple[Node, ...]]]  # the arguments of each use of each of `SPECIALS`
    intercept: bool

    def arguments_of(self, special: str) -> list[Node]:
        """Those of all its uses, each once."""
        return list(dict.fromkeys(x for arguments in self.specials[special] for x in arguments))


class _Expander:
    def __init__(self, dot: Iterable[str]) -> None:
        self.dot, self.intercept = dot, True
        self.variables: dict[str, Node] = {}
        self.places: dict[str, int] = {}
        self.specials: dict[str, list[tuple[Node, ...]]] = {name: [] for name in SPECIALS}

    def sum(self, node: Node, sign: int | None) -> list[Product]:
        """`sign` is what this part is added with; None inside a product."""
        parts = [(node, 1)]
        if _is_sum(node):
            signs = [1 if symbol == "+" else -1 for symbol in ("+", *node.symbols)]
            parts = list(zip(node.args, signs, strict=True))
        terms: dict[Product, None] = {}
        for part, own in parts:
            while isinstance(part, Call) and part.function in ("+", "-"):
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
            case Call(name, args) | Chain((name, *_), args) if name in SPECIALS:
                is_named = isinstance(node, Call) and node.keywords
                if sign != 1 or is_named or not 0 < len(args) <= SPECIALS[name]:
                    raise ValueError(f"{spelling(node)} must be added as a term of its own.")
                self.specials[name].append(args)
                return []
            case Call("^", (base, exponent)):
                return self.power(node, self.sum(base, None), exponent)
            case Chain(symbols, args) if _PRODUCTS.issuperset(symbols):
                return self.product(symbols, [self.sum(x, None) for x in args])
            case Call("~" as symbol) | Chain(("|" as symbol, *_)):
                raise ValueError(
                    f"A formula cannot have this {symbol}: there are no random effects or "
                    "instruments. For a logical or, write I(a | b)."
                )
            case Chain((*before, "%in%"), (*left, right)):  # as in `k %% 2 %in% g`
                sides = Chain(tuple(before), tuple(left)), right
                return self.product(("%in%",), [self.sum(x, None) for x in sides])
            case Call(symbol, args) | Chain((*_, symbol), args) if symbol in _NOT_TERMS:
                # R takes these as variables, but `y ~ a + b > 0` is seldom meant as I(a + b > 0).
                if any(map(_is_sum, args)):
                    raise ValueError(f"{spelling(node)} is ambiguous. Put the test in I(...).")
        return [self.variable(node)]

    def variable(self, node: Node) -> Product:
        self.variables.setdefault(label := spelling(node), node)
        self.places.setdefault(label, len(self.places))
        return (label,)

    def product(self, symbols: tuple[str, ...], sides: list[list[Product]]) -> list[Product]:
        if set(symbols) in ({"*"}, {":"}):
            # Sides that share no variable multiply the count, which is known before any work.
            count, seen, keeps_sides = 1, set[str](), int("*" in symbols)
            for side in sides:
                if seen.isdisjoint(own := {label for term in side for label in term}):
                    count *= len(side) + keeps_sides
                seen |= own
            _limit(count - keeps_sides)
        terms = sides[0]
        for symbol, side in zip(symbols, sides[1:], strict=True):
            terms = self.combine(symbol, terms, side)
        return terms

    def combine(self, symbol: str, left: list[Product], right: list[Product]) -> list[Product]:
        if not left or not right:
            raise ValueError(f"The formula has no terms on one side of a {symbol}.")
        kept = {"*": left + right, "/": left}.get(symbol, [])
        if symbol == "/":
            left = [tuple({label for term in left for label in term})]
        if symbol == "%in%":
            right = [tuple({label for term in right for label in term})]
        _limit(len(left) * len(right))
        place = self.places.__getitem__
        crossed = [tuple(sorted({*a, *b}, key=place)) for a in left for b in right]
        return list(dict.fromkeys(kept + crossed))

    def power(self, node: Node, base: list[Product], exponent: Node) -> list[Product]:
        value = exponent.value if isinstance(exponent, Constant) else ""
        if len(base) < 2 or isinstance(value, str) or value < 1 or value % 1:
            raise ValueError(
                "In a formula ^ crosses a sum of terms, as in (a + b + c)^2. For a power, write "
                f"I({spelling(node)})."
            )
        degree, singles = min(int(value), len(base)), sum(len(term) == 1 for term in base)
        _limit(len(base) * sum(math.comb(singles, size) for size in range(1, min(degree, 21))))
        return self.product((":",) * (degree - 1), [base] * degree)


def _is_sum(node: Node) -> TypeGuard[Chain]:
    return isinstance(node, Chain) and node.symbols[0] in ("+", "-")


def _limit(count: int) -> None:
    if count > MOST_TERMS:
        raise ValueError(f"The formula expands to more than the limit of {MOST_TERMS:,} terms.")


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
    return Expansion(response, terms, expander.variables, expander.specials, expander.intercept)
