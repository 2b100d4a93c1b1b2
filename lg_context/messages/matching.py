"""Finding a text in a string: in any letter case, Unicode form or escaping, and by whole words."""

import html
import json
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Iterator
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import unquote

from lg_context.messages import targets
from lg_context.messages.detectors import Span
from lg_context.messages.targets import Target, Targets

PLACEHOLDER = "[redacted]"
MIN_BYTES = 4  # A shorter text to purge would match all over. A PIN is just long enough.
TOKEN_LENGTH = 12
"""From this many characters on, a mix of letters and digits does not occur by chance."""
ESCAPE_DEPTH = 4
"""The most layers of escaping to undo. A URL in JSON in a JSON result in an error has four."""
BASE64_LENGTH = 60
"""The fewest characters taken for base64. Its lines often have 64 or 76, and few words do."""

EMAIL = re.compile(r"[\w.%+'-]+@[\w-]+(?:\.[\w-]+)+")
COLOUR = re.compile(r"\x1b\[[\d;]*m")
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
BASE64 = re.compile(r"[A-Za-z0-9+/=_-]*")
# Thai, Lao, Burmese, Khmer, Korean, Japanese and Chinese put no space at the edge of a word.
UNSPACED = r"\u0e00-\u0eff\u1000-\u11ff\u1780-\u17ff\u2e80-\u9fff\uac00-\ud7ff\U00020000-\U0003ffff"
# Accents, and the vowel signs of Hebrew, Arabic and Indian scripts, are not `\w`.
MARKS = r"\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
LETTER = rf"(?:[^\W_{UNSPACED}]|[{MARKS}])"
# Each of these matches at a position that is inside a word, or inside an e-mail address.
INSIDE_WORD = re.compile(
    rf"(?<={LETTER})(?=_*{LETTER})|(?<={LETTER}_)(?={LETTER})|(?<=\d)(?=\.\d)|(?<=\d\.)(?=\d)"
)
INSIDE_ADDRESS = re.compile(rf"(?<={LETTER})(?=[._-]*{LETTER})|(?<={LETTER}[._-])(?={LETTER})")
SEPARATOR = r"[ +().-]{0,2}"
LONG_NUMBER = re.compile(r"(?!(?:\d{1,3}\.){3}\d+$)[+(]?(?:\d[ ().-]{0,2}){10,}")
"""A phone or card number in any grouping, but not an IP address."""


def _unescape(escape: str) -> str:
    if escape[1] in "xU":
        return chr(min(int(escape[2:], 16), 0x10FFFF))
    return "'" if escape == "\\'" else str(json.loads(f'"{escape}"'))


class Escaping(NamedTuple):
    pattern: re.Pattern[str]
    decode: Callable[[str], str]

    def undo(self, string: str) -> str:
        return self.pattern.sub(lambda match: self.decode(match[0]), string)

    def restore(self, string: str, spans: list[Span]) -> list[Span]:
        """Convert spans of `undo(string)` to the corresponding spans of `string`."""
        ends, shifts = [0], [0]
        for match in self.pattern.finditer(string):
            shifts.append(shifts[-1] + len(match[0]) - len(self.decode(match[0])))
            ends.append(match.end() - shifts[-1])

        def place(at: int) -> int:
            return at + shifts[bisect_right(ends, at) - 1]

        return [(place(start), place(end)) for start, end in spans]


HEX = "[0-9a-fA-F]"
BACKSLASHES = Escaping(
    re.compile(
        rf"\\u[dD][89abAB]{HEX}{{2}}\\u[dD][c-fC-F]{HEX}{{2}}"
        rf"|\\(?:u{HEX}{{4}}|U{HEX}{{8}}|x{HEX}{{2}}|[\\/\"'bfnrt])"
    ),
    _unescape,
)
ESCAPINGS = (
    BACKSLASHES,
    Escaping(re.compile(rf"%[0-7]{HEX}|%[c-fC-F]{HEX}(?:%[89abAB]{HEX}){{1,3}}"), unquote),
    Escaping(re.compile(r"&#?\w{2,8};"), html.unescape),
    Escaping(COLOUR, lambda colour_code: " "),
)


class Folding(dict[int, str]):
    """A translation table to one letter case and Unicode form, filled in as characters are met."""

    def __missing__(self, code: int) -> str:
        caseless = unicodedata.normalize("NFKD", chr(code)).casefold()
        self[code] = folded = unicodedata.normalize("NFKD", caseless)
        return folded


# Phones and models write typographic apostrophes and hyphens where people type plain ones.
FOLDING = Folding(str.maketrans(dict.fromkeys("‘’ʼ", "'") | dict.fromkeys("‐‑‒–−", "-")))


def fold(string: str) -> str:
    return string.lower() if string.isascii() else string.translate(FOLDING)


def is_long_enough(text: str) -> bool:
    long = len(text.strip().encode(errors="replace")) >= MIN_BYTES
    return long and fold(text.strip()) not in PLACEHOLDER


def check_text(text: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"text must be a string, not {type(text).__name__}.")
    if not is_long_enough(text):
        raise ValueError(
            f"A text of under {MIN_BYTES} bytes, or a part of {PLACEHOLDER}, would match all over "
            "the thread. Pass more of it, or pass message_ids."
        )


def to_purge(text: Targets | None, kinds: Any = ()) -> list[Target]:
    """The checked targets of a purge or a search."""
    listed = [] if text is None else targets.as_list(text)
    for each in listed:
        check_text(each) if isinstance(each, str) else targets.checked(each, "text")
    if not (listed := [*listed, *targets.finders(kinds, "kinds")]):
        raise ValueError("There is nothing to look for. Give a text, a pattern or a kind.")
    return listed


def is_token(text: str) -> bool:
    """Whether a text looks like an API key or a long number, and so may match inside a word."""
    if LONG_NUMBER.fullmatch(text):
        return True
    mixed = re.search(r"[^\W\d_]", text) and re.search(r"\d", text)
    spaced = len(text.split()) > 1
    return len(text) >= TOKEN_LENGTH and bool(mixed) and not spaced and not EMAIL.fullmatch(text)


def is_distinctive(text: str) -> bool:
    """Whether a text is a key, long number or e-mail address, and so never matches by chance."""
    return is_token(text) or bool(EMAIL.fullmatch(text))


class Found(NamedTuple):
    spans: list[Span]
    """The matches, in order and without overlaps."""
    inside: int
    """How many other occurrences lie inside a longer word, an address, a UUID or base64."""
    rewritten: str | None = None
    """The string as the user's functions changed it, if any did. `spans` are then of this."""


class Matcher:
    def __init__(self, wanted: Collection[Target]) -> None:
        self.texts = {text.strip() for text in wanted if isinstance(text, str)}
        self.finders = [finder for finder in wanted if not isinstance(finder, str)]
        self.patterns = {text: _pattern(fold(text)) for text in self.texts}
        self.anchors = list(map(_anchor, self.texts))

    def holds(self, string: str) -> bool:
        found = self.find(string)
        return bool(found.spans) or found.rewritten is not None

    def find(self, string: str) -> Found:
        has_anchor = bool(self.anchors) and any(map(fold(string).__contains__, self.anchors))
        if not (has_anchor or self.finders):
            return Found([], 0)
        text, whole, placing = self._found(string)
        partial: set[Span] = set()
        for view, steps in _unescaped(text):
            found = self._search(view) if has_anchor else {}
            for finder in placing if steps else ():
                found.setdefault(True, []).extend(_placed(targets.matches(finder, view), view))
            for is_whole, spans in found.items():
                for escaping, source in reversed(steps) if spans else ():
                    spans = escaping.restore(source, spans)
                (whole.extend if is_whole else partial.update)(spans)
        rewritten = None if text == string else text
        return Found(_merged(whole), len(partial.difference(whole)), rewritten)

    def _found(self, string: str) -> tuple[str, list[Span], list[targets.Finder]]:
        """The string after the functions that rewrite it, the others' matches, and those others."""
        text, placing, spans = string, [], list[Span]()
        for finder in self.finders:
            if not isinstance(found := targets.matches(finder, text), str):
                placing.append(finder)
                spans += _placed(found, text)
            elif found != text:
                text = found
                spans = [s for each in placing for s in _placed(targets.matches(each, text), text)]
        return text, spans, placing

    def _search(self, string: str) -> dict[bool, list[Span]]:
        """Find the texts without undoing escapes. Whole matches go under True, others False."""
        folded, found = fold(string), dict[bool, list[Span]]()
        starts: list[int] | range | None = None
        for text, pattern in self.patterns.items():
            edge = INSIDE_ADDRESS if EMAIL.fullmatch(text) else INSIDE_WORD
            anywhere, position = is_token(text), 0
            while match := pattern.search(folded, position):
                starts = starts or _starts(string, folded)
                start, end = bisect_left(starts, match.start()), bisect_left(starts, match.end())
                is_inside = any(edge.match(folded, at) for at in match.span())
                is_whole = (starts[start], starts[end]) == match.span() and (
                    anywhere or not (is_inside or _is_encoded(string, start, end))
                )
                found.setdefault(is_whole, []).append((start, end))
                position = match.end() if is_whole else match.start() + 1
        return found


def _placed(found: Iterator[Span] | str, string: str) -> list[Span]:
    """A finder's matches, but for those in a placeholder, which a second pass must leave alone."""
    size = len(PLACEHOLDER)
    spans = () if isinstance(found, str) else found
    placed = []
    for start, end in spans:
        # The n of a line break's escape is no part of the address that follows it.
        if start and (escape := BACKSLASHES.pattern.match(string, start - 1)):
            start = escape.end()
        if start < end and string.find(PLACEHOLDER, max(0, end - size), start + size) < 0:
            placed.append((start, end))
    return placed


def _pattern(folded: str) -> re.Pattern[str]:
    if LONG_NUMBER.fullmatch(folded):
        opening = "" if folded[0].isdigit() else re.escape(folded[0]) + "?"
        return re.compile(opening + SEPARATOR.join(re.findall(r"\d", folded)))
    # A space may have become a line break, or a plus sign in a URL's query.
    return re.compile(r"[\s+]+".join(map(re.escape, folded.split())))


def _anchor(text: str) -> str:
    """The text's longest run of ASCII letters and digits, which any match must contain."""
    plain = unicodedata.normalize("NFKC", text).lower()
    return "" if LONG_NUMBER.fullmatch(plain) else max(re.split("[^a-z0-9]", plain), key=len)


def _unescaped(string: str) -> Iterator[tuple[str, list[tuple[Escaping, str]]]]:
    """Yield the string and each unescaped form of it, with the decodings that led there.

    Every form must be searched, since a password may itself hold a backslash or a percent sign.
    """
    views: list[tuple[str, list[tuple[Escaping, str]]]] = [(string, [])]
    seen = {string}
    for view, steps in views:
        yield view, steps
        may_be_escaped = len(steps) < ESCAPE_DEPTH and any(map(view.__contains__, "\\%&\x1b"))
        for escaping in ESCAPINGS if may_be_escaped else ():
            if (plainer := escaping.undo(view)) not in seen:
                seen.add(plainer)
                views.append((plainer, [*steps, (escaping, view)]))


def _starts(string: str, folded: str) -> list[int] | range:
    """Where each character of `string` starts in `folded`, and where the last one ends."""
    if len(string) == len(folded):
        return range(len(string) + 1)
    return list(accumulate((len(FOLDING[ord(c)]) for c in string), initial=0))


def _is_encoded(string: str, start: int, end: int) -> bool:
    """Whether a span lies in a UUID or in base64, where `-`, `+` and `/` do not end a word."""
    if not BASE64.fullmatch(string, start, end):
        return False
    before = string[max(0, start - BASE64_LENGTH) : start]
    sides = (BASE64.match(side) for side in (before[::-1], string[end : end + BASE64_LENGTH]))
    left, right = (side[0] if side else "" for side in sides)
    run = left[::-1] + string[start:end] + right
    for uuid in UUID.finditer(run.lower()):
        if uuid.start() <= len(left) and len(run) - len(right) <= uuid.end():
            return True
    # About 40% of base64's characters are capitals, and far fewer of a path's or a name's.
    return len(run) >= BASE64_LENGTH and 0.2 < sum(map(str.isupper, run)) / len(run) < 0.7


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged
