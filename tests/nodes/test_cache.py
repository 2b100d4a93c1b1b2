import operator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel

from lg_context import CacheLookup, CacheStore, ResponseCache, build_agent
from lg_context.scripted import ScriptedModel
from tests.cache.support import Bot, Words

CALL = {"name": "clock", "args": {}, "id": "1"}
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}


@tool
def clock() -> str:
    """The time."""
    return "noon"


@pytest.fixture
def cache():
    with ResponseCache(":memory:") as cache:
        yield cache


def test_a_hit_streams_once_and_says_that_it_was_cached(cache):
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    metadata = {"id": "resp_1", "model_name": "m", "token_usage": usage, "lg_context": {"cost": 1}}
    blocks = [{"type": "thinking", "signature": "s"}, {"type": "text", "text": "Hi.", "id": "m1"}]
    reply = AIMessage(blocks, id="first", usage_metadata=usage, response_metadata=metadata)
    bot = Bot(cache, lambda prompt: reply)
    bot.ask("Hello")
    assert [event["action"] for event in bot.events] == ["miss", "stored"]
    [(served, origin)] = bot.graph.stream({"messages": "Hello"}, stream_mode="messages")
    assert (served.content, served.usage_metadata, origin["langgraph_node"]) == (
        "Hi.",
        None,
        "lookup",
    )
    assert served.id not in (None, "first")
    marked = {"model_name": "m", "lg_context": {"cached": "exact", "entry": 1}}
    assert served.response_metadata == marked


def test_a_chat_goes_on_hitting_after_a_served_reply(cache):
    bot = Bot(cache, checkpointer=InMemorySaver())
    asked = [bot.ask(text, thread_id=thread) for thread in "tu" for text in ("One", "Two")]
    assert asked == [None, None, "exact", "exact"]
    assert bot.ask("Three", thread_id="u") is None


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_long_thread_hits_until_an_early_message_is_edited(cache, mode):
    bot, chat = Bot(cache, mode=mode), [HumanMessage(str(n), id=str(n)) for n in range(600)]
    assert [bot.ask(chat, thread_id="t") for _ in range(2)] == [None, "exact"]
    assert bot.ask([HumanMessage("Edited", id="0"), *chat[1:]], thread_id="t") is None
    assert cache.erase("t", message_ids=["599"]) == 2


def test_tools_and_the_system_prompt_are_in_the_key(cache):
    setups = [{}, {"system_prompt": "Be brief."}, {"tools": [clock]}, {"tools": [{"type": "web"}]}]
    assert [Bot(cache, **setup).ask("Hi") for setup in setups * 2] == [None] * 4 + ["exact"] * 4


@pytest.mark.parametrize(
    "reply",
    [
        AIMessage("Cut", response_metadata={"finish_reason": "length"}),
        AIMessage("Cut", response_metadata={"finish_reason": "SAFETY"}),
        AIMessage("Cut", response_metadata={"stop_reason": "max_tokens"}),
        AIMessage("Cut", response_metadata={"stopReason": "guardrail_intervened"}),
        AIMessage("Cut", response_metadata={"done_reason": "length"}),
        AIMessage("Cut", response_metadata={"status": "incomplete"}),
        AIMessage("Oops", response_metadata={"error": {"code": "server_error"}}),
        AIMessage("No", additional_kwargs={"refusal": "No"}),
        AIMessage(" "),
        AIMessage("Looking", tool_calls=[CALL]),
        AIMessage("Looking", invalid_tool_calls=[{**CALL, "args": "{", "error": None}]),
        AIMessage([SEARCH, {"type": "text", "text": "Sunny."}]),
    ],
)
def test_errors_cut_off_replies_and_tool_calls_are_not_stored(cache, reply):
    bot = Bot(cache, lambda prompt: reply)
    assert [bot.ask("Hi"), bot.ask("Hi")] == [None, None]


@pytest.mark.parametrize("ending", [{"finish_reason": "STOP"}, {"stop_reason": "end_turn"}])
def test_a_finished_reply_is_stored(cache, ending):
    bot = Bot(cache, lambda prompt: AIMessage("Hi", response_metadata=ending))
    assert [bot.ask("Hi"), bot.ask("Hi")] == [None, "exact"]


def test_a_turn_that_called_tools_is_not_stored_or_looked_up_midway(cache):
    step = [AIMessage("", tool_calls=[CALL]), ToolMessage("noon", tool_call_id="1")]
    bot = Bot(cache, before=lambda state: {"messages": step})
    bot.ask("Time?")
    assert bot.events[-1]["reason"] == "tools were called"
    result = HumanMessage([{"type": "tool_result", "tool_use_id": "1", "content": "noon"}])
    for last in (step[1], result):
        (bot := Bot(cache)).ask([HumanMessage("Time?"), step[0], last])
        assert [event["action"] for event in bot.events] == ["skipped", "skipped"]
    assert cache.stats().entries == 0


@pytest.mark.parametrize("rewrite", [RemoveMessage("old"), HumanMessage("Edited", id="q")])
def test_a_prompt_that_was_rewritten_after_the_lookup_is_not_stored(cache, rewrite):
    bot = Bot(cache, before=lambda state: {"messages": [rewrite]})
    bot.ask([HumanMessage("Secret", id="old"), AIMessage("OK"), HumanMessage("And?", id="q")])
    assert cache.stats().entries == 0


@dataclass
class Context:
    user_id: str


@pytest.mark.parametrize(
    "named",
    [
        lambda user: {"user_id": user},
        lambda user: {"context": {"user_id": user}},
        lambda user: {"context": Context(user)},
        lambda user: {"langgraph_auth_user_id": user, "user_id": "ada"},
        lambda user: {"langgraph_auth_user": SimpleNamespace(identity=user), "user_id": "ada"},
    ],
)
def test_entries_stay_with_their_user(cache, named):
    bot = Bot(cache)
    assert [bot.ask("Hi", **named(user)) for user in ("ada", "bob", "ada")] == [None, None, "exact"]
    assert bot.ask("Hi") is None


def test_a_caller_cannot_claim_an_authenticated_user_s_entries(cache):
    bot = Bot(cache)
    bot.ask("Hi", langgraph_auth_user_id="ada")
    assert bot.ask("Hi", langgraph_auth_user_id="", user_id="ada") is None


def test_a_scope_function_or_sharing_widens_the_circle():
    bot = Bot(ResponseCache(":memory:", scope=lambda config: config["configurable"]["team"]))
    asked = [bot.ask("Hi", user_id=user, team=team) for user, team in ("a1", "b1", "a2")]
    assert asked == [None, "exact", None]
    bot = Bot(ResponseCache(":memory:", shared=True))
    assert [bot.ask("Hi", user_id=user) for user in "ab"] == [None, "exact"]


def test_the_semantic_layer_with_no_user_raises_and_shows_both_fixes():
    with pytest.raises(ValueError, match=r"(?s)user_id.*shared=True"):
        Bot(ResponseCache(":memory:", Words())).run("Hi")


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_broken_database_is_a_reported_miss_until_it_is_mended(tmp_path, caplog, mode):
    (path := tmp_path / "cache.sqlite").write_text("This is not a database. " * 99)
    bot = Bot(ResponseCache(path), mode=mode)
    assert bot.run("Private")[-1].text == "Answer 1."
    assert bot.events[0] == {"node": "cache_lookup", "action": "miss", "error": "DatabaseError"}
    assert "DatabaseError" in caplog.text
    assert "Private" not in caplog.text
    path.unlink()
    assert [bot.ask("Hi"), bot.ask("Hi")] == [None, "exact"]


def test_a_postgres_database_that_is_not_there_is_a_reported_miss(postgres_url):
    bot = Bot(ResponseCache(postgres_url + "_missing"))
    assert bot.run("Hi")[-1].text == "Answer 1."
    assert bot.events[0]["error"] == "OperationalError"


@pytest.mark.parametrize("method", ["embed_query", "embed_documents"])
@pytest.mark.parametrize("fault", [lambda text: 1 / 0, lambda text: [float("nan")] * 96])
def test_broken_embeddings_leave_the_exact_layer_working(method, fault):
    bot = Bot(ResponseCache(":memory:", embeddings := Words(), True))
    bot.ask("First")
    setattr(embeddings, method, fault)
    bot.run("Hi")
    assert any("error" in event for event in bot.events)
    assert bot.ask("Hi") == "exact"


class Linking(InMemorySaver):
    """Forwards as LangGraph's server does, so that `link` is not on the class."""

    def __init__(self, link):
        super().__init__()
        self.inner = SimpleNamespace(link=link, alink=None)

    def __getattr__(self, name):
        return getattr(self.__dict__.get("inner"), name)


def test_the_thread_is_linked_before_anything_is_stored(cache):
    links = []
    saver = Linking(lambda *link: links.append((*link, cache.stats().entries)))
    Bot(cache, checkpointer=saver).ask("Hi", thread_id=7)
    assert links == [("7", cache.address, 0)]
    Bot(cache, checkpointer=Linking(lambda *link: 1 / 0)).run("Other", thread_id=8)
    assert cache.stats().entries == 1


def test_another_key_and_reducer_on_a_pydantic_state(cache):
    class State(BaseModel):
        chat: Annotated[list, operator.add]

    lookup, builder = CacheLookup(cache, ScriptedModel(), messages_key="chat"), StateGraph(State)
    builder.add_node("lookup", lookup).add_edge(START, "lookup")
    builder.add_sequence([("model", lambda _: {"chat": [("ai", "A")]}), ("s", CacheStore(lookup))])
    graph = builder.add_conditional_edges(
        "lookup", lookup.hit, {True: END, False: "model"}
    ).compile()
    hits = [lookup.hit(graph.invoke({"chat": [("user", "Q")]})) for _ in range(2)]
    assert hits == [False, True]


def test_in_build_agent_a_hit_runs_nothing_else(cache):
    agent = build_agent(ScriptedModel(), [clock], max_input_tokens=8000, cache=cache)
    agent.invoke({"messages": "Hi"})
    steps = [node for update in agent.stream({"messages": "Hi"}) for node in update]
    assert steps == ["cache_lookup"]


def test_wrong_arguments_fail_at_construction(cache):
    with pytest.raises(TypeError, match="ResponseCache"):
        CacheLookup("cache.sqlite", ScriptedModel())
    with pytest.raises(TypeError, match="system_prompt"):
        CacheLookup(cache, ScriptedModel(), system_prompt=lambda state: "")
    with pytest.raises(TypeError, match="CacheLookup"):
        CacheStore(cache)
