"""Reading the files, folders and databases that `lg-context replay` is given."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import click
from langchain_core.messages import SystemMessage

from lg_context.cli import stored
from lg_context.cli.database import open_checkpointer, plain, progress
from lg_context.replay import files
from lg_context.replay.forms import recording_of, schemas_of
from lg_context.replay.recording import Notes, Recording, TranscriptError

SQLITE = b"SQLite format 3\0"


def read_sources(given: Iterable[str], chosen: dict[str, Any], notes: Notes) -> list[Recording]:
    """`chosen` are the command's options."""
    sources = list(dict.fromkeys(_files(given)))
    transcripts: list[Recording] = []
    threads: list[Recording] = []
    for source in sources:
        # A URL may hold a password, so it is never repeated.
        notes.source = f" in {'the database' if '://' in source else source}" * (len(sources) > 1)
        try:
            if "://" in source or (read := _transcript(source, chosen, notes)) is None:
                threads += _threads(source, chosen, notes)
            else:
                transcripts += read
        except (TranscriptError, OSError) as error:
            if len(sources) == 1:
                raise click.ClickException(plain(error)) from None
            notes.add(f"Left out. {str(error).rstrip('.')}", "all")
    notes.source = ""
    found = [*files.without_repeats(transcripts, notes), *threads]
    if not any(m.type == "ai" for recording in found for m in recording.messages[1:]):
        said = "no reply of an assistant" if any(r.messages for r in found) else "no messages"
        raise click.ClickException(f"There is no call to count, as the source holds {said}.")
    system = chosen["system_prompt"] and _text(chosen["system_prompt"], "--system-prompt")
    tools = chosen["tools"] and _tools(chosen["tools"], notes)
    for recording in found:
        recording.tools = tools or recording.tools
        if system:
            start = next((n for n, m in enumerate(recording.messages) if m.type != "system"), 0)
            recording.messages[:start] = [SystemMessage(system, id="the system prompt")]
    return found


def _files(sources: Iterable[str]) -> Iterator[str]:
    for source in sources:
        if "://" not in source and Path(source).is_dir():
            inside = sorted(Path(source).rglob("*.json*"))
            yield from (str(path) for path in inside if path.suffix in (".json", ".jsonl"))
        else:
            yield source


def _transcript(source: str, chosen: dict[str, Any], notes: Notes) -> list[Recording] | None:
    """The file's conversations, or None if it is a database."""
    with click.open_file(source, "rb") as file:
        if source != "-" and file.peek().startswith(SQLITE):  # type: ignore[attr-defined]
            return None
        if chosen["thread_ids"] or chosen["where"]:
            raise click.UsageError("--thread and --where choose among a database's threads.")
        return files.read(file, notes)


def _threads(source: str, chosen: dict[str, Any], notes: Notes) -> list[Recording]:
    with open_checkpointer(source) as checkpointer:
        which = dict.fromkeys(chosen["thread_ids"]), chosen["where"], chosen["sample"]
        return [
            recording_of(chat, {}, notes)
            for thread_id in progress(stored.sampled(checkpointer, *which, notes), "Reading")
            for chat in stored.conversations(checkpointer, thread_id, chosen["messages_key"], notes)
        ]


def _text(file: IO[bytes], option: str) -> str:
    try:
        return files.text_of(file)
    except TranscriptError as error:
        raise click.BadParameter(str(error), param_hint=option) from None


def _tools(file: IO[bytes], notes: Notes) -> list[dict[str, Any]]:
    try:
        given = json.loads(_text(file, "--tools"))
    except (ValueError, RecursionError):
        raise click.BadParameter("this file is not JSON.", param_hint="--tools") from None
    return schemas_of(given.get("tools", given) if isinstance(given, dict) else given, notes)
