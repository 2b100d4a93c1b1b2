import ast
import subprocess
import sys
from pathlib import Path

import pytest

import lg_context

ROOT = Path(lg_context.__file__).parent
SHARED = {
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
    "middleware": {"nodes", "pipeline", "window"},
    "cli": {"checkpoint", "nodes", "pipeline", "scripted", "window"},
}


def test_the_public_names():
    assert " ".join(lg_context.__all__) == (
        "Budget BudgetError CacheLookup CacheStore CallModel ClearToolResults ContextMiddleware "
        "ContextState Forget LocalEmbeddings Prices PurgingCheckpointer Recall ResponseCache "
        "SelectTools Summarize Trim Usage build_agent find_tools_tool model_input "
        "read_result_tool recall_tool"
    )
    typed = (ROOT / "__init__.py").read_text()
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
