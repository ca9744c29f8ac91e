"""Imports point one way, in the order that docs/code.md gives."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_layer_imports_a_higher_one():
    layers = re.findall(
        r"^\|`jaxreg/(\w+)/`", (ROOT / "docs" / "code.md").read_text(), re.MULTILINE
    )
    modules = list((ROOT / "jaxreg").glob("*/**/*.py"))
    assert modules
    for module in modules:
        own = layers.index(module.relative_to(ROOT).parts[1])
        for imported in re.findall(r"^\s*(?:from|import) jaxreg\.(\w+)", module.read_text(), re.M):
            assert layers.index(imported) <= own, f"{module.name} imports {imported}"
