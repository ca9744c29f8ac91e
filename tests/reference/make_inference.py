"""Store R's inference for the tests: `python tests/reference/make_inference.py`.

Needs `Rscript` on the PATH, with car, jsonlite, lmtest, MASS, nnet, sandwich and survival.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
sys.path[:0] = [str(HERE.parent)]

from inference_cases import data  # noqa: E402


def main():
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "data.json"), Path(folder, "results.json")
        asked.write_text(json.dumps({name: array.tolist() for name, array in data().items()}))
        subprocess.run(["Rscript", HERE / "inference.R", asked, answered], check=True)
        results = json.loads(answered.read_text())
    arrays = {
        f"{name}/{field}": np.array(value, float).squeeze()
        for name, fields in results.items()
        for field, value in fields.items()
    }
    np.savez_compressed(HERE / "inference.npz", **arrays)


if __name__ == "__main__":
    main()
