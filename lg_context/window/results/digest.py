"""A digest of a result that the model has read: its distinct values, without their format."""

import re
from collections import Counter
from itertools import groupby

from lg_context.window.results.lines import NO_DIGITS, lines_of, stated_failures

# These sizes, in characters, are judgements.
SHORTEST, LONGEST = 3, 160  # A longer value is prose or encoded data, which is seldom copied.
OPENING = 160  # So much stays of each line that says how the call went.
OVERHEAD = 20  # Short values are preferred, but not so much that a long URL has no chance.

# A value's worth is multiplied by these. They were tuned on what recorded runs go on to copy.
EXACT = 3.0  # It looks like an id, a path or an address.
KNOWN = 0.2  # The prompt holds it elsewhere.

_BETWEEN = re.compile(
    r"""\\+[nrt"]|["|{}\[\]<>\t\n]|(?<!\w)'|'(?!\w)"""
    r"|[,;] |  +|(?<=\d),(?=\D|\d{4})|\. |[。；，]"
)
_KEY = re.compile(r"""\\*["']([\w $-]{1,40})\\*["']: ?(?:\\*["'])?""")
_EXACT = re.compile(r"\w[_/@]\w|[A-Za-z](?:-?\d|\.\w)|\d-?[A-Za-z]|[a-z][A-Z]|(?<![.\d])\d{5}")
_NAMING = re.compile(r"(?:id|Id|ID|name|Name|title|path|key): ")
_NOISE = re.compile(r":\s*(?:null|None|false|False)?$|^(?!.*(?:\w{3}|[^\W\x00-\x7f]))")


def digest(text: str, characters: int, known: str = "") -> str:
    """The values most likely to be needed again, each once, on the lines that they came from.

    A value keeps its key, if it has one. Those that occur in `known` are taken last.
    """
    lines = lines_of(text)
    places: dict[str, int] = {}
    for at, line in enumerate(lines):
        for value in _BETWEEN.split(_KEY.sub(r"|\1: ", line)):
            value = value.strip(" ,;-=*#\\\r").removeprefix(": ")
            if SHORTEST <= len(value) <= LONGEST and not _NOISE.search(value):
                places.setdefault(value, at)
    kinds = Counter(value.translate(NO_DIGITS) for value in places)

    def worth(value: str) -> float:
        bare = value.partition(": ")[2] or value
        is_exact = _EXACT.search(bare) or _NAMING.search(value)
        score = (EXACT if is_exact else 1) * (KNOWN if bare in known else 1)
        # Many values that differ only in their numbers are most likely counters.
        alike = kinds[value.translate(NO_DIGITS)]
        return float(score / (alike * (len(value) + OVERHEAD)) ** 0.5)

    whole = _outcome(lines, characters // 2)
    left, chosen = characters - sum(map(len, whole.values())), set()
    for value in sorted(places, key=worth, reverse=True):
        if places[value] not in whole and len(value) < left:
            chosen.add(value)
            left -= len(value) + 2
    rows = groupby((value for value in places if value in chosen), places.__getitem__)
    shown = {at: "; ".join(values) for at, values in rows} | whole
    return "\n".join(shown[at] for at in sorted(shown))


def _outcome(lines: list[str], characters: int) -> dict[int, str]:
    """The first and the last failure, the opening, and what follows a failure, while they fit."""
    failed, chosen = stated_failures(lines), {}
    for at in dict.fromkeys([*failed[:1], *failed[-1:], 0, *(at + 1 for at in failed[:1])]):
        line = " ".join("".join(lines[at : at + 1]).split())[:OPENING]
        if 0 < len(line) <= characters:
            chosen[at] = line
            characters -= len(line)
    return chosen
