"""`lg-context inspect`: a thread as the model sees it."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any, TypedDict

import click
from langchain_core.messages import BaseMessage

from lg_context.cli import database, options
from lg_context.cli.stored import state_at
from lg_context.messages.content import plain
from lg_context.messages.fields import role
from lg_context.messages.kinds import is_filler
from lg_context.provenance import PLAN
from lg_context.window import persist
from lg_context.window.budget import Budget
from lg_context.window.plan import read_plan
from lg_context.window.prompt import Prompt
from lg_context.window.steps import Step
from lg_context.window.tokens.counter import Counter as TokenCounter
from lg_context.window.usage import Usage

ABSENT = ("summarized", "trimmed")
EXCERPT = 70  # Characters shown of each message, without --full.


class Row(TypedDict):
    status: str
    role: str
    tokens: int
    id: str | None
    text: str


def rows_of(prompt: Prompt, counter: TokenCounter) -> Iterator[Row]:
    """A row for each message of the prompt, and for each that has left it, in their order."""

    def row(status: str, message: BaseMessage) -> Row:
        tokens = counter.step([message])
        return Row(
            status=status, role=role(message), tokens=tokens, id=message.id, text=plain(message)
        )

    covered = prompt.summarized()
    absent = [m for m in reversed(prompt.absent()) if plain(m) != prompt.memory]
    sent = set(map(id, prompt.without_closing_filler()))
    for step in prompt.steps:
        before = prompt.tail if step.kind == "summary" else step.start
        while absent and prompt.index(absent[-1].id) < before:
            message = absent.pop()
            yield row("summarized" if message.id in covered else "trimmed", message)
        yield from (row(_status(prompt, step, m), m) for m in step.shown if id(m) in sent)


def _status(prompt: Prompt, step: Step, shown: BaseMessage) -> str:
    if step.kind in ("words", "summary", "recall"):
        return "recalled" if step.kind == "recall" else step.kind
    if is_filler(shown):
        return "filler"
    if shown.id in prompt.plan.get("shortened", ()):
        return "shortened"
    if view := prompt.views.get(shown.id):
        return {"packed": "packed", "digest": "folded"}.get(view.get("kind", ""), "shortened")
    stored = prompt.lookup(str(shown.id))
    return "cleared" if stored and len(plain(shown)) < len(plain(stored)) else "kept"


@click.command()
@options.target_argument
@click.argument("thread_id")
@click.option("--checkpoint", help="A checkpoint's id. By default, the latest.")
@click.option("--namespace", default="", help="A subgraph's namespace.")
@click.option("--messages-key", default="messages", show_default=True)
@click.option("--full", is_flag=True, help="Show whole texts, and each message that has left.")
@options.json_option
def inspect(thread_id: str, messages_key: str, full: bool, as_json: bool, **where: Any) -> None:
    """Show a thread as the model sees it: what is kept, cleared, summarized and recalled."""
    at = {"thread_id": thread_id, "checkpoint_ns": where["namespace"]}
    at |= {"checkpoint_id": where["checkpoint"]} if where["checkpoint"] else {}
    with database.open_checkpointer(where["database"]) as checkpointer:
        database.chosen(checkpointer, [thread_id])
        values = state_at(checkpointer, {"configurable": at}, messages_key)
        messages = values[messages_key]
        plan = read_plan(values) if values.get(PLAN) else persist.plan_of(messages)
        rows = list(rows_of(Prompt(messages, plan), Budget(1_000_000).counter))
    tokens: Counter[str] = Counter()
    for row in rows:
        tokens[row["status"]] += row["tokens"]
    usage = Usage.of({PLAN: plan})
    if as_json:
        click.echo(json.dumps({"messages": rows, "tokens": tokens, "usage": vars(usage)}))
        return
    database.show_rows(
        [dict(row) for row in (rows if full else _brief(rows))], False, "No messages."
    )
    sent = sum(count for status, count in tokens.items() if status not in ABSENT)
    click.echo(f"\nIn the prompt: {sent:,} tokens, besides the budget's system prompt and tools.")
    if usage.calls:
        share = usage.cost() / usage.unmanaged_cost()
        click.echo(f"{usage.calls:,} calls so far, billed at {share:.0%} of the unmanaged thread.")
    if usage.advice:
        click.echo(usage.advice)


def _brief(rows: list[Row]) -> Iterator[dict[str, Any]]:
    for status, group in groupby(rows, lambda row: row["status"]):
        run = list(group)
        if status in ABSENT:
            tokens, text = sum(row["tokens"] for row in run), f"({len(run):,} messages)"
            yield {"status": status, "role": "", "tokens": tokens, "text": text}
            continue
        for row in run:
            text = " ".join(row["text"][: 4 * EXCERPT].split())
            text = text if len(text) <= EXCERPT else text[: EXCERPT - 1] + "…"
            yield {"status": status, "role": row["role"], "tokens": row["tokens"], "text": text}
