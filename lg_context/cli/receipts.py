"""Printing a receipt, and failing unless all that was to be erased is gone."""

import json
from typing import Any

import click

from lg_context.checkpoint import Receipt
from lg_context.cli.database import plain


def show(receipt: Receipt, as_json: bool, **more: Any) -> None:
    if as_json:
        click.echo(json.dumps(receipt.to_dict() | more))
        return
    place = f"{receipt.threads:,} of {receipt.searched:,} threads"
    if receipt.thread_id is not None:
        place = f"thread {plain(receipt.thread_id)}"
    deleted = f"{receipt.checkpoints:,} checkpoints, " if receipt.checkpoints else ""
    click.echo(
        f"{'Would erase' if receipt.dry_run else 'Erased'} from {place}: {deleted}"
        f"{receipt.messages} messages, {receipt.derived} derived records, {receipt.values} other "
        f"values, the metadata of {receipt.metadata} checkpoints and {receipt.cache_entries} cache "
        "entries."
    )
    if receipt.reasoning:
        click.echo(
            f"The reasoning of {len(receipt.reasoning)} replies could hold it, and goes too."
        )
    if receipt.left_inside:
        click.echo(f"{receipt.left_inside} matches inside longer words, ids or names are left.")


def check(receipt: Receipt) -> None:
    if receipt.unreached:
        where = plain(", ".join(receipt.unreached))
        raise click.ClickException(f"Could not reach {where}. Run this again when it is back.")
    if receipt.remaining:
        raise click.ClickException(
            f"Something remains in {plain(', '.join(receipt.remaining))}. If the text is part of "
            "an id, a key, a name or an attached file, purge that message with --id."
        )
    if receipt.not_found and receipt.thread_id is None:
        raise click.ClickException(
            f"No thread has that {plain(', '.join(receipt.not_found))} in its metadata. "
            "`lg-context threads` shows what they have."
        )
    if receipt.not_found:
        raise click.ClickException(f"No such message: {plain(', '.join(receipt.not_found))}.")
