"""The differences between two texts that embeddings overlook.

"Turn alerts on" is nearer to "turn alerts off" than to most of its paraphrases.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product, takewhile
from operator import eq

from lg_context.cache.semantic.lexicon import (
    IDLE_WORDS,
    MINOR_WORDS,
    NAME,
    NEGATIONS,
    POLAR,
    PRONOUNS,
    QUALIFIERS,
    QUOTED,
    TOKEN,
    UNIT,
    is_cjk,
    is_number,
    opposite,
    tokens,
)
from lg_context.search import terms

# The limits in this module were set by judgement, and checked on the Banking77 data set.
_SHORT = 12  # In a question of more words than this, one decisive word barely moves the vector.
_VERY_SHORT = 6  # In a question of up to this many words, one like "only" is likely the point.
# Half of a question's words may be new to a group of 5 or more, and a third to a smaller one.
_LARGE_GROUP, _NEW_TO_LARGE, _NEW_TO_SMALL = 5, 0.5, 0.34
_CJK_WORD = 3  # A Chinese word spans up to this many tokens, since each character is one.
_TEMPLATE = 3  # Two sentences share a template if this many words around their difference match.


@dataclass(frozen=True)
class Wording:
    written: tuple[str, ...]
    """The words as they are written, in lower case and without politeness."""
    cased: frozenset[str]
    """The words whose letter case may matter, in their own case."""
    words: tuple[str, ...]
    """The stems of the words that carry meaning, in order."""
    stems: frozenset[str]
    literals: tuple[str, ...]
    """Numbers with their signs, and quotations."""
    names: frozenset[str]
    negations: int

    @classmethod
    def of(cls, text: str) -> "Wording":
        written = tokens(text)
        words = [word for word in written if word not in MINOR_WORDS]
        stems = tuple(terms.stems(words))
        numbers = list(filter(is_number, words))
        signs = [word for word in words if numbers and not any(map(str.isalnum, word))]
        return cls(
            tuple(word for word in written if word not in IDLE_WORDS),
            frozenset(map("".join, UNIT.findall(text))) - {"I"},
            stems,
            frozenset(stems),
            literals=(*numbers, *signs, *QUOTED.findall(text)),
            names=frozenset(terms.stems([n.casefold() for n in NAME.findall(text)])) & set(stems),
            negations=sum(word in NEGATIONS for word in words),
        )

    def repeats(self, other: "Wording") -> bool:
        """Whether both have the same words, but for politeness and `IDLE_WORDS`."""
        mine, theirs = ((each.written, each.literals, each.cased) for each in (self, other))
        return bool(self.words) and mine == theirs

    def restates(self, other: "Wording") -> bool:
        """Whether both questions are short, and one only adds harmless words to the other.

        A name, number, negation, qualifier or word with an opposite is not harmless, nor is a
        change in the order of the words.
        """
        changed = self.stems ^ other.stems
        return not (
            max(len(self.words), len(other.words)) > _SHORT
            or changed & (self.names | other.names | QUALIFIERS | POLAR)
            or (set(self.written) ^ set(other.written)) & PRONOUNS - {"my", "我"}
            or not all(word.isalpha() and not is_cjk(word) for word in changed)
            or self.cased != other.cased
            or self.opposes(other)
            or self._reorders(other)
            or self._swaps(other)
        )

    def opposes(self, other: "Wording") -> bool:
        """Whether the two differ in a literal, a negation, a pair of opposites or a direction."""
        return (
            self.literals != other.literals
            or self.negations != other.negations
            or any(a != b and a.lower() == b.lower() for a, b in product(self.cased, other.cased))
            or opposite(self.stems - other.stems, other.stems - self.stems)
            or bool(self._after("from") & other._after("to") - self._after("to"))
            or bool(self._after("to") & other._after("from") - self._after("from"))
        )

    def _reorders(self, other: "Wording") -> bool:
        shared = self.stems & other.stems
        return [w for w in self.words if w in shared] != [w for w in other.words if w in shared]

    def _swaps(self, other: "Wording") -> bool:
        """Whether each question has a word that the other lacks: "this week", "last week"."""
        mine, theirs = set(self.written), set(other.written)
        return not (mine <= theirs or theirs <= mine)

    def fits_among(self, others: Sequence["Wording"]) -> bool:
        """Whether this question's words fit those of `others`, which all got the same answer.

        A word that one of them uses is known not to change the answer, but a new word might.
        """
        seen = frozenset().union(*(other.stems for other in others))
        unseen = self.stems - seen
        allowed = _NEW_TO_LARGE if len(others) >= _LARGE_GROUP else _NEW_TO_SMALL
        return not (
            len(unseen) > allowed * len(self.stems)
            or unseen & self.names
            or (unseen & QUALIFIERS and len(self.words) <= _VERY_SHORT)
            or opposite(unseen, seen - self.stems)
            or (unseen and self._replaces(others, unseen))
            or self._turns_around(others)
            or any(map(self._negates, others))
            or self._is_twin(others)
        )

    def _is_twin(self, others: Sequence["Wording"]) -> bool:
        """Whether it is one of them but for a pronoun, or one new word that stemming may hide."""
        if self.written in (other.written for other in others):
            return False
        used = {word for other in others for word in other.written}
        for other in others:
            mine, theirs = _middles(self.written, other.written)
            is_person = {*mine, *theirs} - {"do", "can", "should"} <= PRONOUNS
            if mine and (is_person or (len(mine) == len(theirs) == 1 and mine[0] not in used)):
                return True
        return False

    def _negates(self, other: "Wording") -> bool:
        return self.negations != other.negations and self.stems ^ other.stems <= NEGATIONS

    def _replaces(self, others: Sequence["Wording"], unseen: frozenset[str]) -> bool:
        """Whether an unseen word takes the place of one that most of the others use."""
        uses = Counter(stem for other in others for stem in other.stems - self.stems)
        if len(others) in uses.values():
            return True
        slots = {(before, after) for before, word, after in self._triples() if word in unseen}
        for other in others:
            lacking = other.stems - self.stems
            for before, word, after in other._triples():
                needed = lacking == {word} or uses[word] > len(others) / 2
                if needed and (before, after) in slots:
                    return True
            mine, theirs = _middles(self.words, other.words)
            one_word = theirs and max(len(mine), len(theirs)) <= _CJK_WORD
            if one_word and any(map(is_cjk, unseen & set(mine))):
                return True
        return False

    def _triples(self) -> Iterator[tuple[str, str, str]]:
        return zip(("", *self.words), self.words, (*self.words[1:], ""), strict=False)

    def _turns_around(self, others: Sequence["Wording"]) -> bool:
        """Whether two words have changed places around a third: EUR to USD, USD to EUR."""
        places = [{word: at for at, word in enumerate(other.words)} for other in others]
        # If one of `others` has exactly this question's words, a single reversal is proof enough.
        # Otherwise a third of them must have the two words reversed.
        needed = 1 if any(other.stems == self.stems for other in others) else len(others) / 3
        words = list(dict.fromkeys(self.words))
        for middle, pivot in enumerate(words):
            around = product(words[max(middle - 2, 0) : middle], words[middle + 1 : middle + 3])
            for left, right in around:
                both = [at for at in places if left in at and right in at]
                turned = sum(at[right] < at.get(pivot, -1) < at[left] for at in both)
                if turned >= needed and all(at[right] < at[left] for at in both):
                    return True
        return False

    def _after(self, word: str) -> set[str]:
        return {second for first, second in pairwise(self.words) if first == word}


def _middles(one: Sequence[str], other: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """What is left of two lists of words without the start and the end that they share."""
    for _ in ("start", "end"):
        shared = sum(takewhile(bool, map(eq, one, other)))
        one, other = one[shared:][::-1], other[shared:][::-1]
    return one, other


@dataclass(frozen=True)
class Claims:
    """An answer's sentences and numbers, by which two similar answers are told apart."""

    sentences: frozenset[str]
    numbers: frozenset[str]

    @classmethod
    def of(cls, text: str) -> "Claims":
        sentences = re.split(r"(?<=[.!?])\s+|(?<=[。！？\n])", text)
        return cls(frozenset(sentences), frozenset(re.findall(r"\d+(?:[.,]\d+)*", text)))

    def conflicts(self, other: "Claims") -> bool:
        """Whether two answers differ in their numbers, or only in part of a single sentence."""
        if self.numbers - other.numbers and other.numbers - self.numbers:
            return True
        mine, theirs = self.sentences - other.sentences, other.sentences - self.sentences
        if not len(mine) == len(theirs) == 1:
            return False
        one, another = (TOKEN.findall(sentence) for sentence in (*mine, *theirs))
        return len(one) - len(_middles(one, another)[0]) >= _TEMPLATE
