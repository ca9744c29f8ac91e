"""Store what R makes of the tests' formulas: `python tests/reference/make_formulas.py`.

Needs `Rscript` on the PATH, with jsonlite, nnet and survival.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent)]

import formula_cases as cases  # noqa: E402


def columns(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


def ask_r(name, asked):
    """Run the script `name`.R on `asked`. It writes `name`.json."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "asked.json")
        path.write_text(json.dumps(asked))
        command = ["Rscript", HERE / f"{name}.R", path, HERE / f"{name}.json"]
        subprocess.run(command, check=True, env=os.environ | {"LC_ALL": "C.UTF-8"})


def main():
    asked = {"matrices": cases.MATRICES, "fits": cases.FITS}
    asked |= {"training": columns(cases.training()), "new": columns(cases.new())}
    ask_r("formulas", asked)


if __name__ == "__main__":
    main()
