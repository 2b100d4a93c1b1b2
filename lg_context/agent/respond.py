"""`Respond`: reading the model's last reply as the structured response that the user asked for."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from lg_context.agent.state import STRUCTURED
from lg_context.extras import require
from lg_context.flow import Flow
from lg_context.messages.content import as_json
from lg_context.models import layers, setting, varies, with_fallbacks
from lg_context.nodes.base import Node, Update
from lg_context.upstream.middleware import error_for_model, formats_natively
from lg_context.upstream.models import client_name

TOO_EARLY = "Not taken, as you also called other tools. Read their results, then answer again."


class Respond(Node):
    """Takes a schema or one of LangChain's strategies, and treats it as `create_agent` does."""

    name = "respond"

    def __init__(self, given: Any, model: Any, tools: list[Any]) -> None:
        self._formats = formats = require("langchain.agents.structured_output", "langchain")
        own = layers(model)[-1]
        if not isinstance(given, formats.ToolStrategy | formats.ProviderStrategy):
            schema = given.schema if isinstance(given, formats.AutoStrategy) else given
            given = formats.ToolStrategy(schema)
            # A tool works with any model, so it is the choice unless the one model is known.
            is_known = not varies(model) and len(with_fallbacks(model)) == 1
            if is_known and len(given.schema_specs) == 1 and formats_natively(own, tools):
                given = formats.ProviderStrategy(schema)
        self.strategy, self.native_schema = given, ""
        specs = getattr(given, "schema_specs", ())
        self.names = {s.name: formats.OutputToolBinding.from_schema_spec(s) for s in specs}
        self.tools: list[BaseTool] = [
            each.tool.model_copy(update={"func": lambda **_: TOO_EARLY})
            for each in self.names.values()
        ]
        """The tools by which the model answers. One runs only if called together with others."""
        self.settings: dict[str, Any] = {"tool_choice": "any"}
        if not self.names:
            self.settings, self.native_schema = (
                given.to_model_kwargs(),
                as_json(given.schema_spec.json_schema),
            )
            # OpenAI's Chat Completions client parses a reply only if all tools are strict.
            if "openai" in client_name(own) and not setting(model, "use_responses_api"):
                self.settings["strict"] = True

    def is_answer(self, reply: AIMessage) -> bool:
        return all(call["name"] in self.names for call in reply.tool_calls)

    def flow(self, state: Mapping[str, Any], config: RunnableConfig) -> Flow[Update]:
        yield from ()
        reply, formats = state["messages"][-1], self._formats
        if not isinstance(reply, AIMessage) or (self.names and not reply.tool_calls):
            return {STRUCTURED: None}
        try:
            parsed = self._parsed(reply)
        except formats.StructuredOutputError as error:
            if (text := error_for_model(error, self.strategy)) is None:
                raise
            return {"messages": _results(reply, text, "error")}
        if not self.names:
            return {STRUCTURED: parsed}
        text = self.strategy.tool_message_content or f"Returning structured response: {parsed}"
        return {"messages": _results(reply, text, "success"), STRUCTURED: parsed}

    def _parsed(self, reply: AIMessage) -> Any:
        formats, called = self._formats, [call["name"] for call in reply.tool_calls]
        if len(called) > 1:
            raise formats.MultipleStructuredOutputsError(called, reply)
        try:
            if called:
                return self.names[called[0]].parse(reply.tool_calls[0]["args"])
            return formats.ProviderStrategyBinding.from_schema_spec(
                self.strategy.schema_spec
            ).parse(reply)
        except ValueError as error:
            name = called[0] if called else self.strategy.schema_spec.name
            raise formats.StructuredOutputValidationError(name, error, reply) from error


def _results(reply: AIMessage, text: str, status: Any) -> list[ToolMessage]:
    return [
        ToolMessage(text, tool_call_id=call["id"] or "", name=call["name"], status=status)
        for call in reply.tool_calls
    ]
