"""The differences between two texts that embeddings overlook.

"Turn alerts on" is nearer to "turn alerts off" than to most of its paraphrases. The word lists
are English and Chinese; in other languages every word counts, so the checks are stricter there.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from operator import eq

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TOKEN = re.compile(
    rf"(?:(?<!\w)[-.])?\d+(?:[.,:/-]\d+)*|[{_CJK}]|[^\W\d{_CJK}]+"
    r"|(?<![a-z])-|-(?![a-z])|!=|[^\w\s.,;:!?'\"`()“”。、¿¡-]"
)
_WORD = re.compile(rf"[^\W{_CJK}]+")
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w+")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"\b(?:can'?t|cannot|won'?t)\b|n't\b": " not",
        r"\b(do|does|did|is|are|was|has|have)nt\b": r"\1 not",
        r"'(?:s|m|re|ve|d|ll)\b": "",
        r"^(?:can|could|would) you\b|\btell me\b|\bthank you\b": "",
        r"\b(how|where) (?:to|(?:do|can|could|should|would) (?:i|you))\b": r"\1",
        r"怎么样|怎么|怎样|如何": "怎",
        r"请问|你好|您好|谢谢|一下|(?<!申)请(?![假求客])": "",
    }.items()
]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FILLERS = _words(
    "a an the is are am be do does would please hi hello hey thanks just really my some "
    "that this it there 的 了 吗 呢 吧 啊 呀 我"
)
_NEGATIONS = _words(
    "not no never none nothing nobody neither nor without unable except 不 没 无 未 别 勿 非 否 "
    "nicht kein keine ohne pas sans jamais sin nunca não sem non senza niet не нет без 안 못"
)
_NUMBERS = _words(
    "zero two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty "
    "hundred thousand million billion half second third fourth fifth "
    "零 二 两 三 四 五 六 七 八 九 十 百 千 万 亿 半"
)
_QUALIFIERS = _words("you your can should must all only")
_NEGATING_PREFIXES = ("un", "de", "dis", "non", "in", "im", "ir", "il", "anti")
_OPPOSITES = """
    enable activate start resume 开 启 | off disable deactivate stop pause 关 停 禁
    on | off
    open | close shut
    add create insert keep 加 增 建 | remove delete erase cancel 删 减 销
    up increase raise higher more maximum max above over 升 高 多 大 上 | down decrease reduce lower less fewer minimum min below under 降 低 少 小 下
    buy purchase 买 | sell 卖
    send 发 寄 | receive 收
    deposit 存 | withdraw 取
    allow accept approve 允 | block deny reject decline 拒
    before earlier first 前 早 | after later last 后 晚
    import upload 入 进 | export download 出
    show 显 | hide 隐
    best good 好 | worst bad 坏 差
    lock freeze 锁 冻 | unlock unfreeze 解
    login | logout
"""  # noqa: E501


def _stem(word: str) -> str:
    """Enough of a word to recognize it under another ending."""
    return re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word) if word.isascii() else word


_POLES = [
    [frozenset(map(_stem, side.split())) for side in line.split("|")]
    for line in _OPPOSITES.strip().splitlines()
]
_POLAR = frozenset(stem for poles in _POLES for pole in poles for stem in pole)
_SHORT = 12
"""Up to this many words, a word that matters still moves a question's vector."""
_MANY = 5
_NEW, _NEW_AMONG_FEW = 0.5, 0.34
"""The share of a question's words that may be new to the questions that vouch for it."""
_FRAME = 3


@dataclass(frozen=True)
class Wording:
    words: tuple[str, ...]
    """The stems of the words that carry meaning, in order."""
    stems: frozenset[str]
    numbers: tuple[str, ...]
    names: frozenset[str]
    negations: int

    @classmethod
    def of(cls, text: str) -> "Wording":
        text = unicodedata.normalize("NFKC", text).replace("’", "'")
        plain = text.casefold()
        for pattern, replacement in _REWRITES:
            plain = pattern.sub(replacement, plain)
        words = [word for word in _TOKEN.findall(plain) if word not in _FILLERS]
        stems = tuple(map(_stem, words))
        return cls(
            stems,
            frozenset(stems),
            numbers=tuple(word for word in words if word[-1].isdigit() or word in _NUMBERS),
            names=frozenset(_stem(name.casefold()) for name in _NAME.findall(text)) & set(stems),
            negations=sum(word in _NEGATIONS for word in words),
        )

    def restates(self, other: "Wording") -> bool:
        """Whether a very close vector is enough to take the two for one question."""
        changed = self.stems ^ other.stems
        return not (
            max(len(self.words), len(other.words)) > _SHORT
            or changed & (self.names | other.names | _QUALIFIERS | _POLAR)
            or not all(map(_WORD.fullmatch, changed))
            or self.opposes(other)
            or self._reorders(other)
            or self._swaps(other)
        )

    def opposes(self, other: "Wording") -> bool:
        """Whether the two differ in a number, a negation, a pair of opposites or a direction."""
        return (
            self.numbers != other.numbers
            or self.negations != other.negations
            or _opposite(self.stems - other.stems, other.stems - self.stems)
            or bool(self._after("from") & other._after("to") - self._after("to"))
            or bool(self._after("to") & other._after("from") - self._after("from"))
        )

    def _reorders(self, other: "Wording") -> bool:
        shared = self.stems & other.stems
        return [w for w in self.words if w in shared] != [w for w in other.words if w in shared]

    def _swaps(self, other: "Wording") -> bool:
        """Whether it is the other question with its slots filled differently."""
        mine, theirs = self.stems - other.stems, other.stems - self.stems
        if not (mine and theirs):
            return False
        one_place = len(_middles(self.words, other.words)[0]) == len(mine)
        return one_place or len(mine) == len(theirs) or 1 in (len(mine), len(theirs))

    def fits_among(self, others: Sequence["Wording"]) -> bool:
        """Whether nothing sets it apart from these questions, which all got one answer.

        A word that one of them uses has been seen not to matter. An unseen one may.
        """
        seen = frozenset().union(*(other.stems for other in others))
        unseen = self.stems - seen
        return not (
            len(unseen) > len(self.stems) * (_NEW if len(others) >= _MANY else _NEW_AMONG_FEW)
            or unseen & self.names
            or _opposite(unseen, seen - self.stems)
            or any(self._mirrors(other, unseen) for other in others)
        )

    def _mirrors(self, other: "Wording", unseen: frozenset[str]) -> bool:
        """Whether it is the other question, but for one change that can turn it around."""
        changed = self.stems ^ other.stems
        if changed <= _NEGATIONS:
            return self.negations != other.negations or self._exchanges(other)
        mine, theirs = _middles(self.words, other.words)
        width = 1 if all(map(_WORD.fullmatch, changed)) else 3  # A Chinese word's characters.
        return 0 < len(mine) <= width and 0 < len(theirs) <= width and not unseen.isdisjoint(mine)

    def _exchanges(self, other: "Wording") -> bool:
        """Whether two words have changed places around a third: EUR to USD, USD to EUR."""
        places = [other.words.index(w) for w in dict.fromkeys(self.words) if w in other.stems]
        return any(
            max(places[:at]) > place > min(places[at + 1 :])
            for at, place in enumerate(places[1:-1], 1)
        )

    def _after(self, word: str) -> set[str]:
        return {second for first, second in pairwise(self.words) if first == word}


def _opposite(one: frozenset[str], other: frozenset[str]) -> bool:
    """Whether a word of one set is the opposite of a word of the other."""
    return any(
        any(a & first and b & second for first, second in _POLES)
        or any(prefix + stem in b for stem in a if len(stem) > 2 for prefix in _NEGATING_PREFIXES)
        for a, b in ((one, other), (other, one))
        if a and b
    )


def _middles(one: Sequence[str], other: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """What is left of two lists of words without the start and the end that they share."""
    for _ in ("start", "end"):
        shared = sum(takewhile(bool, map(eq, one, other)))
        one, other = one[shared:][::-1], other[shared:][::-1]
    return one, other


@dataclass(frozen=True)
class Claims:
    """What an answer says, as far as its wording tells."""

    sentences: frozenset[str]
    numbers: frozenset[str]

    @classmethod
    def of(cls, text: str) -> "Claims":
        sentences = re.split(r"(?<=[.!?])\s+|(?<=[。！？\n])", text)
        return cls(frozenset(sentences), frozenset(re.findall(r"\d+(?:[.,]\d+)*", text)))

    def other_numbers(self, other: "Claims") -> bool:
        return bool(self.numbers - other.numbers and other.numbers - self.numbers)

    def refills(self, other: "Claims") -> bool:
        """Whether the two are one template, with something else in a sentence's slot."""
        mine, theirs = self.sentences - other.sentences, other.sentences - self.sentences
        if not len(mine) == len(theirs) == 1:
            return False
        one, another = (_TOKEN.findall(sentence) for sentence in (*mine, *theirs))
        return len(one) - len(_middles(one, another)[0]) >= _FRAME
