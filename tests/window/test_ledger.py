import pytest

from lg_context import Budget, ClearToolResults, Summarize, Trim
from lg_context.window.compaction.ledger import identifiers
from tests.support import pipeline, scripted, send, step, text_of, user, words


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("See src/app/main.py:41: in load_all.", ["src/app/main.py", "load_all"]),
        ("Call fooBar() or os.path.join, then stop.", ["fooBar", "os.path.join"]),
        ("(https://example.com/a?b=1&c=2).", ["https://example.com/a?b=1&c=2"]),
        ("Order ZX-99120 for kim@example.com", ["ZX-99120", "kim@example.com"]),
        ("电话是010-61785018，订单号AB1234。", ["010-61785018", "AB1234"]),
        ("Nothing here is exact, e.g. this well-known word.", []),
    ],
)
def test_identifiers_are_found_verbatim(text, found):
    assert identifiers(text) == found


@pytest.mark.parametrize("persist", [False, True])
def test_the_ledger_is_bounded_and_ranks_what_was_used_above_what_was_listed(persist):
    budget, model = Budget(4000), scripted("On.")
    summarize = Summarize(scripted("notes"), budget, persist=persist, ledger_tokens=200)
    graph = pipeline(summarize, Trim(budget, persist=persist), model=model, persist=persist)
    send(graph, "My order is ZX-99120.")
    for turn in range(30):
        listing = " ".join(f"pkg{turn}/file_{n}" for n in range(60))
        send(graph, [user(words(5)), *step(listing, args={"path": f"used/path_{turn}.py"})])
    ledger = next(m.text for m in model.prompts[-1] if "Exact identifiers" in m.text)
    assert "ZX-99120" in ledger
    assert all(f"used/path_{turn}.py" in repr(model.prompts[-1]) for turn in range(20, 30))
    assert budget.counter.text(ledger) < 260


def test_what_trim_drops_goes_into_a_ledger_that_exists():
    budget, model = Budget(1500), scripted("On.")
    clear = ClearToolResults(budget, trigger=("tokens", 300), keep=0)
    graph = pipeline(clear, Trim(budget), model=model)
    listing = " ".join(f"pkg/file_{n}" for n in range(90))
    send(graph, [user("Go."), *step(listing), *step("ok")])
    send(graph, "My order is ZX-99120.")
    for _ in range(20):
        send(graph, words(100))
    assert "My order is" not in text_of(model.prompts[-1])
    assert "ZX-99120" in text_of(model.prompts[-1])
