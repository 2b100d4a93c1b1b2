import gc
import random
import subprocess
import sys
import threading

import pytest

from lg_context import provenance
from lg_context.flow import run
from lg_context.search import index as indexing
from lg_context.search import scores
from lg_context.search.index import Index, Texts, index_for
from lg_context.search.passages import WIDTH, passages
from lg_context.search.terms import is_courtesy, leans_back, seeks, terms
from tests.searching import Topics

TEXTS = ["my beagle is Rex", "the trip is in May", "good food"]


def memory(index):
    return sum(scope.memory for scope in index.threads.values())


def search(index, texts, query, thread="t", timeout=30):
    listed = Texts(thread, list(map(hash, texts)), texts.__getitem__)
    return run(index.search(listed, [query], thread, timeout))


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("paintings", "She painted it"),
        ("user", "call getUserById"),
        ("order", "the order_id field"),
        ("order_id", "the ORDER_ID field"),
        ("ORD-4471", "ticket 4471"),
        ("过敏", "我对花生过敏。"),
        ("猫", "我家的猫叫咪咪"),
        ("wifi", "酒店有ｗｉｆｉ吗"),
        ("東京", "来週東京へ行きます"),
        ("서울", "서울에서 만나요"),
        ("Москва", "МОСКВА большая"),
        ("किताब", "यह किताब है"),
    ],
)
def test_a_query_finds_its_word_in_any_form_or_script(query, text):
    scores = search(Index(None), ["something unrelated", text], query).matches[0].keywords
    assert scores[1] > scores[0] == 0


def test_a_rare_word_counts_for_more_than_a_common_one():
    texts = ["hotel room", "hotel bar", "hotel pool", "sauna room"]
    assert search(Index(None), texts, "hotel sauna").matches[0].keywords.argmax() == 3


@pytest.mark.parametrize("text", ["yes, thanks", "OK!", "好的，谢谢你了啊。", "是的", "👍", ""])
def test_courtesies_say_nothing(text):
    assert is_courtesy(text)
    assert not terms(text)


@pytest.mark.parametrize("text", ["why?", "tell me more", "yes, to Lisbon", "为什么", "行李呢"])
def test_short_follow_ups_lean_on_the_previous_turn(text):
    assert not is_courtesy(text)
    assert leans_back(text)


def test_a_question_about_what_is_at_hand_does_not_seek_the_past():
    assert seeks("What is my locker code?")
    assert seeks("Book the place that I mentioned.")
    assert seeks("之前说的那家酒店在哪")
    assert not seeks("What does this hotel cost?")
    assert not seeks("这家酒店的电话是多少？")


@pytest.mark.parametrize("seed", range(20))
def test_passages_cover_a_text_in_order_and_stay_small(seed):
    rng = random.Random(seed)
    pieces = rng.sample(["word ", "x", "北京", "。", "\n", "😀", "\ud800", ". "], 3)
    text = "a" + "".join(rng.choices(pieces, k=rng.randrange(3000)))
    found = passages(text)
    assert "".join("".join(text[p.start : p.end] for p in found).split()) == "".join(text.split())
    assert all(passage.size <= 2 * WIDTH for passage in found)


def test_each_text_is_read_and_embedded_once():
    embeddings, read = Topics(), []
    index = Index(embeddings)
    for count in (2, 3, 3):
        texts = Texts("t", list(map(hash, TEXTS[:count])), lambda i: read.append(i) or TEXTS[i])
        run(index.search(texts, ["pet"], "t", 30))
    assert sorted(embeddings.documents) == sorted(TEXTS)
    assert embeddings.queries == ["pet"]
    assert len(read) == 2 * len(TEXTS)  # For its terms, and for its vector.


def test_the_index_holds_no_text():
    index = Index(Topics())
    search(index, TEXTS, "the pet Rex")
    seen, waiting = {}, [index.threads.values()]
    while waiting:
        if id(item := waiting.pop()) not in seen and not isinstance(item, type):
            seen[id(item)] = item
            waiting += gc.get_referents(item)
    held = [repr(item).lower() for item in seen.values() if isinstance(item, str | bytes)]
    assert len(held) > len(TEXTS)
    assert not any("beagl" in item or "rex" in item for item in held)


def test_an_erasure_drops_that_thread_alone():
    embeddings = Topics()
    index = Index(embeddings)
    for thread in "ab":
        search(index, TEXTS, "pet", thread)
    before = memory(index)
    for listener in list(provenance.listeners):
        listener.thread_erased("a")
    assert memory(index) == before / 2
    embeddings.documents.clear()
    search(index, TEXTS, "pet", "b")
    assert not embeddings.documents


def test_a_thread_erased_during_a_search_is_not_kept():
    class Erasing(Topics):
        def embed_documents(self, texts):
            index.thread_erased("t")
            return super().embed_documents(texts)

    index = Index(Erasing())
    search(index, TEXTS, "pet")
    assert index.threads.values() == []


def test_memory_is_bounded_over_many_threads_and_many_edits(monkeypatch):
    monkeypatch.setattr(indexing, "MEMORY", 50_000)
    monkeypatch.setattr(indexing, "KEYWORD_MEMORY", 50_000)
    index = Index(None)
    for number in range(1500):
        search(index, [f"note {number}"], "note", str(number) if number < 1000 else "edited")
        assert memory(index) <= 52_000
    assert sum(len(scope.texts) for scope in index.threads.values()) < 150


def test_embedding_a_backlog_is_spread_over_searches_latest_first(monkeypatch):
    monkeypatch.setattr(indexing, "EMBEDDED_IN_A_SEARCH", 2)
    index = Index(embeddings := Topics())
    assert search(index, TEXTS, "Rex").matches[0].keywords.argmax() == 0
    assert embeddings.documents == TEXTS[:0:-1]
    assert search(index, TEXTS, "pet").matches[0].meaning.argmax() == 0


@pytest.mark.parametrize("answer", [[], [[1.0], [1.0, 2.0], [1.0]], [[float("nan")] * 5] * 3, None])
def test_bad_vectors_are_a_failure_that_leaves_keywords(answer):
    embeddings = Topics()
    embeddings.embed_documents = lambda texts: answer
    found = search(Index(embeddings), TEXTS, "Rex")
    assert isinstance(found.error, ValueError)
    assert found.matches[0].keywords.argmax() == 0


def test_embeddings_that_hang_are_given_up_on():
    embeddings, released = Topics(), threading.Event()
    embeddings.embed_query = lambda text: released.wait()
    found = search(Index(embeddings), TEXTS, "Rex", timeout=0.01)
    released.set()
    assert isinstance(found.error, TimeoutError)


def test_the_same_embeddings_share_an_index_and_others_do_not():
    embeddings = Topics()
    assert index_for(embeddings) is index_for(embeddings) is not index_for(Topics())
    with pytest.raises(TypeError, match="LangChain Embeddings"):
        index_for("openai:text-embedding-3-small")


def test_numpy_is_not_imported_before_the_first_search():
    code = "import sys, lg_context.search.index; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize("seed", range(5))
def test_an_extended_corpus_scores_as_a_fresh_one(seed, monkeypatch):
    monkeypatch.setattr(scores, "UNSORTED", 20)
    rng, index, texts = random.Random(seed), Index(None), []
    for _ in range(30):
        texts += [" ".join(f"w{rng.randrange(25)}" for _ in range(rng.randrange(9))) for _ in "ab"]
        if rng.random() < 0.2:
            texts[rng.randrange(len(texts))] = "w1 edited"
        extended, fresh = (search(each, texts, "w1 w2 w3") for each in (index, Index(None)))
        assert extended.matches[0].keywords.tolist() == fresh.matches[0].keywords.tolist()
        assert extended.corpus.owners.tolist() == fresh.corpus.owners.tolist()
