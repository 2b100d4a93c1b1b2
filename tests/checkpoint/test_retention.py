from datetime import UTC, datetime, timedelta

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

from tests.checkpoint.backends import SECRET, THREAD, chat, ids, reply, say, thread
from tests.checkpoint.test_erasure import Holder
from tests.checkpoint.test_removal import Delta, now, tell


class Drafts(MessagesState):
    draft: AIMessage


def count(checkpointer, config=THREAD):
    return len(list(checkpointer.list(config)))


def test_keep_last_bounds_history_and_erases_what_only_it_held(backend):
    graph, checkpointer = backend.open(chat(chat().compile(), Drafts), keep_last=2)
    graph.invoke(say("0") | {"draft": AIMessage(SECRET)}, THREAD)
    for turn in "1234":
        graph.invoke(say(turn) | {"draft": AIMessage("new")}, THREAD)
    assert len(list(graph.get_state_history(THREAD))) == 2
    assert count(checkpointer) <= 5
    assert len(now(graph)) == 10
    backend.assert_gone()


def test_keep_last_lets_an_interrupted_subgraph_resume(backend):
    inner = chat(lambda state: {"messages": [AIMessage(interrupt("?"), id="answer")]}).compile()
    graph, _ = backend.open(chat(inner), keep_last=1)
    graph.invoke(say("hi"), THREAD)
    assert ids(graph.invoke(Command(resume="yes"), THREAD)["messages"]) == ["hi", "answer"]


def test_pruning_erases_an_abandoned_branch_and_tells_holders(backend):
    holder, (graph, checkpointer) = Holder(), backend.open()
    checkpointer.link("t", holder.address)
    graph.invoke(say("first"), THREAD)
    fork = graph.get_state(THREAD).config
    graph.invoke(say(SECRET, "secret"), THREAD)
    graph.invoke(say("instead"), fork)
    checkpointer.prune(["t"])
    assert now(graph) == ["first", "re:first", "instead", "re:instead"]
    assert holder.calls == [("t", {"secret", "re:secret"}, None)]
    backend.assert_gone()


def test_pruning_keeps_what_a_delta_channel_is_rebuilt_from(backend):
    graph, checkpointer = backend.open(chat(reply, Delta))
    for turn in range(7):
        said = graph.invoke(say(str(turn)), THREAD)["messages"]
        checkpointer.prune(["t"])
        assert graph.get_state(THREAD).values["messages"] == said
    assert count(checkpointer) < 9


def test_expiry_deletes_old_checkpoints_and_idle_threads(backend):
    graph, checkpointer = backend.open()
    tell(graph, thread("idle"))
    graph.invoke(say("old"), THREAD)
    moment = datetime.now(UTC)
    graph.invoke(say("new"), THREAD)
    assert checkpointer.expire(timedelta(days=1)).checkpoints == 0
    assert checkpointer.expire(timedelta(0), dry_run=True).checkpoints == 15
    store = (checkpointer.target if backend.is_async else checkpointer).engine
    pruned = store.database.call(
        lambda: [store.prune(t, None, moment, False) for t in ("idle", "t")]
    )
    assert sum(receipt.checkpoints for receipt in pruned) == 12
    checkpointer.expire(timedelta(days=1))  # Each call also finishes what is left to do.
    assert (count(checkpointer), now(graph)) == (3, ["old", "re:old", "new", "re:new"])
    backend.assert_gone()
    assert checkpointer.expire(timedelta(0)).checkpoints == 3
    assert count(checkpointer, None) == 0


@pytest.mark.parametrize("state", [MessagesState, Delta])
def test_deleting_a_run_erases_its_messages(backend, state):
    graph, checkpointer = backend.open(chat(reply, state))
    graph.invoke(say("first"), THREAD | {"metadata": {"run_id": "1"}})
    graph.invoke(say(SECRET, "secret"), THREAD | {"metadata": {"run_id": "2"}})
    if state is Delta:
        with pytest.raises(ValueError, match="DeltaChannel"):
            checkpointer.delete_for_runs(["1"])
    checkpointer.delete_for_runs(["2"])
    assert now(graph) == ["first", "re:first"]
    backend.assert_gone()


def test_a_copy_is_a_thread_of_its_own(backend):
    graph, checkpointer = backend.open()
    tell(graph)
    graph.update_state(THREAD, {"messages": [RemoveMessage("before")]})
    checkpointer.copy_thread("t", "copy")
    expected = graph.get_state(THREAD).values
    with pytest.raises(ValueError, match="already exists"):
        checkpointer.copy_thread("t", "copy")
    checkpointer.delete_thread("t")
    assert graph.get_state(thread("copy")).values == expected
    graph.invoke(say("anew"), THREAD)
    assert now(graph) == ["anew", "re:anew"]
    checkpointer.delete_thread("copy")
    backend.assert_gone()


def test_vacuum_erases_a_thread_that_the_stock_saver_deleted(backend):
    graph, checkpointer = backend.open()
    tell(graph)
    graph.invoke(say("hi"), thread("other"))
    backend.drive(backend.saver()).delete_thread("t")
    checkpointer.vacuum()
    assert now(graph, thread("other")) == ["hi", "re:hi"]
    backend.assert_gone()


def test_deleting_a_run_leaves_a_copy_of_its_thread_whole(backend):
    graph, checkpointer = backend.open()
    graph.invoke(say("first"), THREAD | {"metadata": {"run_id": "1"}})
    checkpointer.copy_thread("t", "copy")
    checkpointer.delete_for_runs(["1"])
    assert count(checkpointer) == 0
    assert len(graph.get_state(thread("copy")).values["messages"]) == 2
