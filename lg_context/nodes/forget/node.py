"""`Forget`: erase what the user asks to have forgotten, from the state and all of its history."""

import logging
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any, cast

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig

from lg_context.flow import Flow, blocking, call
from lg_context.messages.calls import pairs
from lg_context.messages.content import body, plain
from lg_context.messages.kinds import is_request
from lg_context.messages.matching import check_text, is_long_enough
from lg_context.messages.targets import Target
from lg_context.models import Model, load_model
from lg_context.nodes import rewriting
from lg_context.nodes.base import Node, Update, as_objects
from lg_context.nodes.events import report
from lg_context.nodes.forget import update
from lg_context.nodes.forget.orders import ordered
from lg_context.nodes.forget.picking import Rule, apply_rule, ask_model
from lg_context.nodes.forget.requests import asks_to_erase, mentions_forgetting
from lg_context.nodes.forget.secrets import UNERASABLE, Secret, as_a_name
from lg_context.nodes.forget.update import Erasure
from lg_context.provenance import UnloadableError
from lg_context.upstream.config import channels_of, checkpointer_of


class Forget(Node):
    """Acts on "forget my key" when it is the user's newest message. Put it first in the graph.

    Args:
        pick: What decides what goes: by default a cautious rule for English and Chinese. A
            function gets the messages, and returns texts to redact and messages to remove. A
            chat model is shown the chat, and asked for both.
        when: Given the request's text, whether to ask `pick` at all. By default a model is asked
            if the request speaks of forgetting or deleting, and a function always.
    """

    def __init__(
        self,
        pick: Rule | Model | None = None,
        *,
        when: Callable[[str], bool] | None = None,
        messages_key: str = "messages",
    ) -> None:
        if when is not None and not callable(when):
            raise TypeError("`when` must be a function of the request's text.")
        is_rule = pick is None or (callable(pick) and not isinstance(pick, Runnable))
        self.rule: Any = pick if is_rule else load_model(cast(Model, pick))
        self.when = when or (bool if is_rule else mentions_forgetting)
        self.has_own_when = when is not None
        self.messages_key = messages_key

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]:
        checkpointer = checkpointer_of(config)
        if checkpointer and not hasattr(checkpointer, "purge"):
            raise TypeError(
                f"Forget cannot erase from the history that {type(checkpointer).__name__} keeps. "
                "Compile the graph with checkpointer=PurgingCheckpointer(saver)."
            )
        key, given = self.messages_key, state[self.messages_key]
        if not given or not is_request(last := convert_to_messages(given[-1:])[0]):
            return {}
        is_due, messages = self.when(body(last)), as_objects(given)
        erasure = (yield from self.choose(messages, config)) if is_due else Erasure([], {}, True)
        if checkpointer:
            yield from purge(checkpointer, config, erasure)
        after = update.edited(given, erasure) if erasure.texts or erasure.removed else given
        edits = () if after is given else enumerate(after)
        changed = [messages[at].id for at, new in edits if new is not given[at]]
        if changed or erasure.was_stored:
            return self.forgot(state, config, erasure, after, changed)
        requests = [body(m) for m in islice(filter(is_request, reversed(messages)), 2)]
        if not ((is_due and self.has_own_when) or asks_to_erase(*requests)):
            return {}
        report("forget", "declined")
        channel = channels_of(config).get(key)
        return {key: rewriting.of_messages(given, given, update.NOTHING_ERASED, channel)}

    def forgot(
        self,
        state: Mapping[str, Any],
        config: RunnableConfig,
        erasure: Erasure,
        after: list[Any],
        changed: list[str | None],
    ) -> Update:
        key, channels, removed = self.messages_key, channels_of(config), len(erasure.removed)
        counts = {"removed": removed, "redacted": len(changed) - removed}
        report("forget", "forgot", level=logging.INFO, complete=erasure.complete, **counts)
        notice = "" if erasure.complete else update.PARTLY_ERASED
        # The channels are read directly, since the state that a node gets lacks the private ones.
        held = {name: channel.get() for name, channel in channels.items() if channel.is_available()}
        others = {name: value for name, value in (held or state).items() if name != key}
        return {
            key: rewriting.of_messages(state[key], after, notice, channels.get(key)),
            **rewriting.of_other_channels(others, channels, erasure.texts, set(changed)),
        }

    def choose(self, messages: list[BaseMessage], config: RunnableConfig) -> Flow[Erasure]:
        picked: list[str | BaseMessage]
        if self.rule is None:
            things = ordered(messages)
            found = [each for thing in things for each in thing]
            picked = [each.text if isinstance(each, Secret) else each for each in found]
            picked = [each for each in picked if each != UNERASABLE.text]
            complete = all(things) and all(e.is_whole for e in found if isinstance(e, Secret))
        elif isinstance(self.rule, Runnable):
            found_by_model = yield from ask_model(self.rule, messages, config)
            picked = [e for e in found_by_model if not isinstance(e, str) or is_long_enough(e)]
            complete = len(picked) == len(found_by_model)
        else:
            picked, complete = (yield blocking(apply_rule, self.rule, messages)), True
        # Longer texts go first, or redacting a part of one would leave its rest unmatched.
        texts = sorted({each for each in picked if isinstance(each, str)}, key=len, reverse=True)
        for text in texts:
            check_text(text)
        targets: list[Target] = list(texts)
        if self.rule is None:
            chat = "\n".join(map(plain, messages[:-1])) if any(map(str.istitle, texts)) else ""
            targets = [as_a_name(text, chat) for text in texts]
            complete &= targets == texts
        whole = [each for each in picked if not isinstance(each, str)]
        removed = with_calls_and_results(messages, whole) if whole else []
        return Erasure(targets, {at: messages[at].id for at in removed}, complete)


def purge(checkpointer: Any, config: RunnableConfig, erasure: Erasure) -> Flow[None]:
    """Erase from the thread's history, and record in `erasure` what could not be erased."""
    thread_id, errors = config["configurable"]["thread_id"], []
    targets: list[dict[str, Any]] = [{"text": text} for text in erasure.texts]
    # A message with no id is erased by the checkpointer when it leaves the state.
    ids = list(filter(None, erasure.removed.values()))
    for what in [{"message_ids": ids}] * bool(ids) + targets:
        try:
            receipt = yield call(checkpointer, "purge", thread_id, **what)
        except UnloadableError:
            erasure.texts = [text for text in erasure.texts if text != what["text"]]
            erasure.complete = False
        # Raise only after purging the other texts, as a retry may no longer be able to find them.
        except Exception as error:
            errors.append(error)
        else:
            # A message that was not found is not stored yet, and the purge keeps it out for good.
            erasure.complete &= not (receipt.unreached or receipt.remaining)
            erasure.was_stored |= bool(receipt.messages or receipt.values or receipt.metadata)
            erasure.reasoning.update(receipt.reasoning)
    if errors:
        raise errors[0]


def with_calls_and_results(messages: list[BaseMessage], picked: list[BaseMessage]) -> list[int]:
    """The positions of the picked messages, and of the tool calls and results paired with them."""
    names = {message.id or id(message) for message in picked}
    chosen = {at for at, message in enumerate(messages) if (message.id or id(message)) in names}
    paired = list(pairs(dict(enumerate(messages))))
    chosen.update([pair.call for pair in paired if pair.result in chosen])
    return sorted(chosen.union(pair.result for pair in paired if pair.call in chosen))
