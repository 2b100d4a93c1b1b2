"""Embeddings that run on this machine, with no key."""

from threading import Lock
from typing import Any

from langchain_core.embeddings import Embeddings

from lg_context.extras import require

DEFAULT_MODEL = "ibm-granite/granite-embedding-107m-multilingual"

# These attributes of an `Embeddings` object tell which vectors it returns.
_NAMES = ("model", "model_name", "model_id", "repo_id", "model_path", "deployment")
_OPTIONS = ("dimensions", "output_dimensionality", "task_type", "encode_kwargs", "model_kwargs")
_SERVERS = ("base_url", "openai_api_base", "azure_endpoint", "endpoint_url")


class LocalEmbeddings(Embeddings):
    """A sentence-transformers model, by its name on Hugging Face or its folder.

    The model is fetched and loaded on first use. Vectors have length 1.
    """

    def __init__(self, model: str = DEFAULT_MODEL, *, device: str | None = None) -> None:
        self.model = model
        self.device = device
        self._encoder: Any = None
        self._lock = Lock()  # Hugging Face's tokenizers cannot be shared between threads.

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self._encode("encode_document", texts) if texts else []

    def embed_query(self, text: str) -> list[float]:
        return self._encode("encode_query", [text])[0]

    def _encode(self, method: str, texts: list[str]) -> list[list[float]]:
        with self._lock:
            if self._encoder is None:
                library = require("sentence_transformers", "embeddings")
                # Half-precision weights, as the default model has, are slow on most CPUs.
                self._encoder = library.SentenceTransformer(
                    self.model, device=self.device, model_kwargs={"dtype": "float32"}
                )
            encode = getattr(self._encoder, method)
            vectors = encode(texts, normalize_embeddings=True, show_progress_bar=False)
        return vectors.tolist()  # type: ignore[no-any-return]


def identity(embeddings: Embeddings) -> list[Any]:
    """The model's name and options, looked up through wrappers. Empty if it has no name."""
    fields = getattr(embeddings, "__dict__", {})
    names = [fields[name] for name in _NAMES if isinstance(fields.get(name), str)]
    for inner in fields.values():
        if isinstance(inner, Embeddings):
            names += identity(inner)
    options = [fields.get(name) for name in _OPTIONS + _SERVERS]
    return [type(embeddings).__name__, names, options] if names else []
