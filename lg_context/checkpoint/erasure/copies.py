"""Copies of a message that lack its id, and the links by which an erasure finds them.

There are two kinds. Here a message's *source* is the raw input, write or resume value that it was
made from. A *call* is its tool call, repeated in a `Send` or a request for approval. Links are
stored as such values are written, so an equal string anywhere else is never taken for a copy.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Send

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import messages as msg
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec import templates
from lg_context.checkpoint.codec.references import Manifest, Ref
from lg_context.checkpoint.items import LINK, MESSAGES, OTHERS, VALUES, Item
from lg_context.checkpoint.thread import Thread
from lg_context.messages import fields
from lg_context.messages.calls import calls as tool_calls
from lg_context.messages.calls import is_call
from lg_context.messages.matching import PLACEHOLDER
from lg_context.upstream import deepagents
from lg_context.upstream.channels import COMMAND_TASK, PREVIOUS, RESUME, START, is_internal
from lg_context.values import equal, map_parts, parts, walk, with_parts

# Prefixes of links' keys. No message's key has a tab in it, so the two cannot collide.
STEP, ORIGIN, CALL = "\tstep:", "\torigin:", "\tcall:"
NAME_FIELDS = ("name", "action", "tool", "tool_name")


def link(thread: Thread, key: str, items: Iterable[Item], **place: Any) -> None:
    thread.add(OTHERS, LINK, key, None, {"items": [item.number for item in items], **place})


def is_passing(channel: str, *, watched: bool) -> bool:
    """Whether a value lasts only one step, as in an internal channel or a `watched` write."""
    return watched or (is_internal(channel) and channel != PREVIOUS)


def has_text(value: Any) -> bool:
    return any(isinstance(part, str) for part in walk(value, keys=False))


def note_value(
    thread: Thread, at: Address, channel: str, ref: Ref, *, task: str | None, watched: bool
) -> None:
    """Store links to the copies in a task's write, or with no `task`, in a checkpoint's value."""
    if not is_passing(channel, watched=watched and task is not None):
        return
    template, head = thread.template(ref), thread.load([n for n in [fmt.head_of(ref)] if n])
    for key in {call_key(part) for part in walk(template) if name_field(part)}:
        link(thread, key, head, ns=at.ns, checkpoint=at.id)
    sources = head if (watched or channel in (START, RESUME)) and has_text(template) else []
    if task is not None or channel == START:
        lists = map(thread.listing, fmt.holes_of(ref))
        sources += [i for each in lists for i in each.items if not i.key and i.is_live_message]
    if sources:
        link(thread, STEP + at.id, sources, channel=channel, task=task)
        thread.row.notice(source=True)


def note_checkpoint(
    thread: Thread, at: Address, manifest: Manifest, parent: Manifest | None, around: Iterable[str]
) -> None:
    """Link a checkpoint's own copies, and note the step in which its new messages were made.

    `around` are the enclosing graphs' checkpoint ids, under which resume values are stored.
    """
    for channel, ref in manifest.values.items():
        if not parent or ref != parent.values.get(channel):
            note_value(thread, at, channel, ref, task=None, watched=False)
    if not parent or not thread.row.has_sources:
        return
    before, steps = parent.holdings(), [parent.checkpoint["id"], *around]
    for channel, holes in manifest.holdings().items():
        if not is_passing(channel, watched=False) and holes != before.get(channel):
            for item in thread.load(fmt.gained(before.get(channel, []), holes)):
                if item.key and item.is_live_message:
                    link(thread, ORIGIN + item.key, [item], channel=channel, steps=steps)


def name_field(value: Any) -> str | None:
    """The field that names the tool, if a value has the form of a call or of an approval of one."""
    if not isinstance(value, dict) or "args" not in value:
        return None
    return next((name for name in NAME_FIELDS if isinstance(value.get(name), str)), None)


def tool_of(call: Mapping[str, Any]) -> str:
    return str(call[name_field(call) or "name"])


def call_key(call: Mapping[str, Any]) -> str:
    return CALL + msg.key_for(call.get("id") or tool_of(call))


@dataclass
class Copies:
    messages: list[Item] = field(default_factory=list)
    values: dict[Item, Any] = field(default_factory=dict)
    """Each item that holds a copy, mapped to its value with the copy taken out."""
    links: list[Item] = field(default_factory=list)
    """The links to delete, since their copies are being erased."""

    def edit(self, item: Item, change: Callable[[Any], Any]) -> None:
        old = self.values.get(item, item.value)
        if (new := templates.edit(item.kind, old, change)) is not old:
            self.values[item] = new


def find(thread: Thread, messages: Collection[Item], spare: Collection[int]) -> Copies:
    """Find the copies of these messages, except in the items whose numbers are in `spare`."""
    found = Copies()
    _find_sources(thread, messages, spare, found)
    _find_calls(thread, messages, spare, found)
    _find_files(thread, messages, found)
    return found


def _find_files(thread: Thread, messages: Collection[Item], found: Copies) -> None:
    """deepagents keeps a very large message in a file of the state, which the message names."""
    paths = {deepagents.file_of(item.value) for item in messages} - {None}

    def emptied(value: Any) -> Any:
        files = {path: parts(value).get(path) for path in paths} if isinstance(value, dict) else {}
        held = {path: file for path, file in files.items() if "content" in parts(file)}
        new = {path: with_parts(file, {"content": PLACEHOLDER}) for path, file in held.items()}
        return map_parts(with_parts(value, new), emptied)

    values = (
        (item for item in thread.select("shape IS NULL") if item.kind in VALUES) if paths else ()
    )
    for item in thread.loaded(values):
        found.edit(item, emptied)


def _linked(thread: Thread, links: Iterable[Item], spare: Collection[int]) -> list[Item]:
    numbers = {number for each in links for number in (each.shape or {})["items"]}
    return [item for item in thread.existing(numbers.difference(spare)) if item.shape is None]


def _find_sources(
    thread: Thread, messages: Collection[Item], spare: Collection[int], found: Copies
) -> None:
    traces: dict[str | None, set[int]] = {}
    for item in messages:
        traces.setdefault(f"{ORIGIN}{item.key}", set()).update(_traces(item.value))
    for origin in thread.with_keys([key for key in traces if key]):
        found.links.append(origin)
        made, own = origin.shape or {}, traces[origin.key]
        step, channel = made["steps"][0], made["channel"]
        thread.cache.traces[step] = thread.cache.traces.get(step, set()) | own
        for source in thread.with_keys([STEP + id_ for id_ in made["steps"]]):
            place = source.shape or {}
            # `Command(resume=...)` is stored with the outermost graph.
            is_command = (place["channel"], place["task"]) == (RESUME, COMMAND_TASK)
            if source.key != STEP + step and not is_command:
                continue
            for item in _linked(thread, [source], spare):
                if item.kind not in MESSAGES:
                    found.edit(item, without_source(place["channel"], channel, own))
                elif is_source(item.value, own):
                    found.messages.append(item)


def _traces(message: Any) -> set[int]:
    """Hashes that recognise a message's raw input, so that its text need not stay in memory."""
    content = fields.field(message, "content")
    return {hash(msg.content_key(message)), *([hash(str(content))] if content else ())}


def is_source(message: Any, traces: Collection[int]) -> bool:
    return hash(msg.content_key(message)) in traces


def without_source(written_to: str, channel: str, traces: Collection[int]) -> Callable[[Any], Any]:
    """A function that blanks a `channel` message's raw input in a value `written_to` a channel."""

    def blank(value: Any) -> Any:
        if isinstance(value, str | list) and value and hash(str(value)) in traces:
            return PLACEHOLDER
        return map_parts(value, blank)

    def blank_input(value: Any) -> Any:
        if isinstance(value, str | list | tuple):  # The input is not a dict of channels.
            return blank(value)
        name = "messages" if channel == PREVIOUS else channel
        old = parts(value).get(name)
        return value if (new := blank(old)) is old else with_parts(value, {name: new})

    if written_to == START:
        return blank_input
    return blank if written_to in (channel, RESUME) else lambda value: value


def _calls(message: Item) -> list[Any]:
    return list(filter(is_call, tool_calls(message.value)))


def _repeats(copy: Mapping[str, Any], calls: Iterable[Any]) -> bool:
    return any(
        (copy.get("id") or call.get("id"), tool_of(copy)) == (call.get("id"), call["name"])
        and equal(copy["args"], call["args"])
        for call in calls
    )


def _find_calls(
    thread: Thread, messages: Collection[Item], spare: Collection[int], found: Copies
) -> None:
    calls = [call for item in messages for call in _calls(item)]
    keys = {call_key(c) for call in calls for c in (call, {"name": call["name"]})}
    erased = set(map(thread.identity, messages))
    for each in thread.with_keys(keys):

        def is_erased(part: Any, place: Any = each.shape) -> bool:
            if not name_field(part) or not _repeats(part, calls):
                return False
            # Some providers reuse call ids, and an approval has none, so an equal call may be that
            # of a message that stays.
            at = Address(thread.id, place["ns"], place["checkpoint"])
            return all(thread.identity(caller) in erased for caller in _callers(thread, at, part))

        for item in _linked(thread, [each], spare):
            found.edit(item, lambda value: _without_calls(value, is_erased))
            template = templates.value_of(item.kind, found.values.get(item, item.value))
            left = (part for part in walk(template) if name_field(part) and part["args"])
            if all(call_key(call) != each.key for call in left):
                found.links.append(each)


def _callers(thread: Thread, at: Address, call: Any) -> list[Item]:
    """The last message to make this call, in a checkpoint or in what its tasks wrote.

    If the checkpoint has yet to arrive, or only relays a subgraph's approval, it has no such
    message. Then every live message that makes the call is returned.
    """

    def making(items: list[Item]) -> list[Item]:
        return [item for item in items if item.shape is None and _repeats(call, _calls(item))]

    saved = thread.get(at.ns, at.id)
    holes = [ranges for held in thread.held_at(at.ns, at.id).values() for ranges in held]
    holes += fmt.holes_in(ref for *_, ref in fmt.refs_of(saved)) if saved else []
    return making(thread.messages_in(holes))[-1:] or making(thread.live_messages())


def _without_calls(value: Any, is_erased: Callable[[Any], bool]) -> Any:
    if is_erased(value):
        # An approval also spells out the arguments, in its description.
        prose = [
            k
            for k, v in value.items()
            if isinstance(v, str) and k not in (*NAME_FIELDS, "id", "type")
        ]
        emptied = {**value, "args": {}, **dict.fromkeys(prose, PLACEHOLDER)}
        return value if equal(emptied, value) else emptied
    if isinstance(value, Send) and any(map(is_erased, walk(value))):
        # LangGraph skips a Send to a node that it does not have, so the tool cannot run.
        value = with_parts(value, {"node": "__erased__"})
    return map_parts(value, lambda part: _without_calls(part, is_erased))
