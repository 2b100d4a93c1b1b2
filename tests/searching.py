"""Embeddings for tests of recall and tool selection."""

import re

from langchain_core.embeddings import Embeddings

TOPICS = ["pet|beagle", "rain|forecast", "trip|map", "food"]


class Topics(Embeddings):
    """One dimension for each topic. It keeps what it was asked, and raises `error` if set."""

    def __init__(self, error=None):
        self.documents, self.queries, self.error = [], [], error

    def _vector(self, text):
        if self.error:
            raise self.error
        return [float(bool(re.search(topic, text))) for topic in TOPICS] + [0.3]

    def embed_documents(self, texts):
        self.documents += texts
        return [self._vector(text) for text in texts]

    def embed_query(self, text):
        self.queries.append(text)
        return self._vector(text)
