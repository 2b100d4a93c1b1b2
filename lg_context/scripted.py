"""A chat model that follows a script, for running graphs with no key. It is a test double."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field


class ScriptedModel(BaseChatModel):
    """Answers each prompt with `script(prompt)`."""

    script: Callable[[list[BaseMessage]], str | AIMessage] = lambda prompt: "OK."
    record: bool = False
    """Whether to keep each call's prompt in `prompts`, and its tool schemas in `offered`."""
    prompts: list[list[BaseMessage]] = Field(default_factory=list)
    offered: list[list[dict[str, Any]]] = Field(default_factory=list)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        if self.record:
            self.prompts.append(messages)
            self.offered.append(kwargs.get("tools", []))
        reply = self.script(messages)
        message = AIMessage(reply) if isinstance(reply, str) else reply.model_copy()
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply = self._generate(messages, **kwargs).generations[0].message
        words = re.split(r"(?<= )", reply.content) if isinstance(reply.content, str) else []
        for word in words[:-1]:
            yield ChatGenerationChunk(message=AIMessageChunk(content=word, id=reply.id))
        rest = reply.model_dump(exclude={"type", "content"})
        content = words[-1] if words else reply.content
        last = AIMessageChunk(content=content, chunk_position="last", **rest)
        yield ChatGenerationChunk(message=last)
