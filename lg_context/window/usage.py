"""What a thread has cost, beside what the same conversation would have cost unmanaged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from itertools import accumulate
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from lg_context.window.own_tools import OWN_TOOLS
from lg_context.window.plan import read_plan
from lg_context.window.steps import split
from lg_context.window.window import Window

LEAST_CACHED = 1024
"""Providers cache no shorter prefix."""
OUTPUT = 5
"""If it is not given, output is taken to cost so many times input, as with most providers."""
READ_AT_LEAST = 0.55
"""A provider that reads the whole prompt counts at least this share of what we do."""
TOO_OFTEN, LONG_THREAD = 3, 50
"""Advice is given if summaries come more often than every third call, or never in fifty."""


class Fees(NamedTuple):
    """What a token costs, in reads of a cached token. `rewrite` is on top of reading it."""

    rewrite: float
    summarizer_input: float
    summarizer_output: float


@dataclass(frozen=True, kw_only=True)
class Prices:
    """The price of a million tokens. Other input prices follow from `input` unless given."""

    input: float = 1.0
    output: float = 0.0
    cached_input: float | None = None
    """By default a tenth of `input`."""
    cache_write: float | None = None
    """The price of input that is not cached yet. By default a quarter more than `input`."""
    summarizer_input: float | None = None
    """By default a fifth of `input`."""
    summarizer_output: float = 0.0

    def fees(self, *, has_model: bool, is_agents: bool) -> Fees:
        """For a summarizer, which may be the agent's own model and so read from its cache."""
        read = _price(self.cached_input, 0.1 * self.input) or 1e-9
        rewrite = _price(self.cache_write, 1.25 * self.input) / read - 1
        own = _price(self.summarizer_input, 0.2 * self.input)
        if is_agents:
            return Fees(rewrite, 1, (self.output or OUTPUT * self.input) / read)
        output = self.summarizer_output or OUTPUT * own
        return Fees(rewrite, own / read, output / read) if has_model else Fees(rewrite, 0, 0)


@dataclass(frozen=True, kw_only=True)
class Usage:
    """A thread's totals. Input is by our own count, so managed and unmanaged compare."""

    calls: int = 0
    input_tokens: int = 0
    cacheable_tokens: int = 0
    """Input that repeated the start of the previous prompt."""
    parts: Mapping[str, int] = field(default_factory=dict)
    unmanaged_tokens: int = 0
    unmanaged_cacheable_tokens: int = 0
    provider_input_tokens: int = 0
    provider_cached_tokens: int = 0
    output_tokens: int = 0
    freed: Mapping[str, int] = field(default_factory=dict)
    """Tokens that each node took out of the prompt."""
    summaries: int = 0
    summarizer_calls: int = 0
    summarizer_failures: int = 0
    summarizer_input_tokens: int = 0
    summarizer_cached_tokens: int = 0
    """Further input of the summarizer, which it read from the provider's cache."""
    summarizer_output_tokens: int = 0

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> "Usage":
        """From a graph's state, such as `graph.get_state(config).values`."""
        totals = read_plan(state).get("usage", {})
        return cls(**{item.name: totals[item.name] for item in fields(cls) if item.name in totals})

    def cost(self, prices: Prices = Prices()) -> float:
        summarizer = (
            self.summarizer_input_tokens * _price(prices.summarizer_input, 0.2 * prices.input)
            + self.summarizer_cached_tokens * _price(prices.cached_input, 0.1 * prices.input)
            + self.summarizer_output_tokens * prices.summarizer_output
        )
        return self._cost(self.input_tokens, self.cacheable_tokens, prices) + summarizer / 1e6

    def unmanaged_cost(self, prices: Prices = Prices()) -> float:
        return self._cost(self.unmanaged_tokens, self.unmanaged_cacheable_tokens, prices)

    def _cost(self, tokens: int, cached: int, prices: Prices) -> float:
        read = (tokens - cached) * _price(prices.cache_write, 1.25 * prices.input)
        read += cached * _price(prices.cached_input, 0.1 * prices.input)
        return (read + self.output_tokens * prices.output) / 1e6

    @property
    def advice(self) -> str | None:
        if self.summaries >= TOO_OFTEN and 0 < self.calls < TOO_OFTEN * self.summaries:
            return (
                f"Summaries fire every {self.calls / self.summaries:.1f} calls, and each voids the "
                "provider's cache. Raise the budget or trigger, or lower keep."
            )
        if not self.summaries and self.freed.get("trim"):
            return (
                "Summaries never fire, and Trim drops history that no summary covers. "
                "Put Summarize before it, with a lower trigger."
            )
        if not self.summaries and not self.freed and self.calls >= LONG_THREAD:
            return (
                f"Nothing was compacted in {self.calls} calls. If the prompts are larger than you "
                "want to pay for, lower the budget or trigger."
            )
        return None


def _price(given: float | None, default: float) -> float:
    return default if given is None else given


def added(totals: Mapping[str, Any], **figures: Any) -> dict[str, Any]:
    out = dict(totals)
    for name, value in figures.items():
        if isinstance(value, dict):
            out[name] = added(out.get(name, {}), **value)
        elif value:
            out[name] = out.get(name, 0) + value
    return out


def prefixes(window: Window) -> list[int]:
    """The lengths, in steps, of the prefixes that the next prompt may share with this one."""
    steps = window.steps
    system = [window.head] if window.head or window.budget.system_prompt else []
    moving = [at for at, step in enumerate(steps) if step.kind in ("summary", "recall")]
    moving += [at + 1 for at, step in enumerate(steps) if step.kind == "words"][-1:]
    return sorted({*system, *moving, len(steps)})


def of_call(window: Window, reply: BaseMessage) -> tuple[dict[str, Any], dict[str, Any]]:
    """The figures of one call, and the thread's totals with them added."""
    totals = window.plan.get("usage", {})
    last = totals.get("last", {})
    fixed = window.tokens - sum(step.tokens for step in window.steps)
    running = list(accumulate((step.tokens for step in window.steps), initial=fixed))
    repeated = [n for at, n in last.get("seams", ()) if running[at : at + 1] == [n]]
    cacheable = max(repeated, default=0) if last.get("tools") == window.plan.get("tools") else 0
    history, earlier = _history_tokens(window, last)
    theirs = (name for name in window.budget.tools if name not in OWN_TOOLS)
    always = window.budget.system_tokens() + window.budget.tool_tokens(theirs)
    reported = reply.__dict__.get("usage_metadata") or {}
    figures = {
        "input_tokens": window.tokens,
        "cacheable_tokens": _cached(cacheable),
        "parts": dict(window.parts),
        "unmanaged_tokens": always + history,
        "unmanaged_cacheable_tokens": _cached(always + earlier) if earlier else 0,
        "provider_input_tokens": reported.get("input_tokens") or 0,
        "provider_cached_tokens": reported.get("input_token_details", {}).get("cache_read") or 0,
        "output_tokens": reported.get("output_tokens") or 0,
    }
    last = {
        "seams": [[at, running[at]] for at in prefixes(window)],
        "tools": window.plan.get("tools"),
        "through": window.messages[-1].id if window.messages else None,
        "messages": len(window.messages),
        "history": history,
        "counts": [window.tokens, figures["provider_input_tokens"]],
    }
    return figures, {**added(totals, calls=1, **figures), "last": last}


def seems_truncated(window: Window, figures: Mapping[str, Any]) -> bool:
    """Whether the prompt grew while the provider's count fell far short, as Ollama's does when it
    silently cuts a prompt. It is only a guess, since some gateways leave cached tokens out."""
    ours, theirs = window.plan.get("usage", {}).get("last", {}).get("counts", (0, 0))
    read = figures["provider_input_tokens"]
    is_newly_short = theirs >= READ_AT_LEAST * ours and read < READ_AT_LEAST * window.tokens
    return bool(is_newly_short and 0 < 2 * (window.tokens - ours) < read <= theirs)


def _cached(tokens: int) -> int:
    return tokens if tokens >= LEAST_CACHED else 0


def _history_tokens(window: Window, last: Mapping[str, Any]) -> tuple[int, int]:
    """Tokens in all the messages, and in those of them that the previous call had too."""
    start = window.index(last.get("through")) + 1
    earlier = last["history"] if start == last.get("messages") else 0
    new = split(window.messages, start if earlier else 0, len(window.messages))
    return earlier + sum(window.budget.counter.step(step.shown) for step in new), earlier
