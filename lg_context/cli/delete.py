"""`lg-context delete-threads`, `expire-messages` and `prune`."""

from datetime import timedelta
from functools import partial

import click

from lg_context.checkpoint.saver import cutoff_for
from lg_context.checkpoint.selection import Selection
from lg_context.checkpoint.sweeps import Sweep
from lg_context.cli import options, receipts
from lg_context.cli.database import chosen, open_checkpointer, progress_bar
from lg_context.flow import run


@click.command("delete-threads")
@options.target_argument
@click.argument("thread_ids", nargs=-1)
@options.where_option
@options.dry_run_option
@options.json_option
def delete_threads(
    database: str, thread_ids: tuple[str, ...], where: options.Where, dry_run: bool, as_json: bool
) -> None:
    """Delete these threads, or a person's, with their subgraphs and their cache entries."""
    if bool(thread_ids) == bool(where):
        raise click.UsageError("Give either THREAD_IDS or --where.")
    with open_checkpointer(database, write=not dry_run) as saver, progress_bar("Deleting") as bar:
        receipt = saver.delete_threads(
            thread_ids or None, where=where, dry_run=dry_run, progress=bar
        )
    receipts.show(receipt, as_json)
    receipts.check(receipt)


@click.command("expire-messages")
@options.target_argument
@options.age_option("Erase the messages that are older than this, such as 30d.", required=True)
@options.where_option
@options.dry_run_option
@options.json_option
def expire_messages(
    database: str, age: timedelta, where: options.Where, dry_run: bool, as_json: bool
) -> None:
    """Erase old messages, and what was made from them, from threads that are in use too."""
    with open_checkpointer(database, write=not dry_run) as saver, progress_bar("Erasing") as bar:
        receipt = saver.expire_messages(age, where=where, dry_run=dry_run, progress=bar)
    receipts.show(receipt, as_json)
    receipts.check(receipt)


@click.command()
@options.target_argument
@click.argument("thread_ids", nargs=-1)
@click.option("--keep-last", type=click.IntRange(1), help="Checkpoints to keep in each thread.")
@options.age_option("Delete checkpoints older than this (30d, 12h), and threads with no newer one.")
@options.dry_run_option
@options.json_option
def prune(
    database: str,
    thread_ids: tuple[str, ...],
    keep_last: int | None,
    age: timedelta | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Delete old checkpoints of these threads, or of all, and erase what only they held."""
    if keep_last is None and age is None:
        raise click.UsageError("Say what to delete, with --keep-last or --older-than.")
    cutoff = None if age is None else cutoff_for(age)
    with open_checkpointer(database, write=not dry_run) as saver, progress_bar("Pruning") as bar:
        work = partial(saver.engine.prune, keep_last=keep_last, cutoff=cutoff, dry_run=dry_run)
        sweep = Sweep(saver.engine, Selection(chosen(saver, thread_ids)), bar)
        receipt = run(sweep.erase(work, dry_run))
    summary = f"{'Would delete' if dry_run else 'Deleted'} {receipt.checkpoints:,} checkpoints."
    click.echo(receipt.to_json() if as_json else summary)
