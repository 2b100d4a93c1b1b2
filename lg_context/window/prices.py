"""Prices, and what a group of calls costs at them."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

OUTPUT = 5
"""If it is not given, output is taken to cost so many times input, as with most providers."""
PRECISION = 1024  # Fractions of a power of two add up exactly.
HOUR_SURCHARGE = 0.75  # Claude's cache costs twice the input for an hour, and not 1.25 times.


class Cost(float):
    """A number of dollars that says whether it is an estimate."""

    is_estimate: bool

    def __new__(cls, dollars: float, is_estimate: bool = False) -> "Cost":
        cost = super().__new__(cls, dollars)
        cost.is_estimate = is_estimate
        return cost

    def __repr__(self) -> str:
        return f"{self} (estimate)" if self.is_estimate else str(self)

    def __str__(self) -> str:
        return float.__repr__(self)


class Tokens(NamedTuple):
    """What calls are billed for. `cached` and `written` are parts of `input`."""

    input: float = 0
    cached: float = 0
    written: float = 0
    output: float = 0
    for_an_hour: float = 0
    """The part of `written` that is kept for an hour, at a higher price."""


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

    def uncached(self) -> "Prices":
        """For a provider that caches nothing."""
        return replace(self, cached_input=self.input, cache_write=self.input)

    def of(self, tokens: Tokens, *, summarizer: bool = False) -> float:
        cached = tokens.cached * _price(self.cached_input, 0.1 * self.input)
        fresh = tokens.input - tokens.cached
        if summarizer:
            own = fresh * _price(self.summarizer_input, 0.2 * self.input)
            return (cached + own + tokens.output * self.summarizer_output) / 1e6
        written = tokens.written * _price(self.cache_write, 1.25 * self.input)
        written += tokens.for_an_hour * HOUR_SURCHARGE * self.input
        plain = (fresh - tokens.written) * self.input
        return (cached + written + plain + tokens.output * self.output) / 1e6


def _price(given: float | None, default: float) -> float:
    return default if given is None else given


def listed(tokens: Tokens, calls: int, model: str, provider: str) -> float | None:
    """The cost of so many like calls by `genai-prices`, or None if it does not list the model."""
    from genai_prices import Usage, calc_price

    # A large prompt can have a higher price, so it is an average call that is priced. Its parts
    # are rounded down, since they must not add up to more than the whole.
    each = Tokens(*(math.floor(PRECISION * count / calls) / PRECISION for count in tokens))
    names = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
    given: dict[str, Any] = dict(zip((*names, "cache_write_1h_tokens"), each, strict=True))
    # OpenAI's client also reaches other makers' models, and a gateway's have a slash in their name.
    others = ["openrouter"] * ("/" in model) + [None] if provider in ("", "openai") else []
    for seller in filter(lambda name: name != "", [provider, *others]):
        try:
            return calls * float(calc_price(Usage(**given), model, provider_id=seller).total_price)
        except LookupError:
            continue
    return None
