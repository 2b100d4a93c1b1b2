"""Making an agent's nodes from the arguments of `build_agent`."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from langchain_core.embeddings import Embeddings
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.base import BaseStore
from langgraph.types import All, Checkpointer

from lg_context.agent.respond import Respond
from lg_context.agent.state import graph_for
from lg_context.agent.wiring import wire
from lg_context.cache import ResponseCache
from lg_context.messages.screen import Screen
from lg_context.messages.targets import Targets
from lg_context.models import Model, ModelFor, given_model, setting, varies
from lg_context.nodes.cache import CacheLookup
from lg_context.nodes.forget import Forget
from lg_context.nodes.model import CallModel
from lg_context.nodes.redact import Redact
from lg_context.pipeline import Options, Pipeline, arguments, check, own_tools
from lg_context.window.budget import Budget, SystemPrompt

MOST_STEPS = 9_999
"""As for `create_agent`. Without a limit of its own, an agent in a tool would get one of 25."""


def build_agent(
    model: Model | ModelFor,
    tools: Sequence[Any] = (),
    system_prompt: SystemPrompt = None,
    max_input_tokens: int | None = None,
    summarizer: Model | None = None,
    embeddings: Embeddings | None = None,
    cache: ResponseCache | None = None,
    checkpointer: Checkpointer = None,
    *,
    response_format: Any = None,
    redact: Targets | None = None,
    forget: Forget | Mapping[str, Any] | bool = False,
    state_schema: type[Any] | None = None,
    context_schema: type[Any] | None = None,
    store: BaseStore | None = None,
    interrupt_before: All | list[str] | None = None,
    interrupt_after: All | list[str] | None = None,
    name: str | None = None,
    **options: Unpack[Options],
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """A tool-calling agent with a managed window. Its input and output are `{"messages": [...]}`.

    Args:
        model: A chat model, its name, or a function of the state and the runtime that gives one.
        tools: Tools and functions, which the agent runs, and dicts, which the provider does.
        system_prompt: A text, or a function of the state and the runtime that makes one.
        max_input_tokens: By default, from the model's profile.
        summarizer: A cheaper model for summaries. With none, they are a log.
        embeddings: Adds meaning to keywords, for recall and tool selection.
        cache: Answers repeated questions before any model runs.
        response_format: As for `create_agent`. The result then has a `structured_response`.
        redact: What no model, summarizer, embedding or cache is sent, as for `Redact`.
        forget: `True`, a `Forget` or a dict of its options, to act on "forget my key" first.
        state_schema: A `TypedDict` with further keys for the state, the input and the output.
        options: For `budget`, `select_tools`, `clear`, `summarize`, `recall` and `trim`, a dict
            of that part's keyword arguments, or `False` for any but the first and the last.
            The other arguments are as for `create_agent`.
    """
    check(options)
    chat = given_model(model)
    if not varies(chat) and setting(chat, "tools"):
        raise ValueError("Give the tools to build_agent, and the model without bind_tools.")
    budget = Budget(max_input_tokens, model=chat, **arguments(options, "budget"))
    budget.screen = screen = Screen.of(redact)
    respond = None if response_format is None else Respond(response_format, chat, list(tools))
    answers = respond.tools if respond else []
    runner = None
    hosted = [tool for tool in tools if isinstance(tool, Mapping)]
    if own := [tool for tool in tools if not isinstance(tool, Mapping)]:
        theirs = budget.with_tools([*own, *answers]).tools
        ours = [tool for tool in own_tools(budget, embeddings, options) if tool.name not in theirs]
        runner = ToolNode([*own, *ours, *answers])
    offered = runner.tools_by_name.values() if runner else answers
    budget = budget.with_tools([*offered, *hosted]).with_system_prompt(system_prompt)
    if respond:
        budget.reply_schema, budget.forced = respond.native_schema, frozenset(respond.names)
    editors = Pipeline(budget, summarizer, embeddings, options, with_tools=bool(runner)).nodes
    call_model = CallModel(chat, budget, name=name, settings=respond.settings if respond else None)
    lookup = None
    if cache is not None:
        keyed = [*tools, *answers, *([dict(respond.settings)] if respond else [])]
        keyed += [{"speaker": name}] if name else []
        # The model sees the rest of the state only through the system prompt, which is keyed.
        lookup = CacheLookup(cache, chat, tools=keyed, system_prompt=system_prompt, state_keys=())
        lookup.screen = screen
    builder = graph_for(state_schema, context_schema, is_structured=bool(respond))
    first = Redact(screen) if screen else None
    wire(builder, first, _forget(forget), lookup, editors, call_model, runner, respond)
    graph = builder.compile(
        checkpointer,
        store=store,
        name=name,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
    )
    return graph.with_config(recursion_limit=MOST_STEPS)


def _forget(given: Any) -> Forget | None:
    if not isinstance(given, Forget | Mapping | bool | None):
        raise TypeError("forget takes True, a Forget or a dict of its options.")
    if isinstance(given, Mapping):
        return Forget(**given)
    return Forget() if given is True else given or None
