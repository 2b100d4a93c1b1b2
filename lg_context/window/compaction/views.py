"""Giving tool results their views: packed or excerpted on arrival, and later a digest."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage

from lg_context.messages.calls import calls, read_by_model
from lg_context.messages.content import body, checksum, is_attachment, is_screenshot
from lg_context.messages.fields import field, native
from lg_context.provenance import Derived, derive
from lg_context.window import placeholders, quotes
from lg_context.window.own_tools import READ_TOOL
from lg_context.window.results import packing
from lg_context.window.results.digest import digest
from lg_context.window.results.excerpt import excerpt
from lg_context.window.results.files import MOST_PACKED, suffixes, tidied
from lg_context.window.steps import Step
from lg_context.window.window import Window

OVERSIZED = 1 / 4  # No result takes more of the budget, so that a few of them fit beside history.
CAP = 8000  # Nor more tokens than this by default. Few recorded steps copy from beyond it.
EXCERPT = 3500  # On recorded runs, an excerpt of twice as many tokens is copied from no more often.
LONG_TOKEN = 8  # Text seldom averages more characters than this to a token.
SAMPLE = 20_000  # So many characters are enough to tell how many of them make a token.
SHORTEST = 100  # A view of fewer characters says too little to be worth making.
WORTH_PACKING = 600  # A result of fewer characters stays as it is, since it has little to save.
LEAST_SAVED = 0.1  # A packed result must be this much smaller, or it is not worth its odd form.
REFERABLE = 8  # A result may refer to so many of the results before it.
DIGEST_SHARE, LEAST_DIGEST = 0.12, 100  # A digest takes this share of a result, or so many tokens.

Made = tuple[Mapping[str, Any], BaseMessage]
"""A tool call, and its result as the prompt shows it."""


def results(steps: Iterable[Step]) -> Iterator[Made]:
    """The results in these steps that can have a view, each with its call."""
    for step in steps:
        if len(step.shown) > 1:
            made = {call["id"]: call for message in step.shown for call in calls(message)}
            for result in read_by_model(step.shown):
                if result.type == "tool" and result.id and not is_screenshot(result):
                    yield made.get(field(result, "tool_call_id"), {"name": "", "args": {}}), result


def kind_of(window: Window, result: BaseMessage) -> str | None:
    """The kind of view in which the prompt shows a result, if any."""
    return view.get("kind") if (view := window.views.get(result.id)) else None


def limit(window: Window, *, capped: bool) -> int:
    """The most tokens that one result may take."""
    most = int(OVERSIZED * window.budget.limit)
    return min(most, CAP) if capped and not window.budget.keeps_more else most


def oversized(window: Window, most: int) -> list[Made]:
    large = results(step for step in window.movable if step.tokens > most)
    return [made for made in large if window.budget.counter.remembered(body(made[1])) > most]


def unpacked(window: Window) -> list[Made]:
    """The results that are new since the last look, and large enough to be worth packing."""
    seen = window.index(window.plan.get("examined"))
    return [
        (call, result)
        for call, result in results(step for step in window.movable if step.start > seen)
        if result is window.lookup(str(result.id)) and len(body(result)) >= WORTH_PACKING
        if isinstance(result.content, str) or all(map(_is_simple, result.content))
    ]


def _is_simple(block: Any) -> bool:
    """Whether a view can stand for this block. Others, such as citable sources, must stay."""
    return native(block).get("type") == "text" or is_attachment(block)


def packed(window: Window, new: list[Made], most: int) -> list[Derived]:
    """Views that lose nothing, for those of these results that they shrink to `most` tokens."""
    given, made = {result.id: call["args"] for call, result in new}, []
    earlier = deque[BaseMessage](maxlen=REFERABLE)
    for _, result in results(window.history) if new else ():
        view = window.views.get(result.id)
        if result.id in given and (
            view := _packed(window, given[result.id], result, earlier, most)
        ):
            made.append(view)
            result = placeholders.viewed(result, view["text"] or "", with_attachments=True)
        is_whole = view.get("kind") == "packed" if view else result is window.lookup(str(result.id))
        if is_whole and window.budget.counter.remembered(body(result)) <= most:
            earlier.append(result)
    return made


def _packed(
    window: Window, arguments: Any, result: BaseMessage, earlier: Iterable[BaseMessage], most: int
) -> Derived | None:
    if len(original := body(result)) > MOST_PACKED:
        return None
    text, referred, count = tidied(original, arguments), [], window.budget.counter.remembered
    # A reference is undone when its result leaves the prompt, so the whole must fit too.
    if not suffixes(arguments) and count(original) <= most:
        named = {placeholders.handle(message): message for message in earlier}
        text, names = packing.without_repeats(text, {n: body(m) for n, m in named.items()})
        referred = [named[name] for name in names]
    if text == original or count(text) > min(most, (1 - LEAST_SAVED) * count(original)):
        return None
    return _view("packed", text, result, *referred)


def excerpted(window: Window, large: list[BaseMessage], tokens: int, kind: str) -> Window:
    """The window with an excerpt of at most `tokens` in the place of each of these results."""
    made, lengths = [], {}
    given = {result.id: call["args"] for call, result in results(window.history)}
    for result in large:
        if quotes.is_quoting(window.lookup(str(result.id)) or result):
            # A view of it would be a copy of other messages, which their erasure would miss.
            size = window.budget.counter.remembered(text := body(result))
            lengths[str(result.id)] = len(text) * tokens // (2 * size)
            continue
        original = _original(window, result)
        text = tidied(whole := body(original), given.get(result.id, {}))
        heading = _heading(window, original, f"shortened: an excerpt of {len(whole):,} characters")
        size = tokens if window.budget.keeps_more or kind == "squeezed" else min(tokens, EXCERPT)
        shown = _within(window, size, text, partial(excerpt, text, f"\n{heading}\n"))
        made.append(_view(kind, shown or heading, original))
    if lengths:
        window = window.edit(shortened={**window.plan.get("shortened", {}), **lengths})
    return with_views(window, made) if made else window


def folded(window: Window, result: BaseMessage, known: str) -> Derived:
    """A digest of the result. `known` is the text that the prompt will still hold beside it."""
    original, text = _original(window, result), body(result)
    size = window.budget.counter.remembered(text)
    what = f"folded: some values from {len(body(original)):,} characters, out of their context"
    heading = _heading(window, original, what)
    if quotes.is_quoting(window.lookup(str(result.id)) or result):
        return _view("digest", heading, original)  # Its text belongs to other messages.
    tokens = max(LEAST_DIGEST, int(DIGEST_SHARE * size)) * (2 if window.budget.keeps_more else 1)
    make = partial(digest, packing.without_colours(body(original))[:MOST_PACKED], known=known)
    return _view("digest", f"{heading}\n{_within(window, tokens, text, make) or ''}", original)


def _original(window: Window, shown: BaseMessage) -> BaseMessage:
    return quotes.expanded(window.lookup(str(shown.id)) or shown, window.lookup)


def _heading(window: Window, result: BaseMessage, what: str) -> str:
    failed = "The call failed. " if placeholders.has_failed(result) else ""
    return f"[{failed}Result {what}{placeholders.hint(result, READ_TOOL in window.budget.tools)}]"


def _within(window: Window, tokens: int, text: str, make: Callable[[int], str]) -> str | None:
    """What `make` gives for as many characters of `text` as fit in `tokens`, if anything fits."""
    count, sample = window.budget.counter.text, text[:SAMPLE]
    characters = tokens * min(LONG_TOKEN, len(sample) / max(1, count(sample)))
    while (characters := characters * placeholders.UNDERSHOOT) >= SHORTEST:
        if (size := count(made := make(int(characters)))) <= tokens:
            return made
        characters *= tokens / size
    return None


def _view(kind: str, text: str, *sources: BaseMessage) -> Derived:
    return derive(text, (str(m.id) for m in sources), kind=kind, checksum=checksum(sources))


def with_views(window: Window, views: Collection[Derived], **changes: Any) -> Window:
    """The window with these views, each in the place of any earlier form of its result."""
    new: dict[str | None, Derived] = {view["sources"][0]: view for view in views}
    lengths = {id_: n for id_, n in window.plan.get("shortened", {}).items() if id_ not in new}
    unseen = {message.id for message in window.history[-1].shown}
    change = window.edit_unseen if new.keys() <= unseen and not changes else window.edit
    return change(views=list({**window.views, **new}.values()), shortened=lengths, **changes)
