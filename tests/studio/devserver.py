"""The real `langgraph dev`, on loopback, serving a copy of graphs/ from a folder of its own."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
from langgraph_sdk import get_sync_client

ROOT = Path(__file__).parents[2]
OFFLINE = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}
PAUSING = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

def pay(state):
    with open("payments", "a") as file:
        file.write("paid ")

def ask(state):
    return {"messages": [("ai", interrupt(f"Sure? {state['messages'][-1].text}"))]}

builder = StateGraph(MessagesState).add_node(pay).add_node(ask)
graph = builder.add_edge(START, "pay").add_edge(START, "ask").compile()
"""


class DevServer:
    def __init__(self, folder):
        self.folder, self.log = folder, folder / "server.log"
        self.database = folder / ".langgraph_api" / "checkpoints.sqlite"
        shutil.copytree(ROOT / "graphs", folder / "graphs")
        (folder / "pausing.py").write_text(PAUSING)
        config = json.loads((ROOT / "langgraph.json").read_text())
        config["graphs"]["pausing"] = "./pausing.py:graph"
        (folder / "langgraph.json").write_text(json.dumps(config))

    def start(self, **settings):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        private = ("LANGSMITH_", "LANGCHAIN_", "LANGGRAPH_", "LG_CONTEXT_MODEL")
        env = {name: value for name, value in os.environ.items() if not name.startswith(private)}
        # Without --allow-blocking, a blocking call on the event loop fails its run.
        flags = f"dev --no-browser --no-reload --host 127.0.0.1 --port {port}".split()
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "langgraph_cli", *flags],
                cwd=self.folder,
                env=env | OFFLINE | settings,
                stdout=log,
                stderr=log,
            )
        self.client = get_sync_client(url=self.url, api_key=None, timeout=120)
        wait_until(self.is_up)

    def is_up(self):
        assert self.process.poll() is None, self.log.read_text()[-4000:]
        try:
            return httpx.get(f"{self.url}/ok").is_success
        except httpx.TransportError:
            return False

    def stop(self):
        self.client.close()
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()

    def thread(self, graph, *texts, **options):
        """A new thread, in which the user has said these things."""
        thread_id = self.client.threads.create()["thread_id"]
        for text in texts:
            self.say(thread_id, graph, text, **options)
        return thread_id

    def stream(self, thread_id, graph, said, mode, **options):
        messages = [{"role": "user", "content": said}] if isinstance(said, str) else said
        parts = list(
            self.client.runs.stream(
                thread_id, graph, input={"messages": messages}, stream_mode=mode, **options
            )
        )
        if parts[-1].event == "error":
            raise RuntimeError(parts[-1].data)
        return [part.data for part in parts if part.event != "metadata"]

    def say(self, thread_id, graph, said, **options):
        """Run a turn, and return our nodes' events as `node:action`."""
        events = self.stream(thread_id, graph, said, "custom", **options)
        return ["{node}:{action}".format(**event["lg_context"]) for event in events]

    def messages(self, thread_id):
        return self.client.threads.get_state(thread_id)["values"]["messages"]

    def reply(self, thread_id):
        return self.messages(thread_id)[-1]["content"]

    def history(self, thread_id):
        return self.client.threads.get_history(thread_id, limit=1000)

    def own_copies(self, thread_id):
        """All that the server shows of a thread outside its checkpoints."""
        runs = self.client.runs.list(thread_id, limit=1000)
        return json.dumps([self.client.threads.get(thread_id), runs])

    def files_holding(self, text):
        # A .tmp file is the server's store being rewritten, and is about to be renamed.
        files = [f for f in self.folder.rglob("*") if f.suffix != ".tmp" and f.is_file()]
        return {file.name for file in files if text.encode() in file.read_bytes()}


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
