"""When it pays to fold large results and arguments that the model has read, and which."""

from collections.abc import Callable
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from lg_context.messages.content import has_attachment, plain
from lg_context.messages.fields import role
from lg_context.window import placeholders
from lg_context.window.compaction import cuts, keeping, views
from lg_context.window.providers.thinking import has_bound_thinking
from lg_context.window.results.files import is_file_text
from lg_context.window.steps import Step, total
from lg_context.window.window import Window

# These were tuned on recorded Toolathlon and coding runs.
LARGE, LARGE_SHARE = 3000, 1 / 13  # A smaller result is cheap to keep, and is often copied from.
SMALLEST = 1000  # Folding fewer tokens saves too little. An image, which is not copied, folds here.
LARGE_ARGUMENTS = 2000  # The model wrote these itself, and so needs them less than a result.
CALLS_AHEAD = 12  # A fold must pay for itself within so many calls, as the run may end.
READS = 2  # A result is read by so many calls before it may fold.
# These are judgements.
READS_OF_FILES = 3  # An agent often reads a few files before it edits the first.
FULL = 0.6  # With `prefer="fidelity"`, nothing folds until the prompt takes this share.


class Fold(NamedTuple):
    """What there is to fold in one step, and how many tokens that saves."""

    step: Step
    results: list[BaseMessage]
    has_arguments: bool
    saving: float


def worth_folding(window: Window, keep: int | None, covers: Callable[[str], bool]) -> list[Fold]:
    """The folds that save the most beyond their cost, or none if nothing pays yet.

    An edit has all that follows it billed afresh, so it takes every later fold along.
    `covers` says, given a tool's name, whether its calls and results may be folded.
    """
    if window.budget.keeps_more and window.tokens < FULL * window.limit:
        return []
    large = max(SMALLEST, min(LARGE, LARGE_SHARE * window.limit))
    if not (steps := [step for step in window.movable if step.tokens > SMALLEST]):
        return []
    replies = [step for step in window.history if role(step.shown[0]) == "ai"]
    reads = {step: count for count, step in enumerate(reversed(replies))}
    found = (
        _fold_of(window, step, large, covers)
        for step in steps
        if reads.get(step, 0) >= max(1, _reads_needed(step) if keep is None else keep)
    )
    folds = [fold for fold in found if fold.saving]
    # This searches the results' text, so it is asked only once there is something to fold.
    free = keeping.sparing(window, [fold.step for fold in folds], in_use=True)
    folds = [fold for fold in folds if fold.step in free]
    if not folds or cuts.over(window) or window.budget.keeps_more:
        return folds
    # An edit voids all bound thinking, so the prompt then changes from the first such reply on.
    refused = window.plan.get("bound_thinking", False)
    thinking = (s.start for s in replies if has_bound_thinking(s.shown[0], refused))
    first_thinking, best, most = next(thinking, len(window.messages)), 0, 0.0
    for count in range(1, len(folds) + 1):
        start = min(folds[-count].step.start, first_thinking)
        cached = total(s for s in window.history if start <= s.start < replies[-1].start)
        saving = sum(fold.saving for fold in folds[-count:])
        if (gain := CALLS_AHEAD * saving - cuts.REWRITE * (cached - saving)) > most:
            best, most = count, gain
    return folds[len(folds) - best :]


def _reads_needed(step: Step) -> int:
    is_exact = any(is_file_text(call["args"]) for call, _ in views.results([step]))
    return READS_OF_FILES if is_exact else READS


def _fold_of(window: Window, step: Step, large: float, covers: Callable[[str], bool]) -> Fold:
    count, made, reply = window.budget.counter.part, list(views.results([step])), step.shown[0]
    referred = {id_ for view in window.views.values() for id_ in view["sources"][1:]}
    results = [
        result
        for call, result in made
        if count(result) > (SMALLEST if has_attachment(result) else large)
        if covers(call["name"]) and result.id not in referred
        if views.kind_of(window, result) != "digest"
    ]
    saving, arguments = (1 - views.DIGEST_SHARE) * sum(map(count, results)), 0
    least = min(large, LARGE_ARGUMENTS)
    if made and count(reply) > least and all(covers(call["name"]) for call, _ in made):
        arguments = count(reply) - count(placeholders.with_short_arguments(reply))
    has_arguments = arguments > least and reply.id not in window.plan.get("folded_calls", ())
    return Fold(step, results, has_arguments, saving + has_arguments * arguments)


def fold(window: Window, folds: list[Fold]) -> Window:
    going = {result.id for each in folds for result in each.results}
    known = "\n".join(plain(message) for message in window.prompt() if message.id not in going)
    digests = []
    for result in (result for each in folds for result in each.results):
        digests.append(views.folded(window, result, known))
        known += digests[-1]["text"] or ""
    calls = [str(each.step.shown[0].id) for each in folds if each.has_arguments]
    return views.with_views(
        window, digests, folded_calls=[*window.plan.get("folded_calls", ()), *calls]
    )
