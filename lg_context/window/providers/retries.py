"""Another prompt to try when a provider has refused one."""

from lg_context.messages.content import as_json, has_attachment, is_screenshot
from lg_context.window.compaction.fit import fit
from lg_context.window.providers import errors
from lg_context.window.window import Window

RETRY_SHARE = 0.7  # Each retry may take this share of the refused prompt's tokens.
LEAST_WINDOW = 1000  # No model has a smaller window, so a refusal teaches no lower limit.
HEAVY = 200_000  # Attachments of fewer characters are not what makes a request too heavy.


def another_try(window: Window, error: Exception) -> Window | None:
    """A window that the provider may accept after this error, if there is one."""
    if unsent := _refused_media(window, error):
        other = window.edit(unsent=[*window.plan.get("unsent", ()), *unsent])
    elif errors.is_too_long(error):
        lower = max(LEAST_WINDOW, int(RETRY_SHARE * window.tokens))
        other = fit(window.edit(refused=[window.budget.limit, lower, len(window.messages)]))
    elif errors.is_stale_thinking(error):
        other = window.edit(bound_thinking=True)
    elif errors.is_bad_breakpoint(error) and not window.plan.get("unmarked"):
        return window.edit_unseen(unmarked=True)
    else:
        return None
    return other if other.prompt() != window.prompt() else None


def _refused_media(window: Window, error: Exception) -> list[str]:
    """The ids of the messages whose attachments most likely caused the error."""
    shown = [message for step in window.history for message in step.shown]
    attached = [m for m in shown if m.type != "ai" and has_attachment(m) and not is_screenshot(m)]
    is_heavy = errors.is_too_heavy(error) and len(as_json([m.content for m in attached])) > HEAVY
    if is_heavy or errors.has_too_much_media(error):
        return [str(message.id) for message in attached[:-1] or attached]
    if not errors.is_bad_media(error):
        return []
    # What came before the model's last reply was accepted once, so it is suspected last.
    accepted = max((window.index(m.id) for m in shown if m.type == "ai"), default=-1)
    return [str(m.id) for m in [m for m in attached if window.index(m.id) > accepted] or attached]
