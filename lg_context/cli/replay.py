"""`lg-context replay`: what management would do to a recorded conversation."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import IO

import click
from langchain_core.messages import AIMessage, BaseMessage
from rich.console import Console
from rich.progress import track

from lg_context.cli import accounts
from lg_context.cli.transcript import TranscriptError, read_conversations
from lg_context.flow import Request, blocking, run
from lg_context.messages.fields import role
from lg_context.nodes.editor import window_of
from lg_context.nodes.model import call_once
from lg_context.pipeline import Pipeline
from lg_context.provenance import PLAN
from lg_context.window.budget import Budget, BudgetError
from lg_context.window.plan import Plan
from lg_context.window.usage import Usage
from lg_context.window.window import Window

LONG = 200  # From this many calls on, there is a progress bar.
SEARCHED = 1000  # Recall searches at most this many messages, or a replay would be quadratic.


def calls_of(conversation: list[BaseMessage], budget: Budget) -> Iterator[accounts.Call]:
    """Replay the conversation through `build_agent`'s nodes, yielding a `Call` for each reply."""
    pipeline = Pipeline(budget, None, None, {"recall": {"max_messages": SEARCHED}})
    plan, before = Plan(), Usage()
    for at, reply in enumerate(conversation):
        if at and role(reply) == "ai":
            window = window_of(conversation[:at], plan, budget)
            try:
                window = run(pipeline.edit(window, {}))
                plan = run(call_once(window, partial(_recorded, reply)))[-1].plan
            except BudgetError as error:
                where = conversation[max(0, window.request)].id
                raise click.ClickException(
                    f"{where}: {str(error).replace('max_input_tokens', '--max-input-tokens')}"
                ) from None
            after = Usage.of({PLAN: plan})
            yield accounts.Call.between(before, after)
            before = after


def _recorded(reply: BaseMessage, window: Window) -> Request:
    # What the provider reported was for the unmanaged prompt.
    return blocking(lambda: AIMessage(reply.content, id=reply.id))


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--max-input-tokens", type=click.IntRange(min=1), default=8000, show_default=True)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw tokens and cost by call in this PNG, SVG or PDF file.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every call, as JSON.")
def replay(file: IO[bytes], max_input_tokens: int, plot: Path | None, as_json: bool) -> None:
    """Count a transcript's tokens with and without management.

    FILE holds OpenAI or LangChain messages, as JSON or JSON Lines. No model is called: the
    replies are the recorded ones, and the summary is a log.
    """
    budget = Budget(max_input_tokens)
    try:
        conversations = read_conversations(file)
    except TranscriptError as error:
        raise click.ClickException(str(error)) from None
    expected = sum(role(m) == "ai" for conversation in conversations for m in conversation[1:])
    if not expected:
        raise click.ClickException("The file holds no reply of an assistant, so no call to count.")
    errors = Console(stderr=True)
    calls = list(
        track(
            (call for conversation in conversations for call in calls_of(conversation, budget)),
            "Replaying",
            total=expected,
            console=errors,
            transient=True,
            disable=expected < LONG or not errors.is_terminal,
        )
    )
    if plot:
        try:
            accounts.plot(calls, budget.limit, plot)
        except (OSError, ValueError) as error:
            raise click.ClickException(f"The plot was not saved: {error}") from None
    if as_json:
        click.echo(json.dumps({"calls": list(map(asdict, calls)), **accounts.totals(calls)}))
    else:
        accounts.show(Console(highlight=False), calls, budget.limit)
