"""Another prompt to try when a provider has refused one."""

from collections.abc import Iterator

from lg_context.window.compaction import attachments
from lg_context.window.compaction.fit import fit
from lg_context.window.providers import errors
from lg_context.window.providers.server_tools import referred_tools
from lg_context.window.window import Window

RETRY_SHARE = 0.7  # Each retry may take this share of the refused prompt's tokens.
LEAST_WINDOW = 1000  # No model has a smaller window, so a refusal teaches no lower limit.
HEAVY = 200_000  # Attachments of fewer characters are not what makes a request too heavy.


def another_try(window: Window, error: Exception) -> Window | None:
    """A window that the provider may accept after this error, if there is one."""
    if errors.is_bad_breakpoint(error) and not window.plan.get("unmarked"):
        return window.edit_unseen(unmarked=True)
    if errors.is_bad_loaded_tool(error) and window.loaded and not window.plan.get("dispatched"):
        return window.edit(dispatched=True)
    return next(
        (other for other in _tries(window, error) if other.prompt() != window.prompt()), None
    )


def _tries(window: Window, error: Exception) -> Iterator[Window]:
    """The remedies that fit the error, the mildest first. Some may change nothing."""
    yield _lighter(window, error)
    if errors.is_too_long(error):
        lower = max(LEAST_WINDOW, int(RETRY_SHARE * window.tokens))
        yield fit(window.edit(refused=[window.budget.limit, lower, len(window.messages)]))
    if errors.is_stale_thinking(error):
        yield window.edit(bound_thinking=True)
    if errors.is_bad_reasoning(error) and window.messages:
        yield window.edit(unreasoned=window.messages[-1].id)
    if errors.is_bad_call_id(error):
        yield window.edit(plain_ids=True)
    if errors.refers_to_missing_tool(error):
        missing = referred_tools(window.prompt()) - window.budget.tools.keys()
        yield window.edit(missing_tools=sorted(missing.union(window.plan.get("missing_tools", ()))))
    if isinstance(error, UnicodeEncodeError) or "surrogate" in str(error)[: errors.READ]:
        yield window.edit(plain_text=True)


def _lighter(window: Window, error: Exception) -> Window:
    """The window without the attachments that most likely caused the error, if any did."""
    if not (shown := attachments.shown(window.history)):
        return window
    is_heavy = errors.is_too_heavy(error) and sum(each.size for each in shown) > HEAVY
    if is_heavy or errors.has_too_much_media(error):
        older = [each for each in shown if each.message_id != shown[-1].message_id]
        return attachments.without(window, older or shown[:-1] or shown)
    if not errors.is_bad_media(error):
        return window
    # What came before the model's last reply was accepted once, so the new ones are left out first.
    # If that did not help, they come back and the old ones go.
    replies = (step.start for step in window.history if step.shown[0].type == "ai")
    accepted = max(replies, default=-1)
    if new := [each for each in shown if window.index(each.message_id) > accepted]:
        return attachments.without(window, new)
    unsent = window.plan.get("unsent", {})
    old = {id_: left for id_, left in unsent.items() if window.index(id_) <= accepted}
    return attachments.without(window.edit(unsent=old), shown)
