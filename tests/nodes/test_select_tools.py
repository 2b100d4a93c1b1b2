import re
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import (
    Budget,
    BudgetError,
    ContextMiddleware,
    PurgingCheckpointer,
    SelectTools,
    build_agent,
)
from lg_context.nodes.client import rendered
from lg_context.window.own_tools import OWN_TOOLS
from lg_context.window.providers.tool_loading import to_bind, way_for
from lg_context.window.window import Window
from tests.checkpoint.backends import ALL, backend_fixture
from tests.searching import Topics
from tests.support import (
    THREAD,
    assert_valid,
    events,
    new_id,
    pipeline,
    reply,
    scripted,
    send,
    text_of,
    user,
    words,
)

backend = backend_fixture(ALL)


def made(name, description, **properties):
    schema = {"type": "object", "properties": properties}
    ran = f"{name} ran"
    return StructuredTool(
        name=name, description=description, args_schema=schema, func=lambda **_: ran
    )


def catalogue(count=60):
    return [
        *(made(f"widget_{n}", f"Adjust gadget{n} in the workshop.") for n in range(count)),
        made("bookTable", "Reserve seats at a restaurant."),
        made("get_forecast", "The coming days' weather."),
        made("convert", "Convert.", unit={"description": "Temperature", "enum": ["kelvin"]}),
        made("train", "查询火车票和列车时刻。"),
    ]


def agent(model, tools=None, size=4000, kind="agent", **options):
    tools = catalogue() if tools is None else tools
    if kind == "agent":
        return build_agent(model, tools, None, size, checkpointer=InMemorySaver(), **options)
    managed = [ContextMiddleware(size, **options)]
    return create_agent(model, tools, middleware=managed, checkpointer=InMemorySaver())


def listed(model, call=-1):
    names = (schema.get("function", {}).get("name") for schema in model.offered[call])
    return [name for name in names if name and name not in (*OWN_TOOLS, "use_tool")]


def offered(model, call=-1):
    """The tools in view: those on the list, and then those whose schemas are in the messages."""
    return listed(model, call) + re.findall(r'"name": "(\w+)", "desc', text_of(model.prompts[call]))


def calling(*calls):
    """A model that makes these calls, one at a time, and then answers."""
    left = (AIMessage("", tool_calls=[{"name": n, "args": a, "id": new_id()}]) for n, a in calls)
    return scripted(lambda _: next(left, "Done."))


@pytest.mark.parametrize("kind", ["agent", "middleware"])
@pytest.mark.parametrize("how", ["sync", "async"])
@pytest.mark.parametrize(
    ("request_", "name"),
    [
        ("Book a table", "bookTable"),
        ("How is the weather?", "get_forecast"),
        ("That in kelvin", "convert"),
        ("帮我查一下去上海的火车", "train"),
    ],
)
def test_the_best_matches_by_name_description_and_parameters(kind, how, request_, name):
    send(agent(model := scripted(), kind=kind), request_, how)
    assert name in offered(model)
    assert model.prompts[-1][-1].text == request_
    assert_valid(model.prompts[-1])
    assert {schema["function"]["name"] for schema in model.offered[-1]} > set(OWN_TOOLS[:3])


def test_embeddings_find_a_tool_that_shares_no_word_and_embed_each_once():
    graph = agent(model := scripted(), embeddings=(embeddings := Topics()))
    for thread in "ab":
        send(graph, "Will it rain?", config={"configurable": {"thread_id": thread}})
        assert "get_forecast" in offered(model)
    assert len(embeddings.documents) == len(set(embeddings.documents))


def test_failing_embeddings_are_reported_and_keywords_choose():
    graph = agent(model := scripted(), embeddings=Topics(OSError()))
    actions = [(e["node"], e["action"]) for e in events(graph, [user("Book a table")])]
    assert actions[:2] == [("select_tools", "embeddings_failed"), ("select_tools", "selected")]
    assert "bookTable" in offered(model)


@pytest.mark.parametrize(("count", "size"), [(60, 100_000), (10, 3400), (2, 1000)])
def test_tools_within_their_share_are_all_offered_with_nothing_to_find(count, size):
    send(agent(model := scripted(), catalogue(count), size), "Book a table")
    assert len(offered(model)) == count + 4
    assert "find_tools" not in str(model.offered)


@pytest.mark.parametrize(("count", "size"), [(1000, 2000), (130, 1_000_000)])
def test_more_tools_than_the_budget_or_a_provider_takes_are_selected(count, size):
    send(agent(model := scripted(), catalogue(count), size), "Adjust gadget77")
    assert offered(model)[0] == "widget_77"
    assert len(offered(model)) == 8


def test_fewer_are_offered_if_8_would_crowd_the_budget():
    tools = [made(f"large_{n}", f"Handles topic{n}. " + "More detail. " * 100) for n in range(20)]
    send(agent(model := scripted(), tools, 2500), "Handle topic13")
    assert offered(model)[0] == "large_13"
    assert len(offered(model)) < 4


def test_a_budget_that_no_tool_fits_is_an_error():
    with pytest.raises(BudgetError, match="tool schemas"):
        send(agent(scripted(), [made("huge", "Detail. " * 2000)], 1000), "Some detail")


@pytest.mark.parametrize(
    "answer", ["yes", "好的", "Yes please, for four people at seven, under the name Okafor."]
)
def test_an_accepted_offer_brings_its_tool(answer):
    graph = agent(model := scripted("Sunny. Shall I book a table outside?"))
    send(graph, "How is the weather?")
    assert "bookTable" not in offered(model)
    send(graph, answer)
    assert "bookTable" in offered(model)


def test_the_list_stays_and_each_prompt_only_grows_at_its_end():
    graph = agent(model := calling(("get_forecast", {})))
    for request in ("How is the weather?", "thanks", "And the weather on Friday?", "Who are you?"):
        send(graph, request)
    assert all(schemas == model.offered[0] for schemas in model.offered)
    send(graph, "Book a table")
    assert {"bookTable", "get_forecast"} <= set(offered(model))
    assert model.offered[-1] == model.offered[0]
    for before, after in pairwise(model.prompts):
        assert [m.content for m in after[: len(before)]] == [m.content for m in before]


@pytest.mark.parametrize("kind", ["agent", "middleware"])
def test_the_model_finds_a_tool_and_those_in_use_stay(kind):
    model = calling(
        ("get_forecast", {}), ("find_tools", {"query": "restaurant"}), ("bookTable", {})
    )
    send(agent(model, kind=kind), "How is the weather?")
    assert "bookTable" not in offered(model, 1)
    assert offered(model, 2)[-1] == "bookTable"
    assert "get_forecast" in offered(model, 2)
    assert offered(model, 3) == offered(model, 2)


@pytest.mark.parametrize("kind", ["agent", "middleware"])
def test_a_tool_that_was_not_offered_runs_and_an_unknown_one_gets_an_error(kind):
    model = calling(("widget_50", {}), ("no_such_tool", {}))
    state = send(agent(model, kind=kind), "How is the weather?")
    ran, unknown = (message for message in state["messages"] if message.type == "tool")
    assert (ran.text, unknown.status) == ("widget_50 ran", "error")
    assert "widget_50" not in offered(model, 0)
    assert "widget_50" in offered(model, 1)


def test_always_on_and_hosted_tools_are_besides_the_8():
    hosted, model = {"type": "web_search_preview"}, scripted()
    send(
        agent(model, [*catalogue(), hosted], select_tools={"always": ["widget_59"]}),
        "Adjust gadget3",
    )
    assert hosted in model.offered[-1]
    assert "widget_59" in offered(model)
    assert len(offered(model)) == 9


def test_your_own_model_node_gets_the_selected_tools():
    select = SelectTools(Budget(100_000, tools=catalogue()), max_tools=1, share=0)
    state = send(pipeline(select), [user("Hello"), reply("Hi."), user("Book a table")])
    assert [tool.name for tool in select.selected(state)] == ["bookTable"]


def test_a_thread_follows_a_change_of_tools():
    saver, model = InMemorySaver(), scripted()
    for tools in (catalogue(), catalogue()[:-4], catalogue(0)):
        send(build_agent(model, tools, None, 4000, checkpointer=saver), "Book a table")
    assert ["bookTable" in offered(model, call) for call in range(3)] == [True, False, True]


@pytest.mark.parametrize(
    "options", [{"max_tools": 0}, {"always": "convert"}, {"always": ["nope"]}, {"share": 2}]
)
def test_bad_options_fail_at_construction(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        SelectTools(Budget(1000, tools=catalogue(0)), **options)


def thread(name):
    return {"configurable": {"thread_id": name}}


@pytest.mark.parametrize("kind", ["agent", "middleware"])
@pytest.mark.parametrize("arguments", [{"unit": "kelvin"}, '{"unit": "kelvin"}'])
def test_a_dispatched_call_is_stored_under_its_own_name_and_shown_as_it_was_made(kind, arguments):
    model = calling(("use_tool", {"name": "convert", "arguments": arguments}))
    tools = [*catalogue()[:-2], made("convert", "Convert to kelvin.", unit={})]
    tools[-1].func = lambda unit: f"in {unit}"
    _, asked, answered, _ = send(agent(model, tools, kind=kind), "That in kelvin")["messages"]
    assert [(c["name"], c["args"]) for c in asked.tool_calls] == [("convert", {"unit": "kelvin"})]
    assert (answered.name, answered.text) == ("convert", "in kelvin")
    assert model.prompts[1][-2].tool_calls[0]["name"] == model.prompts[1][-1].name == "use_tool"
    assert model.offered[0] == model.offered[1]


def test_an_approval_sees_a_dispatched_call_under_its_own_name():
    model = calling(("use_tool", {"name": "bookTable", "arguments": {}}))
    listed_ = [HumanInTheLoopMiddleware({"bookTable": True}), ContextMiddleware(4000)]
    graph = create_agent(model, catalogue(), middleware=listed_, checkpointer=InMemorySaver())
    [paused] = graph.invoke({"messages": "Book a table"}, THREAD)["__interrupt__"]
    assert paused.value["action_requests"][0]["name"] == "bookTable"


@pytest.mark.parametrize("wrong", [{"name": "bookTable"}, {}, {"name": "train", "arguments": "{"}])
@pytest.mark.parametrize("order", [1, -1])
def test_a_tool_that_middleware_withholds_or_a_broken_call_is_not_dispatched(wrong, order):
    @wrap_model_call
    def withhold(request, handler):
        return handler(request.override(tools=[t for t in request.tools if t.name != "bookTable"]))

    model = calling(("use_tool", wrong))
    graph = create_agent(
        model, catalogue(), middleware=[withhold, ContextMiddleware(4000)][::order]
    )
    assert " ran" not in text_of(graph.invoke({"messages": "Book a table"})["messages"])
    assert "exact name" in model.prompts[1][-1].text


def test_arguments_beside_the_name_reach_the_tool():
    model = calling(("use_tool", {"name": "convert", "unit": "kelvin"}))
    messages = agent(model).invoke({"messages": "Convert this"}, thread("1"))["messages"]
    assert messages[1].tool_calls[0]["args"] == {"unit": "kelvin"}


@pytest.mark.parametrize("order", [1, -1])
def test_a_forced_tool_is_on_the_list(order):
    @wrap_model_call
    def force(request, handler):
        return handler(request.override(tool_choice="train"))

    graph = create_agent(
        model := scripted(), catalogue(), middleware=[force, ContextMiddleware(4000)][::order]
    )
    graph.invoke({"messages": "Book a table"})
    assert listed(model) == ["train"]


def test_what_threads_call_becomes_the_list_of_every_worker(backend):
    def worker(model):
        saver = PurgingCheckpointer(backend.saver())
        return backend.drive(build_agent(model, catalogue(), None, 4000, checkpointer=saver)), saver

    lists = []
    for name in "abc":
        graph, saver = worker(model := calling(("get_forecast", {}), ("get_forecast", {})))
        graph.invoke({"messages": "How is the weather in Quillby?"}, thread(name))
        assert model.offered[0] == model.offered[-1]
        lists.append(listed(model))
    assert lists == [[], [], ["get_forecast"]]
    assert [row["thread_id"] for row in backend.drive(saver).threads()] == ["a", "b", "c"]
    backend.drive(saver).delete_threads(["a", "b", "c"])
    assert not backend.holds("Quillby")


def test_the_list_is_learned_on_a_stock_saver_and_with_none_and_has_a_bound():
    for saver in (InMemorySaver(), None):
        model = scripted(
            lambda p: reply("", tool_calls=[call(p[-1].text)]) if p[-1].type == "human" else "OK."
        )
        graph = build_agent(model, catalogue(300), None, 3000, checkpointer=saver)
        for turn in range(60):
            graph.invoke({"messages": f"widget_{turn // 2}"}, thread(str(turn)))
        assert listed(model)[:2] == ["widget_0", "widget_1"]
        assert 3 < len(listed(model)) < 15


def call(name):
    return {"name": name, "args": {}, "id": new_id()}


def test_the_tools_that_the_instructions_speak_of_start_the_list():
    policy = "Tables may be booked until ten. For rain, use get_forecast."
    build_agent(model := scripted(), catalogue(), policy, 4000).invoke({"messages": "Hi"})
    assert listed(model) == ["bookTable", "get_forecast"]


def test_a_long_thread_stays_within_its_budget_and_keeps_the_tool_in_view():
    graph = agent(model := scripted(words(150)), catalogue(200), 3000)
    for turn in range(30):
        send(graph, f"Please gadget{turn * 5}")
        assert f"widget_{turn * 5}" in offered(model)
        assert Budget(3000, tools=model.offered[-1]).count(model.prompts[-1]) <= 3000
        assert_valid(model.prompts[-1])


@pytest.mark.parametrize(
    ("client", "block"),
    [
        (lambda: ChatAnthropic(model="claude-sonnet-5-5", api_key="test"), "tool_addition"),
        (
            lambda: ChatOpenAI(model="gpt-5.6", api_key="test", use_responses_api=True),
            "additional_tools",
        ),
    ],
)
def test_a_provider_that_can_be_given_a_tool_midway_gets_it_in_its_own_form(client, block):
    messages = [user("Book a table"), reply("When?"), user("At ten.")]
    plan = {"tools": ["train"], "loaded": [[messages[0].id, ["bookTable"]]]}
    window, model = Window(messages, plan, Budget(4000, tools=catalogue())), client()
    way = way_for(window, model)
    body = model._get_request_payload(rendered(window, model, way, cache_breakpoints=True))
    items = body.get("messages") or body["input"]
    assert list(to_bind(window, way)) == ["train"]
    assert [block in str(item) and "bookTable" in str(item) for item in items] == [
        False,
        True,
        False,
        False,
    ]
