"""Leaving attachments out of a prompt, oldest first, for their bytes, number or tokens."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lg_context.messages.attachments import attached, attached_size
from lg_context.messages.kinds import is_request
from lg_context.models import layers
from lg_context.upstream.models import client_name
from lg_context.window.steps import Step
from lg_context.window.window import Window

REFILL = 0.6  # A cut leaves this share of a limit, since each one voids the provider's cache.
BYTES_A_TOKEN = 5  # Text takes about so many bytes in a request, with its JSON.
FEWER_IMAGES = {"mistral": 8, "bedrock": 20, "azure": 50}  # These clients' providers take no more.


class Shown(NamedTuple):
    message_id: str
    size: int
    is_image: bool


def shown(steps: Iterable[Step]) -> list[Shown]:
    """The attachments in these steps, oldest first."""
    messages = (message for step in steps if not step.is_plain for message in step.shown)
    return [Shown(m.id, *each) for m in messages if m.id for each in attached(m)]


def without(window: Window, leaving: Iterable[Shown]) -> Window:
    """The window without these attachments, which must be the first of their messages'."""
    unsent = dict(window.plan.get("unsent", {}))
    for message_id, count in Counter(each.message_id for each in leaving).items():
        size = attached_size(window.as_stored(message_id))
        earlier, then = unsent.get(message_id, (0, size))
        unsent[message_id] = [count + earlier * (then == size), size]
    return window if unsent == window.plan.get("unsent", {}) else window.edit(unsent=unsent)


def within_limits(window: Window) -> Window:
    """The window within its budget's bytes and images. What the request itself holds stays."""
    if not (everything := shown(window.history)):
        return window
    budget = window.budget
    client = client_name(layers(budget.model)[-1])
    most_images = min(
        [budget.max_images, *(n for name, n in FEWER_IMAGES.items() if name in client)]
    )
    most_bytes = budget.max_bytes - BYTES_A_TOKEN * min(window.tokens, window.limit)
    size, images = sum(each.size for each in everything), sum(e.is_image for e in everything)
    if size <= most_bytes and images <= most_images:
        return window
    leaving, unread = list[Shown](), {message.id for message in window.history[-1].shown}
    for each in shown(window.movable):
        # What the model has yet to see gives way only as far as it must.
        share = 1 if each.message_id in unread else REFILL
        if size <= share * most_bytes and images <= share * most_images:
            break
        leaving.append(each)
        size, images = size - each.size, images - each.is_image
    # A single file that is too heavy by our guess may still be accepted, so the provider judges.
    return without(
        window, leaving[:-1] if leaving[-1:] == everything[-1:] and not size else leaving
    )


def without_old(window: Window) -> Window:
    """The window without the attachments from before the previous turn."""
    turns = [step.start for step in window.history if is_request(step.shown[0])]
    start = turns[-2] if len(turns) > 1 else 0
    return without(window, shown(step for step in window.movable if step.start < start))
