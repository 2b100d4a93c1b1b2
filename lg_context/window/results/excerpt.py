"""An excerpt of a result that is too large: its ends, its structure and its rare lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

from lg_context.window.results.lines import NO_DIGITS, WIDTH, failures, lines_of

# These shares of the excerpt are judgements. The rest goes to lines that say something new.
HEAD, TAIL, FAILURES, RARE, OUTLINE = 0.15, 0.12, 0.25, 0.25, 0.2
SAMPLE = 400  # So many lines are enough to tell which words belong to a text's format.
SAMPLED = 60_000  # Of long lines, fewer are read: about so many characters.
FORMATS = (0.5, 0.03)  # A word in such a share of the lines is part of the format, and no value.
USUAL = 4  # A format is usual if more lines of the sample than this have it.
REGULAR = 0.8  # A text is a log or a table if so many of its lines have one of a few formats.
NEARLY_ALL = 0.9  # A number in such a share of the lines is a code, and a line without it is odd.
MOST_SCANNED = 50_000  # Only so many distinct lines are compared word by word, to bound the time.
GAP = "[... {:,} lines ...]\n"
SMALL_GAP, FEW_LINES = "…\n", 10  # The size of a gap of so few lines is not worth its tokens.

_WORD = re.compile(r"[^\W\d_]{2,}")
_NUMBER = re.compile(r"\b\d+\b")
_VALUE = re.compile(r"\w+")


def excerpt(text: str, note: str, characters: int) -> str:
    """Lines of the text in their order, in about so many characters, with each gap marked.

    The note, which says that this is an excerpt, goes before the first gap.
    """
    lines = lines_of(text, max(2, min(WIDTH, int(TAIL * characters / 2))))
    chosen: set[int] = set()
    left = characters

    def take(places: Iterable[int], share: float) -> None:
        nonlocal left
        allowed = min(left, share * characters)
        for at in places:
            if at not in chosen:
                size = len(lines[at]) + (0 if {at - 1, at + 1} & chosen else len(SMALL_GAP))
                if size > allowed:
                    return
                chosen.add(at)
                allowed, left = allowed - size, left - size

    # Lines that differ only in their numbers are of one kind, as are most lines of a log.
    kinds = [line.translate(NO_DIGITS) for line in lines]
    counts = Counter(kinds)
    failed = _first_of_each(failures(lines), kinds, counts)
    take(_with_context(failed, lines), FAILURES)
    take(range(len(lines)), HEAD)
    take(reversed(range(len(lines))), TAIL)
    found = list(_by_format(kinds, counts))
    if found and (odd := _other_numbers(lines)):
        found.append(odd)
    for odd in found:
        take(_with_context(odd[:FEW_LINES], lines), RARE / len(found) / 2)
        take(odd, RARE / len(found) / 2)
    if not found:
        take(_outline(lines), OUTLINE)
    take(_novel(lines, chosen, keep_repeats=not found), 1)
    out = []
    for is_chosen, group in groupby(range(len(lines)), chosen.__contains__):
        places = list(group)
        if is_chosen:
            out += lines[places[0] : places[-1] + 1]
        else:
            out += [note, SMALL_GAP if len(places) < FEW_LINES else GAP.format(len(places))]
            note = ""
    return "".join([*out, note]).strip("\n")


def _first_of_each(places: Iterable[int], kinds: list[str], counts: Counter[str]) -> list[int]:
    """The first of these lines of each kind, rarest kind first, and then from both ends inwards."""
    first = list({kinds[at]: at for at in reversed(list(places))}.values())
    return sorted(first, key=lambda at: (counts[kinds[at]], min(at, len(kinds) - at)))


def _with_context(places: list[int], lines: list[str]) -> list[int]:
    around = (at + step for step in (1, -1, 2, -2) for at in places)
    return [*places, *(at for at in around if 0 <= at < len(lines))]


def _by_format(kinds: list[str], counts: Counter[str]) -> Iterator[list[int]]:
    """For each way in which the lines fall into a few formats, one line of each, rarest first.

    A line's format is which of the text's frequent words it has. So a record stands out if it
    lacks the "ok" of all the others, whatever its names and numbers are. Prose gives nothing.
    """
    if len(counts) <= (1 - REGULAR) * len(kinds):
        yield _first_of_each(range(len(kinds)), kinds, counts)
    sample = [frozenset(_WORD.findall(kind)) for kind in _sample(kinds)]
    uses, words = Counter(chain.from_iterable(sample)), dict[str, list[str]]()
    for share in FORMATS:
        frequent = frozenset(word for word, count in uses.items() if count > share * len(sample))
        sampled = Counter(found & frequent for found in sample if found & frequent or not found)
        if sum(count for count in sampled.values() if count > USUAL) < REGULAR * len(sample):
            continue
        words = words or {k: _WORD.findall(k) for k, _ in counts.most_common()[-MOST_SCANNED:]}
        names = {kind: " ".join(sorted(frequent.intersection(words[kind]))) for kind in words}
        formats = [names.get(kind, "") for kind in kinds]
        yield _first_of_each(range(len(kinds)), formats, Counter(formats))


def _sample(lines: list[str]) -> list[str]:
    return lines[:: max(len(lines) // SAMPLE, sum(map(len, lines)) // SAMPLED) + 1]


def _other_numbers(lines: list[str]) -> list[int]:
    """The first line to lack each number that nearly all lines have, such as a status of 200."""
    sample = [set(_NUMBER.findall(line)) for line in _sample(lines)]
    uses = Counter(chain.from_iterable(sample))
    usual = frozenset(number for number, count in uses.items() if count > NEARLY_ALL * len(sample))
    lacking = [" ".join(usual.difference(_NUMBER.findall(line))) for line in lines if usual]
    odd = [at for at, numbers in enumerate(lacking) if numbers and _NUMBER.search(lines[at])]
    return _first_of_each(odd, lacking, Counter(lacking))


def _outline(lines: list[str]) -> list[int]:
    """The headings, and the lines that open an indented block, outermost first."""
    indents = [len(line) - len(line.lstrip(" \t")) for line in lines]
    opening = (
        at
        for at in range(len(lines) - 1)
        if lines[at].strip() and (indents[at + 1] > indents[at] or lines[at].startswith("#"))
    )
    return sorted(opening, key=indents.__getitem__)


def _novel(lines: list[str], chosen: set[int], *, keep_repeats: bool) -> Iterator[int]:
    """Lines from the top. In a regular text, only those with a word or a number not yet shown."""
    shown = {word for at in chosen for word in _VALUE.findall(lines[at])}
    for at, line in enumerate(lines[:MOST_SCANNED]):
        if keep_repeats or not shown.issuperset(words := _VALUE.findall(line)):
            shown.update(() if keep_repeats else words)
            yield at
