"""The snapshots and writes from which LangGraph rebuilds a DeltaChannel."""

from collections.abc import Iterator, Sequence
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.codec.decoder import Decoder
from lg_context.checkpoint.codec.references import Ranges, Ref, Written
from lg_context.checkpoint.erasure import detect
from lg_context.checkpoint.erasure.runs import Run
from lg_context.checkpoint.thread import Thread

PAGE = 64  # Ancestors are read this many at a time, which saves a query for each.


def history(
    thread: Thread, at: Address, channels: Sequence[str], run: Run | None
) -> dict[str, Any]:
    target = thread.get(at.ns, at.id)
    manifest = target and fmt.manifest_of(target)
    if target is None or manifest is None:
        return dict(thread.tx.saver.get_delta_channel_history(config=at.config, channels=channels))
    seeds: dict[str, Ref] = {}
    chain = []
    for saved in ancestors(thread, target):
        chain.append([write for write in saved.pending_writes or () if write[1] not in seeds])
        values = ancestor.values if (ancestor := fmt.manifest_of(saved)) else {}
        seeds = {name: ref for name, ref in values.items() if name in channels} | seeds
        if len(seeds) == len(channels):
            break
    histories = {}
    for channel in channels:
        decoder, found = Decoder(thread, "none"), dict[str, Any](writes=[])
        held = manifest.deltas.get(channel, [])
        decoder.deltas, decoder.replayed, refs = [held], set(), list[Ref]()
        if channel in seeds:
            found["seed"] = decoder.decode(seeds[channel], "none")
        for task, name, value in (w for writes in reversed(chain) for w in writes):
            if name == channel:
                refs += [value.ref] if isinstance(value, Written) else [None]
                if decoder.replayed and detect.empties(thread, refs[-1]):
                    decoder.replayed.clear()
                found["writes"].append((task, name, decoder.write(value, name)))
        if has_others(thread, held, refs):
            whole = detect.apply(thread, fmt.holes_of(seeds.get(channel)), refs, lambda _: True)
            # The next checkpoint must be compared with what was really read. `update_state` has no
            # run to keep that in, but it writes at once, so the cache will do.
            known, place = (run or thread.cache).replayed, Address.of(target.config)
            known[place] = known.get(place, {}) | {channel: whole}
        histories[channel] = found
    return histories


def has_others(thread: Thread, held: Ranges, writes: list[Ref]) -> bool:
    """Whether writes add messages that the checkpoint's own run did not have.

    If two runs start from one checkpoint, LangGraph replays the writes of both.
    """
    others = fmt.numbers_in(writes).difference(fmt.expand(held))
    return any(item.is_live_message for item in thread.load(list(others)))


def ancestors(thread: Thread, saved: CheckpointTuple) -> Iterator[CheckpointTuple]:
    """A checkpoint's ancestors, nearest first."""
    page: dict[Address, CheckpointTuple] = {}
    while (parent := Address.parent_of(saved)).id:
        if parent not in page:
            namespace = parent._replace(id="").config
            older = thread.tx.saver.list(namespace, before=saved.config, limit=PAGE)
            page = {Address.of(each.config): each for each in older}
        if not (found := page.pop(parent, None) or thread.get(parent.ns, parent.id)):
            return
        yield (saved := found)
