"""Tables of tests: data frames that print as R's `anova` does."""

import numpy as np
import pandas as pd

from jaxreg.summary.numbers import STARS_LEGEND, aligned, p_values, rounded, stars
from jaxreg.summary.report import Alert, Summary, Table


class AnovaTable(pd.DataFrame):
    """It prints in full, with stars. Whatever is derived from it is a plain data frame."""

    def summary(self) -> Summary:
        columns = {str(name): _cells(str(name), column) for name, column in self.items()}
        marks = stars(self["p_value"]) if "p_value" in self else []
        failure = str(self.index.name or "").removeprefix("WARNING: ")
        is_void = "p_value" not in self or self["p_value"].isna().all()
        outcome = ", and gives no test" * bool(is_void)
        return Summary(
            Alert(f"A fit ended as {failure}{outcome}.") if failure else None,
            Table(columns | ({"": marks} if any(marks) else {}), self.index),
            STARS_LEGEND * any(marks),
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _cells(name: str, column: pd.Series) -> list[str]:
    if column.dtype.kind not in "iuf":  # one that the user has added
        return list(map(str, column))
    if name == "p_value":
        return p_values(column, 4, missing="")
    values = np.round(column, 4) if name in ("F", "chi_squared") else rounded(column, 6, np.max)
    return aligned(values, 5, missing="")
