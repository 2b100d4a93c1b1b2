import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import lg_context

ROOT = Path(lg_context.__file__).parent
SHARED = {
    "embeddings",
    "extras",
    "flow",
    "models",
    "provenance",
    "recent",
    "storage",
    "vectors",
    "messages",
    "upstream",
    "values",
}
MAY_IMPORT = {
    "window": set(),
    "search": set(),
    "cache": {"search"},
    "checkpoint": set(),
    "nodes": {"cache", "search", "window"},
    "pipeline": {"nodes", "window"},
    "agent": {"nodes", "cache", "pipeline", "window"},
    "compacting": {"nodes", "pipeline", "window"},
    "middleware": {"cache", "nodes", "pipeline", "window"},
    "replay": {"nodes", "pipeline", "scripted", "window"},
    "cli": {"agent", "checkpoint", "replay", "scripted", "window"},
}


def test_the_public_names():
    assert " ".join(lg_context.__all__) == (
        "Budget BudgetError CacheLookup CacheStore CallModel ClearToolResults ContextMiddleware "
        "ContextState Forget LocalEmbeddings Prices PurgingCheckpointer Recall Redact "
        "ResponseCache "
        "SelectTools Summarize Trim Usage acompact build_agent compact compact_tool "
        "find_tools_tool model_input read_result_tool recall_tool"
    )
    typed = (ROOT / "__init__.pyi").read_text()
    for name in lg_context.__all__:
        assert getattr(lg_context, name).__doc__
        assert f"import {name} as {name}" in typed


@pytest.mark.parametrize("part", [*MAY_IMPORT, *sorted(SHARED)])
def test_imports_run_one_way(part):
    files = [*(ROOT / part).rglob("*.py"), *ROOT.glob(f"{part}.py")]
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    names = (
        f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".").split(".")
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    )
    assert files
    imported = {name[1] for name in names if name[0] == "lg_context"}
    assert imported <= {part, *SHARED, *MAY_IMPORT.get(part, ())}


@pytest.mark.parametrize(
    ("missing", "code", "extra"),
    [
        ("langchain", "lg_context.ContextMiddleware", "langchain"),
        ("langchain", "lg_context.Summarize('openai:gpt-4o-mini')", "langchain"),
        ("sentence_transformers", "lg_context.LocalEmbeddings().embed_query('a')", "embeddings"),
    ],
)
def test_a_missing_extra_is_named_in_one_line(missing, code, extra):
    program = f"import sys; sys.modules[{missing!r}] = None; import lg_context; {code}"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert f"'{extra}' extra" in result.stderr.splitlines()[-1]


def syntax(*, outside):
    for file in ROOT.rglob("*.py"):
        if outside not in file.relative_to(ROOT).parts:
            yield from ((file.name, node) for node in ast.walk(ast.parse(file.read_bytes())))


def test_only_upstream_uses_a_name_that_is_not_its_own():
    named_tuple = {"_replace", "_asdict", "_fields"}
    ours = {"_code", "_header", "_has_fields"}  # These are of our `Opaque`.
    found = set()
    for file, node in syntax(outside="upstream"):
        if isinstance(node, ast.ImportFrom):
            names = [*node.module.split("."), *(alias.name for alias in node.names)]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in (
            "self",
            "other",
            "super()",
        ):
            names = [node.attr]
        else:
            continue
        found |= {(file, n) for n in set(names) - named_tuple - ours if re.match("_[^_]", n)}
    assert not found


def test_only_its_own_module_changes_a_threads_row():
    changes = set()
    for file, node in syntax(outside="thread_row.py"):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            changes.add(f"{file}: {ast.unparse(node)}")
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "pop", "clear", "update"):
            changes.add(f"{file}: {ast.unparse(node.value)}")
    assert "thread.py: self.row" in changes
    assert not [change for change in changes if re.search(r"\brow\.\w", change)]


def test_all_that_is_imported_is_declared():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    listed = [*project["dependencies"], *extras["langchain"], *extras["postgres"]]
    declared = {canonicalize_name(Requirement(line).name) for line in listed}
    modules = {
        (node.module if isinstance(node, ast.ImportFrom) else alias.name).partition(".")[0]
        for _, node in syntax(outside="")
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    providers = packages_distributions()
    for module in modules - sys.stdlib_module_names - {"lg_context"}:
        assert declared & set(map(canonicalize_name, providers[module])), module
