"""Whether a message may ask for an erasure, in any wording.

Nothing is erased on this guess. It decides only whether to tell the model that nothing was erased,
and whether to call a model that was given to `Forget` as `pick`.
"""

import re

from lg_context.nodes.forget.orders import MAX_REQUEST
from lg_context.nodes.forget.secrets import CODE, KINDS, KNOWN_KEY

VERB = (
    r"(?:forget|eras|delet|remov|wip|scrub|redact|purg|clear|discard|unsend|expung|destroy|drop"
    r"|strike|get(?:ting)? rid of|take \w+(?: \w+){0,3} (?:out|back|off))(?:e|t?ing|b?ing)?\b"
)
ZH_VERB = "忘掉|忘记|忘了|删|抹[去掉除]|清[除掉空]|移除|去掉|撤回|销毁|擦[除掉]"
UNWANTED = (
    r"\b(?:do not|don['’]?t|didn['’]t|never|stop)(?: \w+){0,5} "
    r"(?:keep|kept|stor|sav|remember|retain)"
    r"|\b(?:want|need|like|have|get|make sure|must|should)\b[^.!?]{0,50}"
    r"\b(?:erased|deleted|removed|wiped|scrubbed|redacted|purged|forgotten|gone)\b"
    r"|(?:别|不要|不想|不许)[^，。]{0,6}(?:记|存|保留|留)"
)
MENTION = re.compile(rf"\b{VERB}|{ZH_VERB}|{UNWANTED}", re.IGNORECASE)
NEGATION_REACH = 30  # How many characters before a verb are searched for a negation.
NEGATED = re.compile(
    r"(?:\b(?:not|never|dont)|n['’]t)\b[\w ,]{0,12}$"
    r"|(?:别|不要|(?<!能)不能|不许|不会|勿|没)[^，。,]{0,12}$",
    re.IGNORECASE,
)
# The verb is said to the assistant: it opens a clause, or follows "please" or "can you".
ADDRESSED = re.compile(
    r"(?:^|[.!?,;:—-]\s|\n|\b(?:please|pls|plz|kindly|you|u|you to|you can"
    r"|mind|and|so|but|then|let['’]s"
    r"|to have you|(?:any )?way to|possible to) )"
    rf"(?:(?:\w+ly|now|just|also|ok|okay|oops|hey|pls|first|go ahead and) )*{VERB}"
    rf"|(?:^|[，。！？,]|请|麻烦|帮我?|你|把|将)"
    rf"(?:(?![我怎如教写让谁])[^，。]|我[的刚之前妈爸]){{0,24}}?(?:{ZH_VERB})"
    rf"|{UNWANTED}",
    re.IGNORECASE,
)
# With these, the verb is about a text to work on, a changed plan or a place other than this chat.
ELSEWHERE = re.compile(
    r"\b(?:translate|instead|did you|remind me|(?:a|the) (?:script|function|letter))\b"
    r"|翻译|脚本|写[个条封]"
    r"|\bfrom (?!(?:\w+ ){0,2}(?:chat|conversation|convo|thread|memory|history|transcript|records?"
    r"|logs?|session|messages?|context|system|here|earlier|before|above)\b)"
    r"|\bforget (?:about )?(?:the|my) [^,.]+, (?:what|how|i['’]ll|let['’]s)\b"
    r"|(?:^|我)忘[记了].*(?:了|怎么办)"
    r"|是不是|怎么|如何|为什么|什么命令|教我|忘了说",
    re.IGNORECASE,
)
NOUNS = "|".join(kind.nouns for kind in KINDS)
PRIVATE = re.compile(
    # The message names something personal.
    rf"\b(?:my|that|those|these)\b[^.!?,]{{0,30}}\b(?:{NOUNS}|data|details|info|information|number"
    r"|code|phrase|id|login|answer|birthday|birth|salary|income|location|messages?|diagnosis)s?\b"
    r"|\b(?:password|passphrase|passcode|api key|secret|ssn|pin|credentials|about me|personal"
    r"|where i|who i|seed phrase"
    r"|security question|(?:backup|recovery|verification|door|access) code"
    r"|private|privacy|sensitive|confidential)\b"
    rf"|(?:我|那个|这个)[^，。]{{0,12}}(?:{NOUNS}|数据|信息|资料|消息|号|生日|工资|名)"
    r"|密码|密钥|验证码|身份证|护照|隐私|敏感|关于我"
    # The message points to something that the user said in this chat.
    r"|\bi(?:['’]ve| have| ever| just| accidentally)* (?:gave|given|told|sent|pasted|shared|said"
    r"|typed|wrote|entered|mentioned|posted|provided)\b"
    r"|\bby (?:mistake|accident)\b|shouldn['’]t have|\b(?:oops|whoops|wrong (?:chat|window))\b"
    r"|\b(?:this|our|the) (?:chat|conversation|convo|transcript)\b|\b(?:your|from) memory\b"
    r"|\byour (?:records|logs|history|context)\b"
    r"|(?:刚[才刚]|之前|上面|前面)[^，。]{0,4}[说发给的]|告诉你|发给你|不小心|发错|不该|记忆|聊天记录|对话"
    # The whole message is an order to forget.
    rf"|^\W*(?:please |can you )?(?:forget|erase|redact) (?!\S*\d\.\d)"
    rf"(?:{CODE}|\S+@\S+|[\"“].+[\"”]|my [\w ]+|everything)(?:, please)?\W*$"
    r"|^请?忘[掉记]我的[^，]+$",
    re.IGNORECASE,
)
POINTING = re.compile(
    rf"\b(?:(?<!^forget )it|that|this|them)\b(?: \w+ly| please| now| asap)?(?:[.!?,]|$)"
    rf"|(?:{ZH_VERB})[掉除]?(?:它|了|吧|一下)*(?:[。！，!]|$)",
    re.IGNORECASE,
)
"""An order with no object of its own, such as "delete that", is about what came before it."""


def mentions_forgetting(request: str) -> bool:
    """Whether the request mentions forgetting or deleting, other than after a negation."""
    starts = (verb.start() for verb in MENTION.finditer(request))
    return any(not NEGATED.search(request[max(0, at - NEGATION_REACH) : at]) for at in starts)


def asks_to_erase(request: str, previous: str = "") -> bool:
    """Whether `request` may well ask to erase something. `previous` is the user's prior message."""
    if len(request) > MAX_REQUEST or not mentions_forgetting(request):
        return False
    if not ADDRESSED.search(request) or ELSEWHERE.search(request):
        return False
    if PRIVATE.search(request):
        return True
    before = previous[:MAX_REQUEST]
    is_secret = PRIVATE.search(before) or any(map(KNOWN_KEY.fullmatch, re.split(r"[\s=]", before)))
    return bool(POINTING.search(request) and is_secret)
