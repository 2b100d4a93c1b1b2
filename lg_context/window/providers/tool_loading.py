"""Showing a model the tools that were loaded for a request, without changing its list of tools."""

import json
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from lg_context.messages.calls import calls
from lg_context.messages.content import as_json
from lg_context.messages.fields import field, native
from lg_context.models import layers, profile_of, setting, with_fallbacks
from lg_context.upstream.models import client_name
from lg_context.window.own_tools import DISPATCH_TOOL, DISPATCHER
from lg_context.window.placeholders import with_calls
from lg_context.window.steps import Step, added
from lg_context.window.window import Window

Way = Literal["bound", "dispatched", "anthropic", "openai"]
"""Loaded tools join the list, are called through one tool, or come in a provider's own block."""
_KEYS = ("name", "arguments")
HEADING = f"[More tools. Call them with {DISPATCH_TOOL}.]"


def way_for(window: Window, model: Any, *, is_strict: bool = False, is_last: bool = True) -> Way:
    """Unless we act last, other middleware may yet filter the tools, so it must find them all."""
    # A strict schema cannot have free arguments, and a tool that the user bound keeps its options.
    is_bound = is_strict or setting(model, "tools") or DISPATCH_TOOL in window.budget.tools
    if window.plan.get("tools") is None or is_bound or not is_last:
        return "bound"
    is_alone = len(with_fallbacks(model)) == 1 and not window.plan.get("dispatched")
    if is_alone and profile_of(model).get("mid_conversation_tools"):
        client = client_name(layers(model)[-1])
        return (
            "anthropic"
            if "anthropic" in client
            else "openai"
            if "openai" in client
            else "dispatched"
        )
    return "dispatched"


def to_bind(window: Window, way: Way) -> dict[str, Any]:
    """The request's list of tools, by name."""
    names = window.budget.offered(
        window.tools_in_view() if way == "bound" else window.plan["tools"]
    )
    tools = {name: window.budget.tools[name] for name in names}
    return tools | {DISPATCH_TOOL: DISPATCHER} if way == "dispatched" else tools


def with_loaded(window: Window, way: Way) -> Window:
    """For sending only: the window with each loaded tool's schema beside its message."""
    if way == "bound":
        return window
    schemas: dict[str | None, list[Mapping[str, Any]]] = {}
    for anchor, names in window.loaded:
        given = (window.budget.schemas[name] for name in window.budget.offered(names))
        schemas.setdefault(anchor, []).extend(schema.get("function", schema) for schema in given)
    sent, unlisted = copy(window), window.budget.tools.keys() - set(window.plan["tools"] or ())
    sent.steps, waiting = [], list[Mapping[str, Any]]()
    for step in window.steps:
        own = [schema for message in step.shown for schema in schemas.get(message.id, ())]
        if way == "dispatched":
            _add_dispatched(sent.steps, _as_dispatched(step, unlisted), own)
            continue
        # Claude takes the block only just before one of its own turns, or at the very end.
        if waiting and step.shown[0].type == "ai":
            sent.steps.append(_native(waiting, way))
            waiting = []
        sent.steps.append(step)
        waiting += own
    sent.steps += [_native(waiting, way)] if waiting else []
    return sent


def _add_dispatched(steps: list[Step], step: Step, schemas: list[Mapping[str, Any]]) -> None:
    text, last = "\n".join([HEADING, *map(as_json, schemas)]), step.shown[-1]
    if schemas and last.type == "tool":
        blocks = [last.content] if isinstance(last.content, str) else last.content
        content = [*(native(block) for block in blocks if block), {"type": "text", "text": text}]
        step = replace(step, shown=[*step.shown[:-1], last.model_copy(update={"content": content})])
    elif schemas:
        # They go before the request and its quotes, which the next turn will no longer have.
        at = len(steps) - 2 * ([each.kind for each in steps[-2:]] == ["recall", "filler"])
        steps[at:at] = [added("tools", HumanMessage, text), added("filler", AIMessage, "Noted.")]
    steps.append(step)


def _as_dispatched(step: Step, unlisted: set[str]) -> Step:
    """The step as the model made it: the state has each call under the tool's own name."""
    made = [c for c in field(step.shown[0], "tool_calls") or () if c["name"] in unlisted]
    if not made:
        return step
    new = {c["id"]: (DISPATCH_TOOL, {"name": c["name"], "arguments": c["args"]}) for c in made}
    renamed = (
        m.model_copy(update={"name": DISPATCH_TOOL}) if field(m, "tool_call_id") in new else m
        for m in step.shown[1:]
    )
    return replace(step, shown=[with_calls(step.shown[0], new), *renamed])


def _native(schemas: list[Mapping[str, Any]], way: Way) -> Step:
    blocks: list[Any] = [
        {
            "type": "additional_tools",
            "role": "developer",
            "tools": [{"type": "function", **each} for each in schemas],
        }
    ]
    if way == "anthropic":
        blocks = [
            {
                "type": "tool_addition",
                "tool": {"type": "tool_definition", "definition": _for_claude(each)},
            }
            for each in schemas
        ]
    return Step([SystemMessage(blocks)], kind="tools")


def _for_claude(schema: Mapping[str, Any]) -> dict[str, Any]:
    parameters = schema.get("parameters") or schema.get("input_schema") or {"type": "object"}
    return {
        "name": schema["name"],
        "description": schema.get("description", ""),
        "input_schema": parameters,
    }


def undispatch(reply: BaseMessage, window: Window) -> None:
    """Give each dispatched call its tool's own name, so that approvals and limits see that."""
    dispatched = [call for call in calls(reply) if call["name"] == DISPATCH_TOOL]
    if not dispatched or DISPATCH_TOOL in window.budget.tools or not isinstance(reply, AIMessage):
        return
    new, wrong = {}, []
    for call in (call for call in dispatched if call in reply.tool_calls):
        # A model may also write the arguments beside the name.
        beside = {key: value for key, value in call["args"].items() if key not in _KEYS}
        name, arguments = call["args"].get("name"), _object(call["args"].get("arguments") or beside)
        if isinstance(name, str) and name in window.budget.tools and arguments is not None:
            new[call["id"]] = name, arguments
        else:
            wrong.append(call)
    vars(reply).update(vars(with_calls(reply, new)))
    error = "Give the exact name of a tool that you were shown, and its arguments as an object."
    reply.tool_calls = [call for call in reply.tool_calls if call not in wrong]
    reply.invalid_tool_calls += [
        {
            "type": "invalid_tool_call",
            "name": DISPATCH_TOOL,
            "id": c["id"],
            "args": as_json(c["args"]),
            "error": error,
        }
        for c in wrong
    ]


def _object(arguments: Any) -> dict[str, Any] | None:
    """Some providers have no free-form objects, so their models give JSON text."""
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
