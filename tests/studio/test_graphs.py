"""The graphs, through the real server and its SDK. Their replies are scripted."""

import json

import pytest
from langchain_core.messages import HumanMessage

from graphs import scripts

AGENT = ["select_tools", "clear", "summarize", "recall", "trim", "model", "tools"]
NODES = {
    "chat": ["summarize", "recall", "trim", "model"],
    "forgetting": ["forget", "summarize", "model"],
    "tool_agent": AGENT,
    "support": ["cache_lookup", *AGENT, "cache_store"],
}


def long_chat(opening):
    talk = "We went over the plan for the trip once more, and agreed to pack lightly. " * 16
    turns = [[("user", f"Plan day {day}."), ("assistant", talk)] for day in range(8)]
    return [("user", opening), ("assistant", "Good."), *(each for turn in turns for each in turn)]


@pytest.mark.parametrize("graph", NODES)
def test_studio_can_draw_each_graph_and_a_form_for_its_options(server, graph):
    (assistant,) = server.client.assistants.search(
        graph_id=graph, metadata={"created_by": "system"}
    )
    drawing = server.client.assistants.get_graph(assistant["assistant_id"], xray=True)
    schemas = server.client.assistants.get_schemas(assistant["assistant_id"])

    assert {node["id"] for node in drawing["nodes"]} == {"__start__", *NODES[graph], "__end__"}
    assert list(schemas["input_schema"]["properties"]) == ["messages"]
    options = schemas["context_schema"]["properties"]
    assert "max_input_tokens" in options
    assert all("default" in option for option in options.values())


def test_a_long_chat_is_summarized_unseen_and_still_follows_the_users_rule(server):
    thread = server.thread("chat")
    said = [*long_chat("Never suggest flights."), ("user", "How do I get to Porto?")]

    chunks = server.stream(thread, "chat", said, "messages-tuple")

    state = server.client.threads.get_state(thread)["values"]
    assert state["lg_context"]["summary"]["text"]
    assert "flights" not in state["lg_context"]["summary"]["text"]
    assert state["messages"][-1]["response_metadata"]["lg_context"]["parts"]["words"]
    assert len(state["messages"]) == len(said) + 1
    assert server.reply(thread) == "(Scripted) Take a train."
    assert len(chunks) > 3
    assert "".join(chunk["content"] for chunk, _ in chunks) == server.reply(thread)


def test_the_script_suggests_a_flight_unless_its_prompt_holds_the_rule():
    rule, question = HumanMessage("Never suggest flights."), HumanMessage("How do I get to Porto?")
    assert "flight" in scripts.chat([question])
    assert "flight" not in scripts.chat([rule, question])


def test_options_come_from_the_assistant_or_the_run(server):
    said = [*long_chat("Hello."), ("user", "Go on.")]
    roomy = {"max_input_tokens": 20_000}
    assistant = server.client.assistants.create("chat", context=roomy)["assistant_id"]

    assert server.say(server.thread("chat"), assistant, said) == ["model:called"]
    events = server.say(
        server.thread("chat"), assistant, said, context=roomy | {"summarize_at": 10}
    )
    assert "summarize:summarized" in events


def test_a_bad_option_is_named(server):
    with pytest.raises(RuntimeError, match="max_input_tokens"):
        server.thread("chat", "Hello.", context={"max_input_tokens": 5})


def test_the_tool_agent_shrinks_logs_in_its_prompt_and_not_in_the_thread(server):
    thread = server.thread("tool_agent")

    events = server.say(thread, "tool_agent", "Which service is failing?")

    assert {"clear:packed", "clear:shortened", "clear:folded"} <= set(events)
    assert "clear:cleared" not in events
    assert "db-7.internal:5432" in server.reply(thread)
    logs = [message["content"] for message in server.messages(thread) if message["type"] == "tool"]
    assert [len(log.splitlines()) for log in logs] == [202, 150, 150, 150, 1000]


def test_a_fork_leaves_the_other_branch_whole(server):
    thread = server.thread("chat", "I live in Ghent.")
    first = server.history(thread)[0]["checkpoint_id"]
    server.say(thread, "chat", "My dog is called Biscuit.")
    tip = server.history(thread)[0]

    server.say(thread, "chat", "What is my dog called?", checkpoint_id=first)

    assert "does not say" in server.reply(thread)
    again = server.client.threads.get_state(thread, checkpoint_id=tip["checkpoint_id"])
    assert again["values"] == tip["values"]
    assert "Biscuit" in json.dumps(again["values"])


def test_a_removed_message_leaves_all_of_history(server, secret):
    thread = server.thread("chat", f"My key is {secret}.", "I live in Ghent.")
    before = server.history(thread)
    removal = {"type": "remove", "id": server.messages(thread)[0]["id"], "content": ""}

    server.client.threads.update_state(thread, {"messages": [removal]})

    after = server.history(thread)
    assert secret in json.dumps(before)
    assert secret not in json.dumps(after)
    assert len(after) == len(before) + 1
    assert not any("sqlite" in name for name in server.files_holding(secret))
    server.say(thread, "chat", "Where do I live?")
    assert "Ghent" in server.reply(thread)


def test_forget_erases_a_key_and_its_echo(server, secret):
    thread = server.thread("forgetting", f"My key is {secret}.", "What is my key?")
    assert secret in server.reply(thread)

    assert "forget:forgot" in server.say(thread, "forgetting", "Forget my key.")

    assert "forget:forgot" not in server.say(thread, "forgetting", "What is my key?")
    assert secret not in json.dumps(server.history(thread))
    assert not any("sqlite" in name for name in server.files_holding(secret))


def test_a_cached_reply_stays_with_its_user_and_goes_with_its_thread(server, secret):
    def ask(user):
        thread = server.thread("support")
        question = f"How do returns work for {secret}?"
        return thread, server.say(thread, "support", question, context={"user_id": user})

    source, first = ask("ada")
    served, second = ask("ada")

    assert first == ["cache_lookup:miss", "model:called", "cache_store:stored"]
    assert second == ["cache_lookup:hit"]
    assert server.reply(served) == server.reply(source)
    assert "30 days" in server.reply(served)
    assert ask("bob")[1] == first
    server.client.threads.delete(source)
    assert ask("ada")[1] == first


def test_a_turn_that_looked_up_an_order_is_not_cached(server):
    thread = server.thread("support")
    assert server.say(thread, "support", "Where is order 1041?")[-1] == "cache_store:skipped"
    assert "Order 1041 left" in server.reply(thread)
