"""The plan: edits to the prompt, as plain data over an untouched list of messages."""

from collections.abc import Mapping
from typing import Annotated, Any, NotRequired, TypedDict

from langgraph.graph import MessagesState

from lg_context.provenance import PLAN, Derived

VERSION = 1

Span = list[Any]
"""`[message id, start, end]`: a range of characters in the message's plain text."""


class Clearing(TypedDict):
    """Tool results up to and including the message `through` are shown as a placeholder."""

    through: str
    include: list[str] | None
    exclude: list[str]
    arguments: bool
    placeholder: str | None
    pinned: NotRequired[list[str]]
    """The first message of each step that the rule spares."""


class Recalled(TypedDict):
    request: str
    spans: list[Span]


class Attempt(TypedDict):
    """A summary that was started and has not been applied, as it is under way, lost or failed."""

    job: str
    tries: int
    retry_at: int
    """How many messages the thread must have before the next try."""


class Plan(TypedDict, total=False):
    """How the prompt differs from the messages, named by id. Its only text is `Derived`."""

    version: int
    shared: bool
    """Whether a parent graph handed this plan over, and so will keep it."""
    home: str
    """The checkpoint namespace that keeps the plan of a subgraph whose parent does not."""
    handed: str | None
    """The last of the messages that such a subgraph was started with."""
    masked: bool
    """Whether other middleware changes the messages, so that the state's may not be sent out."""
    cut: str | None
    """The last message that has left the prompt. All before it have too, except the `kept`."""
    kept: list[str]
    summary: Derived | None
    ledger: Derived | None
    words: list[list[Span]]
    """The user's own words from before the cut. Each list is one message of the prompt."""
    words_dropped: int
    """How many tokens of the user's words did not fit there."""
    attempt: Attempt | None
    squeezed_words: list[Span] | None
    """What is shown in place of `words` while the prompt has no room for them."""
    squeezed: list[Any] | None
    """`[request id, characters]`: the summary is cut to this length during that request."""
    shortened: dict[str, int]
    """Characters shown of each message while the prompt has no room for more."""
    views: list[Derived]
    """Smaller forms of results. The first source is the result, and any others are referred to."""
    examined: str | None
    """The last message that `ClearToolResults` has seen. It packs only the results after it."""
    folded_calls: list[str]
    """The replies whose calls are shown with their large arguments cut short."""
    excluded: list[str]
    """The tools whose results are never cleared, and so are worth keeping through a summary."""
    unsent: dict[str, list[int]]
    """How many of a message's first attachments are left out, and its size, to notice an edit."""
    cleared: list[Clearing]
    readable: bool
    """Whether the model has the tool that reads a result again."""
    recalled: Recalled | None
    tools: list[str] | None
    """The list of tools that opens the prompt, if that is not all of them."""
    loaded: list[list[Any]]
    """`[message id, names]`: further tools, which are shown beside that message while it stays."""
    counted_tools: list[str]
    """The tools off the list whose use in this thread was counted towards the shared list."""
    edited: str | None
    """The last message at the time of the latest edit. Thinking up to it saw another prompt."""
    bound_thinking: bool
    """Whether the provider has refused thinking for that reason."""
    unreasoned: str | None
    """The last message at the time when the provider refused all of the reasoning so far."""
    missing_tools: list[str]
    """The tools that a provider's search once found, and that the agent no longer has."""
    dispatched: bool
    """Whether the provider has refused its own form of a loaded tool."""
    plain_ids: bool
    """Whether the provider has refused the form of a call's id."""
    plain_text: bool
    """Whether a text had half of a UTF-16 pair in it, which no client can send."""
    seen: list[int]
    """The checksums that `providers/checksums.py` describes."""
    unmarked: bool
    """Whether the provider has refused our cache breakpoints."""
    counted: dict[str, int]
    """Our count of the prompt behind the latest reply, to compare with the provider's."""
    refused: list[int] | None
    """`[the budget's limit, a lower one, the thread's length]` at a refusal for size."""
    usage: dict[str, Any]


def merge(plan: dict[str, Any], update: dict[str, Any] | None) -> dict[str, Any]:
    """Nodes send a patch. Anything else is a whole plan, from a parent graph or a subgraph."""
    if update and "patch" in update:
        return {**plan, **update["patch"], "version": VERSION}
    return {**(update or {}), "shared": True}


class ContextState(MessagesState):
    """`MessagesState` with the channel that holds the plan."""

    lg_context: Annotated[dict[str, Any], merge]


def read_plan(state: Mapping[str, Any]) -> Plan:
    if PLAN not in state:
        raise ValueError(
            f"The state has no {PLAN!r} channel to hold the plan. Either build the graph on "
            "ContextState or a subclass, as in StateGraph(ContextState), and annotate your own "
            "node's state likewise; or pass persist=True to the nodes, which then delete from "
            "the messages, and send those to the model as they are."
        )
    plan: Plan = state[PLAN] or Plan()
    if plan.get("version", VERSION) > VERSION:
        raise ValueError(
            f"This thread's plan has format {plan['version']}, and this lg-context reads up to "
            f"{VERSION}. Upgrade lg-context."
        )
    return plan
