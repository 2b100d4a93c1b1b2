"""How many tokens a prompt may hold, and what always takes its share of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, Literal, NoReturn

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from lg_context.messages.content import as_json
from lg_context.messages.kinds import is_filler
from lg_context.messages.screen import Screen
from lg_context.models import (
    Model,
    ModelFor,
    is_function,
    load_model,
    per_run,
    profile_of,
    setting,
    varies,
)
from lg_context.window.options import optional_number, system_message, whole_number
from lg_context.window.own_tools import FIND_TOOL
from lg_context.window.steps import split
from lg_context.window.tokens.counter import Counter, OwnCounter, TokenCounter
from lg_context.window.tokens.tokenizer import tokenizer

PER_PROMPT, PER_TOOL = 3, 6
"""About so many tokens of a chat format's own frame the prompt and each tool's schema."""
EXACT_UP_TO = 30_000
"""A text of more tokens than this, and than twice the budget, is only estimated."""
USUAL_REPLY = 4096
"""The room kept for a reply if the model's profile gives none. Many providers default to it."""
UNKNOWN_WINDOW = 24_000
"""The size of a budget whose model only a run can tell, until then. It sizes our tools' pages."""
MOST_BYTES, MOST_IMAGES = 19_000_000, 100
"""The lowest of the usual limits: Gemini's 20 MB of inline files, and Claude's 100 images."""

SystemPrompt = str | SystemMessage | Callable[[Any, Any], Any] | None
"""A function is given the graph's state and its `Runtime` before each call. It may be async."""


class BudgetError(ValueError):
    """What a prompt must hold is larger than its budget. `needed` and `limit` are tokens."""

    def __init__(self, message: str, needed: int = 0, limit: int = 0) -> None:
        super().__init__(message)
        self.needed, self.limit = needed, limit


class Budget:
    """One budget for the system prompt, the tool schemas, the messages and the reply.

    Args:
        max_input_tokens: The size of the window. By default, that in `model`'s profile.
        model: The chat model that gets the prompts, or a function of the state and the runtime
            that chooses it. Its profile gives the window.
        reply_tokens: Room kept for the reply. By default none if the window is given as a
            number, or else the model's output limit, up to a quarter of the window.
        system_prompt: A text, or a function of the state and the runtime that makes it. It is
            counted here. `CallModel` sends it, and so does `model_input(state, budget)`.
        tools: Counted here. `CallModel` binds them; a node of your own binds them itself.
        max_bytes: The most that a request may weigh. Old attachments give way.
        max_images: The most images in a prompt. Old ones give way.
        keep_first: How many of the conversation's first messages never leave the prompt.
        pin: Says whether a message never leaves the prompt.
        token_counter: Counts a list of messages, in place of the built-in count.
        prefer: With `"fidelity"`, the nodes' defaults keep more in the prompt, at a higher bill.
    """

    def __init__(
        self,
        max_input_tokens: int | None = None,
        *,
        model: Model | ModelFor | None = None,
        reply_tokens: int | None = None,
        system_prompt: SystemPrompt = None,
        tools: Sequence[Any] = (),
        max_bytes: int = MOST_BYTES,
        max_images: int = MOST_IMAGES,
        keep_first: int = 0,
        pin: Callable[[BaseMessage], bool] | None = None,
        token_counter: TokenCounter | None = None,
        prefer: Literal["cost", "fidelity"] = "cost",
    ) -> None:
        if prefer not in ("cost", "fidelity"):
            raise ValueError(f'prefer must be "cost" or "fidelity", not {prefer!r}.')
        self.keeps_more = prefer == "fidelity"
        self._given = optional_number("max_input_tokens", max_input_tokens, least=1)
        self._reply = optional_number("reply_tokens", reply_tokens)
        if max_input_tokens is None and isinstance(model, str):
            model = load_model(model)
        self.model: Any = per_run("model", model)
        self.model_varies = varies(model)
        """Whether the model, and so the size, is known only in a run. See `sized_for`."""
        if max_input_tokens is None and not self.model_varies:
            self._size(*_from_profile(model) or _unknown_window())
        else:
            self._size(max_input_tokens or UNKNOWN_WINDOW + (self._reply or 0), 0)
        self.max_bytes = whole_number("max_bytes", max_bytes, least=1)
        self.max_images = whole_number("max_images", max_images, least=1)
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
        self.screen: Screen | None = None
        """An agent's `redact=`, which every text passes on its way into a window."""
        self.forced = frozenset[str]()
        """The tools that a request makes the model call, and that so must always be on offer."""
        self._say(system_prompt)
        self._carry(tools)

    def _size(self, window: int, reply: int) -> None:
        reply = reply if self._reply is None else self._reply
        self.max_input_tokens, self.limit = window, window - reply
        """The most tokens that a prompt may hold."""
        if self.limit <= 0:
            raise BudgetError(
                f"reply_tokens ({reply:,}) leaves no room in max_input_tokens "
                f"({window:,}). Lower the first or raise the second.",
                reply,
                window,
            )

    def _say(self, given: SystemPrompt) -> None:
        self.system_prompt_for = per_run("system_prompt", given) if is_function(given) else None
        """The function that makes the system prompt, which until then is None."""
        self.system_prompt = None if self.system_prompt_for else system_message(given)
        if self.screen and self.system_prompt:
            self.system_prompt = self.screen(self.system_prompt)

    def _carry(self, tools: Sequence[Any]) -> None:
        self.tools: dict[str, Any] = {}
        self.schemas: dict[str, Mapping[str, Any]] = {}
        for tool in tools:
            schema = tool if isinstance(tool, Mapping) else convert_to_openai_tool(tool)
            name = schema.get("function", schema).get("name") or as_json(schema)
            if name in self.tools:
                raise ValueError(f"Two tools are named {name!r}. Give each a name of its own.")
            self.tools[name], self.schemas[name] = tool, schema
        self.deferred = frozenset(name for name, tool in self.tools.items() if _is_deferred(tool))
        """The tools that the provider shows the model only once its own search finds them."""
        self._tool_tokens: dict[str | None, int] = {}

    def with_tools(self, tools: Sequence[Any]) -> "Budget":
        other = copy(self)
        other._carry(tools)
        return other

    def with_system_prompt(self, system_prompt: SystemPrompt) -> "Budget":
        other = copy(self)
        other._say(system_prompt)
        return other

    def with_model(self, model: Any) -> "Budget":
        """For another model, at the same size unless either model `varies`."""
        if self.model_varies and not varies(model):
            return self.sized_for(model, or_the_same=model is None)
        other = copy(self)
        other.model, other.model_varies = model, varies(model)
        return other

    def sized_for(self, model: Any, *, or_the_same: bool = False) -> "Budget":
        """For a model that was chosen for one call, and never larger than its profile allows.

        With `or_the_same`, a model with no profile gets this budget's size.
        """
        other, own = copy(self), _from_profile(model)
        other.model, other.model_varies = model, False
        if self._given and (not own or self._given <= own[0]):
            other._size(self._given, 0)
        elif own or not or_the_same:
            other._size(*own or _unknown_window())
        other.counter.count_up_to(2 * other.limit)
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
                name: 0 if name in self.deferred else PER_TOOL + count(as_json(schema))
                for name, schema in self.schemas.items()
            }
            # The copies of a budget that have the same tools share this.
            self._tool_tokens.update(sizes | {None: sum(sizes[name] for name in self.offered())})
        reply = PER_TOOL + self.counter.remembered(self.reply_schema) if self.reply_schema else 0
        if names is None:
            return reply + self._tool_tokens[None]
        return reply + sum(self._tool_tokens[name] for name in self.offered(names))

    def __repr__(self) -> str:
        return f"Budget(limit={self.limit}, tools={len(self.tools)})"


def _is_deferred(tool: Any) -> bool:
    marks = tool if isinstance(tool, Mapping) else getattr(tool, "extras", None) or {}
    return bool(marks.get("defer_loading"))


def _from_profile(chat: Any) -> tuple[int, int] | None:
    """The model's window, and the room to keep in it for the reply."""
    profile = profile_of(chat)
    # Ollama reads no more than `num_ctx`, whatever the model could.
    if not (window := setting(chat, "num_ctx") or profile.get("max_input_tokens")):
        return None
    asked = setting(chat, "max_tokens") or setting(chat, "max_output_tokens")
    if asked and asked < window:
        return window, asked
    return window, min(profile.get("max_output_tokens") or USUAL_REPLY, window // 4)


def _unknown_window() -> NoReturn:
    raise ValueError(
        "The size of the window is unknown: there is no model with a profile that gives it. "
        "Pass max_input_tokens, as in Budget(max_input_tokens=8000), or create the model "
        'with profile={"max_input_tokens": 8000}.'
    )
