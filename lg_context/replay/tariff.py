"""The prices by which a replay's tokens become dollars."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from lg_context.replay.play import Call
from lg_context.window.bills import BAND
from lg_context.window.prices import OUTPUT, Prices, Tokens, listed

USUAL = Prices(output=OUTPUT, summarizer_output=0.2 * OUTPUT)
"""These stand in when no model is known: a dollar for a million tokens, and the usual ratios."""


@dataclass(frozen=True)
class Tariff:
    model: str = ""
    summarizer: str = ""
    prices: Prices = USUAL
    """They hold for whichever of the two has no name."""

    def model_of(self, call: Call) -> str:
        """Unless a model or prices were given, each call costs what its recorded model does."""
        is_open = not self.model and self.prices is USUAL
        return call.model if is_open and is_listed(call.model) else self.model

    def unmanaged(self, call: Call) -> float:
        return self._cost(call.unmanaged, self.model_of(call))

    def managed(self, call: Call) -> float:
        writing = self._cost(call.summarizer, self.summarizer, is_summarizer=True)
        return self._cost(call.managed, self.model_of(call)) + writing

    def bill(self, calls: Iterable[Call]) -> float:
        return sum(map(self.managed, calls))

    def _cost(self, tokens: Tokens, model: str, *, is_summarizer: bool = False) -> float:
        if not (model and tokens.input):
            return self.prices.of(tokens, summarizer=is_summarizer)
        return _rates(model, int(tokens.input - 1) // BAND).of(tokens)


@lru_cache(1024)
def is_listed(model: str) -> bool:
    return bool(model) and _listed(model, Tokens(1)) is not None


def _listed(model: str, tokens: Tokens) -> float | None:
    provider, _, name = model.partition(":")
    found = listed(tokens, 1, name, provider) if name else None
    return listed(tokens, 1, model, "") if found is None else found


@lru_cache(1024)
def _rates(model: str, band: int) -> Prices:
    """A model's prices for prompts of about one size, as looking up each call's would be slow."""
    size = (band + 1) * BAND
    kinds = Tokens(size), Tokens(size, size), Tokens(size, 0, size), Tokens(size, output=size)
    plain, cached, written, both = (1e6 * (_listed(model, each) or 0) / size for each in kinds)
    return Prices(input=plain, cached_input=cached, cache_write=written, output=both - plain)
