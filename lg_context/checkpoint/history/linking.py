"""Adding the links that a thread lacks if a stock saver or format version 1 wrote it."""

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.erasure import copies, detect
from lg_context.checkpoint.items import LINK, VALUES
from lg_context.checkpoint.thread import Thread


def ensure(thread: Thread) -> None:
    """Add any missing links. This reads the whole thread, so it waits until an erasure needs it."""
    if thread.row.linked:
        return
    thread.delete(thread.select("kind = ?", [LINK]))
    history, watched = thread.read_all(), thread.watched
    used, seen = set[int](), dict[int, int]()
    for write, ref in thread.with_refs(thread.tx.writes(thread.id)):
        at = Address(thread.id, write.ns, write.checkpoint_id)
        task, is_watched = write.task_id, write.channel in watched
        copies.note_value(thread, at, write.channel, ref, task=task, watched=is_watched)
        used |= fmt.numbers_in([ref], seen)
    for at, (saved, manifest) in history.items():
        under, around = Address.parent_of(saved), (saved.metadata.get("parents") or {}).values()
        parent = history[under][1] if under in history else None
        copies.note_checkpoint(thread, at, manifest, parent, around)
        if parent:
            detect.learn_traits(thread, parent, manifest)
        used |= fmt.numbers_in(manifest.refs(), seen)
    # Unused values go now. An overwritten `Command(resume=...)` value is among them: it may hold
    # the text of a message, but cannot be linked to it, so an erasure would miss it.
    if not thread.tx.shared_threads([thread.id]):
        values = (item for item in thread.select("shape IS NULL") if item.kind in VALUES)
        thread.delete([item for item in values if item.number not in used])
    thread.row.set_linked(True)
