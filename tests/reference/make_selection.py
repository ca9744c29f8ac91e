"""Store R's model selection for the tests: `python tests/reference/make_selection.py`.

Needs `Rscript` on the PATH, with glmnet, jsonlite, lars, leaps and stabs.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent)]

from selection_cases import data  # noqa: E402

with tempfile.TemporaryDirectory() as folder:
    asked = Path(folder, "data.json")
    asked.write_text(json.dumps({name: array.tolist() for name, array in data().items()}))
    subprocess.run(["Rscript", HERE / "selection.R", asked, HERE / "selection.json"], check=True)
