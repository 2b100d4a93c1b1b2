"""Telling why a provider refused a request, where another prompt could be accepted."""

import re

from langchain_core.exceptions import ContextOverflowError

# For clients and compatible servers that do not raise LangChain's own error.
_TOO_LONG = re.compile(
    r"context[ _](?:length|window|size|limit)|(?:prompt|input) (?:is )?too long|request_too_large"
    r"|(?:input|prompt) token count.{0,40}exceeds|maximum (?:prompt|model|allowed input) length"
    r"|reduce the length of the messages|range of input length|exceeded model token limit",
    re.I,
)
_STALE_THINKING = re.compile(r"bound to a different conversation|signature.{0,10}thinking", re.I)
_BAD_BREAKPOINT = re.compile(r"cache_control|cache ?point|cache_breakpoint|prompt caching", re.I)


def is_too_long(error: Exception) -> bool:
    return isinstance(error, ContextOverflowError) or bool(_TOO_LONG.search(str(error)))


def is_stale_thinking(error: Exception) -> bool:
    return bool(_STALE_THINKING.search(str(error)))


def is_bad_breakpoint(error: Exception) -> bool:
    return bool(_BAD_BREAKPOINT.search(str(error)))
