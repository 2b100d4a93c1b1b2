"""The arguments that several commands share."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import click

from lg_context.checkpoint.selection import OneOf
from lg_context.messages.detectors import KINDS
from lg_context.messages.targets import Target

Where = dict[str, Any] | None
UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_where(context: click.Context, parameter: click.Parameter, pairs: Any) -> Where:
    where: dict[str, Any] = {}
    for key, is_pair, text in (pair.partition("=") for pair in pairs):
        if not (key and is_pair and text) or key in where:
            raise click.BadParameter("give each key once, with a value, as in user_id=ann.")
        where[key] = text
        # The application may have stored a number or a boolean, which a shell cannot show.
        with suppress(ValueError):
            value = json.loads(text)
            if isinstance(value, int | float) and json.dumps(value) == text and abs(value) < 2**63:
                where[key] = OneOf([text, value])
    return where or None


def parse_age(context: click.Context, parameter: click.Parameter, age: str | None) -> Any:
    if age is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,5})([mhdw])", age)):
        raise click.BadParameter("give minutes, hours, days or weeks, such as 90m, 12h, 30d or 2w.")
    return timedelta(**{UNITS[match[2]]: int(match[1])})


def parse_patterns(context: click.Context, parameter: click.Parameter, given: Any) -> list[Target]:
    try:
        return [re.compile(text_from(pattern)) for pattern in given]
    except re.error as error:
        raise click.BadParameter(f"this is no regular expression: {error.msg}.") from None


def text_from(value: str) -> str:
    """The argument itself, or for `-` standard input, which keeps it out of the shell's history."""
    return sys.stdin.buffer.read().decode("utf-8-sig").strip() if value == "-" else value


def age_option(help: str, *, required: bool = False) -> Callable[[Any], Any]:
    return click.option(
        "--older-than", "age", metavar="AGE", callback=parse_age, required=required, help=help
    )


target_argument = click.argument("database")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Count, and change nothing.")
where_option = click.option(
    "--where",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_where,
    help="Only the threads with this in their metadata, such as user_id=ann.",
)
pattern_option = click.option(
    "--pattern",
    "--regex",
    "patterns",
    multiple=True,
    callback=parse_patterns,
    help="A regular expression to look for.",
)
kind_option = click.option(
    "--kind", "kinds", multiple=True, type=click.Choice(list(KINDS)), help="A kind of data."
)
