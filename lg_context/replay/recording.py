"""A recorded conversation, and the parts of it that could not be used."""

import re
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage

Item = tuple[str, Any]
"""A place in the source, such as "line 7", and the JSON that stands there."""


class TranscriptError(ValueError):
    """The source cannot be replayed. The error says where, and never quotes the chat."""


@dataclass
class Recording:
    messages: list[BaseMessage]
    """Each message's id is its place in the source."""
    tools: list[dict[str, Any]] = field(default_factory=list)
    models: dict[str | None, str] = field(default_factory=dict)
    """The name of the model behind each reply, by the reply's id, or "" if none is recorded."""


class Notes(dict[str, list[str]]):
    """What was left out or read in part: for each reason, the places."""

    source = ""
    """What follows each place while one of several sources is being read."""

    def add(self, reason: str, where: str) -> None:
        self.setdefault(reason, []).append(where + self.source)

    def lines(self) -> list[str]:
        def places(found: list[str]) -> str:
            return ", ".join(found[:3]) + (f" and {len(found) - 3:,} more" if found[3:] else "")

        return [f"{reason}: {places(found)}." for reason, found in self.items()]


def kind_name(kind: Any) -> str:
    """A type's name for a note. Anything that is not plainly a name may be the chat's text."""
    is_name = isinstance(kind, str) and re.fullmatch(r"[a-z][a-z_.-]{0,39}", kind)
    return f'"{kind}"' if is_name else "unknown"
