"""Store R's side of docs/translation.md: `python tests/reference/make_translation.py`.

Needs `Rscript` on the PATH, with the packages that translation.R loads.
"""

import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent)]

import translation_cases as cases  # noqa: E402
from make_formulas import ask_r, columns  # noqa: E402

if __name__ == "__main__":
    asked = {"setup": cases.IN_R, "expressions": [*cases.R, *cases.GLMNET]}
    ask_r("translation", asked | {"training": columns(cases.d), "new": columns(cases.rows)})
