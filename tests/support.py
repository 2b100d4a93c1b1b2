"""Builders of conversations and graphs, and an independent check of the providers' rules."""

import asyncio
import itertools
import os
import random
import uuid
from contextlib import contextmanager

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from lg_context import ContextState, model_input
from lg_context.scripted import ScriptedModel

IS_FULL = bool(os.environ.get("LG_CONTEXT_TEST_FULL"))
"""Whether to run every seed, and each test on every back end both sync and async."""
THREAD = {"configurable": {"thread_id": "1"}}
WORDS = ["the", "plan", "for", "our", "trip", "needs", "a", "map", "and", "some", "good", "food"]
_seeds = itertools.count()


def words(count):
    return " ".join(random.Random(next(_seeds)).choices(WORDS, k=count)) + "."


@contextmanager
def scratch_postgres(server, kind="DATABASE"):
    """The URL of an empty database, or of an empty SCHEMA, which is quicker to make."""
    import psycopg

    name = f"scratch_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute("SET synchronous_commit = off")
        admin.execute(f"CREATE {kind} {name}")
        try:
            if kind == "SCHEMA":
                yield f"{server}?options=-csearch_path%3D{name}%20-csynchronous_commit%3Doff"
            else:
                yield f"{server.rpartition('/')[0]}/{name}"
        finally:
            admin.execute(f"DROP {kind} {name} {'CASCADE' if kind == 'SCHEMA' else 'WITH (FORCE)'}")


def postgres_server():
    if not (server := os.environ.get("LG_CONTEXT_TEST_POSTGRES")):
        pytest.skip("set LG_CONTEXT_TEST_POSTGRES to a server's URL, as .ci/run does")
    return server


def new_id():
    return str(uuid.uuid4())


def user(text, **fields):
    return HumanMessage(text, **{"id": new_id(), **fields})


def reply(text, **fields):
    return AIMessage(text, **{"id": new_id(), **fields})


def chat(turns, size=40):
    return [
        message
        for turn in range(turns)
        for message in (user(f"q{turn} {words(size)}"), reply(f"a{turn} {words(size)}"))
    ]


def step(*results, name="search", args=None, text=""):
    """A model's parallel calls, and their results."""
    calls = [{"name": name, "args": args or {"q": "x"}, "id": new_id()} for _ in results]
    answers = [
        ToolMessage(result, tool_call_id=call["id"], name=name, id=new_id())
        for call, result in zip(calls, results, strict=True)
    ]
    return [reply(text, tool_calls=calls), *answers]


def steps(count, size=100, **options):
    return [m for n in range(count) for m in step(f"result{n} {words(size)}", **options)]


def scripted(script="OK.", **fields):
    return ScriptedModel(
        script=script if callable(script) else lambda _: script, record=True, **fields
    )


def text_of(messages):
    return "\n".join(message.text for message in messages)


def pipeline(*nodes, model=None, persist=False, checkpointer=None, state=None):
    """The nodes in a row, followed by a user's own model node if there is a model."""
    builder = StateGraph(state or (MessagesState if persist else ContextState))
    named = [(node.name, node) for node in nodes]
    if model is not None:
        render = (lambda values: values["messages"]) if persist else model_input
        named.append(("model", lambda values: {"messages": [model.invoke(render(values))]}))
    builder.add_sequence(named)
    builder.add_edge(START, named[0][0])
    return builder.compile(checkpointer=InMemorySaver() if checkpointer is None else checkpointer)


def prompt_after(nodes, messages, persist=False):
    model = scripted()
    pipeline(*nodes, model=model, persist=persist).invoke({"messages": messages}, THREAD)
    assert_valid(model.prompts[0])
    return model.prompts[0]


def send(graph, messages, how="sync", config=THREAD):
    """Run a turn through one of the graph's interfaces, and return the state."""
    messages = messages if isinstance(messages, list) else [user(messages)]
    if how == "async":
        asyncio.run(graph.ainvoke({"messages": messages}, config))
    elif how == "stream":
        list(graph.stream({"messages": messages}, config, stream_mode=["messages", "custom"]))
    else:
        graph.invoke({"messages": messages}, config)
    return graph.get_state(config).values


def events(graph, messages, config=THREAD):
    stream = graph.stream({"messages": messages}, config, stream_mode="custom")
    return [event["lg_context"] for event in stream]


def _as_standard(message):
    """A message whose calls or results are blocks in Claude's form, as LangChain's own messages."""
    blocks = [b for b in message.content if isinstance(b, dict)]
    if results := [b for b in blocks if b.get("type") == "tool_result"]:
        return [ToolMessage("", tool_call_id=block["tool_use_id"]) for block in results]
    uses = [
        {"name": b["name"], "args": b["input"], "id": b["id"]}
        for b in blocks
        if b.get("type") == "tool_use"
    ]
    return [AIMessage("", tool_calls=uses) if uses and not message.tool_calls else message]


def assert_valid(prompt):
    said = itertools.dropwhile(lambda message: message.type == "system", prompt)
    body = [standard for message in said for standard in _as_standard(message)]
    assert [message.type for message in body[:1]] == ["human"], "the user speaks first"
    is_paused = body[-1].response_metadata.get("stop_reason") == "pause_turn"
    assert body[-1].type != "ai" or is_paused, "a prompt cannot end on the model's turn"
    waiting, used = set(), set()
    for before, message in itertools.pairwise([body[0], *body]):
        if message.type == "tool":
            assert message.tool_call_id in waiting, "a result follows its call"
            waiting.remove(message.tool_call_id)
            continue
        assert not waiting, "each call has its result at once"
        assert (before.type, message.type) != ("tool", "human"), "no user turn after a result"
        made = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
        waiting = {call["id"] for call in made}
        assert len(waiting - {"", None}) == len(made), "each call has an id of its own"
        assert used.isdisjoint(waiting), "no id is used twice in a prompt"
        used |= waiting
        assert made or message.text.strip() or message.content_blocks, "no message is empty"
        assert all(isinstance(c["args"], dict) for c in getattr(message, "tool_calls", ()))
    assert not waiting, "each call has a result"


def assert_alternates(prompt):
    kinds = [message.type for message in prompt if message.type != "system"]
    assert all(a != b or a == "tool" for a, b in itertools.pairwise(kinds)), kinds
