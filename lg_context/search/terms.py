"""From text to the terms that keyword search matches, in any script."""

import re
import unicodedata

from Stemmer import Stemmer  # type: ignore[import-not-found]

# Thai, Lao, Myanmar, Khmer, kana and Han put no space between words, and Hangul joins particles
# to its words, so these scripts are matched by characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # `\w` leaves out the vowels of Indic scripts.
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"[\w{_MARKS}]+")
_JOINT = re.compile(r"_+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

# These words say nothing about a subject, so search ignores them.
_COURTESY = """
    ah ahead alright awesome bye cheers continue cool fine good goodbye got great ha haha hello hey
    hi hmm lol nice no nope oh ok okay perfect please proceed right sounds sure thank thanks thx
    wow yeah yep yes"""
_POINTING = "he her him his it its one she that their them then there these they this those"
_GRAMMAR = """
    a about after again all also am an and any anything are aren as at be because been before being
    both but by can could couldn d did didn do does doesn doing don done each either else for from
    get go had has have haven having here hers herself himself how i if in into is isn itself just
    kind let like ll m many may me might more most much must my myself nor not now of on only or
    other our ours re really s shall should so some something such t tell than the theirs
    themselves to too us ve very was wasn we well were weren what when where which while who whom
    whose why will with won would wouldn you your yours yourself"""
_STOP = frozenset(f"{_COURTESY} {_POINTING} {_GRAMMAR}".split())
_CHINESE_COURTESY = (
    "谢谢|感谢|多谢|你好|您好|再见|好的|好吧|是的|对的|可以|没问题|不客气|不用了|知道了|明白了|继续|"
    "太好了|嗯|(?<![一-鿿])[好对行是](?![一-鿿])"
)
_CHINESE_STOP = re.compile(
    f"{_CHINESE_COURTESY}|请问|麻烦|非常|为?什么|怎么样?|多少|[这那哪][里儿个些家]?|一[下个家些]|"
    "有没有|我们|[的了吗呢吧啊呀啦哦是我你您他她它请]"
)
_COURTEOUS = re.compile(rf"\b(?:{'|'.join(_COURTESY.split())})\b|{_CHINESE_COURTESY}", re.I)
_POINTS_BACK = re.compile(rf"\b(?:{'|'.join(_POINTING.split())})\b|[这那它他她呢]", re.I)
_AT_HAND = re.compile(r"\b(?:this|these)\b|[这那它该]", re.I)
_THE_PAST = re.compile(
    r"\b(?:earlier|before|previous\w*|again|ago|remember|remind|recall|mention\w*|said|told|gave"
    r"|discussed|last time|(?:what|which) (?:was|were)|did (?:you|we)"
    r"|you (?:\w{3,}ed|wrote|sent|found))\b"
    r"|你(?:推荐|建议|给|写)的|之前|以前|前面|刚才|上次|记得|说过|提到|提过|来着|告诉过",
    re.I,
)
# These limits, set by judgement, decide whether a request makes sense without the previous turn.
SHORT = 200  # A request of more characters than this always does.
SUBJECTS = 1.5  # A shorter one needs this many distinct words that are not stop words.
SUBJECTS_IF_POINTING = 3.5  # It needs this many if it has a word like "it", or opens like "okay".


def words(name: str) -> str:
    """Split an identifier into words: `getUser_id` becomes `get User id`."""
    return _JOINT.sub(" ", name)


def terms(text: str) -> list[str]:
    """The search terms: word stems, identifiers' parts, and 1- and 2-grams of unspaced scripts."""
    found: list[str] = []
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        for run in _RUN.findall(text):
            for part in _CHINESE_STOP.split(run):
                found += [*part, *map(str.__add__, part, part[1:])]
        text = _RUN.sub(" ", text)
    spaced = _WORD.findall(text)
    compound = [
        word for word in spaced if "_" in word or not (word[1:].islower() or word.isdigit())
    ]
    spaced += (part for word in compound if len(parts := words(word).split()) > 1 for part in parts)
    kept = [word for word in map(str.casefold, spaced) if word not in _STOP]
    return found + stems(kept)


def stems(words: list[str]) -> list[str]:
    """Stem these lower-case words as English."""
    # A stemmer is not thread-safe, so each call makes one. Its cache would keep users' words.
    return list(Stemmer("english", 0).stemWords(words))


def asks(text: str) -> bool:
    return "?" in text or "？" in text


def is_courtesy(text: str) -> bool:
    """Whether the text only agrees, greets or thanks."""
    if len(text) > SHORT or asks(text) or terms(text):
        return False
    return bool(_COURTEOUS.search(text) or not _WORD.search(text))


def leans_back(text: str) -> bool:
    """Whether the text says too little to be understood without the turn before it."""
    if len(text) > SHORT:
        return False
    # A Chinese word of two characters gives three terms, so each counts for a third.
    subjects = sum(1 / 3 if _RUN.match(term) else 1 for term in set(terms(text)))
    points = _POINTS_BACK.search(text) or _COURTEOUS.match(text)
    return subjects < (SUBJECTS_IF_POINTING if points else SUBJECTS)


def looks_back(text: str) -> bool:
    """Whether the text speaks of something that was said or done earlier."""
    return bool(_THE_PAST.search(text))


def seeks(text: str) -> bool:
    """Whether the text mentions the past, or is a question with no word like "this" in it."""
    return looks_back(text) or (asks(text) and not _AT_HAND.search(text))
