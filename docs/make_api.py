"""Write docs/api.md from the docstrings. With --check, fail if it is stale. Needs `.[docs]`."""

import argparse
import sys
from pathlib import Path

import griffe
from griffe2md import render_object_docs

import lg_context

PAGE = Path(__file__).resolve().with_name("api.md")
COMMAND = "python docs/make_api.py"

# What is listed besides lg_context.__all__.
ELSEWHERE = {
    "checkpoint": "Receipt FormatError IncompleteErasureError SummarizedError UnloadableError",
    "cache": "CacheEntry CacheStats",
}
# The methods that users call. No others are listed.
METHODS = {
    "Budget": "count",
    "CacheLookup": "hit",
    "PurgingCheckpointer": "purge find threads delete_threads delete_thread expire_messages expire "
    "prune delete_for_runs copy_thread vacuum setup",
    "Receipt": "to_dict to_json",
    "ResponseCache": "stats entries invalidate clear erase close",
    "SelectTools": "selected",
    "Usage": "of cost unmanaged_cost",
}
# Classes that users read and do not make: their fields are listed in place of a constructor.
RESULTS = {"CacheEntry", "CacheStats", "Receipt", "Usage"}
CONFIG = {
    "show_root_full_path": False,
    "show_signature_annotations": True,
    "show_bases": False,
    "line_length": 100,
    "summary": False,
    "members": False,
    "inherited_members": False,
}


def render(item, level):
    if item.is_function and str(item.returns).startswith("Flow["):
        item.returns = item.returns.slice  # Its decorator runs the flow, and returns the result.
    if item.is_class and "__init__" in item.members:
        item["__init__"].returns = None
    for section in item.docstring.parsed if item.docstring else ():
        # griffe2md links each type to an anchor that this page lacks. The signature has the types.
        if section.kind is griffe.DocstringSectionKind.parameters:
            for parameter in section.value:
                parameter.annotation = None
        elif section.kind is griffe.DocstringSectionKind.raises:
            for error in section.value:
                error.annotation = str(error.annotation)
    return render_object_docs(item, CONFIG | {"heading_level": level}, format_md=True)


def fields(item):
    rows = ["| Field | Type | Meaning |", "|---|---|---|"]
    for name, field in item.attributes.items():
        if not name.startswith("_"):
            meaning = " ".join(field.docstring.value.split()) if field.docstring else ""
            cells = f"`{name}`", f"`{field.annotation}`", meaning
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(rows) + "\n"


def entry(module, name):
    item = module[name].final_target
    is_error = name.endswith("Error")
    if is_error or name in RESULTS:
        item.members.pop("__init__", None)
    yield render(item, 2)
    notes = [f"It is a `{item.bases[0]}`."] if is_error else []
    notes += [f"Import it from `{module.path}`."] if module.parent else []
    if notes:
        yield " ".join(notes) + "\n"
    if name in RESULTS:
        yield fields(item)
    for method in METHODS.get(name, "").split():
        yield render(item[method], 3).replace("### `", f"### `{name}.", 1)
        if f"a{method}" in item.members:
            yield f"Async: `a{method}`.\n"


def page():
    root = PAGE.parents[1]
    package = griffe.load("lg_context", search_paths=[root], docstring_parser="google")
    modules = dict.fromkeys(lg_context.__all__, package)
    for module, names in ELSEWHERE.items():
        modules = dict.fromkeys(names.split(), package[module]) | modules
    names = sorted(modules, key=str.lower)
    parts = [
        "# API reference\n",
        f"Generated from the docstrings by `{COMMAND}`, which needs the `docs` extra.\n"
        "Import each name from `lg_context`, unless its entry names another module.\n",
        ", ".join(f"[`{name}`](#{name.lower()})" for name in names) + "\n",
    ]
    return "\n".join(parts + [part for name in names for part in entry(modules[name], name)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        PAGE.write_text(page(), "utf-8")
    elif not PAGE.exists() or PAGE.read_text("utf-8") != page():
        sys.exit(f"docs/api.md is stale. Run: {COMMAND}")
