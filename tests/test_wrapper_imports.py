"""What importing and using the wrapper loads, in processes of their own."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxreg
from jaxreg import _LAZY as LAZY, models, sklearn

SCRIPT = """
import sys

def loaded():
    return sorted({"pandas", "sklearn", "matplotlib", "formulaic", "polars"} & set(sys.modules))

def advice(use, package):
    sys.modules[package] = None
    try:
        use()
    except ImportError as error:
        return str(error)
    finally:
        del sys.modules[package]

from jaxreg import *
import jax, jaxreg
assert not hasattr(jaxreg, "nothing") and "lm" in dir(jaxreg) and not loaded()
assert "jaxreg[formulas]" in advice(lambda: jaxreg.lasso("y ~ x", {}), "pandas")

folder = jaxreg.enable_compilation_cache(sys.argv[1])
model = jaxreg.lm("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
assert abs(model.params["x"] - 1.1) < 1e-14 and not jax.config.jax_enable_x64
assert loaded() == ["formulaic", "pandas"] and any(folder.iterdir())
assert "jaxreg[plots]" in advice(model.plot, "matplotlib")
assert "jaxreg[sklearn]" in advice(lambda: jaxreg.LassoRegressor, "sklearn")
"""


@pytest.mark.slow
def test_optional_packages_load_only_when_they_are_needed(tmp_path):
    root = Path(jaxreg.__file__).parents[1]
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / "cache"], check=True, cwd=root)


def test_every_lazy_name_loads_and_is_known_to_editors():
    source = Path(jaxreg.__file__).read_text()
    named = re.findall(r"\b(\w+) as \1\b", source.partition("if TYPE_CHECKING:")[2])
    assert {*named, *models.__all__, *sklearn.__all__} == set(LAZY)
    assert all(getattr(jaxreg, name).__name__ == name for name in LAZY)


def test_functions_that_take_formulas_pickle():
    assert pickle.loads(pickle.dumps(jaxreg.lasso_cv)) is jaxreg.lasso_cv
