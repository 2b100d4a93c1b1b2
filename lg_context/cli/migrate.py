"""`lg-context convert` and `export`: from the stock saver's format to ours, and back."""

import json

import click

from lg_context.cli.database import open_checkpointer, progress
from lg_context.cli.options import dry_run_option, json_option, target_argument


def show(verb: str, counts: list[int], dry_run: bool, as_json: bool, **more: int) -> None:
    totals = {"threads": sum(map(bool, counts)), "checkpoints": sum(counts), **more}
    if as_json:
        click.echo(json.dumps(totals | {"dry_run": dry_run}))
    else:
        figures = (f"{count:,} {name.replace('_', ' ')}" for name, count in totals.items())
        click.echo(f"{f'Would {verb}' if dry_run else f'{verb.title()}ed'}: {', '.join(figures)}.")


@click.command()
@target_argument
@click.option("--erase-removed", is_flag=True, help="Also erase the messages removed earlier.")
@click.option("--channel", "channels", multiple=True, help="Watch this channel too, for that.")
@dry_run_option
@json_option
def convert(
    database: str, erase_removed: bool, channels: tuple[str, ...], dry_run: bool, as_json: bool
) -> None:
    """Rewrite a stock saver's DATABASE to store each message once.

    Each thread is one transaction: if this is interrupted, run it again to go on.
    """
    with open_checkpointer(database, write=not dry_run, channels=channels) as checkpointer:
        engine = checkpointer.engine
        ids = progress(engine.threads(), "Converting")
        done = [engine.convert(thread_id, erase_removed, dry_run) for thread_id in ids]
        if not dry_run and engine.database.has_files:
            checkpointer.vacuum()
    erased = sum(erased for _, erased in done)
    show("convert", [count for count, _ in done], dry_run, as_json, erased_messages=erased)


@click.command()
@target_argument
@dry_run_option
@json_option
def export(database: str, dry_run: bool, as_json: bool) -> None:
    """Rewrite DATABASE, in place, so that a stock saver can open it. It will grow."""
    with open_checkpointer(database, write=not dry_run) as checkpointer:
        engine = checkpointer.engine
        counts = [engine.export(id_, dry_run) for id_ in progress(engine.threads(), "Exporting")]
    show("export", counts, dry_run, as_json)
