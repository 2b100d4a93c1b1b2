"""Cutting a result into lines of a readable length, and finding those that tell of a failure."""

import re
from bisect import bisect_right
from itertools import accumulate

WIDTH = 400  # A line of more characters is cut, so that a part of it can be chosen.
NO_DIGITS = str.maketrans("", "", "0123456789")  # Texts that are equal after this are of one kind.
_INNER = re.compile(r"(?<=\\n)|(?<=[}\])],)(?= ?[{\[(])|(?<=</tr>)|(?<=</li>)")
# Otherwise a long line is best cut after an escaped line break, then after a record, then
# after a sentence, and last after a word.
_BREAKS = (("\\n",), ("},", "],"), (". ", "。", ">"), (" ", ",", "，"))
_FAILURES = (
    *("error", "fail", "exception", "traceback", "fatal", "panic", "critical", "denied"),
    *(" fault", "refused", "declined", "killed", "exit code", "错误", "失败", "异常", "ошибка"),
    *('success": false', 'success":false', 'ok": false', 'ok":false'),
)
_STATED = re.compile(
    r"\b(?:FAIL(?:ED)?|ERROR|FATAL|CRITICAL|Traceback)\b|(?:[Ee]rror|Exception|fatal|panic):"
    r'|Segmentation fault|exit code:? [1-9]|"(?:success|ok)": ?false|"error": ?["{]'
)


def lines_of(text: str, width: int = WIDTH) -> list[str]:
    """Pieces that add up to the text: its lines with their line breaks, and long lines in parts."""
    lines = text.splitlines(keepends=True)
    if max(map(len, lines), default=0) <= width:
        return lines
    return [p for line in lines for p in (_parts(line, width) if len(line) > width else (line,))]


def _parts(line: str, width: int) -> list[str]:
    """A long line that holds many records, or escaped lines of its own, comes apart into those."""
    has_records = any(mark in line for mark in ("\\n", "},", "],", "),", "</"))
    inner = _INNER.split(line) if has_records else [line]
    inner = inner if len(inner) * WIDTH > len(line) else [line]
    return [p for each in inner for p in (_cut(each, width) if len(each) > width else (each,))]


def _cut(line: str, width: int) -> list[str]:
    parts, start = [], 0
    breaks = [present for marks in _BREAKS if (present := [m for m in marks if m in line])]
    while len(line) - start > width:
        end = start + width
        for marks in breaks:
            if (last := max([(line.rfind(mark, start + 1, end), mark) for mark in marks]))[0] > 0:
                end = last[0] + len(last[1])
                break
        parts.append(line[start:end])
        start = end
    return [*parts, line[start:]]


def failures(lines: list[str]) -> list[int]:
    """The positions of the lines with a word such as "error". It is a guess, used only to rank."""
    lowered = list(map(str.lower, lines))
    text, ends, found = "".join(lowered), list(accumulate(map(len, lowered))), set()
    for word in _FAILURES:
        at = text.find(word)
        while at >= 0:
            found.add(line := bisect_right(ends, at))
            at = text.find(word, ends[line])
    return sorted(found)


def stated_failures(lines: list[str]) -> list[int]:
    """The lines that state a failure outright, or else the first that may tell of one."""
    found = failures(lines)
    return [at for at in found if _STATED.search(lines[at])] or found[:1]
