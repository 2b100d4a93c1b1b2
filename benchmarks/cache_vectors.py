"""Embeddings that are kept in a scratch folder, so that benchmarks embed each text once."""

from pathlib import Path

import numpy as np
from langchain_core.embeddings import Embeddings

from lg_context.embeddings import LocalEmbeddings


class KeptEmbeddings(Embeddings):
    def __init__(self, model: str, folder: Path) -> None:
        self.model = model
        self.source = LocalEmbeddings(model)
        self.folder = folder / model.replace("/", "--")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.vectors: dict[str, np.ndarray] = {}
        for path in self.folder.glob("*.npz"):
            with np.load(path) as kept:
                self.vectors.update(zip(kept["texts"].tolist(), kept["vectors"], strict=True))

    def matrix(self, texts: list[str]) -> np.ndarray:
        if new := [text for text in dict.fromkeys(texts) if text not in self.vectors]:
            vectors = np.array(self.source.embed_documents(new), dtype=np.float32)
            np.savez(self.folder / f"{len(self.vectors)}.npz", texts=new, vectors=vectors)
            self.vectors.update(zip(new, vectors, strict=True))
        return np.array([self.vectors[text] for text in texts])

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self.matrix(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self.embed_documents([text])[0]
