"""`lg-context purge`: erase messages, or a text, from the whole history of one thread or many."""

from dataclasses import asdict

import click

from lg_context.checkpoint import Receipt, SummarizedError
from lg_context.cli import options, receipts, server
from lg_context.cli.database import chosen, open_checkpointer, progress_bar
from lg_context.messages.matching import to_purge
from lg_context.messages.targets import Target


@click.command()
@options.target_argument
@click.argument("thread_id", required=False)
@options.where_option
@click.option("--all-threads", is_flag=True, help="Go through every thread.")
@click.option("--id", "--message-id", "ids", multiple=True, help="Erase this message.")
@click.option("--text", "texts", multiple=True, help="Redact this text. `-` reads it from stdin.")
@options.pattern_option
@options.kind_option
@click.option("--drop-summaries", is_flag=True, help="Also erase summaries that replaced --id.")
@click.option("--server", "url", metavar="URL", help="Also clear this LangGraph server's copies.")
@options.dry_run_option
@options.json_option
def purge(
    database: str,
    thread_id: str | None,
    where: options.Where,
    all_threads: bool,
    ids: tuple[str, ...],
    texts: tuple[str, ...],
    patterns: list[Target],
    kinds: tuple[str, ...],
    drop_summaries: bool,
    url: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Erase messages, or a text, from DATABASE, a SQLite path or a Postgres URL."""
    wanted = [*map(options.text_from, texts), *patterns]
    if [thread_id is not None, bool(where), all_threads].count(True) != 1:
        raise click.UsageError("Give one of THREAD_ID, --where and --all-threads.")
    if thread_id is None and (ids or url):
        raise click.UsageError("--id and --server are for one thread, so give its THREAD_ID.")
    if bool(ids) == bool(wanted or kinds) and (ids or url is None):
        raise click.UsageError("Give either --id or --text, --pattern or --kind.")
    with open_checkpointer(database, write=not dry_run) as checkpointer:
        receipt, text = (
            Receipt(thread_id, dry_run),
            to_purge(wanted, kinds) if wanted or kinds else None,
        )
        one = "" if thread_id is None else chosen(checkpointer, [thread_id])[0]
        with (
            server.connect(url, checkpointer.engine, one) as served,
            progress_bar("Purging") as bar,
        ):
            try:
                if ids or text:
                    receipt = checkpointer.purge(
                        thread_id,
                        message_ids=ids or None,
                        text=text,
                        where=where,
                        all_threads=all_threads,
                        drop_summaries=drop_summaries,
                        dry_run=dry_run,
                        progress=bar,
                    )
            except SummarizedError:
                raise click.ClickException(
                    "A summary has replaced that message, and is the thread's only memory of it. "
                    "Use --text to redact the summary, or --drop-summaries to lose it."
                ) from None
            # If no id was found, it may be a typo, so the server's run records are not deleted.
            mistyped = bool(ids) and set(ids) == set(receipt.not_found)
            cleared = served.clear(text, dry_run) if served and not mistyped else None
    if cleared:
        complete = receipt.complete and cleared.complete
        receipts.show(receipt, as_json, server=asdict(cleared), complete=complete)
        server.show(cleared, dry_run, as_json)
    else:
        receipts.show(receipt, as_json)
    receipts.check(receipt)
