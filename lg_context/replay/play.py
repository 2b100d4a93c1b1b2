"""Playing a recording through `build_agent`'s nodes. The replies are the recorded ones."""

import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from lg_context.flow import Flow, Request, blocking, run
from lg_context.messages.calls import calls
from lg_context.messages.fields import mark
from lg_context.nodes.model import call_once
from lg_context.pipeline import Options, Pipeline, arguments, check, own_tools
from lg_context.provenance import OURS, PLAN
from lg_context.replay.measures import Head, Meter, Sources, is_blind, words_kept
from lg_context.replay.recording import Recording
from lg_context.scripted import ScriptedModel
from lg_context.window.budget import Budget, BudgetError
from lg_context.window.own_tools import DISPATCH_TOKENS
from lg_context.window.plan import Plan
from lg_context.window.positions import positions_of
from lg_context.window.prices import Tokens
from lg_context.window.providers.tool_loading import way_for, with_loaded
from lg_context.window.tokens.counter import PER_MESSAGE
from lg_context.window.tokens.counter import Counter as TokenCounter
from lg_context.window.window import Window

FILLER = "The assistant has been working on the request, and has made some progress. "
FILLED = 20  # A stand-in's summary has so many of those sentences, which is a usual length.


class SettingsError(ValueError):
    """A node refused its options."""


@dataclass(frozen=True)
class Settings:
    """The arguments of `build_agent` that decide what its prompts hold."""

    max_input_tokens: int
    options: Mapping[str, Any] = field(default_factory=dict)
    has_summarizer: bool = False

    def pipeline(self, tools: list[dict[str, Any]], *, runs_tools: bool) -> Pipeline:
        options = cast(Options, dict(self.options))
        check(options)
        if options.get("summarize") is not False:  # Or the figures would vary with the timing.
            options["summarize"] = {**arguments(options, "summarize"), "background": False}
        budget = Budget(self.max_input_tokens, tools=tools, **arguments(options, "budget"))
        if runs_tools:
            ours = (t for t in own_tools(budget, None, options) if t.name not in budget.tools)
            budget = budget.with_tools([*tools, *ours])
        writer = ScriptedModel(script=lambda _: FILLER * FILLED) if self.has_summarizer else None
        return Pipeline(budget, writer, None, options, with_tools=runs_tools)


class Step(NamedTuple):
    """A recorded call of the model, as it is with no management."""

    at: int
    tokens: Tokens
    copied: set[str]


class Call(NamedTuple):
    where: str
    model: str
    unmanaged: Tokens
    managed: Tokens
    summarizer: Tokens
    """What the summarizer read and wrote before this call."""
    copies: bool
    is_blind: bool
    freed_by: list[str]


@dataclass
class Outcome:
    calls: list[Call] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    """The places of the replies whose request alone is over the budget."""
    words: int = 0
    words_kept: int = 0
    """The characters that users wrote, and those that each conversation's last prompt holds."""

    @property
    def blind(self) -> int:
        return sum(call.is_blind for call in self.calls)

    @property
    def copying(self) -> int:
        return sum(call.copies for call in self.calls)

    @property
    def kept_share(self) -> float:
        return self.words_kept / self.words if self.words else 1


class Replay:
    """Plays the same recordings with any settings."""

    def __init__(self, recordings: list[Recording]) -> None:
        self.recordings = recordings

    @cached_property
    def steps(self) -> list[list[Step]]:
        return [list(_steps(recording)) for recording in self.recordings]

    def play(self, settings: Settings, outcome: Outcome) -> Iterator[None]:
        """Fill `outcome`, and yield after each call. As in one agent, threads share a pipeline."""
        pipelines: dict[str, Pipeline] = {}
        for recording, steps in zip(self.recordings, self.steps, strict=True):
            runs_tools = bool(recording.tools) or any(map(calls, recording.messages))
            if (key := repr([runs_tools, recording.tools])) not in pipelines:
                try:
                    pipelines[key] = settings.pipeline(recording.tools, runs_tools=runs_tools)
                except (TypeError, ValueError) as error:
                    raise SettingsError(error) from None
            yield from _play(recording, steps, pipelines[key], outcome)


def _steps(recording: Recording) -> Iterator[Step]:
    budget, messages = Budget(sys.maxsize, tools=recording.tools), recording.messages
    meter, sources, done = Meter(budget.counter.part), Sources(), 0
    head = Head(None, budget.system_tokens() + budget.tool_tokens())
    for at, reply in enumerate(messages):
        if at and reply.type == "ai":
            sources.add(messages[done:at])
            tokens = meter.send(head, messages[:at])._replace(output=budget.counter.part(reply))
            yield Step(done := at, tokens, sources.copied_by(reply))


def _play(
    recording: Recording, steps: list[Step], pipeline: Pipeline, outcome: Outcome
) -> Iterator[None]:
    messages, budget, plan, words = recording.messages, pipeline.budget, Plan(), None
    meter = Meter(partial(_size, budget.counter))
    config: RunnableConfig = {"configurable": {"thread_id": uuid4().hex}}
    # A recording never changes, so each message is placed and hashed once, for all calls.
    positions = positions_of(messages, plan)
    for step in steps:
        reply, history = messages[step.at], messages[: step.at]
        positions = positions.checked(plan)
        try:
            window, work = run(_call(pipeline, Window(history, plan, budget, positions), config))
        except BudgetError:
            outcome.refused.append(str(reply.id))
        else:
            plan, listed = window.plan, window.plan.get("tools")
            prompt = with_loaded(window, way_for(window, None)).prompt()
            fixed = budget.system_tokens() + budget.tool_tokens(listed)
            head = Head(repr(listed), fixed + DISPATCH_TOKENS * (listed is not None))
            hidden = budget.tools.keys() - set(window.tools_in_view() or budget.tools)
            is_unlisted = any(call["name"] in hidden for call in calls(reply))
            call = Call(
                str(reply.id),
                recording.models.get(reply.id, ""),
                step.tokens,
                meter.send(head, prompt)._replace(output=step.tokens.output),
                Tokens(work["summarizer_input_tokens"], output=work["summarizer_output_tokens"]),
                bool(step.copied) or is_unlisted,
                is_blind(prompt, step.copied) or is_unlisted,
                list(work["freed"] or ()),
            )
            outcome.calls.append(call)
            words = prompt, history
        yield
    kept, written = words_kept(*words) if words else (0, 0)
    outcome.words_kept += kept
    outcome.words += written


def _size(counter: TokenCounter, message: BaseMessage) -> int:
    """Quotes are counted as a window counts them, by lines that it has mostly seen before."""
    is_quote = mark(message, OURS) == "recall"
    return PER_MESSAGE + counter.lines(message.text) if is_quote else counter.part(message)


def _call(pipeline: Pipeline, window: Window, config: RunnableConfig) -> Flow[tuple[Window, Any]]:
    """The window that the model is sent, and the figures of the nodes' work on it."""

    def send(window: Window) -> Request:
        return blocking(AIMessage, "")

    _, reply, window = yield from call_once((yield from pipeline.edit(window, config)), send)
    return window, Counter(reply.response_metadata[PLAN].get("work", {}))
