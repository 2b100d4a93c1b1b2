import pytest

from lg_context.cache import ResponseCache
from lg_context.cache.semantic.wording import Wording
from tests.cache.support import OPPOSITES, Bot, Words, words

CARDS = [
    "my new card has still to arrive",
    "when will my new card arrive",
    "new card arrive date",
    "tracking for my new card to arrive",
]
NEW = "when will my new card still arrive"


def bot_that_heard(answers, embeddings=None):
    """A cache that holds each question with its answer."""
    embeddings = embeddings or Words()
    bot = Bot(ResponseCache(":memory:", embeddings, True), lambda p: answers.get(p[-1].text, "?"))
    bot.cache._semantic._threshold = 2  # Nothing hits while it listens.
    for question in answers:
        bot.ask(question)
    bot.cache._semantic._threshold = None
    return bot


@pytest.mark.parametrize("floor", [0, 2], ids=["spread vectors", "crowded vectors"])
class TestUnderAnyModel:
    def test_agreeing_answers_make_a_hit_where_one_neighbour_does_not(self, floor):
        reply = "Cards take a week to come by post; you can follow yours in the app."
        answers = dict(zip(CARDS, [reply, f"Sure. {reply}", f"{reply} Bye!", reply], strict=True))
        assert bot_that_heard(answers, Words(floor=floor)).ask(NEW) == "semantic"
        assert bot_that_heard({CARDS[1]: reply}, Words(floor=floor)).ask(NEW) is None

    def test_differing_answers_make_no_hit(self, floor):
        replies = ["It was lost.", "Tomorrow morning.", "Early in June.", "Use this link."]
        answers = dict(zip(CARDS, replies, strict=True))
        assert bot_that_heard(answers, Words(floor=floor)).ask(NEW) is None

    def test_a_question_far_from_the_only_answer_misses(self, floor):
        bot = bot_that_heard(dict.fromkeys(CARDS, "In a week."), Words(floor=floor))
        assert bot.ask("my card date") is None


def test_a_near_question_with_another_answer_stops_a_hit():
    answers = dict.fromkeys(CARDS, "In a week.")
    assert bot_that_heard(answers).ask(NEW) == "semantic"
    answers["when will my new card still arrive abroad"] = "We only ship at home."
    assert bot_that_heard(answers).ask(NEW) is None


@pytest.mark.parametrize(
    "slots", [["3 days", "5 days", "8 days", "9 days"], ["spring", "summer", "autumn", "winter"]]
)
def test_one_template_with_other_facts_is_not_one_answer(slots):
    replies = [f"Your card should come in {slot}." for slot in slots]
    assert bot_that_heard(dict(zip(CARDS, replies, strict=True))).ask(NEW) is None


@pytest.mark.parametrize(("first", "second"), OPPOSITES)
def test_agreement_does_not_carry_over_to_the_opposite_question(first, second):
    endings = ["", " today", " for me", " now", " today for me", " now for me"]
    answers = {first + ending: "Done." for ending in endings}
    embeddings = Words(ignored=words(first) ^ words(second))
    bot = bot_that_heard(answers, embeddings)
    assert bot.ask(first + " now today") == "semantic"
    assert bot.ask(second) is None
    assert bot_that_heard(answers, embeddings).ask(second + " now today") is None


@pytest.mark.parametrize(
    ("heard", "asked"),
    [
        ("show my payments|list my payments|show payments list", "show only my payments"),
        ("the shop open in Paris today|the shop open today", "the Berlin shop open today"),
        ("turn card alerts on|enable card alerts|turn card alerts", "card alerts turn disable"),
        ("why was my card charged|why was my card not free", "why was my card not charged"),
        (
            "a flight from Paris to Rome|book a flight to Rome leaving from Paris",
            "book a flight from Rome leaving to Paris",
        ),
        ("delete the old orders table|drop the old orders table", "truncate the old orders table"),
        ("帮忙删除订单数据表|帮忙把订单数据表去掉", "帮忙清空订单数据表"),
    ],
    ids=["qualifier", "name", "opposite", "negation", "direction", "verb", "Chinese word"],
)
def test_agreement_does_not_cover_a_telling_difference(heard, asked):
    questions = heard.split("|")
    embeddings = Words(ignored=words(asked) ^ words(questions[0]))
    assert bot_that_heard(dict.fromkeys(questions, "Done."), embeddings).ask(asked) is None


def test_reworded_answers_with_other_numbers_are_not_one_answer():
    replies = [
        "Your card should come by post in 3 days.",
        "By post, your card should come in 5 days.",
        "In 8 days your card should come by post.",
        "Your card should in 9 days come by post.",
    ]
    assert bot_that_heard(dict(zip(CARDS, replies, strict=True))).ask(NEW) is None


def test_opposites_with_like_answers_each_get_their_own():
    questions = ["turn alerts {}", "switch alerts {}", "set my alerts {}"]
    answers = {q.format(s): f"Alerts are {s}." for s in ("on", "off") for q in questions}
    bot = bot_that_heard(answers, Words(ignored={"on", "off"}))
    for state in ("on", "off"):
        assert bot.run(f"switch set alerts {state}")[-1].text in (f"Alerts are {state}.", "?")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("How do I reset my password?", "how can i reset my password"),
        ("How to reset a password", "Could you please tell me how to reset the password?"),
        ("Why isn't it working?", "Why isnt it working"),
        ("如何重置密码？", "请问怎么重置密码"),
    ],
)
def test_politeness_and_spelling_do_not_change_the_wording(first, second):
    assert Wording.of(first).repeats(Wording.of(second))


def test_a_word_added_to_a_long_question_is_not_trusted_to_move_its_vector():
    short = "What is the capital {}of France?"
    long = short + " I need to know for homework which is due at school on Monday morning."
    assert Wording.of(short.format("city ")).restates(Wording.of(short.format("")))
    assert not Wording.of(long.format("gain ")).restates(Wording.of(long.format("")))
