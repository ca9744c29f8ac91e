"""The wrapper's examples run as printed, with JAX's default precision."""

import re
import runpy
from pathlib import Path

import jax
import matplotlib
import pytest
from matplotlib import pyplot

matplotlib.use("agg")


@pytest.mark.parametrize(
    "name, pictures, lines",
    [
        (
            "regression",
            ["diagnostics.png", "regression.png"],
            [r"sex2:bmi +2\.946\d +1\.19\d+ +2\.472 +0\.0138\d \*", r"19 nearest neighbours +3175"],
        ),
        (
            "penalised",
            ["lasso.png", "ridge-and-roc.png"],
            [
                r"'bmi': 522\.[01]",
                r"min +\S+ +(299|300)\d +\S+ +10 +\d\.\d\d +5",
                r"lambda_1se: 1[34]\d of 142",
            ],
        ),
    ],
)
@pytest.mark.slow
@pytest.mark.sampled()
def test_example(name, pictures, lines, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with jax.enable_x64(False):
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    pyplot.close("all")
    printed = capsys.readouterr().out
    assert all(re.search(line, printed) for line in lines)
    assert sorted(path.name for path in tmp_path.iterdir()) == pictures
