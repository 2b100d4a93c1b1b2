"""Another prompt to try when a provider has refused one."""

from lg_context.messages.content import attached_size, has_attachment, is_screenshot
from lg_context.window.compaction.fit import fit
from lg_context.window.providers import errors
from lg_context.window.window import Window

RETRY_SHARE = 0.7  # Each retry may take this share of the refused prompt's tokens.
LEAST_WINDOW = 1000  # No model has a smaller window, so a refusal teaches no lower limit.
HEAVY = 200_000  # Attachments of fewer characters are not what makes a request too heavy.


def another_try(window: Window, error: Exception) -> Window | None:
    """A window that the provider may accept after this error, if there is one."""
    if (unsent := _unsent_after(window, error)) != window.plan.get("unsent", {}):
        other = window.edit(unsent=unsent)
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


def _unsent_after(window: Window, error: Exception) -> dict[str, int]:
    """The plan's `unsent`, with the messages whose attachments most likely caused the error."""
    unsent, shown = window.plan.get("unsent", {}), [m for s in window.history for m in s.shown]
    attached = [m for m in shown if m.type != "ai" and has_attachment(m) and not is_screenshot(m)]
    is_heavy = errors.is_too_heavy(error) and sum(map(attached_size, attached)) > HEAVY
    if is_heavy or errors.has_too_much_media(error):
        attached = attached[:-1] or attached
    elif not (attached and errors.is_bad_media(error)):
        return unsent
    else:
        # What came before the model's last reply was accepted once, so the new ones are left out
        # first. If that did not help, they come back and the old ones go.
        accepted = max((window.index(m.id) for m in shown if m.type == "ai"), default=-1)
        new = [message for message in attached if window.index(message.id) > accepted]
        unsent = {i: size for i, size in unsent.items() if new or window.index(i) <= accepted}
        attached = new or attached
    return unsent | {str(message.id): attached_size(message) for message in attached}
