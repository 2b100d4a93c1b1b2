"""`lg-context purge`: erase messages, or a text, from a thread's whole history."""

import json
from dataclasses import asdict

import click

from lg_context.checkpoint import Receipt, SummarizedError
from lg_context.cli import server
from lg_context.cli.database import (
    chosen,
    dry_run_option,
    json_option,
    open_checkpointer,
    plain,
    target_argument,
    text_from,
)


def show(receipt: Receipt, cleared: server.Cleared | None, as_json: bool) -> None:
    """Print a receipt, and fail if anything that was to be erased remains or was not found."""
    if as_json:
        complete = receipt.complete and (not cleared or cleared.complete)
        extra = {"server": asdict(cleared)} if cleared else {}
        click.echo(json.dumps(asdict(receipt) | extra | {"complete": complete}))
    else:
        click.echo(
            f"{'Would erase' if receipt.dry_run else 'Erased'} from thread "
            f"{plain(receipt.thread_id)}: {receipt.messages} messages, {receipt.derived} derived "
            f"records, {receipt.values} other values, the metadata of {receipt.metadata} "
            f"checkpoints and {receipt.cache_entries} cache entries."
        )
        if receipt.reasoning:
            click.echo(
                f"The reasoning of {len(receipt.reasoning)} replies could hold it, and goes too."
            )
        if receipt.left_inside:
            click.echo(f"{receipt.left_inside} matches inside longer words, ids or names are left.")
    if cleared:
        server.show(cleared, receipt.dry_run, as_json)
    if receipt.unreached:
        where = plain(", ".join(receipt.unreached))
        raise click.ClickException(f"Could not reach {where}. Run this again when it is back.")
    if receipt.remaining:
        raise click.ClickException(
            "The text is part of an id, a key, a name or an attached file, and remains in "
            f"{plain(', '.join(receipt.remaining))}. Purge such a message with --id."
        )
    if receipt.not_found:
        raise click.ClickException(f"No such message: {plain(', '.join(receipt.not_found))}.")


@click.command()
@target_argument
@click.argument("thread_id")
@click.option("--id", "--message-id", "ids", multiple=True, help="Erase this message.")
@click.option("--text", help="Redact this text everywhere. `-` reads it from stdin.")
@click.option("--drop-summaries", is_flag=True, help="Also erase summaries that replaced --id.")
@click.option("--server", "url", metavar="URL", help="Also clear this LangGraph server's copies.")
@dry_run_option
@json_option
def purge(
    database: str,
    thread_id: str,
    ids: tuple[str, ...],
    text: str | None,
    drop_summaries: bool,
    url: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Erase messages, or a text, from a thread in DATABASE, a SQLite path or a Postgres URL."""
    server_only = url is not None and not ids and text is None
    if bool(ids) == (text is not None) and not server_only:
        raise click.UsageError("Give either --id or --text.")
    text, receipt = text and text_from(text), Receipt(thread_id, dry_run)
    with (
        open_checkpointer(database, write=not dry_run) as checkpointer,
        server.connect(url, checkpointer.engine, *chosen(checkpointer, [thread_id])) as served,
    ):
        try:
            if not server_only:
                receipt = checkpointer.purge(
                    thread_id,
                    message_ids=ids or None,
                    text=text,
                    drop_summaries=drop_summaries,
                    dry_run=dry_run,
                )
        except SummarizedError:
            raise click.ClickException(
                "A summary has replaced that message, and is the thread's only memory of it. "
                "Use --text to redact the summary, or --drop-summaries to lose it."
            ) from None
        # If no id was found, it may be a typo, so the server's run records are not deleted.
        mistyped = bool(ids) and set(ids) == set(receipt.not_found)
        cleared = served.clear(text, dry_run) if served and not mistyped else None
    show(receipt, cleared, as_json)
