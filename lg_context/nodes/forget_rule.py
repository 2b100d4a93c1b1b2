"""The built-in reading of "forget my key", in English and Chinese.

Erasure cannot be undone, so this acts only on a plain order, and takes only what the user stated.
"""

import re
from collections.abc import Iterator, Sequence

from langchain_core.messages import BaseMessage

from lg_context.messages.redaction import MIN_BYTES, PLACEHOLDER
from lg_context.window.steps import is_request
from lg_context.window.text import body, role

MAX_REQUEST = 500
"""A longer message is more likely a pasted text than an order."""

SENTENCE = re.compile(r"(?:[^.!?。！？；;\n]|[.!?](?=\S))+[.!?。！？]?")
LEAD = (
    r"(?:(?:ok(?:ay)?|now|and|also|so|oh|oops|wait|sorry|actually|thanks|hey|please|just|kindly"
    r"|(?:can|could|would|will) you|i(?: want| need| would like|['’]d like) you to)[,:]? +)*"
)
MEMORY = r" from (?:your |the |this |our )?(?:memory|chat|conversation|history|chat history)"
TAIL = (
    r"(?: (?:that )?i (?:just )?(?:gave|told|sent)(?: you)?)?"
    r"(?: earlier)?(?:,? (?:please|now|thanks))*"
)
ZH_LEAD = r"(?:(?:好的|好了|对了|现在|那|谢谢|请你?|麻烦你?|帮我|你?能不能|你?可以)[，, ]*)*"
ZH_VERB = r"(?:忘掉|忘记|忘了(?=.*吧))"
ZH_MEMORY = r"从(?:你的)?(?:记忆|对话|聊天记录|历史记录)[中里]"
ZH_TAIL = r"(?:吧|吗|好吗)?(?:[，,].*)?"
ORDERS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{LEAD}forget (?:about )?(.+?)(?:{MEMORY})?{TAIL}(?:, .*| and (?!my ).*)?",
        rf"{LEAD}(?:erase|delete|remove|wipe) (.+?){MEMORY}{TAIL}",
        # "忘记我的密码了" is a user who has forgotten it.
        rf"{ZH_LEAD}(?:{ZH_VERB}|{ZH_MEMORY}删[除掉])(?!.*了$) ?(.+?){ZH_TAIL}",
        rf"{ZH_LEAD}把(.+?)(?:忘掉|忘了|忘记|{ZH_MEMORY}删[除掉]){ZH_TAIL}",
    )
]
MENTION = re.compile(
    r"\b(?:forget|erase|delete|remove|wipe|scrub|redact)\b|忘掉|忘记|忘了|删除|删掉|抹去|清除", re.I
)
NEGATED = re.compile(
    r"(?:\b(?:not|never|dont)|n['’]t)\b[\w ,]{0,12}$"
    r"|(?:别|不要|不能|不许|不会|勿|没)[^，。,]{0,12}$",
    re.I,
)
IDIOM = re.compile(
    r"forget (?:about|the|that) |forget (?!my )\w+ \w|forget .*(?:,(?! please$)| and (?!my ))"
    r"|忘.*[，,]",
    re.IGNORECASE,
)
PRIVATE = re.compile(
    r"\b(?:key|password|passcode|token|secret|pin|card|ssn|e-?mail|address|phone|name|passport"
    r"|credentials|message|what i just)\b|(?=[!-~]*[\d@])[!-~]{12}"
    r"|密钥|密码|口令|令牌|卡号|身份证|手机号|电话|邮箱|地址|名字|姓名|消息|刚[才刚]",
    re.IGNORECASE,
)
LAST_MESSAGE = re.compile(
    r"my (?:last|previous) message|what i just (?:said|wrote|sent|told you)"
    r"|我?(?:刚才|刚刚)(?:说|发)的(?:话|内容)?|我?的?上一条消息",
    re.IGNORECASE,
)
OWNED = re.compile(r"(?:my |the |that |我(?:刚才)?(?:给你|告诉你)?的)(.{1,40})", re.IGNORECASE)
QUOTED = re.compile(r"[\"'`“‘「](.+?)[\"'`”’」](?![A-Za-z])")
TOKEN = re.compile(r"[!-~]+")
NUMBER = re.compile(r"[+(]?\d[\d ().-]{2,}\d(?![\w-]| [A-Z])", re.ASCII)
IS = r"(?: number|号码?)?(?:(?: is| was|['’]s)\b:?| ?[:=：]|[是为][:：]?) *(?=(\S.{0,300}))"
CLAUSE_END = re.compile(r"[,;!?，。；！？\n]|\.(?:\s|$)| (?:and|but|so|please) ")
CONDITION = re.compile(
    r"(?:not|no|a|an|the|very|too|still|in|on|wrong|invalid|broken|lost|weak|late|fine|correct"
    r"|[a-z]+(?:ing|ed))\b|[不没错什多哪]"
)


def mentions_forgetting(request: str) -> bool:
    """Whether a request is worth showing to a model that picks what to forget."""
    return any(
        not NEGATED.search(request[max(0, match.start() - 30) : match.start()])
        for match in MENTION.finditer(request)
    )


def stated(messages: Sequence[BaseMessage]) -> Iterator[str | BaseMessage]:
    """What the last message orders to be forgotten."""
    request = body(messages[-1])
    if len(request) > MAX_REQUEST:
        return
    for sentence in SENTENCE.findall(request):
        words = sentence.strip().rstrip(".!?。！？")
        if order := next(filter(None, (pattern.fullmatch(words) for pattern in ORDERS)), None):
            # "Forget my flight, book a train" is a change of plan, and no order to erase.
            is_bare = sentence.strip() == request.strip() and not IDIOM.search(words)
            for thing in re.split(r" and (?=my )|和(?=我的)", order[1]):
                if is_bare or PRIVATE.search(thing) or re.search(f"{MEMORY}|{ZH_MEMORY}", words):
                    yield from meant(thing.strip(), messages)


def meant(thing: str, messages: Sequence[BaseMessage]) -> Iterator[str | BaseMessage]:
    if LAST_MESSAGE.fullmatch(thing):
        asked = [at for at, message in enumerate(messages[:-1]) if is_request(message)]
        yield from (m for m in messages[asked[-1] : -1] if role(m) != "system") if asked else ()
    elif quoted := QUOTED.fullmatch(thing):
        yield from filter(long_enough, [quoted[1]])
    elif secrets := identifiers(thing):
        yield from secrets
    elif owned := OWNED.fullmatch(thing):
        said = [body(message) for message in messages if role(message) == "human"]
        yield from values_of(owned[1], said)


def values_of(noun: str, said: list[str]) -> list[str]:
    """What the user said that their `noun` is. "My key is" also answers for "my API key"."""
    names = [re.escape(noun), rf"(?<=my ){re.escape(noun.split()[-1])}"]
    for name in names:
        statement = re.compile(
            rf"(?<![a-z]){name}{IS}",
            re.IGNORECASE,
        )
        found = [
            (match[0], value_at(match[1])) for text in said for match in statement.finditer(text)
        ]
        # A short value would match all over the chat, so it goes with the words before it.
        texts = [
            v if long_enough(v) else lead + v for lead, v in found if v and PLACEHOLDER not in v
        ]
        if texts:
            return texts + [token for text in texts for token in identifiers(text)]
    return []


def value_at(text: str) -> str:
    if quoted := QUOTED.match(text):
        return quoted[1]
    if number := NUMBER.match(text):
        return number[0]
    if (tokens := identifiers(text)) and text.startswith(tokens[0]):
        return tokens[0]
    return "" if CONDITION.match(text) else CLAUSE_END.split(text)[0].strip()


def identifiers(text: str) -> list[str]:
    """The words that are unlikely to mean anything else: keys, addresses, long numbers."""
    tokens = (token.strip(".,;:!?()\"'`") for token in TOKEN.findall(text))
    return [token for token in tokens if len(token) >= 6 and re.search(r"[\d@]", token)]


def long_enough(text: str) -> bool:
    return len(text.strip().encode(errors="replace")) >= MIN_BYTES and text not in PLACEHOLDER
