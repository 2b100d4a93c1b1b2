"""The real deepagents, langgraph-swarm and langgraph-supervisor, with scripted models."""

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

from lg_context import Budget, ContextMiddleware, PurgingCheckpointer, Usage, build_agent
from tests.checkpoint.backends import SECRET, connect, file_bytes
from tests.support import THREAD, assert_valid, new_id, scripted, send, text_of, user, words

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
WAITS = {"background": False}


def calling(name, /, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": new_id()}])


def note_taker():
    """Keeps the secret in every summary that may know it, as a good summarizer would."""
    return scripted(lambda prompt: f"Notes. {SECRET * (SECRET in text_of(prompt))}")


def member(kind, name, model, tools, summarizer, limit=2500):
    if kind == "agent":
        return build_agent(model, tools, None, limit, summarizer, name=name, summarize=WAITS)
    ours = ContextMiddleware(limit, summarizer=summarizer, summarize=WAITS)
    return create_agent(model, tools, middleware=[ours], name=name)


def swarm(kind, saver, summarizer):
    def handing_to(other):
        def script(prompt):
            is_asked = prompt[-1].text.startswith("Switch")
            return calling(f"transfer_to_{other}") if is_asked else words(100)

        return scripted(script)

    models = {"ann": handing_to("bob"), "bob": handing_to("ann")}
    agents = [
        member(kind, name, models[name], [create_handoff_tool(agent_name=other)], summarizer)
        for name, other in (("ann", "bob"), ("bob", "ann"))
    ]
    return create_swarm(agents, default_active_agent="ann").compile(saver), models.values(), 2500


def supervised(kind, saver, summarizer):
    worker = scripted(lambda _: words(60))
    boss = scripted(lambda p: calling("transfer_to_ann") if p[-1].type == "human" else "Done.")
    team = create_supervisor([member(kind, "ann", worker, [], summarizer)], model=boss)
    return team.compile(saver), [worker], 2500


def deep(kind, saver, summarizer):
    # deepagents' own summarizer would start at 85% of the profile's window.
    model = scripted(lambda _: words(300), profile={"max_input_tokens": 9000})
    ours = ContextMiddleware(8000, summarizer=summarizer, summarize=WAITS)
    return create_deep_agent(model, [], middleware=[ours], checkpointer=saver), [model], 8000


APPS = [(swarm, "agent"), (swarm, "middleware"), (supervised, "agent"), (supervised, "middleware")]


def talk(graph, turns, how="sync"):
    for turn in range(turns):
        state = send(graph, f"{'Switch' if turn % 5 == 4 else 'Go'} {words(100)}", how)
    return state


@pytest.mark.parametrize(("app", "kind"), [*APPS, (deep, None)])
def test_an_app_compacts_within_budget_and_a_removal_leaves_nothing(app, kind, tmp_path):
    path, summarizer = tmp_path / "chat.db", note_taker()
    graph, models, limit = app(kind, PurgingCheckpointer(SqliteSaver(connect(path))), summarizer)
    send(graph, "Hello.")
    send(graph, [user(f"My key is {SECRET}.", id="secret")])
    state = talk(graph, 30)
    assert 3 <= len(summarizer.prompts) <= 15
    assert any(f"Notes. {SECRET}" in text_of(model.prompts[-1]) for model in models)
    assert not state.get("files")
    assert "Notes." not in text_of(state["messages"])

    graph.update_state(THREAD, {"messages": [RemoveMessage("secret")]})
    assert SECRET.encode() not in file_bytes(path)
    seen = [len(model.prompts) for model in models]
    talk(graph, 6)

    assert SECRET.encode() not in file_bytes(path)
    for model, before in zip(models, seen, strict=True):
        assert model.prompts[before:]
        assert all(SECRET not in text_of(prompt) for prompt in model.prompts[before:])
        for prompt, tools in zip(model.prompts, model.offered, strict=True):
            assert_valid(prompt)
            assert Budget(limit, tools=tools).count(prompt) <= limit


@pytest.mark.parametrize("kind", ["agent", "middleware"])
def test_a_swarm_on_a_stock_saver_keeps_its_summaries_across_restarts(kind):
    saver, summarizer = InMemorySaver(), note_taker()
    for _ in range(4):
        state = talk(swarm(kind, saver, summarizer)[0], 5, "async")
    assert 1 <= len(summarizer.prompts) <= 8
    assert Usage.of(state).summarizer_calls == len(summarizer.prompts)
    assert {m.name for m in state["messages"] if m.type == "ai"} == {"ann", "bob"}


def test_a_text_that_is_purged_leaves_a_swarms_summaries(tmp_path):
    saver = PurgingCheckpointer(SqliteSaver(connect(path := tmp_path / "chat.db")))
    graph, *_ = swarm("agent", saver, note_taker())
    send(graph, f"My key is {SECRET}.")
    talk(graph, 12)
    assert saver.purge("1", text=SECRET).derived
    talk(graph, 2)
    assert SECRET.encode() not in file_bytes(path)


def fetch(page: int) -> str:
    """Fetch a page."""
    return words(900)


@pytest.mark.parametrize("name", ["general-purpose", "reader"])
def test_the_subagents_of_a_deep_agent_keep_to_the_budget(name):
    def script(prompt):
        if "READ ALL" not in text_of(m for m in prompt if m.type == "human"):
            is_new = prompt[-1].type == "human"
            return (
                calling("task", description="READ ALL", subagent_type=name) if is_new else "Done."
            )
        return calling("fetch", page=1) if len(model.prompts) < 14 else "Read."

    model, ours = scripted(script), ContextMiddleware(7000)
    reader = {
        "name": "reader",
        "description": "Reads.",
        "system_prompt": "Read.",
        "middleware": [ours],
    }
    graph = create_deep_agent(model, [fetch], middleware=[ours], subagents=[reader])

    assert graph.invoke({"messages": "Go."})["messages"][-1].text == "Done."
    assert len(model.prompts) == 15
    for prompt, tools in zip(model.prompts, model.offered, strict=True):
        assert Budget(7000, tools=tools).count(prompt) <= 7000


def test_what_a_deep_agent_adds_after_our_place_is_counted_and_costs_no_words():
    @wrap_model_call
    def rules(request, handler):
        return handler(request.override(system_prompt=words(2000)))

    model = scripted(lambda _: words(200))
    graph = create_deep_agent(
        model, middleware=[rules, ContextMiddleware(8000)], checkpointer=InMemorySaver()
    )
    send(graph, "Always answer in French.")
    talk(graph, 15)
    assert "Always answer in French." in text_of(model.prompts[-1])
    assert Budget(8000, tools=model.offered[-1]).count(model.prompts[-1]) <= 8000


def around(agent, given, saver):
    """A parent whose one node calls the agent with what `given` makes of the chat."""

    def call(state):
        return {"messages": agent.invoke({"messages": given(state["messages"])})["messages"][-1:]}

    return StateGraph(MessagesState).add_node(call).add_edge(START, "call").compile(saver)


def test_a_subgraph_that_gets_a_new_system_message_each_time_keeps_its_summary():
    agent = member("agent", "ann", scripted(words(100)), [], summarizer := note_taker())
    talk(around(agent, lambda chat: [SystemMessage("Be kind."), *chat], InMemorySaver()), 30)
    assert 1 <= len(summarizer.prompts) <= 8


def test_no_summary_is_kept_of_copies_that_a_removal_could_not_reach(tmp_path):
    saver = PurgingCheckpointer(SqliteSaver(connect(path := tmp_path / "chat.db")), keep_last=1)
    agent = member("agent", "ann", scripted(words(100)), [], note_taker())
    graph = around(agent, lambda chat: [(m.type, m.text) for m in chat], saver)
    send(graph, [user(f"My key is {SECRET}.", id="secret")])
    talk(graph, 15)
    graph.update_state(THREAD, {"messages": [RemoveMessage("secret")]})
    assert SECRET.encode() not in file_bytes(path)


def test_a_workers_dropped_steps_do_not_void_its_summary_of_the_chat():
    def script(prompt):
        return calling("fetch", page=1) if prompt[-1].name != "fetch" else words(150)

    summarizer, saver = note_taker(), InMemorySaver()
    agent = member("agent", "ann", scripted(script), [fetch], summarizer, limit=3500)
    graph = around(agent, list, saver)
    send(graph, "The first turn.")
    talk(graph, 25)
    assert 1 <= sum("The first turn." in text_of(prompt) for prompt in summarizer.prompts) <= 3


def test_a_deep_agent_keeps_its_reply_when_the_request_is_redacted():
    graph = create_deep_agent(scripted(), middleware=[ContextMiddleware(9000, redact=["email"])])
    result = graph.invoke({"messages": "I am ann@example.com"})
    assert [message.text for message in result["messages"]] == ["I am [redacted]", "OK."]


@pytest.mark.parametrize("kind", ["human", "tool"])
def test_the_file_into_which_a_deep_agent_moved_a_message_goes_with_it(kind, tmp_path):
    large = f"{words(30_000)}\n{SECRET}\n" + f"{words(2000)}\n" * 15

    def download(page: int) -> str:
        """Download a page."""
        return large if kind == "tool" and page == 1 else "Another page. " * 9000

    pages = iter([calling("download", page=1), calling("download", page=2)])
    model, path = scripted(lambda _: next(pages, "Done.")), tmp_path / "chat.db"
    saver = PurgingCheckpointer(SqliteSaver(connect(path)))
    ours = [ContextMiddleware(200_000)]
    graph = create_deep_agent(model, [download], middleware=ours, checkpointer=saver)
    state = send(graph, large if kind == "human" else "Go.")
    assert SECRET in str(state["files"])

    doomed = next(message for message in state["messages"] if message.type == kind)
    graph.update_state(THREAD, {"messages": [RemoveMessage(doomed.id)]})
    assert "Another page." in str(send(graph, "Go on.")["files"])
    assert SECRET.encode() not in file_bytes(path)
