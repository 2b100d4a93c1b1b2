"""pydantic-ai-harness's tiered compaction, in a real Pydantic AI agent over our scripted models."""

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, Tool, ToolCallPart
from pydantic_ai.capabilities import CompactionThreshold
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import UsageLimits
from pydantic_ai_harness.compaction import ClearToolResults, SummarizingCompaction, TieredCompaction

from benchmarks.measures import tokens, wire


def converted(message):
    """One of its requests or responses as LangChain messages."""
    if isinstance(message, ModelResponse):
        made = [
            (call.tool_name, call.args_as_dict(), call.tool_call_id) for call in message.tool_calls
        ]
        calls = [{"name": name, "args": args, "id": id_} for name, args, id_ in made]
        yield AIMessage(message.text or "", tool_calls=calls)
        return
    for part in message.parts:
        if hasattr(part, "tool_call_id"):
            yield ToolMessage(str(part.content), tool_call_id=part.tool_call_id)
        else:
            content = part.content if isinstance(part.content, list) else [part.content]
            text = "".join(getattr(piece, "content", piece) for piece in content)
            yield (SystemMessage if part.part_kind == "system-prompt" else HumanMessage)(text)


def bridged(model):
    def answer(messages, info):
        prompt = [SystemMessage(info.instructions)] if info.instructions else []
        prompt += (each for message in messages for each in converted(message))
        reply = model.invoke(prompt)
        calls = [ToolCallPart(call["name"], call["args"], call["id"]) for call in reply.tool_calls]
        text = [TextPart(reply.text or "Done.")] if reply.text or not calls else []
        # Its threshold goes by what the provider last reported.
        usage = RequestUsage(input_tokens=sum(tokens(wire(m)) + 2 for m in prompt))
        return ModelResponse([*text, *calls], usage=usage)

    return FunctionModel(answer)


class Tiered:
    """As its docs set it up: at 80% of the window, clear and then summarize, down to 50%."""

    def __init__(self, stage, budget, summarizer):
        tiers = [ClearToolResults(), SummarizingCompaction(model=bridged(summarizer))]
        self.agent = Agent(
            bridged(stage.model.bind_tools(stage.tools)),
            instructions=stage.system,
            tools=[
                Tool.from_schema(t.func, t.name, t.description, t.args_schema, sequential=True)
                for t in stage.tools
            ],
            capabilities=[
                CompactionThreshold(tokens=int(0.8 * budget)),
                TieredCompaction(tiers=tiers, target_tokens=budget // 2),
            ],
        )
        self.history = []

    def invoke(self, turn, config, **_):
        request, limits = turn["messages"][-1].text, UsageLimits(request_limit=None)
        run = self.agent.run_sync(request, message_history=self.history, usage_limits=limits)
        self.history = run.all_messages()
