import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver

from lg_context import Budget, BudgetError, ContextMiddleware, SelectTools, build_agent
from lg_context.window.own_tools import OWN_TOOLS
from tests.searching import Topics
from tests.support import events, new_id, pipeline, reply, scripted, send, user


def made(name, description, **properties):
    schema = {"type": "object", "properties": properties}
    ran = f"{name} ran"
    return StructuredTool(name=name, description=description, args_schema=schema, func=lambda: ran)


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


def offered(model, call=-1):
    names = (schema.get("function", {}).get("name") for schema in model.offered[call])
    return [name for name in names if name and name not in OWN_TOOLS]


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
def test_the_best_8_by_name_description_and_parameters(kind, how, request_, name):
    send(agent(model := scripted(), kind=kind), request_, how)
    assert name in offered(model)
    assert len(offered(model)) == 8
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
        send(agent(scripted(), [made("huge", "Detail. " * 2000)], 1000), "Hello")


@pytest.mark.parametrize(
    "answer", ["yes", "好的", "Yes please, for four people at seven, under the name Okafor."]
)
def test_an_accepted_offer_brings_its_tool(answer):
    graph = agent(model := scripted("Sunny. Shall I book a table outside?"))
    send(graph, "How is the weather?")
    assert "bookTable" not in offered(model)
    send(graph, answer)
    assert "bookTable" in offered(model)


def test_the_set_and_its_order_stay_while_they_serve():
    graph = agent(model := calling(("get_forecast", {})))
    for request in ("How is the weather?", "thanks", "And the weather on Friday?", "Who are you?"):
        send(graph, request)
    assert all(schemas == model.offered[0] for schemas in model.offered)
    send(graph, "Book a table")
    assert {"bookTable", "get_forecast"} <= set(offered(model))
    assert len(offered(model)) == 8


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
    send(agent(model, [*catalogue(), hosted], select_tools={"always": ["widget_59"]}), "Book it")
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
    assert [len(offered(model, call)) for call in range(3)] == [8, 7, 4]
    assert "bookTable" not in offered(model, 1)


@pytest.mark.parametrize(
    "options", [{"max_tools": 0}, {"always": "convert"}, {"always": ["nope"]}, {"share": 2}]
)
def test_bad_options_fail_at_construction(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        SelectTools(Budget(1000, tools=catalogue(0)), **options)
