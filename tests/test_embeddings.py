import sys

import numpy as np
import pytest

from lg_context.cache import ResponseCache
from lg_context.embeddings import LocalEmbeddings
from lg_context.extras import MissingExtraError
from tests.cache.support import OPPOSITES, Bot


def test_a_missing_extra_is_named_on_first_use(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(MissingExtraError, match="embeddings"):
        LocalEmbeddings().embed_query("Hi")


def test_the_default_model_in_english_and_chinese():
    """One test, so that one worker loads the model."""
    pytest.importorskip("sentence_transformers")
    embeddings = LocalEmbeddings()
    topics = np.array(embeddings.embed_documents(["I forgot my password", "Where is my parcel?"]))
    assert np.allclose(np.linalg.norm(topics, axis=1), 1, atol=1e-4)
    queries = ["cannot log in", "delivery is late", "密码忘了怎么办", "我的快递到哪了"]
    assert [(topics @ embeddings.embed_query(query)).argmax() for query in queries] == [0, 1, 0, 1]

    bot = Bot(ResponseCache(":memory:", embeddings), lambda prompt: "Done.")
    for user, pair in enumerate(OPPOSITES):
        assert [bot.ask(text, user_id=user) for text in pair] == [None, None], pair
    for pair in [
        ("How do I reset my password?", "how can I reset my password"),
        ("如何重置密码？", "请问怎么重置密码"),
    ]:
        assert [bot.ask(text, user_id="ada") for text in pair] == [None, "semantic"], pair
