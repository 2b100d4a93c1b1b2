"""`purge --server`: the copies that a LangGraph server keeps outside its checkpointer.

The server keeps each run's input and the thread's latest values. Its API can edit neither, so we
delete the runs, and make the server read the thread's checkpoint again.
"""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Any
from uuid import NAMESPACE_OID, uuid5

import click
import httpx
from langgraph_sdk import get_sync_client
from langgraph_sdk.client import SyncLangGraphClient

from lg_context.checkpoint.backends.base import Address
from lg_context.checkpoint.codec import references as fmt
from lg_context.checkpoint.history import retention
from lg_context.checkpoint.operations import Operations
from lg_context.checkpoint.thread import Thread
from lg_context.cli.database import plain
from lg_context.messages.redaction import Redactor
from lg_context.messages.targets import Target
from lg_context.upstream.channels import FORK

PAGE = 100  # Runs or cron jobs fetched in one request.
TIMEOUTS = (5, 120, 120, 5)  # Seconds to connect, read, write and get a pooled connection.
STAMP = "lg_context_purged_at"
REFUSED = "Put its key in LANGGRAPH_API_KEY, or a bearer token in LG_CONTEXT_SERVER_TOKEN."
OTHER_DATABASE = (
    "The server does not keep this thread's checkpoints in that database. Give the one that the "
    '"checkpointer" in its langgraph.json opens.'
)


@dataclass(frozen=True)
class Cleared:
    """What was deleted from the server, or would be in a dry run."""

    runs: int
    replayable: bool
    """Whether a run was streamed resumably: the server keeps such events in its memory."""
    remaining: tuple[str, ...]
    """The places on the server that still hold the text, and cannot be edited."""

    @property
    def complete(self) -> bool:
        return not self.replayable and not self.remaining


def show(cleared: Cleared, dry_run: bool, as_json: bool) -> None:
    """Say what was done, and fail if the server still holds the text."""
    if not as_json:
        click.echo(
            f"On the server, {'would delete' if dry_run else 'deleted'} the records of "
            f"{cleared.runs} runs. `langgraph dev` rewrites its files every 10 seconds."
        )
    if cleared.replayable and not as_json:
        click.echo("Restart it too: it keeps resumable streams in memory, and can replay them.")
    if cleared.remaining:
        raise click.ClickException(
            f"The server cannot erase the text from {plain(', '.join(cleared.remaining))}. "
            "To be rid of it, delete the cron job or the thread."
        )


def credentials() -> dict[str, Any]:
    """The credentials for the server. Left to itself, the SDK sends LangSmith's key to any URL."""
    token = os.environ.get("LG_CONTEXT_SERVER_TOKEN", "").strip()
    return {
        "api_key": os.environ.get("LANGGRAPH_API_KEY", "").strip() or None,
        "headers": {"Authorization": f"Bearer {token}"} if token else None,
    }


@contextmanager
def connect(url: str | None, engine: Operations, thread_id: str) -> Iterator["Server | None"]:
    """Connect to the server, and check that the thread is idle and in this database.

    No error repeats the URL, since it may hold a password.
    """
    if url is None:
        yield None
        return
    try:
        with get_sync_client(url=url, **credentials(), timeout=TIMEOUTS) as client:
            server = Server(client, engine, thread_id)
            server.latest()
            yield server
    except httpx.HTTPStatusError as error:
        hints = {
            401: REFUSED,
            403: REFUSED,
            404: "Check that the URL is its API's, and that it has this thread.",
        }
        status = error.response.status_code
        hint = hints.get(status, "See its log, and run this again.")
        raise click.ClickException(f"The server answered {status}. {hint}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise click.ClickException(
            f"Could not reach the server ({type(error).__name__}). Give its URL, such as "
            "http://127.0.0.1:2024, and run this again while it is up."
        ) from None


@dataclass
class Server:
    client: SyncLangGraphClient
    engine: Operations
    thread_id: str

    def latest(self) -> Address:
        """The thread's latest checkpoint. Fails if the thread is busy or not in our database."""
        if self.client.threads.get(self.thread_id)["status"] == "busy":
            raise click.ClickException("The thread has a run under way. Wait for it, or cancel it.")
        served = self.client.threads.get_state(self.thread_id)["checkpoint"]
        at = Address(self.thread_id, "", (served and served["checkpoint_id"]) or "")
        if not at.id or not self.has(at):
            raise click.ClickException(OTHER_DATABASE)
        return at

    def has(self, at: Address) -> bool:
        return bool(self.engine.find(at.config, limit=1))

    def clear(self, text: Collection[Target] | None, dry_run: bool) -> Cleared:
        """Delete the runs that hold `text`. With None delete all, as inputs lack message ids."""
        redact = Redactor(text) if text else None
        runs = listed(partial(self.client.runs.list, self.thread_id))
        doomed = [
            run["run_id"]
            for run in runs
            if not redact or holds(redact, [run.get("kwargs"), run["metadata"]])
        ]
        if not dry_run:
            latest = self.latest()
            self.stamp(latest)
            self.refresh(latest)
            self.delete_runs(doomed)
            metadata = self.client.threads.get(self.thread_id)["metadata"] or {}
            if redact and holds(redact, metadata):
                self.client.threads.update(self.thread_id, metadata=redact(metadata))
        replayable = any(run.get("kwargs", {}).get("resumable") for run in runs)
        return Cleared(len(doomed), replayable, self.remaining(redact, dry_run) if redact else ())

    def stamp(self, latest: Address) -> None:
        """Prove that the server uses this database, by writing a mark and reading it via the API.

        If we had been given a backup, deleting runs would delete the real checkpoints with them.
        """
        now = datetime.now(UTC).isoformat()
        self.relabel([latest], lambda _: {STAMP: now})
        if (self.client.threads.get_state(self.thread_id)["metadata"] or {}).get(STAMP) != now:
            raise click.ClickException(OTHER_DATABASE)

    def refresh(self, latest: Address) -> None:
        """Make the server replace its copy of the thread's values, which it does after any update.

        The update is a fork of the latest checkpoint. The fork is then deleted, since it lacks the
        pending writes, and a paused thread would run its finished tasks again.
        """
        made = self.client.threads.update_state(
            self.thread_id, None, as_node=FORK, checkpoint_id=latest.id
        )
        fork = latest._replace(id=str(made["checkpoint"]["checkpoint_id"]))
        self.engine.change(self.thread_id, lambda thread: retention.delete_runs(thread, {fork}))

    def delete_runs(self, run_ids: Collection[str]) -> None:
        """Delete runs. Their checkpoints first get another run id, or they would be deleted too."""
        with self.engine.transaction() as tx:
            checkpoints = tx.find_runs(run_ids)
        self.relabel(checkpoints, lambda old: {"run_id": str(uuid5(NAMESPACE_OID, old["run_id"]))})
        for run_id in run_ids:
            self.client.runs.delete(self.thread_id, run_id)

    def relabel(self, checkpoints: list[Address], changes: Callable[[Any], dict[str, str]]) -> None:
        def rewrite(thread: Thread) -> None:
            with thread.verbatim():
                for at in checkpoints:
                    saved = thread.get(at.ns, at.id) if at.thread_id == thread.id else None
                    if saved and (manifest := fmt.manifest_of(saved)):
                        metadata = {**saved.metadata, **changes(saved.metadata)}
                        thread.put(Address.parent_of(saved).config, manifest, metadata)

        for thread_id in {at.thread_id for at in checkpoints}:
            self.engine.change(thread_id, rewrite)

    def remaining(self, redact: Redactor, dry_run: bool) -> tuple[str, ...]:
        thread: Any = self.client.threads.get(self.thread_id)
        parts = ["config"] if dry_run else ["config", "metadata", "values", "interrupts", "error"]
        places = {f"the thread's {part}": thread.get(part) for part in parts}
        crons = listed(partial(self.client.crons.search, thread_id=self.thread_id))
        places |= {f"cron job {cron['cron_id']}": cron for cron in crons}
        return tuple(place for place, value in places.items() if holds(redact, value))


def holds(redact: Redactor, value: Any) -> bool:
    return redact(value) is not value


def listed(page: Callable[..., list[Any]]) -> list[Any]:
    found: list[Any] = []
    for offset in count(0, PAGE):
        found += page(limit=PAGE, offset=offset)
        if len(found) < offset + PAGE:
            break
    return found
