"""R's expressions, as far as formulas use them: text to a tree, and back to R's spelling."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterator
from typing import NoReturn, TypeAlias


@dataclasses.dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclasses.dataclass(frozen=True, slots=True)
class Constant:
    value: float | str


@dataclasses.dataclass(frozen=True, slots=True)
class Call:
    """As in R, a pair of brackets is a call too, and so is an operator that makes no `Chain`."""

    function: str
    args: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...] = ()


@dataclasses.dataclass(frozen=True, slots=True)
class Chain:
    """Operators that bind alike, applied from the left. As nested calls, a long sum is too deep."""

    symbols: tuple[str, ...]
    args: tuple["Node", ...]  # one more than symbols


Node: TypeAlias = Name | Constant | Call | Chain

_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_TOKEN = re.compile(
    rf"""\s*(?:
    (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?
    | (?:\w+::)?(?P<name>{_NAME})
    | `(?P<quoted>(?:[^`\\]|\\.)*)`
    | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    | (?P<symbol>%[^%\s]*%|\*\*|[<>=!]=|\S))""",
    re.VERBOSE,
)
_is_plain = re.compile(_NAME).fullmatch
# How tightly each operator binds, by R's rules.
_INFIX = {"~": 1, "|": 2, "&": 3, "+": 6, "-": 6, "*": 7, "/": 7, ":": 9, "^": 11}
_INFIX |= dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 5)
_INFIX |= dict.fromkeys(["%in%", "%%", "%/%"], 8)
_PREFIX = {"~": 1, "!": 4, "+": 10, "-": 10}
_CHAINED = {"|", "&", "+", "-", "*", "/", ":", "%in%", "%%", "%/%"}
_UNSPACED = {"^", "/", ":", "%%", "%/%"}
_HINTS = {
    "$": "Name the column alone, without its data frame.",
    "[": "A formula cannot index. Add that column to the data.",
    "{": "Write arithmetic as I(...).",
}


def normalised(text: str) -> str:
    """An accent can be stored as one character or as two. Both spell the same name."""
    return text if text.isascii() else unicodedata.normalize("NFC", text)


class _Parser:
    def __init__(self, source: str) -> None:
        self.source, self.position = source, 0
        self.tokens = [
            (str(match.lastgroup), match[str(match.lastgroup)], match.start())
            for match in _TOKEN.finditer(source)
        ]
        self.tokens += [("end", "", len(source))] * 2

    def symbol(self, ahead: int = 0) -> str:
        kind, text, _ = self.tokens[self.position + ahead]
        return "" if kind != "symbol" else "^" if text == "**" else text

    def take(self, symbol: str) -> bool:
        found = self.symbol() == symbol
        self.position += found
        return found

    def refuse(self) -> NoReturn:
        kind, text, start = self.tokens[self.position]
        if kind == "end":
            raise ValueError(f"The formula {self.source[-60:]!r} ends too soon.")
        hint = _HINTS.get(text, "A name with spaces or symbols goes in backticks, as in `net pay`.")
        before = self.source[:start][-60:]
        raise ValueError(f"The formula cannot have {text!r} after {before!r}. {hint}")

    def expression(self, least: int = 0) -> Node:
        left = self.operand()
        while (strength := _INFIX.get(symbol := self.symbol(), -1)) >= least:
            if symbol in _CHAINED:
                left = self.chain(left, strength)
                continue
            self.position += 1
            left = Call(symbol, (left, self.expression(strength + (symbol != "^"))))
            if strength == _INFIX["<"] == _INFIX.get(self.symbol()):
                raise ValueError("Comparisons cannot be chained. Write (a < x) & (x < b).")
        return left

    def chain(self, first: Node, strength: int) -> Chain:
        symbols, args = [], [first]
        while _INFIX.get(symbol := self.symbol()) == strength:
            self.position += 1
            symbols.append(symbol)
            args.append(self.expression(strength + 1))
        return Chain(tuple(symbols), tuple(args))

    def operand(self) -> Node:
        kind, text, _ = self.tokens[self.position]
        if kind == "end" or (kind == "symbol" and text not in {*_PREFIX, "(", "["}):
            self.refuse()
        self.position += 1
        if kind == "number":
            return Constant(float(text))
        if kind == "text":
            return Constant(_unescaped(text[1:-1]))
        if kind == "quoted":
            return Name(_unescaped(text))
        if kind == "name":
            return self.call(text, ")") if self.take("(") else Name(text)
        if text == "[":
            return self.call("c", "]")
        if text in _PREFIX:
            return Call(text, (self.expression(_PREFIX[text] + 1),))
        inner = self.expression()
        return Call("(", (inner,)) if self.take(")") else self.refuse()

    def call(self, function: str, closing: str) -> Node:
        args: list[Node] = []
        keywords: list[tuple[str, Node]] = []
        while not self.take(closing):
            if (args or keywords) and not self.take(","):
                self.refuse()
            kind, text, _ = self.tokens[self.position]
            if kind == "name" and self.symbol(1) == "=":
                self.position += 2
                keywords.append((text, self.expression()))
            else:
                args.append(self.expression())
        match function, args:
            case "Q", [Constant(str(name))]:  # patsy's backticks
                return Name(name)
        return Call(function, tuple(args), tuple(keywords))


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text)


def parse(source: str) -> Node:
    parser = _Parser(normalised(source).strip())
    tree = parser.expression()
    return tree if parser.tokens[parser.position][0] == "end" else parser.refuse()


def spelling(node: Node, exact: bool = False) -> str:
    """The expression as R prints it, which is also the name of its column.

    If `exact`, `parse` gives the node back: numbers keep every digit, and quotes are escaped.
    """
    match node:
        case Name(name):
            return name if _is_plain(name) else _quoted(name, "`")
        case Constant(str(text)):
            return _quoted(text, '"') if exact else f'"{text}"'
        case Constant(value):
            return repr(value).replace("inf", "1e999") if exact else f"{value:.15g}"
    args = [spelling(x, exact) for x in node.args]
    if isinstance(node, Chain):
        return "".join(map(str.__add__, ["", *map(_spaced, node.symbols)], args))
    if node.function == "(":
        return f"({args[0]})"
    if node.function in _PREFIX and len(args) == 1:
        return node.function + args[0]
    if node.function in _INFIX:
        return _spaced(node.function).join(args)
    args += [f"{name} = {spelling(value, exact)}" for name, value in node.keywords]
    return f"{node.function}({', '.join(args)})"


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark


def _spaced(symbol: str) -> str:
    return symbol if symbol in _UNSPACED else f" {symbol} "


def names_in(node: Node) -> Iterator[str]:
    """The names that an expression reads, not counting its functions."""
    if isinstance(node, Name):
        yield node.name
    elif not isinstance(node, Constant):
        keywords = node.keywords if isinstance(node, Call) else ()
        for argument in (*node.args, *(value for _, value in keywords)):
            yield from names_in(argument)
