"""The two nodes around a turn that answer it from a `ResponseCache`, or add it to one."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.utils.function_calling import convert_to_openai_tool

from lg_context.cache import ResponseCache, replies
from lg_context.cache.digests import digest
from lg_context.cache.entries import Hit, Key, Origin
from lg_context.cache.keys import is_data, with_state
from lg_context.cache.model_settings import describe
from lg_context.cache.response_cache import Miss
from lg_context.flow import Flow, blocking, call
from lg_context.messages.kinds import is_request
from lg_context.messages.screen import Screen
from lg_context.models import Model, ModelFor, given_model, is_function, per_run
from lg_context.nodes.base import Node, Update, as_mapping, as_objects, thread_id_of, with_value
from lg_context.nodes.events import report
from lg_context.nodes.per_run import asked, model_for
from lg_context.provenance import PLAN
from lg_context.recent import Recent
from lg_context.upstream.config import (
    channels_of,
    checkpointer_of,
    context_of,
    is_time_travel,
    own_settings,
    run_of,
)
from lg_context.window.budget import SystemPrompt
from lg_context.window.options import system_message

_RUNNING_TURNS = 4096  # With more turns at once than this, the oldest's replies are not stored.
_LONG_THREAD = 500
"""From this many messages, keying is slow enough to be worth leaving the event loop."""
_NOT_KEYED = {PLAN, "remaining_steps", "is_last_step", "user_id", "skip_cache"}
"""The user is in the key already, as far as the cache's `scope` and `shared` want it."""
Turn = tuple[str | None, str | None, Key]
"""A thread's id, its question's id, and the key of the prompt alone."""


class CacheLookup(Node):
    """Appends the cached reply to the latest question, if there is one. Route on `hit`.

    `model`, `tools` and `system_prompt` are those of the model node; they are part of the key.
    So are the rest of the state, the run's context and its `configurable`, or those `state_keys` of
    them that a reply can depend on.
    """

    def __init__(
        self,
        cache: ResponseCache,
        model: Model | ModelFor,
        *,
        tools: Sequence[Any] = (),
        system_prompt: SystemPrompt = None,
        messages_key: str = "messages",
        state_keys: Collection[str] | None = None,
    ) -> None:
        if isinstance(state_keys, str):
            raise TypeError(f"state_keys takes a list of names, such as [{state_keys!r}].")
        self.cache, self._state_keys = checked_cache(cache), state_keys
        self.messages_key = messages_key
        self.screen: Screen | None = None
        """An agent's `redact=`. A reply that has a match is not stored."""
        self.misses: Recent[Turn, tuple[Miss, Any]] = Recent(_RUNNING_TURNS)
        """Each miss that awaits its reply, with its run."""
        self.ambiguous: Recent[Turn, bool] = Recent(_RUNNING_TURNS)
        """Turns that ran at once with different states, whose replies cannot be told apart."""
        self._model, self._system_prompt = (
            given_model(model),
            per_run("system_prompt", system_prompt),
        )
        if not is_function(self._model):
            describe(self._model, {})  # A model that cannot be keyed is refused now.
        self._schemas = [t if isinstance(t, dict) else convert_to_openai_tool(t) for t in tools]
        self._fixed = None if is_function(system_prompt) else self._with_tools(system_prompt)

    def _with_tools(self, system_prompt: Any) -> bytes:
        system = system_message(system_prompt)
        return digest(replies.stable_content(system) if system else system_prompt, self._schemas)

    def hit(self, state: Any) -> bool:
        """Whether the cache answered: the conditional edge after this node."""
        return any(map(replies.was_served, as_mapping(state)[self.messages_key][-1:]))

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]:
        if _is_skipped(config):
            report("cache_lookup", "skipped", reason="the run has skip_cache")
            return {}
        # An unknown user is the caller's mistake, so this error is not swallowed.
        user = self.cache.user(config, state)
        messages = as_objects(state[self.messages_key])
        if not messages or not is_request(messages[-1]):
            report("cache_lookup", "skipped", reason="the last message is not a question")
            return {}
        thread_id, question, rest = thread_id_of(config), messages[-1], self._rest(state, config)
        try:
            key = yield from self.key(user, state, messages, config)
            if (yield from self._is_regenerated(question, config)):
                report("cache_lookup", "skipped", reason="the reply is being regenerated")
                return {}
            saved = _origin(thread_id, messages, 0) if checkpointer_of(config) else None
            found = yield from self.cache.lookup(with_state(key, rest), question, saved)
            if isinstance(found, Hit):
                reply = replies.to_serve(found)
                report("cache_lookup", "hit", layer=found.layer, entry=found.entry.id)
                return {self.messages_key: [reply]}
            # Linking before the reply is stored lets a purge during this turn reach the cache.
            yield from _link(self.cache, config)
        except Exception as error:
            _report("cache_lookup", "miss", error=type(error).__name__)
            return {}
        turn = thread_id, question.id, key
        if (running := self.misses.get(turn)) and running[0].key != found.key:
            self.ambiguous.put(turn, True)
        self.misses.put(turn, (found, run_of(config)))
        _report("cache_lookup", "miss", **({"error": found.error} if found.error else {}))
        return {}

    def _is_regenerated(self, question: BaseMessage, config: RunnableConfig) -> Flow[bool]:
        # Only a saved thread can come back to a message. Elsewhere an object is merely reused.
        if not (thread_id := thread_id_of(config)) or not checkpointer_of(config):
            return False
        # Chat UIs name a checkpoint on every later turn, and those are what `turns` is there for.
        if is_time_travel(config) and self.cache.turns is None:
            return True
        asked = blocking(self.cache.is_asked_again, thread_id, question.id)
        return bool(question.id and (yield asked))

    def _rest(self, state: Mapping[str, Any], config: RunnableConfig) -> dict[str, Any]:
        """What else a reply may depend on, by name."""
        context = context_of(config) or {}
        if not isinstance(context, Mapping):
            context = getattr(context, "__dict__", {"context": context})
        settings = {name: value for name, value in own_settings(config).items() if is_data(value)}
        names, known = self._state_keys, state.keys() | context.keys() | settings.keys()
        if names is None:
            names = known - _NOT_KEYED
        elif (unknown := set(names) - known - channels_of(config).keys()) and channels_of(config):
            raise ValueError(f"state_keys names {sorted(unknown)}, not in the state or the run.")
        return {
            prefix + name: values.get(name)
            for prefix, values in (("", state), ("context.", context), ("config.", settings))
            for name in names
            if name != self.messages_key
        }

    def key(
        self,
        user: bytes,
        state: Mapping[str, Any],
        prompt: Sequence[BaseMessage],
        config: RunnableConfig,
    ) -> Flow[Key]:
        """The key of a prompt, with the model and the system prompt that this state gets."""
        model, fixed = self._model, self._fixed
        if is_function(model):
            model = yield from model_for(model, state, config)
        fixed = fixed or self._with_tools((yield from asked(self._system_prompt, state, config)))
        setup = digest(fixed, describe(model, config))
        request = blocking(self.cache.key, setup, user, prompt, thread_id_of(config))
        key: Key = (yield request) if len(prompt) > _LONG_THREAD else request.do()
        return key


class CacheStore(Node):
    """Stores the turn's final reply, if `lookup` missed and the turn is fit to be served again."""

    def __init__(self, lookup: CacheLookup) -> None:
        if not isinstance(lookup, CacheLookup):
            raise TypeError(f"Expected the graph's CacheLookup, not {type(lookup).__name__}.")
        self.lookup = lookup

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]:
        try:
            figures = yield from self._store(state, config)
        except Exception as error:
            figures = {"error": type(error).__name__}
        _report("cache_store", "stored" if "entry" in figures else "skipped", **figures)
        return {}

    def _store(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]:
        lookup, thread_id = self.lookup, thread_id_of(config)
        if _is_skipped(config):
            return {"reason": "the run has skip_cache"}
        messages = as_objects(state[lookup.messages_key])
        end = len(messages)
        while end and not is_request(messages[end - 1]):
            end -= 1
        if not end:
            return {"reason": "there is no question"}
        # The key is made again: if messages were removed or rewritten since the lookup, the old one
        # would tie the reply to a prompt that the model never saw.
        asking = with_value(state, lookup.messages_key, messages[:end])
        key = yield from lookup.key(
            lookup.cache.user(config, state), asking, messages[:end], config
        )
        turn = thread_id, messages[end - 1].id, key
        miss, run = lookup.misses.take(turn) or (None, None)
        if reason := replies.unfit(messages[end:]):
            return {"reason": reason}
        if lookup.screen and lookup.screen.chat(messages) is not messages:
            return {"reason": "the turn holds something to redact"}
        if miss is None or lookup.ambiguous.get(turn):
            return {"reason": "no lookup missed on this prompt"}
        if run is not run_of(config):  # A person may have answered it, or edited its state.
            return {"reason": "the turn was interrupted"}
        origin = _origin(thread_id, messages, miss.time)
        return (
            yield from lookup.cache.store(miss, messages[end - 1], messages[-1], origin, config)
        )


def checked_cache(cache: Any) -> ResponseCache:
    if not isinstance(cache, ResponseCache):
        raise TypeError(f"Expected a ResponseCache(path), not {type(cache).__name__}.")
    return cache


def _origin(thread_id: str | None, messages: Sequence[BaseMessage], time: float) -> Origin:
    return Origin(thread_id, [message.id for message in messages if message.id], time)


def _is_skipped(config: RunnableConfig) -> bool:
    return bool(config.get("configurable", {}).get("skip_cache"))


def _link(cache: ResponseCache, config: RunnableConfig) -> Flow[None]:
    checkpointer = checkpointer_of(config)
    # LangGraph's server wraps the checkpointer and forwards attributes, so its class says nothing.
    if hasattr(checkpointer, "alink") and (thread_id := thread_id_of(config)) is not None:
        yield call(checkpointer, "link", thread_id, cache.address)


def _report(node: str, action: str, **figures: Any) -> None:
    """An error is reported by its kind alone, since its text may quote a message."""
    report(node, action, level=logging.WARNING if "error" in figures else logging.INFO, **figures)
