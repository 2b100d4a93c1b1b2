"""What providers reported of a thread's calls, summed by model, and what that comes to.

A bill is plain data in the plan: `{"role size provider:model": {figure: sum}}`.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.window.prices import Prices, Tokens, listed

Bills = Mapping[str, Mapping[str, float]]

FLAT_UP_TO, BAND = 128_000, 8000
"""Some prices rise past a size of prompt, so large calls are summed in bands of like size."""
_ENDS = ("cache_read", "cache_creation")


def bill_of(reply: BaseMessage, role: str, model: str, counted: Tokens) -> Bills:
    """The bill of one call. `counted` is by our own count, and stands in if there is no report."""
    about, usage = reply.response_metadata, reply.__dict__.get("usage_metadata") or {}
    details = usage.get("input_token_details") or {}
    if read := usage.get("input_tokens"):
        # OpenAI's service tiers put their name before these keys.
        cached, written = (
            sum(n or 0 for k, n in details.items() if k.endswith(end)) for end in _ENDS
        )
        hour = details.get("ephemeral_1h_input_tokens") or 0
        written = max(written, hour + (details.get("ephemeral_5m_input_tokens") or 0))
        # Some gateways leave the cached tokens out of the input.
        read += (cached + written) * (cached + written > read)
        tokens = Tokens(read, cached, written, usage.get("output_tokens") or 0, hour)
    else:
        tokens = counted
    has_other_prices = about.get("service_tier") in ("flex", "priority")
    figures = {"calls": 1, "estimated": int(not read or has_other_prices), **tokens._asdict()}
    figures |= {"counted": counted.input, "cacheable": counted.cached}
    # OpenRouter, for one, states the price of each call.
    stated = about.get("cost", (about.get("token_usage") or {}).get("cost"))
    size = (tokens.input - 1) // BAND if tokens.input > FLAT_UP_TO else 0
    if isinstance(stated, int | float):
        figures, size = figures | {"dollars": stated}, "stated"  # type: ignore[assignment]
    model = about.get("model_name") or about.get("model") or model
    return {f"{role} {size} {about.get('model_provider') or ''}:{model}": figures}


def is_summarizers(name: str) -> bool:
    return name.startswith("summarizer ")


def tokens_of(figures: Mapping[str, float]) -> Tokens:
    return Tokens(*(figures.get(kind, 0) for kind in Tokens._fields))


def dollars(name: str, figures: Mapping[str, Any], prices: Prices | None) -> tuple[float, bool]:
    """The cost of one entry, and whether it is an estimate."""
    if name.split()[1] == "stated":
        return figures.get("dollars", 0), False
    cost, is_guess = priced(name, tokens_of(figures), figures["calls"], prices)
    return cost, is_guess or bool(figures.get("estimated"))


def priced(name: str, tokens: Tokens, calls: int, prices: Prices | None) -> tuple[float, bool]:
    """The cost of these tokens with an entry's model, and whether its prices had to be made up."""
    provider, _, model = name.split(" ", 2)[2].partition(":")
    if prices is None and model and (cost := listed(tokens, calls, model, provider)) is not None:
        return cost, False
    return (prices or Prices()).of(tokens, summarizer=is_summarizers(name)), prices is None
