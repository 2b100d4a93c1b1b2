"""Opening a checkpointer's database, and the commands `threads` and `vacuum`."""

import json
import logging
import os
import pkgutil
import sqlite3
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import click
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from lg_context.checkpoint import PurgingCheckpointer
from lg_context.cli.options import Where, json_option, target_argument, where_option
from lg_context.extras import require
from lg_context.storage.sql import POSTGRES_URLS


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
            checkpointer = PurgingCheckpointer(saver, **options)
            checkpointer.engine.database.is_read_only = not write
            yield checkpointer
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
    # Even a reader makes a log beside the file. Where none can be made, nobody is writing either.
    if not (write or os.access(Path(target).parent, os.W_OK) or Path(f"{target}-wal").exists()):
        uri += "&immutable=1"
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


@contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[int, int], None] | None]:
    """A function that shows how many threads are done, or None if no terminal would show it."""
    if not (console := Console(stderr=True)).is_terminal:
        yield None
        return
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def progress(thread_ids: Collection[str], doing: str) -> Iterator[str]:
    with progress_bar(doing) as show:
        for done, thread_id in enumerate(thread_ids, 1):
            yield thread_id
            if show:
                show(done, len(thread_ids))


def show_rows(rows: list[dict[str, Any]], as_json: bool, empty: str) -> None:
    if as_json or not rows:
        click.echo(json.dumps(rows, default=str) if as_json else empty)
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
@where_option
@json_option
def threads(database: str, where: Where, as_json: bool) -> None:
    """List the threads in DATABASE, a SQLite path or a Postgres URL."""
    with open_checkpointer(database) as checkpointer, progress_bar("Reading") as progress:
        rows = checkpointer.threads(where, progress=progress)
    for row in () if as_json else rows:
        row["metadata"] = tuple(f"{key}={value}" for key, value in row["metadata"].items())
    show_rows(rows, as_json, "No threads.")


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
