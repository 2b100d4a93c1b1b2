"""`lg-context purge`: erase messages, or a text, from a thread's whole history."""

import json
from dataclasses import asdict

import click

from lg_context.checkpoint import Receipt, SummarizedError
from lg_context.cli.database import (
    chosen,
    dry_run_option,
    json_option,
    open_checkpointer,
    plain,
    target_argument,
    text_from,
)


def show(receipt: Receipt, as_json: bool) -> None:
    """Print a receipt, and fail if it leaves something that was asked for."""
    if as_json:
        click.echo(json.dumps(asdict(receipt) | {"complete": receipt.complete}))
    else:
        click.echo(
            f"{'Would erase' if receipt.dry_run else 'Erased'} from thread "
            f"{plain(receipt.thread_id)}: {receipt.messages} messages, {receipt.derived} derived "
            f"records, {receipt.values} other values, the metadata of {receipt.metadata} "
            f"checkpoints and {receipt.cache_entries} cache entries."
        )
    if receipt.unreached:
        where = plain(", ".join(receipt.unreached))
        raise click.ClickException(f"Could not reach {where}. Run this again when it is back.")
    if receipt.not_found:
        raise click.ClickException(f"No such message: {plain(', '.join(receipt.not_found))}.")


@click.command()
@target_argument
@click.argument("thread_id")
@click.option("--id", "--message-id", "ids", multiple=True, help="Erase this message.")
@click.option("--text", help="Redact this text everywhere. `-` reads it from stdin.")
@click.option("--drop-summaries", is_flag=True, help="Also erase summaries that replaced --id.")
@dry_run_option
@json_option
def purge(
    database: str,
    thread_id: str,
    ids: tuple[str, ...],
    text: str | None,
    drop_summaries: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Erase messages, or a text, from a thread in DATABASE, a SQLite path or a Postgres URL."""
    if bool(ids) == (text is not None):
        raise click.UsageError("Give either --id or --text.")
    with open_checkpointer(database, write=not dry_run) as checkpointer:
        chosen(checkpointer, [thread_id])
        try:
            receipt = checkpointer.purge(
                thread_id,
                message_ids=ids or None,
                text=text and text_from(text),
                drop_summaries=drop_summaries,
                dry_run=dry_run,
            )
        except SummarizedError:
            raise click.ClickException(
                "A summary has replaced that message, and is the thread's only memory of it. "
                "Use --text to redact the summary, or --drop-summaries to lose it."
            ) from None
    show(receipt, as_json)
