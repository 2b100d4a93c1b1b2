"""Execute the notebooks, each in a fresh kernel, and fail if a cell does."""

import argparse
import os
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parent
CELL_SECONDS = 300


def execute(path):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook,
        timeout=CELL_SECONDS,
        record_timing=False,
        coalesce_streams=True,
        resources={"metadata": {"path": FOLDER}},
    )
    # Estimated counts need no download, so the outputs are the same on every machine.
    client.execute(env={**os.environ, "LG_CONTEXT_TOKENIZER": "estimate"})
    notebook.metadata["language_info"] = {"name": "python"}
    return notebook


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--write", action="store_true", help="save the new outputs in place")
    arguments = parser.parse_args()
    for path in arguments.paths or sorted(FOLDER.glob("*.ipynb")):
        start = time.monotonic()
        notebook = execute(path)
        if arguments.write:
            nbformat.write(notebook, path)
        print(f"{path.name}: {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
