import pytest
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from lg_context import PurgingCheckpointer, build_agent
from tests.checkpoint.backends import connect, file_bytes
from tests.searching import Topics
from tests.support import THREAD, chat, reply, scripted, send, text_of, user

FACT = reply("Our beagle is called Biscuit.")


def restarted(saver, name="topics"):
    """A new embeddings object has a new index, as a new process does."""
    model, embeddings = scripted(), Topics()
    embeddings.model = name
    agent = build_agent(
        model, [], None, 1500, None, embeddings, checkpointer=saver, summarize=False
    )
    return agent, model, embeddings


def saved_vectors(saver):
    values = (saved.checkpoint["channel_values"] for saved in saver.list(THREAD))
    return [v for each in values if "vectors" in each for v in each["vectors"].get("keys", ())]


def begin(saver, how="sync"):
    agent, _, embeddings = restarted(saver)
    send(agent, [user("Hello."), FACT, *chat(150, 10), user("Which pet do I have?")], how)
    assert len(embeddings.documents) > 300
    return agent


@pytest.mark.parametrize("how", ["sync", "async"])
def test_after_a_restart_only_new_messages_are_embedded(how, tmp_path):
    begin(saver := PurgingCheckpointer(SqliteSaver(connect(tmp_path / "chat.db"))), how)
    agent, model, embeddings = restarted(saver)
    send(agent, "What was the name of my pet?", how)
    assert len(embeddings.documents) == 2
    assert FACT.text in text_of(model.prompts[0])
    assert all("messages" in s.values for s in agent.get_state_history(THREAD))


@pytest.mark.parametrize(
    ("wrap", "name"), [(PurgingCheckpointer, "other"), (lambda s: s, "topics")]
)
def test_another_model_or_a_saver_that_cannot_erase_has_none_to_load(wrap, name):
    begin(saver := wrap(InMemorySaver()))
    agent, _, embeddings = restarted(saver, name)
    send(agent, "What was the name of my pet?")
    assert len(embeddings.documents) > 300


@pytest.mark.parametrize("by_text", [False, True])
def test_an_erasure_takes_the_messages_batch_of_vectors(by_text, tmp_path):
    saver = PurgingCheckpointer(SqliteSaver(connect(path := tmp_path / "chat.db")))
    agent, before = begin(saver), set(saved_vectors(saver))
    if by_text:
        assert saver.purge("1", text="Biscuit").complete
    else:
        agent.update_state(THREAD, {"messages": [RemoveMessage(FACT.id)]})
    gone, files = before - set(saved_vectors(saver)), file_bytes(path)
    assert len(gone) == 128
    assert {key for key in before if key not in files} == gone
    send(agent, "Which pet do I have?")
    assert len(set(saved_vectors(saver))) > 300


def test_pruning_keeps_the_vectors_of_just_the_messages_that_stay():
    agent = begin(saver := PurgingCheckpointer(InMemorySaver()))
    send(agent, "Which pet do I have?")
    saver.prune(["1"])
    agent, _, embeddings = restarted(saver)
    send(agent, "What was the name of my pet?")
    assert len(embeddings.documents) == 2

    saver = PurgingCheckpointer(InMemorySaver())
    send(agent := restarted(saver)[0], "Hello.")
    early = agent.get_state(THREAD).config
    begin(saver)
    send(agent, "Another branch.", config=early)
    assert saved_vectors(saver)
    saver.prune(["1"])
    assert not saved_vectors(saver)


@pytest.mark.parametrize("durability", ["exit", "sync"])
def test_no_vector_is_saved_of_a_text_that_may_not_be_stored(durability):
    saver = PurgingCheckpointer(InMemorySaver(), redact=["email"])
    messages = [user("I am ann@example.com"), FACT, *chat(55, 20), user("Which pet do I have?")]
    agent, _, embeddings = restarted(saver)
    agent.invoke({"messages": messages}, THREAD, durability=durability)
    assert "I am ann@example.com" in embeddings.documents
    assert not saved_vectors(saver)
