"""Telling why a provider refused a request, where another prompt could be accepted."""

import re
from http import HTTPStatus

from langchain_core.exceptions import ContextOverflowError

_WHAT = (
    r"\b(?:context|prompt|input|conversation|payload|sequence|messages|token count)(?:\b|_length)"
)
_TOO_LONG = re.compile(
    rf"{_WHAT}[^{{}}]{{0,60}}(?:too[ _](?:long|large|big)|exceed|overflow)"
    r"|exceed[^{}]{0,40}(?:context|max_model_len|token limit|(?:number of|input) tokens)"
    r"|maximum (?:context|prompt|model|allowed input) length|longer than the (?:model|max)"
    r"|too many (?:input |total text )?(?:tokens|bytes)|reduce the length of the messages"
    r"|range of input length|must be <= \d+\. Given",
    re.I,
)
# These pass with time, whatever the size of the prompt.
_PASSING = re.compile(
    r"rate.?limit|throttl|quota|per (?:min|day)|overload|unavailable|timed? ?out|deadline", re.I
)
# A request that is larger than a whole minute's allowance would be refused at any time.
_NEVER_FITS = re.compile(r"request(?: entity)?[ _]too[ _]large", re.I)
_MEDIA = r"\b(?:image|pdf|document|media|audio|video)s?\b"
_TOO_MUCH_MEDIA = re.compile(rf"(?:too many|too much|at most \d+|maximum of \d+) {_MEDIA}", re.I)
_BAD_MEDIA = re.compile(
    rf"{_MEDIA}.{{0,60}}(?:exceed|too (?:large|big)|invalid|not valid|not supported|does not match"
    rf"|password)|(?:invalid|support|process|download|decode)\w* (?:\w+ ){{0,3}}{_MEDIA}"
    r"|invalid_image|download the file|fetch content from|\bfile\b.{0,60}corrupted",
    re.I,
)
_STALE_THINKING = re.compile(r"bound to a different conversation|signature.{0,10}thinking", re.I)
_BAD_BREAKPOINT = re.compile(r"cache_control|cache ?point|cache_breakpoint|prompt caching", re.I)
# With these statuses, nothing in the prompt is at fault.
_NOT_THE_PROMPT = (401, 403, 408, 429, 502, 503, 504, 529)
READ = 2000  # Only so many characters of an error are read, since the rest may echo the prompt.


def _status(error: Exception) -> object:
    """The HTTP status, from where the providers' clients keep it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # Bedrock's client keeps the parsed answer.
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    own = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    return own or getattr(error, "code", None)


def _says(pattern: re.Pattern[str], error: Exception) -> bool:
    text = str(error)[:READ]
    is_passing = _status(error) in _NOT_THE_PROMPT or _PASSING.search(text)
    return not is_passing and bool(pattern.search(text))


def is_too_heavy(error: Exception) -> bool:
    """Whether the request as a whole is too large, which may be by its bytes."""
    is_413 = _status(error) == HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    return is_413 or bool(_NEVER_FITS.search(str(error)[:READ]))


def is_too_long(error: Exception) -> bool:
    return isinstance(error, ContextOverflowError) or is_too_heavy(error) or _says(_TOO_LONG, error)


def has_too_much_media(error: Exception) -> bool:
    return _says(_TOO_MUCH_MEDIA, error)


def is_bad_media(error: Exception) -> bool:
    """A download that timed out counts too, so only the status tells a passing fault here."""
    if isinstance(error, ContextOverflowError) or _status(error) in (500, *_NOT_THE_PROMPT):
        return False
    return bool(_BAD_MEDIA.search(str(error)[:READ]))


def is_stale_thinking(error: Exception) -> bool:
    return bool(_STALE_THINKING.search(str(error)))


def is_bad_breakpoint(error: Exception) -> bool:
    return bool(_BAD_BREAKPOINT.search(str(error)))
