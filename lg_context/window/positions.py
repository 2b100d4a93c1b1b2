"""Each message's place in a thread by its id, extended when the thread has only grown."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from lg_context.provenance import Derived
from lg_context.window.plan import Plan


class Positions(NamedTuple):
    ids: list[str | None]
    places: Mapping[str | None, int]
    intact: frozenset[str]
    """The ids of derived records whose sources are all known to be among these messages."""
    hashes: list[int]
    """The messages' `content_hashes` once they are asked for. They hold for one reading only."""

    def has_sources_of(self, record: Derived) -> bool:
        if record["text"] is None:
            return False
        known = record["lg_context_derived"] in self.intact
        return known or all(map(self.places.__contains__, record["sources"]))

    def checked(self, plan: Plan) -> "Positions":
        """The same, knowing which of this plan's records are intact."""
        records = filter(None, (plan.get("summary"), plan.get("ledger")))
        intact = (record["lg_context_derived"] for record in records if self.has_sources_of(record))
        return self._replace(intact=frozenset(intact))


NOWHERE = Positions([], {}, frozenset(), [])


def positions_of(
    messages: Sequence[BaseMessage], plan: Plan, earlier: Positions = NOWHERE
) -> Positions:
    """`earlier` may be of any list. It only saves work, if `messages` starts with that list."""
    try:
        ids = [message.id for message in messages]
    except AttributeError:
        ids = [None]
    if ids[: len(earlier.ids)] != earlier.ids:
        earlier = NOWHERE
    found, known = earlier, len(earlier.ids)
    if len(ids) > known:
        places = {**earlier.places, **dict(zip(ids[known:], count(known)))}
        if None in places or len(places) != len(ids):
            raise ValueError(
                "Each item must be a LangChain message with an id of its own. Declare the channel "
                "as Annotated[list, add_messages], as ContextState and MessagesState do."
            )
        found = Positions(ids, places, earlier.intact, [])
    return found.checked(plan)._replace(hashes=[])
