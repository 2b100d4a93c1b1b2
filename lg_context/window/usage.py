"""What a thread has cost, beside what the same conversation would have cost unmanaged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import reduce
from itertools import accumulate
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.models import cache_policy, name_of
from lg_context.provenance import PLAN
from lg_context.window.bills import Bills, bill_of, dollars, is_summarizers, priced, tokens_of
from lg_context.window.own_tools import OWN_TOOLS
from lg_context.window.plan import read_plan
from lg_context.window.prices import Cost, Prices, Tokens
from lg_context.window.steps import split
from lg_context.window.window import Window

LEAST_CACHED = 1024
"""Providers cache no shorter prefix, unless the model's profile gives another size."""
READ_AT_LEAST = 0.55
"""A provider that reads the whole prompt counts at least this share of what we do."""
TOO_OFTEN, LONG_THREAD = 3, 50
"""Advice is given if summaries come more often than every third call, or never in fifty."""


@dataclass(frozen=True, kw_only=True)
class Usage:
    """A thread's totals. Input is by our own count, so managed and unmanaged compare."""

    calls: int = 0
    input_tokens: int = 0
    cacheable_tokens: int = 0
    """Input that repeated the start of the previous prompt."""
    parts: Mapping[str, int] = field(default_factory=dict)
    """Input by part of the prompt: system, tools, request, words, summary, recall and history."""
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
    bills: Bills = field(default_factory=dict, repr=False)
    """What providers reported, by model."""

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> "Usage":
        """From a graph's state or result. If that has no plan, its replies' figures are summed."""
        if "usage" in (state.get(PLAN) or ()) or "messages" not in state:
            totals = read_plan(state).get("usage", {})
        else:
            totals = reduce(_with_reply, state["messages"], {})
        return cls(**{item.name: totals[item.name] for item in fields(cls) if item.name in totals})

    def cost(self, prices: Prices | None = None) -> Cost:
        """The bill in dollars, for what the providers reported, and else by our own count.

        Without `prices`, they come from `genai-prices`. A model that it lacks gets `Prices()`.
        """
        costs = [dollars(name, figures, prices) for name, figures in self._entries().items()]
        return Cost(sum(cost for cost, _ in costs), any(is_guess for _, is_guess in costs))

    def unmanaged_cost(self, prices: Prices | None = None) -> Cost:
        """An estimate for the whole history, which providers count and cache as they did ours."""
        total = 0.0
        for name, figures in self._entries().items():
            if is_summarizers(name) or not (counted := figures.get("counted")):
                continue
            was, cacheable = tokens_of(figures), figures.get("cacheable", 0)
            scale = was.input / self.input_tokens
            hits = min(1, was.cached * counted / (cacheable * was.input)) if cacheable else 1
            tokens = scale * self.unmanaged_tokens
            cached = scale * hits * self.unmanaged_cacheable_tokens
            written = (tokens - cached) * was.written / max(1, was.input - was.cached)
            would = Tokens(
                tokens, cached, written, was.output, written * was.for_an_hour / max(1, was.written)
            )
            theirs, ours = (
                priced(name, each, int(figures["calls"]), prices)[0] for each in (would, was)
            )
            total += theirs * (dollars(name, figures, prices)[0] / ours if ours else 1)
        return Cost(total, is_estimate=True)

    def _entries(self) -> Bills:
        """The bills, and an estimate of the calls that have none, as in a thread of release 0.1."""
        entries = dict(self.bills)
        summarizers = self.summarizer_input_tokens + self.summarizer_cached_tokens
        for role, calls, counted, cached, output in (
            ("model", self.calls, self.input_tokens, self.cacheable_tokens, self.output_tokens),
            (
                *("summarizer", self.summarizer_calls, summarizers),
                *(self.summarizer_cached_tokens, self.summarizer_output_tokens),
            ),
        ):
            rest = {"calls": calls, "counted": counted, "cacheable": cached, "output": output}
            for figures in (each for name, each in self.bills.items() if name.startswith(role)):
                rest = {key: rest[key] - int(figures.get(key, 0)) for key in rest}
            if rest["calls"] > 0:
                tokens = _estimate(rest["counted"], rest["cacheable"], rest["output"])
                entries[f"{role} 0 :"] = added(
                    entries.get(f"{role} 0 :", {}), **rest | tokens._asdict(), estimated=1
                )
        return entries

    @property
    def advice(self) -> str | None:
        """What to change, if summaries fire too often or never."""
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


def added(totals: Mapping[str, Any], **figures: Any) -> dict[str, Any]:
    out = dict(totals)
    for name, value in figures.items():
        if isinstance(value, dict):
            out[name] = added(out.get(name, {}), **value)
        elif value:
            out[name] = out.get(name, 0) + value
    return out


def with_work(totals: Mapping[str, Any], **figures: Any) -> dict[str, Any]:
    """The totals with a node's work added. The next reply also carries that work's figures."""
    return added(totals, **figures, since_reply=figures)


def work_before(window: Window) -> dict[str, Any]:
    work = window.plan.get("usage", {}).get("since_reply")
    return {"work": work} if work else {}


def _with_reply(totals: dict[str, Any], message: BaseMessage) -> dict[str, Any]:
    figures = getattr(message, "response_metadata", {}).get(PLAN, {})
    if "parts" not in figures:
        return totals
    known = {item.name: figures[item.name] for item in fields(Usage) if item.name in figures}
    totals = added(totals, calls=1, bills=_bill(message, "", figures), **known)
    return added(totals, **figures.get("work", {}))


def _estimate(tokens: int, cacheable: int, output: int) -> Tokens:
    """With no report, all that the provider has not cached is taken to be written to its cache."""
    return Tokens(tokens, cacheable, tokens - cacheable, output)


def _bill(reply: BaseMessage, model: str, figures: Mapping[str, Any]) -> Bills:
    ours = _estimate(figures["input_tokens"], figures["cacheable_tokens"], figures["output_tokens"])
    return bill_of(reply, "model", model, ours)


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
    # Loaded tools are left out, since they come after the prefix that the last call shared.
    fixed = window.parts["system"] + window.budget.tool_tokens(window.plan.get("tools"))
    running = list(accumulate((step.tokens for step in window.steps), initial=fixed))
    repeated = [n for at, n in last.get("seams", ()) if running[at : at + 1] == [n]]
    cacheable = max(repeated, default=0) if last.get("tools") == window.plan.get("tools") else 0
    history, earlier = _history_tokens(window, last)
    theirs = (name for name in window.budget.tools if name not in OWN_TOOLS)
    always = window.budget.system_tokens() + window.budget.tool_tokens(theirs)
    reported = reply.__dict__.get("usage_metadata") or {}
    figures = {
        "input_tokens": window.tokens,
        "cacheable_tokens": _cached(window, cacheable),
        "parts": dict(window.parts),
        "unmanaged_tokens": always + history,
        "unmanaged_cacheable_tokens": _cached(window, always + earlier) if earlier else 0,
        "provider_input_tokens": reported.get("input_tokens") or 0,
        "provider_cached_tokens": (reported.get("input_token_details") or {}).get("cache_read")
        or 0,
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
    model = window.budget.model
    bill = _bill(reply, model if isinstance(model, str) else name_of(model), figures)
    return figures, {
        **added(totals, calls=1, bills=bill, **figures),
        "last": last,
        "since_reply": {},
    }


def seems_truncated(window: Window, figures: Mapping[str, Any]) -> bool:
    """Whether the prompt grew while the provider's count fell far short, as Ollama's does when it
    silently cuts a prompt. It is only a guess, since some gateways leave cached tokens out."""
    ours, theirs = window.plan.get("usage", {}).get("last", {}).get("counts", (0, 0))
    read = figures["provider_input_tokens"]
    is_newly_short = theirs >= READ_AT_LEAST * ours and read < READ_AT_LEAST * window.tokens
    return bool(is_newly_short and 0 < 2 * (window.tokens - ours) < read <= theirs)


def _cached(window: Window, tokens: int) -> int:
    """How much of a repeated prefix of this size the model's provider can cache."""
    ways = cache_policy(window.budget.model)
    sizes = (
        [LEAST_CACHED]
        if ways is None
        else [w.get("min_tokens", LEAST_CACHED) for w in ways.values()]
    )
    return tokens if any(tokens >= least for least in sizes) else 0


def _history_tokens(window: Window, last: Mapping[str, Any]) -> tuple[int, int]:
    """Tokens in all the messages, and in those of them that the previous call had too."""
    start = window.index(last.get("through")) + 1
    earlier = last["history"] if start == last.get("messages") else 0
    new = split(window.messages, start if earlier else 0, len(window.messages))
    return earlier + sum(window.budget.counter.step(step.shown) for step in new), earlier
