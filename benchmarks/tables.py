"""Markdown tables, printed a row at a time."""


def duration(seconds: float) -> str:
    for unit, size in (("ms", 1000 * seconds), ("s", seconds)):
        if size < 999.5:
            return f"{size:.3g} {unit}"
    return f"{seconds:,.0f} s"


def print_row(*cells: str) -> None:
    print("", *cells, "", sep="|", flush=True)


def print_header(*columns: str) -> None:
    print_row(*columns)
    print_row(*["---"] * len(columns))
