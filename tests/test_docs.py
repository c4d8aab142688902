"""The docs' Python examples run, and their links lead somewhere."""

import doctest
import inspect
import re
import runpy
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest
import torch
from PIL import Image

import cnnviz as viz
from cnnviz.options import described
from nets import SHARED, needs_shared

ROOT = Path(__file__).parents[1]
PAGES = sorted(ROOT.glob("docs/*.md"))
REFERENCE = runpy.run_path(str(ROOT / "docs/reference.py"))
PUBLIC = dict(REFERENCE["public"]())


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in p.read_text()], ids=str)
def test_examples_run(page, monkeypatch):
    script = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", script)
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, vars(script))
    assert script.viz.__name__ == "cnnviz"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "README.md", *ROOT.glob("gallery/*.md")], ids=str)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert heading in [
                re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles
            ]


def test_the_reference_is_current():
    page = REFERENCE["page"]()
    assert page == (ROOT / "docs/reference.md").read_text(), "run python docs/reference.py"


@pytest.mark.parametrize("name", [name for name in PUBLIC if name.count(".") == ("spaces" in name)])
def test_every_public_name_has_an_example(name):
    assert ">>> " in PUBLIC[name].__doc__


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>> " in PUBLIC[name].__doc__])
def test_docstring_examples_give_what_they_show(name):
    names = {"viz": viz, "torch": torch}
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    assert not doctest.DocTestRunner().run(examples).failed


@pytest.mark.parametrize("name", [name for name in PUBLIC if inspect.isfunction(PUBLIC[name])])
def test_help_shows_every_argument_with_the_default_that_it_has(name):
    for argument, parameter in inspect.signature(PUBLIC[name]).parameters.items():
        assert parameter.kind is not parameter.VAR_KEYWORD
        assert (
            argument == "self"
            or re.search(rf"{argument}: |`{argument}`", PUBLIC[name].__doc__)
            or "Objective." in name
        )
        is_plain = isinstance(parameter.default, str | int | float)
        if is_plain and f"`{argument}=" in PUBLIC[name].__doc__:
            stated = described(name, argument).default
            assert stated == str(parameter.default) or float(stated) == parameter.default


def test_every_constraint_is_a_keyword():
    keywords = inspect.signature(viz.maximize).parameters
    assert {*vars(viz.Constraints()), *vars(viz.Guidance())} <= keywords.keys()


@needs_shared
def test_the_tutorials_commands_draw_the_pictures_that_it_shows(cli):
    shutil.copy(SHARED / "mnist/t10k-images-idx3-ubyte.gz", ".")
    text = (ROOT / "docs/tutorial.md").read_text()
    for line in re.findall(r"^cnnviz (?!atlas)(.*)", text, re.MULTILINE):
        assert cli("", *shlex.split(line))[0] == 0
    for name in re.findall(r"\(tutorial/(.*?)\)", text):
        assert Image.open(name).size == Image.open(ROOT / "docs/tutorial" / name).size
