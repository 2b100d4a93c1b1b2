"""Tokens in a string: by tiktoken where its vocabulary loads, or else by an estimate."""

import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable
from functools import cache

LOAD_SECONDS = 3.0  # A local vocabulary loads within this. After it, counts are estimates for now.

# Each match counts as one token. Real tokenizers merge longer pieces, so this errs high.
_PIECE = re.compile(
    r" ?[A-Z]?[a-z]{1,5}| ?[A-Z]{1,2}|\d{1,3}| ?[!-/:-@\[-`{-~]| {1,8}|\n{1,2}|[\x00-\x7f]", re.A
)
# Hashes, keys and base64 take more tokens than words do: about a third of one more a character.
_RANDOM = re.compile(r"\b(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{12,}|[A-Za-z]{24,}", re.A)
# These are tokens a character. Any other character outside ASCII costs one for each of its bytes.
_SCRIPTS = [
    (re.compile("[\u00c0-\u024f\u2010-\u2027]+"), 1.0),  # Accented Latin, dashes and quotes
    (re.compile("[\u0370-\u06ff]+"), 0.7),  # Greek, Cyrillic, Armenian, Hebrew, Arabic
    (re.compile("[\u0900-\u0e7f\u1e00-\u1eff]+"), 1.0),  # Indic, Thai, Vietnamese
    (re.compile("[\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7af\uff00-\uffef]+"), 1.3),  # CJK
]


def estimate(text: str) -> int:
    """A count that needs no vocabulary and errs high."""
    tokens = len(_PIECE.findall(text)) + 0.35 * sum(map(len, _RANDOM.findall(text)))
    if not text.isascii():
        for script, rate in _SCRIPTS:
            rest = script.sub("", text)
            tokens += rate * (len(text) - len(rest))
            text = rest
        tokens += len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
    return math.ceil(tokens)


class Tokenizer:
    """Loads the vocabulary in the background, since tiktoken's download has no timeout."""

    def __init__(self) -> None:
        self._count: Callable[[str], int] = estimate
        self._deadline = time.monotonic() + LOAD_SECONDS
        self._done = threading.Event()
        if os.environ.get("LG_CONTEXT_TOKENIZER") == "estimate":
            self._done.set()
        else:
            threading.Thread(target=self._load, name="lg-context-tokenizer", daemon=True).start()

    def _load(self) -> None:
        try:
            import tiktoken

            encode = tiktoken.get_encoding("o200k_base").encode_ordinary
            self._count = lambda text: len(encode(text))
        except Exception as error:
            logging.getLogger("lg_context").info(
                "tiktoken's vocabulary did not load (%s): estimating tokens", type(error).__name__
            )
        finally:
            self._done.set()

    @property
    def loading(self) -> bool:
        return not self._done.is_set() and time.monotonic() < self._deadline

    def counter(self) -> Callable[[str], int]:
        if self.loading:
            self._done.wait(self._deadline - time.monotonic())
        return self._count


tokenizer = cache(Tokenizer)
