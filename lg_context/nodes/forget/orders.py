"""The built-in rule that recognises an order such as "forget my key".

Erasure cannot be undone, so it acts only if the whole message is the order and the value is
unmistakable. `requests.py` catches looser wordings, and the model is told that nothing was erased.
"""

import re
from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from lg_context.messages.content import body
from lg_context.messages.fields import role
from lg_context.messages.kinds import is_marked_summary, is_request
from lg_context.messages.matching import is_long_enough
from lg_context.nodes.forget import secrets
from lg_context.nodes.forget.secrets import Secret

MAX_REQUEST = 500
"""A message of more characters than this is more likely a pasted text than an order."""

PLEASE = (
    r"(?:(?:ok(?:ay)?|now|oh|oops|sorry|thanks|thank you|hey|please|pls|kindly"
    r"|(?:can|could) you|(?:would|will) you please"
    r"|i(?: want| need| would like|['’]d like) you to)[,.!]? +)*"
)
CHAT = r" from (?:your|the|this|our) (?:memory|chat|conversation|(?:chat|conversation) history)"
THANKS = r"(?:[,.!]? (?:please|now|thanks|thank you))*[.!?]*"
ZH_PLEASE = r"(?:(?:好的|对了|现在|谢谢|请你?|麻烦你?|帮我|你?能不能)[，,。 ]*)*"
ZH_CHAT = r"从(?:你的|这个|我们的)?(?:记忆|对话|聊天记录)[中里]"
ZH_THANKS = r"(?:吧|好吗)?(?:[，,] ?谢谢)?[。！？!?.]*"
ORDERS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{PLEASE}forget (?P<things>.+?)(?P<chat>{CHAT})?{THANKS}",
        rf"{PLEASE}(?:erase|delete|remove|wipe) (?P<things>.+?)(?P<chat>{CHAT}){THANKS}",
        rf"{ZH_PLEASE}(?:忘掉|忘记|(?P<chat>{ZH_CHAT})删[除掉]) ?(?P<things>.+?){ZH_THANKS}",
        rf"{ZH_PLEASE}把(?P<things>.+?)(?:忘掉|忘了|(?P<chat>{ZH_CHAT})删[除掉]){ZH_THANKS}",
    )
]
FORGOTTEN = re.compile(r"忘记我的.{0,6}(?:密码|密钥|口令)[。！？!?.]*")
"""Without "please", this Chinese can mean "I forgot my password", so it is not an order."""
LAST_MESSAGE = re.compile(r"my (?:last|previous) message|我的?上一条消息", re.IGNORECASE)
OWNED = re.compile(
    r"(?:my |the (?=.* i )|that (?=key|token|password)|我(?:刚才)?(?:给你|告诉你|发)?的 ?)"
    r"(?P<noun>[\w -]{1,40}?)"
    r"(?: (?:that )?i (?:just )?(?:gave|told|sent|pasted|shared)(?: you)?(?: earlier)?)?",
    re.IGNORECASE,
)

Picked = list[Secret | BaseMessage]


def ordered(messages: Sequence[BaseMessage]) -> list[Picked]:
    """For each thing that the last message says to forget, the secrets or messages it means."""
    request = body(messages[-1]).strip()
    if len(request) > MAX_REQUEST or FORGOTTEN.fullmatch(request):
        return []
    order = next(filter(None, (pattern.fullmatch(request) for pattern in ORDERS)), None)
    if order is None:
        return []
    things = re.split(r" and (?=my )|和(?=我的)", order["things"])
    return [_meant(thing.strip(), messages, is_explicit=bool(order["chat"])) for thing in things]


def _meant(thing: str, messages: Sequence[BaseMessage], *, is_explicit: bool) -> Picked:
    if LAST_MESSAGE.fullmatch(thing):
        asked = [at for at, message in enumerate(messages[:-1]) if is_request(message)]
        turn = [m for m in messages[asked[-1] : -1] if role(m) != "system"] if asked else []
        if turn and is_marked_summary(turn[0]):
            return []
        # A summary written during that turn must stay, as it is the only memory of earlier turns.
        return [secrets.UNERASABLE if is_marked_summary(m) else m for m in turn]
    if (quoted := secrets.QUOTED.match(thing)) and quoted[0] == thing:
        return [Secret(quoted[1])] if is_long_enough(quoted[1]) else []
    said = [body(message) for message in messages[:-1] if role(message) == "human"]
    if owned := OWNED.fullmatch(thing):
        return list(secrets.own(owned["noun"], said, is_explicit=is_explicit))
    is_code = is_explicit and re.fullmatch(rf"{secrets.CODE}|\S+@\S+", thing)
    is_secret = is_code or secrets.KNOWN_KEY.fullmatch(thing) or secrets.is_own(thing, said)
    return [Secret(thing)] if is_secret and is_long_enough(thing) else []
