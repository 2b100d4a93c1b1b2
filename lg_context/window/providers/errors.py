"""Telling why a provider refused a request, where another prompt could be accepted."""

import re
from http import HTTPStatus

from langchain_core.exceptions import ContextOverflowError

_WHAT = (
    r"\b(?:context|prompt|inputs?|conversation|payload|sequence|messages|token count|max length)"
    r"(?:\b|_length)"
)
_TOO_LONG = re.compile(
    rf"{_WHAT}[^{{}}]{{0,60}}(?:too[ _](?:long|large|big)|exceed|overflow|only supports up to"
    r"|must have less than|context size is)"
    r"|(?:exceed|(?:greater|more|longer) than)[^{}]{0,40}"
    r"(?:context|max_model_len|token limit|(?:number of|input|max) tokens)"
    r"|maximum (?:context|prompt|model|allowed input) length|longer than the (?:model|max)"
    r"|too many (?:input |total text )?(?:tokens|bytes)|reduce the length of the messages"
    r"|range of input length|must be <= \d+\. Given|max_tokens must be at least 1, got -"
    r"|(?:上下文|输入|prompt ?)(?:过长|超长|超出)",
    re.I,
)
# These pass with time, whatever the size of the prompt.
_PASSING = re.compile(
    r"rate.?limit|throttl|quota|per (?:min|day)|overload|unavailable|timed? ?out|deadline", re.I
)
# A request that is larger than a whole minute's allowance would be refused at any time.
_NEVER_FITS = re.compile(r"request(?: entity)?[ _]too[ _]large", re.I)
_TOO_MANY_BYTES = re.compile(r"max bytes|(?:payload|total message) size \d* ?exceeds", re.I)
_MEDIA = r"\b(?:image|pdf|document|media|audio|video)s?\b"
_TOO_MUCH_MEDIA = re.compile(
    rf"(?:too many|too much|(?:at most|maximum of|more than) \d+|number of|duplicate) {_MEDIA}"
    rf"|\d+ {_MEDIA},? exceed|many-image",
    re.I,
)
_BAD_MEDIA = re.compile(
    rf"{_MEDIA}.{{0,60}}(?:exceed|too (?:large|big)|invalid(?!_request)|not valid|not supported"
    r"|does not match|password|only allowed)"
    rf"|(?:invalid|support|process|download|decode)\w* (?:\w+ ){{0,3}}{_MEDIA}"
    r"|invalid_image|download the file|fetch content from|\bfile\b.{0,60}corrupted",
    re.I,
)
_STALE_THINKING = re.compile(r"bound to a different conversation|signature.{0,10}thinking", re.I)
_BAD_REASONING = re.compile(
    r"thinking\.signature|encrypted.content|(?:corrupted|invalid) thought.signature"
    r"|\brs_\w+'? not found",
    re.I,
)
_BAD_CALL_ID = re.compile(
    r"tool_?(?:use|calls?)\S{0,8}[ ._]?ids?\b.{0,80}"
    r"(?:too long|pattern|constraint|unique|must be|invalid)|call_id'?: string too long",
    re.I,
)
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
    return is_413 or bool(_NEVER_FITS.search(str(error)[:READ])) or _says(_TOO_MANY_BYTES, error)


def is_too_long(error: Exception) -> bool:
    if isinstance(error, ContextOverflowError) or is_too_heavy(error):
        return True
    return _says(_TOO_LONG, error) and not is_bad_call_id(error)


def has_too_much_media(error: Exception) -> bool:
    return _says(_TOO_MUCH_MEDIA, error)


def is_bad_media(error: Exception) -> bool:
    """A download that timed out counts too, so only the status tells a passing fault here."""
    if isinstance(error, ContextOverflowError) or _status(error) in (500, *_NOT_THE_PROMPT):
        return False
    return bool(_BAD_MEDIA.search(str(error)[:READ]))


def is_stale_thinking(error: Exception) -> bool:
    return bool(_STALE_THINKING.search(str(error)))


def is_bad_reasoning(error: Exception) -> bool:
    """Whether reasoning is another provider's, or can no longer be decrypted or found."""
    return is_stale_thinking(error) or bool(_BAD_REASONING.search(str(error)[:READ]))


def is_bad_call_id(error: Exception) -> bool:
    return _says(_BAD_CALL_ID, error)


def refers_to_missing_tool(error: Exception) -> bool:
    return bool(re.search(r"Tool reference .{1,200} not found", str(error)[:READ]))


def is_bad_loaded_tool(error: Exception) -> bool:
    return bool(re.search(r"tool_addition|tool_definition|additional_tools", str(error)[:READ]))


def is_bad_breakpoint(error: Exception) -> bool:
    return bool(_BAD_BREAKPOINT.search(str(error)))
