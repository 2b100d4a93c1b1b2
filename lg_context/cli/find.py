"""`lg-context find`: where a text stands, by our tables or by the bytes of the files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from lg_context.checkpoint.operations import Operations
from lg_context.checkpoint.thread_row import ThreadRow
from lg_context.cli import options
from lg_context.cli.database import chosen, open_checkpointer, plain, progress_bar, show_rows
from lg_context.messages.matching import Matcher, to_purge
from lg_context.messages.targets import Target
from lg_context.storage.sql import POSTGRES_URLS

SHOWN = (
    *("thread_id", "messages", "derived", "values", "metadata", "cache_entries"),
    *("message_ids", "left_inside", "remaining"),
)
CHUNK, OVERLAP = 1 << 22, 1 << 13  # A file is read in pieces that overlap by more than a match.
SUFFIXES = ("", "-wal", "-journal")
FOUND, NOT_FOUND, TROUBLE = 0, 1, 2  # These are the exit statuses of grep.


@click.command()
@options.target_argument
@click.argument("texts", nargs=-1)
@options.pattern_option
@options.kind_option
@options.where_option
@click.option("--thread", "thread_ids", multiple=True, help="Search only this thread.")
@click.option(
    "--bytes", "--raw", "in_bytes", is_flag=True, help="Also scan the SQLite files' bytes."
)
@options.json_option
def find(
    database: str,
    texts: tuple[str, ...],
    patterns: list[Target],
    kinds: tuple[str, ...],
    where: options.Where,
    thread_ids: tuple[str, ...],
    in_bytes: bool,
    as_json: bool,
) -> None:
    """Show which threads hold any of TEXTS in their history. `-` reads one from stdin.

    Like grep, it exits with 0 if something is found, 1 if nothing is, and 2 if it cannot tell.
    """
    if in_bytes and (database.startswith(POSTGRES_URLS) or where or thread_ids):
        raise click.UsageError(
            "--bytes scans whole SQLite files, so it takes no URL and no filter."
        )
    try:
        with open_checkpointer(database) as checkpointer, progress_bar("Searching") as bar:
            wanted = to_purge([*map(options.text_from, texts), *patterns], kinds)
            named = chosen(checkpointer, thread_ids) if thread_ids else None
            found = checkpointer.find(wanted, where, thread_ids=named, progress=bar)
            files = _files(database, checkpointer.engine) if in_bytes else []
        rows = [
            {name: getattr(r, name) for name in SHOWN} for r in found if r.changes or r.remaining
        ]
        # Closing a file drops this process's locks on it, so the database is closed first.
        scanned = [row for file in files for row in _scan(file, wanted)]
    except (click.ClickException, OSError) as error:
        raise CannotTell(plain(error)) from None
    if as_json or not (rows or scanned):
        show_rows(rows + scanned, as_json, f"No thread {'or file ' * in_bytes}holds that text.")
    for some in () if as_json else filter(None, (rows, scanned)):
        show_rows(some, as_json, "")
    if unreached := sorted({address for receipt in found for address in receipt.unreached}):
        raise CannotTell(f"Could not search {plain(', '.join(unreached))}.")
    raise SystemExit(FOUND if rows or scanned else NOT_FOUND)


class CannotTell(click.ClickException):
    exit_code = TROUBLE


def _files(database: str, engine: Operations) -> list[Path]:
    """The database, the SQLite caches that its threads are linked to, and their logs."""
    with engine.transaction() as tx:
        rows = tx.rows("SELECT state FROM lg_context_threads")
    addresses = {address for (state,) in rows for address in ThreadRow.parse(state).holders}
    paths = [database, *sorted(address.partition(":")[2] for address in addresses)]
    files = (Path(f"{Path(path).resolve()}{suffix}") for path in paths for suffix in SUFFIXES)
    return [file for file in dict.fromkeys(files) if file.is_file()]


def _scan(file: Path, wanted: list[Target]) -> Iterator[dict[str, Any]]:
    """Any match counts, even inside a word, since in a file any byte may stand next to a text."""
    matcher, matches = Matcher(wanted), 0
    with file.open("rb") as stream:
        for start in range(0, file.stat().st_size, CHUNK):
            stream.seek(start)
            text = stream.read(CHUNK + OVERLAP).decode(errors="replace")
            matches += len((found := matcher.find(text)).spans) + found.inside
    if matches:
        yield {"file": str(file), "matches": matches}
