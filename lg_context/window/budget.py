"""How many tokens a prompt may hold, and what always takes its share of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Literal

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from lg_context.messages.content import as_json
from lg_context.messages.kinds import is_filler
from lg_context.models import Model, load_model, setting
from lg_context.window.options import system_message, whole_number
from lg_context.window.own_tools import FIND_TOOL
from lg_context.window.steps import split
from lg_context.window.tokens.counter import Counter, OwnCounter, TokenCounter
from lg_context.window.tokens.tokenizer import tokenizer

PER_PROMPT, PER_TOOL = 3, 6
"""About so many tokens of a chat format's own frame the prompt and each tool's schema."""
EXACT_UP_TO = 200_000
"""Counting stops at so many tokens, or twice the budget if that is more, and estimates the rest."""
USUAL_REPLY = 4096
"""The room kept for a reply if the model's profile gives none. Many providers default to it."""


class BudgetError(ValueError):
    """What a prompt must hold is larger than its budget."""

    def __init__(self, message: str, needed: int = 0, limit: int = 0) -> None:
        super().__init__(message)
        self.needed, self.limit = needed, limit


class Budget:
    """One budget for the system prompt, the tool schemas, the messages and the reply.

    Args:
        max_input_tokens: The size of the window. By default, that in `model`'s profile.
        model: The chat model that gets the prompts. Its profile gives the window.
        reply_tokens: Room kept for the reply. By default none if the window is given as a
            number, or else the model's output limit, up to a quarter of the window.
        system_prompt: Counted here. `CallModel` sends it; a node of your own adds it itself.
        tools: Likewise.
        keep_first: How many of the conversation's first messages never leave the prompt.
        pin: Says whether a message never leaves the prompt.
        token_counter: Counts a list of messages, in place of the built-in count.
        prefer: With `"fidelity"`, the nodes' defaults keep more in the prompt, at a higher bill.
    """

    def __init__(
        self,
        max_input_tokens: int | None = None,
        *,
        model: Model | None = None,
        reply_tokens: int | None = None,
        system_prompt: str | SystemMessage | None = None,
        tools: Sequence[Any] = (),
        keep_first: int = 0,
        pin: Callable[[BaseMessage], bool] | None = None,
        token_counter: TokenCounter | None = None,
        prefer: Literal["cost", "fidelity"] = "cost",
    ) -> None:
        if prefer not in ("cost", "fidelity"):
            raise ValueError(f'prefer must be "cost" or "fidelity", not {prefer!r}.')
        self.keeps_more = prefer == "fidelity"
        self.model, reply = model, 0
        if max_input_tokens is None:
            self.model = None if model is None else load_model(model)
            max_input_tokens, reply = _from_profile(self.model)
        self.max_input_tokens = whole_number("max_input_tokens", max_input_tokens, least=1)
        if reply_tokens is not None:
            reply = whole_number("reply_tokens", reply_tokens)
        self.limit = max_input_tokens - reply
        """The most tokens that a prompt may hold."""
        if self.limit <= 0:
            raise BudgetError(
                f"reply_tokens ({reply:,}) leaves no room in max_input_tokens "
                f"({max_input_tokens:,}). Lower the first or raise the second.",
                reply,
                max_input_tokens,
            )
        for name, function in (("pin", pin), ("token_counter", token_counter)):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function, not {type(function).__name__}.")
        self.keep_first, self.pin = whole_number("keep_first", keep_first), pin
        if token_counter:
            self.counter: Counter = OwnCounter(token_counter)
        else:
            tokenizer()  # This starts to load the vocabulary, well before the first count.
            self.counter = Counter(max(2 * self.limit, EXACT_UP_TO))
        self.reply_schema = ""
        """The JSON schema of a structured reply, which is sent beside the tools."""
        self._carry(system_prompt, tools)

    def _carry(self, system_prompt: str | SystemMessage | None, tools: Sequence[Any]) -> None:
        self.system_prompt = system_message(system_prompt)
        self.tools: dict[str, Any] = {}
        self.schemas: dict[str, Mapping[str, Any]] = {}
        for tool in tools:
            schema = tool if isinstance(tool, Mapping) else convert_to_openai_tool(tool)
            name = schema.get("function", schema).get("name") or as_json(schema)
            if name in self.tools:
                raise ValueError(f"Two tools are named {name!r}. Give each a name of its own.")
            self.tools[name], self.schemas[name] = tool, schema
        self._tool_tokens: dict[str | None, int] = {}

    def carrying(
        self, system_prompt: str | SystemMessage | None, tools: Sequence[Any], model: Any = None
    ) -> "Budget":
        """The same budget, with another system prompt and other tools, and maybe another model."""
        other = copy(self)
        other.model = model or self.model
        other._carry(system_prompt, tools)
        return other

    def count(self, messages: Iterable[BaseMessage]) -> int:
        """Tokens in a prompt of these messages, with this budget's system prompt and tools."""
        listed = list(messages)
        steps = split(listed, 0, len(listed))
        own = sum(self.counter.step(step.shown) for step in steps if step.shown)
        own += sum(self.counter.step([m]) for m in listed if is_filler(m) and m.type != "tool")
        return self.system_tokens() + self.tool_tokens() + own

    def system_tokens(self) -> int:
        return PER_PROMPT + (self.counter.step([self.system_prompt]) if self.system_prompt else 0)

    def offered(self, names: Iterable[str] | None = None) -> list[str]:
        """The tools with these names, or else all but `find_tools`, which then has no use."""
        if names is None:
            return [name for name in self.tools if name != FIND_TOOL]
        return [name for name in names if name in self.tools]

    def tool_tokens(self, names: Iterable[str] | None = None) -> int:
        """Tokens in the schemas of the tools that are `offered`, and in that of the reply."""
        if not self._tool_tokens:
            count = self.counter.remembered
            sizes: dict[str | None, int] = {
                name: PER_TOOL + count(as_json(schema)) for name, schema in self.schemas.items()
            }
            self._tool_tokens = sizes | {None: sum(sizes[name] for name in self.offered())}
        reply = PER_TOOL + self.counter.remembered(self.reply_schema) if self.reply_schema else 0
        if names is None:
            return reply + self._tool_tokens[None]
        return reply + sum(self._tool_tokens[name] for name in self.offered(names))

    def __repr__(self) -> str:
        return f"Budget(limit={self.limit}, tools={len(self.tools)})"


def _from_profile(chat: Any) -> tuple[int, int]:
    profile = setting(chat, "profile") or {}
    if not (window := profile.get("max_input_tokens")):
        raise ValueError(
            "The size of the window is unknown: there is no model with a profile that gives it. "
            "Pass max_input_tokens, as in Budget(max_input_tokens=8000), or create the model "
            'with profile={"max_input_tokens": 8000}.'
        )
    asked = setting(chat, "max_tokens") or setting(chat, "max_output_tokens")
    if asked and asked < window:
        return window, asked
    return window, min(profile.get("max_output_tokens") or USUAL_REPLY, window // 4)
