"""Store converged glmnet results for the tests: `python tests/reference/make_glmnet.py`.

Needs `Rscript` on the PATH, with the R packages glmnet (5.0) and jsonlite.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent)]

from glmnet_cases import cases, family_cases  # noqa: E402


def main():
    requests = {name: case.for_r() for name, case in (cases() | family_cases()).items()}
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "cases.json"), Path(folder, "results.json")
        asked.write_text(json.dumps(requests))
        subprocess.run(["Rscript", HERE / "glmnet.R", asked, answered], check=True)
        results = json.loads(answered.read_text())
    arrays = {
        f"{name}/{field}": np.array(value, float)
        for name, fields in results.items()
        for field, value in fields.items()
    }
    np.savez_compressed(HERE / "glmnet.npz", **arrays)


if __name__ == "__main__":
    main()
