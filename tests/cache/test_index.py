import numpy as np
import pytest

from lg_context.cache import ResponseCache
from lg_context.cache.entries import Entry
from lg_context.cache.store.bit_index import Index
from lg_context.vectors import pack, unit
from tests.cache.support import Bot, Words


@pytest.mark.parametrize(("dimensions", "offset"), [(24, 0), (384, 0), (384, 3), (1536, 0)])
def test_the_nearest_vectors_are_among_the_candidates(dimensions, offset):
    chance = np.random.default_rng(0)
    topics = chance.standard_normal((200, dimensions)).repeat(10, axis=0)
    vectors = unit(topics + 0.7 * chance.standard_normal(topics.shape) + offset)
    index = Index()
    index.add([Entry(n, Entry.pack("", {}, pack(v) * 2)) for n, v in enumerate(vectors)])
    for vector in vectors[::100]:
        assert set(np.argsort(-vectors @ vector)[:5]) <= set(index.nearest(pack(vector), 128))


def test_the_file_and_the_index_stay_bounded_under_churn(tmp_path):
    path = tmp_path / "cache.sqlite"
    bot, sizes = Bot(ResponseCache(path, Words(), True, max_entries=130)), []
    for n in range(600):
        bot.ask(f"where is parcel {n}")
        if n in (199, 599):
            bot.cache.erase("to empty the log")
            sizes.append(path.stat().st_size)
    assert sizes[1] <= 1.1 * sizes[0]
    assert [len(index) <= 2 * 130 for index in bot.cache._store._indexes.values()] == [True]
    assert bot.ask("where is parcel 590 please") == "semantic"
