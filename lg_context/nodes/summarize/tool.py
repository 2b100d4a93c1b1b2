"""The tool with which the model asks for a summary."""

from langchain_core.tools import BaseTool, StructuredTool

from lg_context.messages.calls import calls
from lg_context.window.own_tools import COMPACT_TOOL
from lg_context.window.window import Window


def compact_tool() -> BaseTool:
    """Lets the model ask for a summary, as when it has finished one part of its task.

    Give it to `build_agent`, or to `Budget` and your `ToolNode`. `Summarize` does the work.
    """

    def compact(focus: str = "") -> str:
        return "Asked for. Earlier steps that you still see here have stayed. Carry on."

    description = (
        "Replace your earlier steps with a summary, to free context. Use it when a part of the "
        "task is done. In `focus`, say what the summary must keep."
    )
    return StructuredTool.from_function(compact, name=COMPACT_TOOL, description=description)


def asked_for(window: Window) -> str | None:
    """If the model has just called that tool, the focus that it gave, which may be empty."""
    latest = window.history[-1].shown if window.history else []
    for call in calls(latest[0]) if len(latest) > 1 else ():
        if call["name"] == COMPACT_TOOL and isinstance(call["args"], dict):
            return str(call["args"].get("focus") or "")
    return None
