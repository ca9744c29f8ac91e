"""The examples and the manual's code run as printed."""

import re
import runpy
from pathlib import Path

import jax
import pytest

import jaxreg

pytestmark = pytest.mark.usefixtures("x64_off")

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
@pytest.mark.slow
def test_page(page, request):
    namespace = {}
    request.addfinalizer(lambda: jax.config.update("jax_enable_x64", False))  # a page may set it
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, str(page), "exec"), namespace)


def test_the_api_page_names_everything():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text()))
    public = {name for name in dir(jaxreg) if name in jaxreg.__all__ or name[0].isupper()}
    assert {
        name.replace("Classifier", "Regressor") for name in public - {"Any", "TYPE_CHECKING"}
    } <= named


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [text.lower().replace(" ", "-") for text in headings], anchor


def test_diabetes_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    runpy.run_path(str(ROOT / "examples" / "diabetes.py"))
    assert re.search(r"^bmi +5\d\d\.\d+ +5\d\d\.\d+$", capsys.readouterr().out, re.MULTILINE)
    assert (tmp_path / "diabetes.png").read_bytes().startswith(b"\x89PNG")
