"""The commands that look into a checkpointer's database, or tidy it."""

import json
import logging
import os
import pkgutil
import re
import sqlite3
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from lg_context.checkpoint import PurgingCheckpointer
from lg_context.extras import require
from lg_context.storage.sql import POSTGRES_URLS

UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

target_argument = click.argument("database")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Count, and change nothing.")


def serializer() -> Any:
    """Load the application's serializer, or else one that imports no class that the data names."""
    plain = JsonPlusSerializer(allowed_msgpack_modules=None)
    # The serializer warns of each class that it does not import, which here is intended.
    logging.getLogger(JsonPlusSerializer.__module__).setLevel(logging.ERROR)
    try:
        if name := os.environ.get("LG_CONTEXT_SERDE"):
            sys.path.append(os.getcwd())
            return pkgutil.resolve_name(name)
        if os.environ.get("LANGGRAPH_AES_KEY"):
            return EncryptedSerializer.from_pycryptodome_aes(plain)
    except (ImportError, AttributeError, ValueError) as error:
        raise click.ClickException(f"The serializer cannot be loaded: {error}") from None
    return plain


@contextmanager
def open_checkpointer(
    target: str, *, write: bool = False, **options: Any
) -> Iterator[PurgingCheckpointer]:
    """Open an existing database by SQLite path or Postgres URL. Errors become one-line messages."""
    is_postgres = target.startswith(POSTGRES_URLS)
    failure = require("psycopg", "postgres").Error if is_postgres else sqlite3.Error
    try:
        with ExitStack() as stack:
            if is_postgres:
                postgres = require("langgraph.checkpoint.postgres", "postgres")
                saver = stack.enter_context(postgres.PostgresSaver.from_conn_string(target))
                probe = "SELECT 1 WHERE to_regclass('checkpoints') IS NOT NULL"
            else:
                saver = SqliteSaver(stack.enter_context(closing(connect(target, write))))
                probe = "SELECT 1 FROM sqlite_master WHERE name = 'checkpoints'"
            if not saver.conn.execute(probe).fetchall():
                raise click.ClickException("This database holds no LangGraph checkpoints.")
            saver.serde = serializer()
            yield PurgingCheckpointer(saver, **options)
    except NotImplementedError as error:
        raise click.ClickException(
            f"{plain(error)}. Name the application's serializer in LG_CONTEXT_SERDE, as "
            "module:name, or set LANGGRAPH_AES_KEY."
        ) from None
    except (failure, RuntimeError, PermissionError, ValueError, TypeError) as error:
        raise click.ClickException(plain(" ".join(str(error).split()))) from None


def connect(target: str, write: bool) -> sqlite3.Connection:
    if "://" in target:  # It may hold a password, so it is not repeated.
        raise click.ClickException("Give a SQLite file's path, or a postgresql:// URL.")
    if not Path(target).is_file():
        raise click.ClickException(f"There is no file {plain(target)}.")
    uri = f"{Path(target).absolute().as_uri()}?mode={'rw' if write else 'ro'}"
    return sqlite3.connect(uri, uri=True, check_same_thread=False, timeout=30)


def plain(value: object) -> str:
    """The value as text, with control characters escaped so that they cannot affect a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def chosen(checkpointer: PurgingCheckpointer, thread_ids: Collection[str]) -> list[str]:
    """The threads named, which must exist, or else all."""
    for thread_id in thread_ids:
        if not checkpointer.engine.find({"configurable": {"thread_id": thread_id}}, limit=1):
            raise click.ClickException(
                f"There is no thread '{plain(thread_id)}'. `lg-context threads` lists them."
            )
    return list(thread_ids or checkpointer.engine.threads())


def progress(thread_ids: Collection[str], doing: str) -> Iterable[str]:
    console = Console(stderr=True)
    return track(thread_ids, doing, console=console, disable=not console.is_terminal)


def text_from(value: str) -> str:
    """The argument itself, or for `-` standard input, which keeps it out of the shell's history."""
    return sys.stdin.buffer.read().decode("utf-8-sig").strip() if value == "-" else value


def show_rows(rows: list[dict[str, Any]], as_json: bool, empty: str) -> None:
    if as_json or not rows:
        click.echo(json.dumps(rows) if as_json else empty)
        return
    table = Table(box=None)
    for name in rows[0]:
        table.add_column(name.replace("_", " "), overflow="fold")
    for row in rows:
        cells = (", ".join(cell) if isinstance(cell, tuple) else cell for cell in row.values())
        table.add_row(*(Text(plain(cell)) for cell in cells))
    console = Console()
    (console if console.is_terminal else Console(width=10_000)).print(table)


@click.command()
@target_argument
@json_option
def threads(database: str, as_json: bool) -> None:
    """List the threads in DATABASE, a SQLite path or a Postgres URL."""
    with open_checkpointer(database) as checkpointer:
        engine = checkpointer.engine
        rows = [
            {"thread_id": id_, "checkpoints": count, **engine.describe(id_)}
            for id_, count in engine.threads().items()
        ]
    show_rows(rows, as_json, "No threads.")


@click.command()
@target_argument
@click.argument("text")
@click.option("--thread", "thread_ids", multiple=True, help="Search only this thread.")
@json_option
def find(database: str, text: str, thread_ids: tuple[str, ...], as_json: bool) -> None:
    """Show which threads hold TEXT anywhere in their history. `-` reads it from stdin."""
    text, rows = text_from(text), []
    counts = ("messages", "derived", "values", "metadata", "cache_entries")
    with open_checkpointer(database) as checkpointer:
        for thread_id in progress(chosen(checkpointer, thread_ids), "Searching"):
            found = vars(checkpointer.purge(thread_id, text=text, dry_run=True))
            if any(found[name] for name in (*counts, "left_inside", "remaining")):
                shown = ("thread_id", *counts, "message_ids", "left_inside", "remaining")
                rows.append({name: found[name] for name in shown})
    show_rows(rows, as_json, "No thread holds that text.")


def parse_age(context: click.Context, parameter: click.Parameter, age: str | None) -> Any:
    if age is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,5})([mhdw])", age)):
        raise click.BadParameter("give minutes, hours, days or weeks, such as 90m, 12h, 30d or 2w.")
    return datetime.now(UTC) - timedelta(**{UNITS[match[2]]: int(match[1])})


@click.command()
@target_argument
@click.argument("thread_ids", nargs=-1)
@click.option("--keep-last", type=click.IntRange(1), help="Checkpoints to keep in each thread.")
@click.option(
    "--older-than",
    "cutoff",
    metavar="AGE",
    callback=parse_age,
    help="Delete checkpoints older than this (30d, 12h), and threads that have no newer one.",
)
@dry_run_option
@json_option
def prune(
    database: str,
    thread_ids: tuple[str, ...],
    keep_last: int | None,
    cutoff: datetime | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Delete old checkpoints of these threads, or of all, and erase what only they held."""
    if keep_last is None and cutoff is None:
        raise click.UsageError("Say what to delete, with --keep-last or --older-than.")
    with open_checkpointer(database, write=not dry_run) as checkpointer:
        ids = progress(chosen(checkpointer, thread_ids), "Pruning")
        count = checkpointer.engine.prune(ids, keep_last, cutoff, dry_run)
    summary = f"{'Would delete' if dry_run else 'Deleted'} {count:,} checkpoints."
    click.echo(json.dumps({"checkpoints": count, "dry_run": dry_run}) if as_json else summary)


@click.command()
@target_argument
@json_option
def vacuum(database: str, as_json: bool) -> None:
    """Rewrite DATABASE without what was deleted. Other writers wait until it is done."""
    with open_checkpointer(database, write=True) as checkpointer:
        before = checkpointer.engine.size()
        checkpointer.vacuum()
        after = checkpointer.engine.size()
    sizes = json.dumps({"bytes_before": before, "bytes_after": after})
    click.echo(sizes if as_json else f"From {before:,} to {after:,} bytes.")
