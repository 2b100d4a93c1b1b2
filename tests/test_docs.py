"""Every Python block in the manual runs: each page from top to bottom, with scripted models."""

import ast
import asyncio
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import pytest

from tests.support import scripted

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
REFERENCE = ROOT / "docs/api.md"


def name(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page):
    if page == REFERENCE:  # Its blocks are signatures.
        return []
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=name)
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    if page.parent.name != "recipes":  # A recipe must run as it is pasted.
        module.model, module.small_model = scripted(), scripted("Notes.")
    for code in blocks(page):
        if "POSTGRES_URL" in code:
            module.POSTGRES_URL = request.getfixturevalue("postgres_url")
        if "LocalEmbeddings(" in code and not find_spec("sentence_transformers"):
            monkeypatch.setattr("lg_context.LocalEmbeddings", fake_embeddings)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        if waiting := eval(compile(code, page.name, "exec", flags), vars(module)):
            asyncio.run(waiting)


def fake_embeddings(*args, **kwargs):
    from langchain_core.embeddings import DeterministicFakeEmbedding

    return DeterministicFakeEmbedding(size=32)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
