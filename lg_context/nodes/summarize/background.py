"""The summaries that this process is writing beside the model's calls.

A job lives only in memory, and the plan holds its name. One that is lost is written again.
"""

import os
from concurrent.futures import Future
from typing import NamedTuple
from uuid import uuid4

from lg_context import provenance
from lg_context.flow import Flow, run, started
from lg_context.nodes.summarize.draft import Draft
from lg_context.recent import Recent
from lg_context.window.plan import Attempt
from lg_context.window.window import Window

KEPT = 2048  # A summary waits for its thread's next turn, but only for so many threads.
LONGEST_PAUSE = 64  # Each lost or failed summary doubles the wait, up to so many messages.


class Job(NamedTuple):
    name: str
    thread_id: str | None
    draft: Draft
    text: Future[str | None]


class Jobs:
    def __init__(self) -> None:
        self.clear()
        provenance.listeners.add(self)

    def clear(self) -> None:
        self._jobs = Recent[str, Job](KEPT)

    def start(self, name: str, thread_id: str | None, draft: Draft, flow: Flow[str | None]) -> Job:
        def write() -> str | None:
            try:
                return run(flow)
            except Exception as error:
                draft.writer.error = type(error).__name__
                return None
            finally:
                draft.writer.config = {}  # It would keep the run and all of its messages in memory.

        self._jobs.put(name, job := Job(name, thread_id, draft, started(write)))
        return job

    def of(self, window: Window) -> Job | None:
        attempt = window.plan.get("attempt")
        return self._jobs.get(attempt["job"]) if attempt else None

    def drop(self, job: Job) -> bool:
        """Forget the job, and stop it before its next call. Returns whether it was still known."""
        if not job.text.done():
            job.draft.writer.error = "Dropped"
        return self._jobs.take(job.name) is job

    def thread_erased(self, thread_id: str) -> None:
        for job in self._jobs.values():
            if job.thread_id == thread_id:
                self.drop(job)


jobs = Jobs()
"""All nodes share these, since some servers build a new graph for each request."""
if hasattr(os, "register_at_fork"):  # A forked process has none of the threads that write them.
    os.register_at_fork(after_in_child=jobs.clear)


def next_attempt(window: Window) -> Attempt:
    """The record of one more try. It keeps its job's name, which another worker may yet finish."""
    last = window.plan.get("attempt") or Attempt(job=uuid4().hex, tries=0, retry_at=0)
    pause = min(2 << last["tries"], LONGEST_PAUSE)
    return Attempt(job=last["job"], tries=last["tries"] + 1, retry_at=len(window.messages) + pause)


def is_too_soon(window: Window) -> bool:
    """Whether it is too soon to try again after a summary that failed or was lost."""
    attempt = window.plan.get("attempt")
    return attempt is not None and 0 < attempt["retry_at"] - len(window.messages) <= LONGEST_PAUSE
