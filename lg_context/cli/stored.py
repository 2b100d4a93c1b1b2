"""Reading the messages of stored threads, without the application's graph."""

import random
from bisect import bisect_left
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

import click
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import add_messages

from lg_context.checkpoint import FormatError, PurgingCheckpointer
from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.selection import Selection
from lg_context.cli import database
from lg_context.cli.options import Where
from lg_context.messages.kinds import is_filler, is_marked_summary
from lg_context.provenance import TOOLS_THREAD
from lg_context.replay.recording import Item, Notes
from lg_context.upstream.channels import is_state
from lg_context.window import quotes


def state_at(checkpointer: PurgingCheckpointer, config: RunnableConfig, key: str) -> dict[str, Any]:
    """A checkpoint's values, with the channel `key` as a list of messages."""
    if (saved := checkpointer.get_tuple(config)) is None:
        raise click.ClickException("The thread has no such checkpoint or namespace.")
    values = saved.checkpoint["channel_values"]
    if key not in saved.checkpoint["channel_versions"]:
        channels = ", ".join(filter(is_state, values))
        raise click.ClickException(
            database.plain(f"There is no channel {key!r}. Give --messages-key one of: {channels}.")
        )
    messages: Any = values.get(key)
    # A DeltaChannel has no value in most checkpoints, and is rebuilt from its writes.
    if messages is None:
        past = checkpointer.get_delta_channel_history(config=saved.config, channels=[key])[key]
        seed: Any = past.get("seed", [])
        messages = getattr(seed, "value", seed)
        for _, _, update in past["writes"]:
            messages = add_messages(messages, update)
    try:
        return {**values, key: add_messages([], getattr(messages, "value", messages))}
    except (ValueError, TypeError, NotImplementedError):  # The error's text would quote the value.
        raise click.ClickException(f"The channel {key!r} does not hold messages.") from None


def sampled(
    checkpointer: PurgingCheckpointer, named: Collection[str], where: Where, size: int, notes: Notes
) -> list[str]:
    """The threads that are named, or else a sample that is the same each time."""
    if named:
        return database.chosen(checkpointer, named)
    with checkpointer.engine.transaction() as tx:
        found = Selection(where=where).next_page(tx, checkpointer.engine.runs) if where else None
        ids = sorted(set(tx.threads() if found is None else found) - {TOOLS_THREAD})
    if len(ids) > size:
        notes.add("Only a sample is replayed (see --sample)", f"{size:,} of {len(ids):,} threads")
    return random.Random(0).sample(ids, size) if len(ids) > size else ids


def conversations(
    checkpointer: PurgingCheckpointer, thread_id: str, key: str, notes: Notes
) -> Iterator[list[Item]]:
    """The thread's chat, or if its graph keeps none, that of each call of a subgraph."""
    name, engine = f"thread {database.plain(thread_id)}", checkpointer.engine
    with engine.open(thread_id, in_passing=True) as thread:
        heads, has_erasures = sorted(thread.tx.heads(thread_id)), thread.row.erasures > 0
    chats, errors = [], []
    for head in heads:
        try:
            chats.append(_whole(checkpointer, head, key))
        except (click.ClickException, FormatError) as error:
            errors.append(str(error).rstrip("."))
        if chats and not head.ns:
            break
    if errors and not chats:
        notes.add(f"Left out. {errors[0]}", name)
    if has_erasures or any(is_marked_summary(message) for chat in chats for message in chat):
        notes.add("Replayed without the messages that were erased or summarized for good", name)
    for chat in chats:
        by_id = {message.id: message for message in chat}
        yield [
            (f"message {number} of {name}", vars(quotes.expanded(message, by_id.get)))
            for number, message in enumerate(chat, 1)
        ]


def _whole(checkpointer: PurgingCheckpointer, head: Address, key: str) -> list[BaseMessage]:
    """The latest messages, and before them those that trimming or a summary has since removed."""
    addresses = checkpointer.engine.find(head._replace(id="").config)[::-1]

    @lru_cache(4)
    def held(at: int) -> list[BaseMessage]:
        try:
            messages = state_at(checkpointer, addresses[at].config, key)[key]
        except click.ClickException:
            if at == len(addresses) - 1:
                raise
            return []  # The first checkpoint has only the run's input.
        return [message for message in messages if not is_filler(message)]

    def place(message: BaseMessage, at: int) -> int:
        return next((n for n, each in enumerate(held(at)) if each.id == message.id), -1)

    chat = held(end := len(addresses) - 1)
    while said := [m for m in chat if m.type != "system" and not is_marked_summary(m)]:
        # The first checkpoint with the oldest known message also has what then came before it.
        end = bisect_left(range(end), True, key=lambda at: place(said[0], at) >= 0)
        before = held(end)[: place(said[0], end)]
        if {m.id for m in before if not is_marked_summary(m)} <= {m.id for m in chat}:
            break
        known = {message.id for message in before}
        chat = [*before, *(m for m in chat if m.id not in known and not is_marked_summary(m))]
    return chat
