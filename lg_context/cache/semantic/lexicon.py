"""How questions are split into words, and which words can change their meaning.

The lists are English and Chinese, apart from negations. In other languages every word counts.
"""

import re
import unicodedata

from lg_context.search.terms import stems

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
TOKEN = re.compile(
    rf"(?:(?<!\w)[-.])?\d+(?:[.,:/-]\d+)*|[{_CJK}]|[^\W\d{_CJK}]+"
    r"|(?<![a-z])-|-(?![a-z])|!=|(?<=\d)[!'\"]|[^\w\s.,;:!?'\"`()“”。、¿¡-]"
)
QUOTED = re.compile(r"(?<!\w)['\"`“‘]([^'\"`”’]+)['\"`”’](?!\w)")
NAME = re.compile(r"(?<=[\w,] )[A-Z]\w+")
# These undo contractions and drop politeness, so that two ways of asking get the same words.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"\b(?:can'?t|cannot)\b": "can not",
        r"\bwon'?t\b": "will not",
        r"n't\b": " not",
        r"\b(do|does|did|is|are|was|has|have)nt\b": r"\1 not",
        r"'(?:s|m|re)\b": " is",
        r"'ve\b": " have",
        r"'ll\b": " will",
        r"'d\b": " would",
        r"^(?:hi|hello|hey)\b\W+(?=\w)|(?<=[.,?!] )thank(?:s| you)\W*$": "",
        r"^(?:(?:can|could|would) you )?(?:please )?tell me\b|^(?:can|could|would) you please": "",
        r"\b(how|where) (?:to|(?:do|can|could|should|would) i)\b": r"\1",
        r"怎么样|怎么|怎样|如何": "怎",
        r"请问|你好|您好|谢谢|一下|(?<!申)请(?![假求客])": "",
    }.items()
]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


IDLE_WORDS = _words("a an the please 的 了 吗 呢 吧 啊 呀")
"""Two questions that differ only in these are the same question."""
PRONOUNS = _words("i me my we us our you your he him his she her they them their 我 你 他 她")
UNIT = re.compile(r"(?<=\d) ?([A-Za-zµΩ]{1,4})\b|(?<= -)([A-Za-z]+)|(?<=\w )([a-z]*[A-Z]\w*)")
"""A word whose letter case may be its meaning, as that of a unit, a flag or a name is."""
MINOR_WORDS = _words(
    "a an the is are am be do does would please just really my some that this it there "
    "的 了 吗 呢 吧 啊 呀 我"
)
NEGATIONS = _words(
    "not no never none nothing nobody neither nor without unable except 不 没 无 未 别 勿 非 否 "
    "nicht kein keine ohne pas sans jamais sin nunca não sem non senza niet не нет без 안 못"
)
_NUMBERS = _words(
    "zero two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty "
    "hundred thousand million billion half second third fourth fifth pm "
    "零 二 两 三 四 五 六 七 八 九 十 百 千 万 亿 半"
)
_QUALIFIERS = (
    "you your his her their can should must was did will all only next today tomorrow yesterday"
)
QUALIFIERS = frozenset(stems(_QUALIFIERS.split()))
_NEGATING_PREFIXES = ("un", "de", "dis", "non", "in", "im", "ir", "il", "anti")
# On each line, any word before the bar is the opposite of any word after it.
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


_POLES = [
    [frozenset(stems(side.split())) for side in line.split("|")]
    for line in _OPPOSITES.strip().splitlines()
]
POLAR = frozenset(stem for poles in _POLES for pole in poles for stem in pole)


def tokens(text: str) -> list[str]:
    """The text's words, numbers and symbols, without politeness."""
    plain = unicodedata.normalize("NFKC", text).replace("’", "'").casefold()
    for pattern, replacement in _REWRITES:
        plain = pattern.sub(replacement, plain)
    return TOKEN.findall(plain)


def is_number(word: str) -> bool:
    """Whether the word is a number, or a letter that is used like one, as in "plan B"."""
    letter = len(word) == 1 and "b" <= word <= "z" and word != "i"
    return letter or word[-1].isdigit() or word in _NUMBERS


def is_cjk(word: str) -> bool:
    return re.match(f"[{_CJK}]", word) is not None


def opposite(one: frozenset[str], other: frozenset[str]) -> bool:
    """Whether a word of one set is the opposite of a word of the other."""
    return any(
        any(a & first and b & second for first, second in _POLES)
        or any(prefix + stem in b for stem in a if len(stem) > 2 for prefix in _NEGATING_PREFIXES)
        for a, b in ((one, other), (other, one))
        if a and b
    )
