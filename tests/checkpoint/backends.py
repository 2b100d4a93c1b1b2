"""Every back end behind one blocking interface, so that each test is written once."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, closing

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from lg_context.checkpoint import PurgingCheckpointer
from tests.support import postgres_server, scratch_postgres

KINDS = ["memory", "sqlite", "postgres"]
ALL = [f"{kind}-{mode}" for kind in KINDS for mode in ("sync", "async")]
SECRET = "sk-Zq81xVw4471"
THREAD = {"configurable": {"thread_id": "t"}}


def thread(name):
    return {"configurable": {"thread_id": name}}


def reply(state):
    return {"messages": [AIMessage("OK.", id=f"re:{state['messages'][-1].id}")]}


def chat(node=reply, state=MessagesState):
    return StateGraph(state).add_node("node", node, input_schema=state).add_edge(START, "node")


def say(text, id=None):
    return {"messages": [HumanMessage(text, id=id or text)]}


def ids(messages):
    return [message.id for message in messages]


def file_bytes(path):
    return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))


def connect(path, **options):
    conn = sqlite3.connect(path, check_same_thread=False, **options)
    conn.execute("PRAGMA secure_delete = OFF")  # As in most builds of SQLite.
    conn.execute("PRAGMA synchronous = OFF")
    return conn


def postgres_schema():
    return scratch_postgres(postgres_server(), "SCHEMA")


class Awaited:
    """Calls the async form of each method of a graph or a checkpointer, and waits for it."""

    def __init__(self, target, wait):
        self.target, self.wait = target, wait

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            result = getattr(self.target, f"a{name}")(*args, **kwargs)
            return [x async for x in result] if hasattr(result, "__aiter__") else await result

        return lambda *args, **kwargs: self.wait(call(*args, **kwargs))


class Backend:
    def __init__(self, name, folder):
        self.kind, mode = name.split("-")
        self.is_async = mode == "async"
        self.path, self.memory, self.stack = folder / "chat.db", None, ExitStack()
        self.url = self.stack.enter_context(postgres_schema()) if self.kind == "postgres" else None
        if self.is_async:
            self.loop, self.astack = asyncio.new_event_loop(), AsyncExitStack()
            self.loop.set_default_executor(self.stack.enter_context(ThreadPoolExecutor(64)))
            runner = threading.Thread(target=self.loop.run_forever, daemon=True)
            runner.start()
            self.stack.callback(self.loop.close)
            self.stack.callback(runner.join)
            self.stack.callback(self.loop.call_soon_threadsafe, self.loop.stop)
            self.stack.callback(lambda: self.wait(self.astack.aclose()))

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(60)

    def drive(self, target):
        return Awaited(target, self.wait) if self.is_async else target

    def saver(self, serde=None):
        """A stock saver on a connection of its own."""
        if self.kind == "memory":
            self.memory = self.memory or InMemorySaver(serde=serde)
            return self.memory
        saver = self.wait(self.open_async()) if self.is_async else self.open_sync()
        saver.serde = serde or saver.serde
        return saver

    def open_sync(self):
        if self.kind == "sqlite":
            return SqliteSaver(self.stack.enter_context(closing(connect(self.path))))
        from langgraph.checkpoint.postgres import PostgresSaver

        return self.stack.enter_context(PostgresSaver.from_conn_string(self.url))

    async def open_async(self):
        if self.kind == "sqlite":
            opening = AsyncSqliteSaver.from_conn_string(str(self.path))
            saver = await self.astack.enter_async_context(opening)
            await saver.conn.executescript("PRAGMA secure_delete = OFF; PRAGMA synchronous = OFF")
            return saver
        from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

        return await self.astack.enter_async_context(AsyncPostgresSaver.from_conn_string(self.url))

    def open(self, builder=None, serde=None, **options):
        """A graph and its checkpointer, as another process would have them."""
        checkpointer = PurgingCheckpointer(self.saver(serde), **options)
        return self.drive((builder or chat()).compile(checkpointer)), self.drive(checkpointer)

    def stock(self, builder=None):
        saver = self.saver()
        if self.kind == "postgres":
            self.drive(PurgingCheckpointer(saver)).setup()
        return self.drive((builder or chat()).compile(saver))

    def stored(self):
        """All bytes of the SQLite files, or of all rows elsewhere."""
        if self.kind == "sqlite":
            return file_bytes(self.path)
        if self.kind == "memory":
            saver = self.memory
            ours = PurgingCheckpointer(saver).engine.database.conn.iterdump()
            rows = [bytes.fromhex(r.split("X'")[1][:-3]) if ",X'" in r else r for r in ours]
            return repr([saver.storage, saver.writes, saver.blobs, rows]).encode()
        import psycopg

        with psycopg.connect(self.url) as conn:
            names = conn.execute(
                "SELECT tablename FROM pg_tables WHERE schemaname = current_schema"
            )
            return repr([conn.execute(f"TABLE {name}").fetchall() for (name,) in names]).encode()

    def holds(self, text=SECRET):
        return text.encode() in self.stored()

    def assert_gone(self, text=SECRET):
        assert not self.holds(text)
        _, fresh = self.open()
        assert text not in repr(list(fresh.list(None)))


def backend_fixture(names):
    @pytest.fixture(params=names)
    def fixture(request, tmp_path):
        backend = Backend(request.param, tmp_path)
        with backend.stack:
            yield backend

    return fixture
