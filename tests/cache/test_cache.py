"""The cache's contract, on each database."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from lg_context.cache import ResponseCache
from lg_context.cache.semantic.scale import PROBES
from lg_context.cache.store.postgres import without_password
from lg_context.scripted import ScriptedModel
from tests.cache.support import OPPOSITES, Bot, Words, words

QUESTION, REWORDED = "How do I reset my password?", "How do I reset my password, please"


@pytest.fixture
def clock(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def test_new_ids_and_usage_still_hit_exactly(open_cache, make_bot):
    def chat(n):
        usage = {"input_tokens": n, "output_tokens": 1, "total_tokens": n + 1}
        metadata = {"id": f"resp_{n}", "lg_context": {"tokens": n}}
        reply = AIMessage("Hello.", id=f"a{n}", usage_metadata=usage, response_metadata=metadata)
        return [HumanMessage("Hi", id=f"h{n}"), reply, HumanMessage(QUESTION, id=f"q{n}")]

    bot = make_bot(open_cache())
    assert [bot.ask(chat(1)), bot.ask(chat(2))] == [None, "exact"]


def test_a_hit_in_a_thread_that_holds_the_reply_adds_a_new_message(open_cache, make_bot):
    bot = make_bot(open_cache(turns=1), checkpointer=InMemorySaver())
    for _ in range(3):
        messages = bot.run(QUESTION, thread_id="t")
    assert [message.text for message in messages] == [QUESTION, "Answer 1."] * 3
    assert len({message.id for message in messages}) == 6


def test_opposite_questions_miss_though_their_vectors_are_equal(open_cache, make_bot):
    embeddings = Words()
    bot = make_bot(open_cache(embeddings), lambda prompt: "Done.")
    for user, (first, second) in enumerate(OPPOSITES):
        embeddings.ignored = words(first) ^ words(second)
        assert [bot.ask(text, user_id=user) for text in (first, second)] == [None, None], second
    assert [bot.ask(text, user_id=0) for text in (QUESTION, REWORDED)] == [None, "semantic"]


def test_a_follow_up_hits_only_after_the_same_chat(open_cache, make_bot):
    def chat(topic):
        return [("user", f"Name two {topic}"), ("ai", "Here."), ("user", "And the second one?")]

    bot = make_bot(open_cache(Words(), shared=True))
    assert [bot.ask(chat(topic)) for topic in ("cats", "rivers", "cats")] == [None, None, "exact"]


def test_only_the_question_is_embedded_and_only_once(open_cache, make_bot):
    embeddings, rules = Words(), "Be brief and kind. " * 200
    bot = make_bot(open_cache(embeddings, shared=True), system_prompt=rules)
    for question in (QUESTION, "Where is my order?", QUESTION):
        bot.ask([("system", rules), ("user", question)])
    embedded = [text for text in embeddings.texts if text not in PROBES]
    assert embedded == [QUESTION, "Answer 1.", "Where is my order?", "Answer 2."]


def test_nothing_crosses_from_one_user_to_another(open_cache, make_bot):
    bot = make_bot(open_cache(Words()))
    bot.ask(QUESTION, user_id="ada")
    assert bot.ask(QUESTION, user_id="bob") is None
    assert bot.ask(REWORDED, user_id="eve") is None
    assert bot.run(REWORDED, user_id="ada")[-1].text == "Answer 1."
    assert bot.run(REWORDED, user_id="bob")[-1].text == "Answer 2."


def test_both_layers_survive_a_restart_without_embedding_again(open_cache):
    with open_cache(Words(), shared=True) as cache:
        Bot(cache).ask(QUESTION)
    embeddings = Words()
    bot = Bot(open_cache(embeddings, shared=True))
    assert [bot.ask(QUESTION), bot.ask(REWORDED)] == ["exact", "semantic"]
    assert embeddings.texts == [REWORDED]


def test_another_embedding_model_never_sees_the_first_one_s_vectors(open_cache):
    def bot(embeddings):
        # With this threshold, any vector that it saw would be likely to hit.
        return Bot(open_cache(embeddings, shared=True, threshold=0.001))

    class Nameless(Words):
        model = property(lambda self: str(self.seed), lambda self, n: setattr(self, "seed", n))

    models = [Words(), Words("other"), Words(size=48), Nameless(1), Nameless(2)]
    assert [bot(model).ask(QUESTION + "?" * n) for n, model in enumerate(models)] == [None] * 5
    answers = [bot(model).run(REWORDED)[-1].response_metadata["lg_context"] for model in models]
    assert [answer["entry"] for answer in answers] == [1, 2, 3, 4, 5]
    assert bot(Words("new")).ask(QUESTION) == "exact"


def test_a_large_shelf_is_searched_and_follows_other_workers(open_cache):
    writer, reader = (Bot(open_cache(Words(), shared=True)) for _ in range(2))
    for n in range(140):
        writer.ask(f"where is parcel {n} of batch {n * 7}")
    assert reader.run("where is parcel 5 of batch 35 please")[-1].text == "Answer 6."
    writer.ask(QUESTION)
    assert reader.ask(REWORDED) == "semantic"
    writer.cache.invalidate(text="password")
    assert reader.ask(REWORDED) is None


def test_entries_expire_and_are_replaced(open_cache, clock):
    bot = Bot(open_cache(Words(), shared=True, ttl=timedelta(minutes=1)))
    bot.ask(QUESTION)
    clock[0] += 59
    assert bot.ask(REWORDED) == "semantic"
    clock[0] += 2
    assert [bot.ask(QUESTION), bot.ask(QUESTION)] == [None, "exact"]
    clock[0] += 61
    assert bot.ask(REWORDED) is None
    assert bot.cache.stats().entries == 1


def test_eviction_goes_by_use_and_by_age(open_cache, clock):
    bot = Bot(open_cache(max_entries=2))
    for question in ("popular", "popular", "one-off", "new"):
        clock[0] += 1
        bot.ask(question)
    assert [entry.question for entry in bot.cache.entries()] == ["popular", "new"]
    for question in ("later", "latest"):
        clock[0] += 24 * 3600
        bot.ask(question)
    assert [entry.question for entry in bot.cache.entries()] == ["latest", "later"]


def test_hits_are_counted_by_layer_and_by_entry(open_cache):
    bot = Bot(open_cache(Words(), shared=True))
    for question in (QUESTION, QUESTION, QUESTION, REWORDED, "Other"):
        bot.ask(question)
    stats = open_cache().stats()
    assert (stats.entries, stats.hits, stats.misses, stats.hit_rate) == (2, 3, 2, 0.6)
    assert stats.hit_rates == {"exact": 0.4, "semantic": 0.2, "verified": 0}
    listed = [(entry.question, entry.answer, entry.hits) for entry in bot.cache.entries()]
    assert listed == [(QUESTION, "Answer 1.", 3), ("Other", "Answer 2.", 0)]


def test_invalidation_by_entry_text_and_user(open_cache):
    bot = Bot(cache := open_cache())
    for user in ("ada", "bob"):
        for question in ("Fees?", "100% 'sure'?", "Hours?"):
            bot.ask(question, user_id=user)
    served = bot.run("Hours?", user_id="bob")[-1].response_metadata["lg_context"]
    assert cache.invalidate(entry=served["entry"]) == 1
    assert cache.invalidate(text="fees", user="ada") == 1
    assert cache.invalidate(text="%") == 2
    assert cache.invalidate(user="ada") == 1
    assert [entry.answer for entry in cache.entries()] == ["Answer 4."]
    with pytest.raises(ValueError, match="clear"):
        cache.invalidate()
    assert (cache.clear(), cache.stats().entries) == (1, 0)


def test_any_text_is_stored_as_it_is(open_cache):
    text = "nul \0 quote ' mark ? %s @ 中文 😀 half \ud83d"
    bot = Bot(open_cache(), lambda prompt: text)
    bot.ask(text, user_id=text)
    assert bot.run(text, user_id=text)[-1].text == text
    assert len(bot.model.prompts) == 1


def test_workers_that_start_together_keep_the_count_and_the_limit(open_cache):
    def work(worker):
        bot = Bot(open_cache(Words(), shared=True, max_entries=20))
        for n in range(12):
            bot.ask(f"question {n if n % 2 else f'{worker}.{n}'}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    stats = open_cache().stats()
    assert (stats.entries, len(open_cache().entries()), stats.hits + stats.misses) == (20, 20, 48)


def test_a_newer_format_is_refused_and_left_alone(open_cache):
    Bot(cache := open_cache()).ask(QUESTION)
    with cache._store.session() as sql:
        sql("UPDATE @meta SET value = 2 WHERE name = 'version'")
    with pytest.raises(RuntimeError, match=r"format 2.*Upgrade"):
        open_cache().clear()
    assert len(cache.entries()) == 1


def fill_format_1(path):
    """What wrote format_1.sqlite. That file is never written again: releases must open it."""
    with ResponseCache(path, Words(), ttl=None) as cache:
        bot = Bot(cache, checkpointer=InMemorySaver(), system_prompt="Be brief.")
        bot.ask([HumanMessage(QUESTION, id="q1")], thread_id="t", user_id="ada")
        bot.ask([HumanMessage("如何重置密码？", id="q2")], thread_id="t", user_id="ada")
        bot.ask("Dropped", thread_id="u", user_id="bob")
        cache.erase("u")


def test_format_1_opens_whole(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format_1.sqlite"), tmp_path)
    with ResponseCache(path, Words(), ttl=None) as cache:
        listed = [(entry.question, entry.answer) for entry in cache.entries()]
        assert listed == [("如何重置密码？", "Answer 2."), (QUESTION, "Answer 1.")]
        assert cache.stats().misses == 3
        bot = Bot(cache, system_prompt="Be brief.")
        chat = [("user", QUESTION), ("ai", "Answer 1."), ("user", "如何重置密码？")]
        asked = [bot.ask(prompt, user_id="ada") for prompt in (QUESTION, REWORDED, chat, "New")]
        assert asked == ["exact", "semantic", "exact", None]
        assert [cache.erase("t", message_ids=[id_]) for id_ in ("q2", "q1")] == [1, 1]


def test_a_plain_threshold_checks_nothing_else():
    bot = Bot(ResponseCache(":memory:", Words(ignored={"on", "off"}), True, threshold=0.92))
    asked = [bot.ask(text) for text in ("Turn alerts on", "Turn alerts off", "Turn the page")]
    assert asked == [None, "semantic", None]


def test_long_questions_and_answers_are_exact_only_and_huge_ones_are_not_stored():
    embeddings = Words()
    bot = Bot(ResponseCache(":memory:", embeddings, True), lambda p: "x" * int(p[0].text[:7]))
    assert [bot.ask("0000001" + " word" * 200) for _ in range(2)] == [None, "exact"]
    assert not embeddings.texts
    assert [bot.ask(text) for text in ("0020001", "0020001", "0020001!")] == [None, "exact", None]
    bot.ask("1000001")
    assert bot.events[-1]["reason"] == "the turn is too large"


@pytest.mark.parametrize(
    "options",
    [
        {"path": ""},
        {"path": "redis://cache"},
        {"embeddings": "all-MiniLM-L6-v2"},
        {"shared": "no"},
        {"scope": "user_id"},
        {"scope": lambda config: 1, "shared": True},
        {"ttl": 0},
        {"max_entries": 0},
        {"turns": 0},
        {"threshold": 92, "embeddings": Words()},
        {"threshold": 0.9},
        {"verifier": ScriptedModel()},
    ],
)
def test_bad_options_fail_at_construction(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ResponseCache(**{"path": ":memory:", **options})


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("postgresql://ada:s%40c:ret@db:5432/app", "postgresql://ada@db:5432/app"),
        ("postgresql://:secret@db/app", "postgresql://@db/app"),
        ("postgres://db/app?password=secret&sslmode=require", "postgres://db/app?sslmode=require"),
        ("postgres://db:1/app?user=a@b&sslpassword=secret", "postgres://db:1/app?user=a@b"),
        ("postgres://db/app?%70assword=secret", "postgres://db/app"),
    ],
)
def test_an_address_holds_no_password(url, address):
    assert without_password(url) == address


def test_the_exact_layer_imports_nothing_heavy():
    code = (
        "import sys, lg_context.nodes.cache, lg_context.cache as c\n"
        "c.ResponseCache(':memory:').stats()\n"
        "assert not {'psycopg', 'lg_context.cache.space'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
