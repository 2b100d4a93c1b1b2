"""What `ClearToolResults` does by default: packing, excerpts and digests, and what it spares."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from lg_context import (
    Budget,
    ClearToolResults,
    PurgingCheckpointer,
    Summarize,
    Trim,
    build_agent,
    model_input,
    read_result_tool,
)
from tests.support import (
    THREAD,
    chat,
    events,
    new_id,
    pipeline,
    prompt_after,
    reply,
    scripted,
    send,
    step,
    steps,
    text_of,
    user,
    words,
)

ROWS = json.dumps([{"id": n, "city": "Porto", "open": n % 2} for n in range(60)], indent=2)
PHOTO = {"type": "image", "url": "https://example.com/photo.png"}


def page(first=0, count=40):
    return "\n".join(
        f"- link number {n} leads to section {n * 7}" for n in range(first, first + count)
    )


def large(marker="order ZX-99120"):
    return "\n".join([words(8) for _ in range(200)] + [marker] + [words(8) for _ in range(200)])


def shown(prompt):
    return [message.text for message in prompt if message.type == "tool"]


def played(*arrivals, budget=None, nodes=None, checkpointer=None, **options):
    """The graph and its model after a call for each of these arrivals, and four for small steps."""
    budget, model = budget or Budget(128_000), scripted()
    graph = pipeline(
        *(nodes or [ClearToolResults(budget, **options)]), model=model, checkpointer=checkpointer
    )
    send(graph, [user("Go."), *arrivals[0]])
    for arrival in (*arrivals[1:], *(step(words(20)) for _ in range(4))):
        send(graph, arrival)
    return graph, model


def test_json_is_packed_once_on_arrival_and_the_state_keeps_the_original():
    graph, model = played(step(ROWS))
    packed = json.loads(shown(model.prompts[0])[0])
    assert packed["$in_every_row"] == {"city": "Porto"}
    assert packed["$rows"][7] == [7, 1]
    assert model.prompts[-1][:3] == model.prompts[0]
    assert graph.get_state(THREAD).values["messages"][2].text == ROWS


@pytest.mark.parametrize(
    "args",
    [
        *({"path": name} for name in ("package.json", "fixtures.py", "seed.sh", "/etc/settings")),
        *({"command": f"cat {name}"} for name in (".prettierrc", "$HOME/a.json", "*.json", "data")),
        {"command": "grep -A 200 USERS src/users.js"},
        {"uri": "file:///app/node_modules/@types/package.json"},
    ],
)
def test_a_file_that_may_be_edited_stays_exact(args):
    _, model = played(step(ROWS, args=args), step(ROWS, args=args))
    assert shown(model.prompts[1]) == [ROWS, ROWS]


@pytest.mark.parametrize(
    "args",
    [{"command": "python report.py"}, {"url": "https://example.com/a.json"}, {"to": "a@b.org"}],
)
def test_what_is_no_files_text_is_packed(args):
    assert "$rows" in shown(played(step(ROWS, args=args))[1].prompts[0])[0]


def test_the_excerpt_of_a_file_keeps_its_spacing():
    text = json.dumps({f"part-{n}": {"version": n} for n in range(3000)}, indent=2)
    _, model = played(step(text, args={"path": "package-lock.json"}))
    assert shown(model.prompts[0])[0].startswith(text[:300])


@pytest.mark.parametrize("is_used", [True, False])
def test_a_result_that_the_model_is_working_through_outlasts_summaries(is_used):
    budget = Budget(32_000)
    names = [f"Course on topic {n}" for n in range(60)]
    entries = [step(words(600), args={"name": name if is_used else "x"}) for name in names]
    nodes = [ClearToolResults(budget), Summarize(None, budget), Trim(budget)]
    listed = "\n".join(f"{name}, {words(10)}" for name in names)
    _, model = played(step(listed), *entries, nodes=nodes)
    assert len(shown(model.prompts[-1])) < len(entries)
    assert (listed in shown(model.prompts[-1])) == is_used


def test_each_edit_in_a_folded_list_keeps_its_path():
    edits = [{"path": f"src/f{n}.py", "new": words(1500)} for n in range(3)]
    _, model = played(step("Done.", args={"edits": edits}))
    folded = model.prompts[-1][1].tool_calls[0]["args"]["edits"]
    assert [edit["path"] for edit in folded] == [edit["path"] for edit in edits]
    assert all("shortened" in edit["new"] for edit in folded)


@pytest.mark.parametrize("wanted", ["München", '"city":"北京"'])
def test_a_search_finds_what_a_view_shows_in_another_form(wanted):
    (_, result) = made = step(json.dumps([{"city": "München"}, {"city": "北京"}]))
    answer, _ = read_result_tool().func(result.id, {"messages": made}, search=wanted)
    assert answer == "Matches: 1."


def test_colour_codes_go():
    text = "\n".join(f"\x1b[32mPASSED\x1b[0m test_{n}" for n in range(60))
    assert shown(played(step(text))[1].prompts[0])[0].startswith("PASSED test_0\nPASSED test_1")


def test_a_repeat_refers_to_the_earlier_result_only_while_that_is_in_the_prompt():
    first, second = step(page()), step(page(5))
    graph, model = played(first, second)
    assert "of the earlier result" in shown(model.prompts[-1])[1]
    assert "number 44" in shown(model.prompts[-1])[1]
    graph.update_state(THREAD, {"messages": [RemoveMessage(id=m.id) for m in first]})
    assert shown(model_input(graph.get_state(THREAD).values))[0] == page(5)


@pytest.mark.parametrize(("limit", "most"), [(128_000, 8000), (1_000_000, 8000), (8000, 2000)])
def test_a_huge_log_is_capped_and_keeps_its_error(limit, most):
    lines = [f"12:{n % 60:02} INFO request {n} served from the pool" for n in range(6000)]
    lines[3111] = "12:51 ERROR the ledger is corrupt"
    budget = Budget(limit)
    first = shown(played(step("\n".join(lines)), budget=budget)[1].prompts[0])[0]
    assert "the ledger is corrupt" in first
    assert budget.counter.text(first) <= most


def test_a_large_result_is_folded_in_place_after_it_was_read():
    _, model = played(step(text := large()))
    assert shown(model.prompts[0]) == [text]
    assert "folded" in (digest := shown(model.prompts[-1])[0])
    assert "ZX-99120" in digest
    assert len(digest) < len(text) / 4
    assert len(shown(model.prompts[-1])) == 5


def test_a_fold_waits_while_rewriting_what_follows_would_cost_more():
    later = steps(30, 200)
    _, model = played([*step(text := large()), *later])
    assert shown(model.prompts[-1])[0] == text


@pytest.mark.parametrize("options", [{}, {"trigger": ("tokens", 100), "keep": 1}])
def test_a_folded_or_cleared_result_still_shows_that_it_failed(options):
    made = step(large("PermissionError: the vault is locked"))
    made[1].status = "error"
    text = shown(played(made, **options)[1].prompts[-1])[0]
    assert len(text) < 3000
    assert "The call failed" in text
    assert "the vault is locked" in text


def test_a_folded_call_keeps_its_small_arguments():
    made = step("Saved.", args={"path": "notes/plan.md", "content": words(2500), "mode": 420})
    args = played(made)[1].prompts[-1][1].tool_calls[0]["args"]
    assert (args["path"], args["mode"]) == ("notes/plan.md", 420)
    assert "shortened" in args["content"]
    assert len(args["content"]) < 300


def test_a_call_that_trim_shortens_keeps_its_small_arguments():
    made = step("Saved.", args={"path": "notes/plan.md", "content": words(2500)})
    prompt = prompt_after([Trim(Budget(500))], [user("Go."), *made])
    assert prompt[1].tool_calls[0]["args"]["path"] == "notes/plan.md"


@pytest.mark.parametrize("options", [{}, {"trigger": ("tokens", 100), "keep": 0}])
@pytest.mark.parametrize("pinned", [0, 1])
def test_a_pin_holds_against_every_node(options, pinned):
    made = step(text := f"{ROWS}\n{large()}", args={"text": words(1200)})
    budget = Budget(12_000, pin=lambda message: message.id == made[pinned].id)
    nodes = ClearToolResults(budget, **options), Summarize(None, budget), Trim(budget)
    _, model = played(made, *(step(large()) for _ in range(6)), chat(90), nodes=nodes)
    assert all(prompt[prompt.index(made[0]) + 1].text == text for prompt in model.prompts)


def test_the_latest_plan_and_an_excluded_result_survive_a_summary():
    old, plan = (step("Saved.", name="write_todos", args={"todos": [n]}) for n in ("old", "new"))
    skill, budget = step(words(400), name="load_skill"), Budget(6000)
    nodes = ClearToolResults(budget, exclude=["load_skill"]), Summarize(None, budget), Trim(budget)
    _, model = played([*old, *skill, *plan], *(steps(5, 200) for _ in range(12)), nodes=nodes)
    assert "Summary of" in text_of(prompt := model.prompts[-1])
    assert all(message in prompt for message in (*skill, *plan))
    assert old[0] not in prompt


def test_what_a_huge_request_squeezed_returns_with_the_next():
    budget, model, made = Budget(4000), scripted(), step(words(900))
    graph = pipeline(Trim(budget), model=model)
    send(graph, [user(words(3300), id="huge"), *made])
    assert "shortened" in shown(model.prompts[-1])[0]
    send(graph, [user("Less.", id="huge"), user("On.")])
    assert made[1] in model.prompts[-1]


def test_a_folded_image_can_be_read_back():
    def look():
        """Look."""

    def script(prompt):
        assert len(prompt) < 20, "the image was never folded"
        if not (found := re.search(r"folded.*read_result id (\w+)", text_of(prompt))):
            return AIMessage("", tool_calls=[{"name": "look", "args": {}, "id": new_id()}])
        call = {"name": "read_result", "args": {"id": found[1]}, "id": new_id()}
        return "Seen." if prompt[-1].name == "read_result" else AIMessage("", tool_calls=[call])

    agent = build_agent(
        model := scripted(script), [look], None, 32_000, checkpointer=InMemorySaver()
    )
    state = send(agent, [user("Go."), *step([{"type": "text", "text": "A photo."}, PHOTO])])
    assert PHOTO not in model.prompts[-2][2].content_blocks
    assert PHOTO in model.prompts[-1][-1].content
    assert "photo.png" not in str(state["messages"][-2])


SECRET = "kX93_vq7Lm2"
VIEWS = {
    "packed": ROWS.replace("Porto", SECRET),
    "excerpt": f"{SECRET}\n{words(12_000)}",
    "digest": large(SECRET),
}


@pytest.mark.parametrize("kind", VIEWS)
@pytest.mark.parametrize("how", ["remove", "purge", "text"])
def test_a_view_is_erased_with_its_result(kind, how, tmp_path):
    made = step(VIEWS[kind])
    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        saver = PurgingCheckpointer(SqliteSaver(connection))
        graph, model = played(made, checkpointer=saver, keep=9 if kind == "excerpt" else None)
        (view,) = graph.get_state(THREAD).values["lg_context"]["views"]
        assert (view["kind"], SECRET in view["text"]) == (kind, True)
        if how == "remove":
            graph.update_state(THREAD, {"messages": [RemoveMessage(id=made[1].id)]})
        else:
            saver.purge(
                "1", **({"text": SECRET} if how == "text" else {"message_ids": [made[1].id]})
            )
        assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.iterdir())
        assert str(view["checksum"]) not in repr(list(saver.list(THREAD)))
        send(graph, "And?")
        assert SECRET not in text_of(model.prompts[-1])
        assert Budget(1).count(model.prompts[-1]) < 8500


@pytest.mark.parametrize("kind", VIEWS)
def test_an_edited_result_is_never_shown_in_its_old_view(kind):
    made = step(VIEWS[kind])
    graph, model = played(made)
    state = send(graph, [made[1].model_copy(update={"content": "Withheld."}), user("And?")])
    assert shown(model.prompts[-1])[0] == "Withheld."
    assert SECRET not in repr(state)


def test_fidelity_keeps_large_results_whole_while_there_is_room():
    results = [large(), words(12_000)]
    budget = Budget(128_000, prefer="fidelity")
    assert shown(played(*map(step, results), budget=budget)[1].prompts[-1])[:2] == results
    with pytest.raises(ValueError, match="prefer"):
        Budget(1000, prefer="quality")


def test_persist_packs_and_folds_nothing_since_that_could_not_be_undone():
    messages = [
        user("Go."),
        *step(ROWS),
        *step(words(10_000)),
        *steps(6),
        reply("Done."),
        user("?"),
    ]
    assert (
        prompt_after([ClearToolResults(Budget(128_000), persist=True)], messages, True) == messages
    )


def test_each_change_is_reported():
    graph = pipeline(ClearToolResults(Budget(128_000)), model=scripted())
    found = events(graph, [user("Go."), *step(ROWS, words(12_000), large()), *steps(3, 10)])
    assert [event["action"] for event in found] == ["packed", "shortened", "folded"]
    assert all(event["freed"] > 0 for event in found)
