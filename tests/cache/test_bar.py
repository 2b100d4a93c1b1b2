"""The cache measures how often its hits are wrong, and moves its bar."""

import random
import threading
import time

import numpy as np
import pytest

from lg_context.cache import ResponseCache
from lg_context.cache.semantic import bar
from lg_context.scripted import ScriptedModel
from tests.cache.support import Bot, Words

TOPICS = ["reset password login", "parcel delivery late", "refund invoice money"]
FILLERS = [
    "today",
    "again",
    "quickly",
    "online",
    "now",
    "soon",
    "here",
    "friend",
    "kindly",
    "maybe",
    "still",
    "somehow",
]


def questions(count, seed=0):
    chance = random.Random(seed)
    asked = (f"{chance.choice(TOPICS)} {' '.join(chance.sample(FILLERS, 2))}" for _ in range(count))
    return list(dict.fromkeys(asked))


def by_topic(prompt):
    return f"See the page on {prompt[-1].text.rsplit(' ', 2)[0]}."


def tally(risk):
    tried = np.full(bar.BINS, 200.0)
    return bar.Tally(tried, tried, tried * risk)


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


@pytest.mark.parametrize("max_error", [0.005, 0.01, 0.05])
def test_hits_above_the_bar_are_wrong_no_more_often_than_allowed(max_error):
    risk = 1 / (1 + np.exp(12 * bar.SCORES - 2))
    lowest = bar.lowest_bin(tally(risk), max_error, is_verified=True)
    assert max_error / 5 < risk[lowest:].mean() <= max_error


def test_nothing_is_served_where_all_scores_prove_wrong_or_no_error_is_allowed():
    assert bar.lowest_bin(tally(0.3), 0.02, is_verified=True) == bar.BINS
    assert bar.lowest_bin(tally(0.0), 0, is_verified=True) == bar.BINS


def test_only_a_verifier_s_trials_lower_the_bar_far():
    assert bar.lowest_bin(tally(0.0), 0.02, is_verified=False) > bar.BINS / 3
    assert bar.lowest_bin(tally(0.0), 0.02, is_verified=True) < bar.BINS / 4


def test_a_sample_of_hits_goes_to_the_model_and_is_counted(tmp_path):
    path = tmp_path / "cache.sqlite"
    bot = Bot(ResponseCache(path, Words(ignored=FILLERS), True), by_topic)
    layers = [bot.ask(question) for question in questions(300)]
    stats = ResponseCache(path).stats()
    assert layers.count("semantic") > len(layers) / 2
    assert 0 < stats.audits < stats.semantic_hits / 9
    assert stats.measured_error == 0


def test_workers_that_each_serve_one_turn_audit_too(tmp_path):
    for question in questions(60):
        with ResponseCache(tmp_path / "cache.sqlite", Words(ignored=FILLERS), True) as cache:
            Bot(cache, by_topic).ask(question)
    assert cache.stats().audits


def test_the_cache_stops_serving_when_the_model_s_answers_change():
    script = [by_topic]
    bot = Bot(ResponseCache(":memory:", Words(ignored=FILLERS), True), lambda p: script[0](p))
    asked = questions(900)
    before = [bot.ask(question) for question in asked[:100]]
    script[0] = lambda prompt: "".join(random.Random(prompt[-1].text).sample("abcdefghijkl", 9))
    after = [bot.ask(question) for question in asked[100:]]
    assert before[-40:].count("semantic") > 30
    assert after[-100:].count("semantic") < 5
    assert bot.cache.stats().measured_error > 0


@pytest.mark.parametrize(("verdict", "error"), [("Yes.", 0), ("NO", 1), ("Yes and no", 1)])
def test_a_verifier_judges_beside_the_turn_and_is_not_streamed(verdict, error):
    turns_are_over = threading.Event()
    verifier = ScriptedModel(script=lambda _: turns_are_over.wait(20) and verdict, record=True)
    bot = Bot(ResponseCache(":memory:", Words(ignored=FILLERS), True, verifier=verifier), by_topic)
    streamed = [
        message.text
        for question in questions(80)
        for message, _ in bot.graph.stream({"messages": question}, stream_mode="messages")
    ]
    assert bot.cache.stats().audits == 0
    turns_are_over.set()
    assert eventually(lambda: bot.cache.stats().audits)
    assert bot.cache.stats().measured_error == error
    assert verdict not in "".join(streamed)
    assert "new_question" in verifier.prompts[0][-1].text


@pytest.mark.parametrize("value", [-0.1, 1, 2, "1%", True, None])
def test_max_error_must_be_a_share(value):
    with pytest.raises(ValueError, match="max_error must be a share"):
        ResponseCache(":memory:", max_error=value)
