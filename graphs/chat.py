"""A chat whose summaries keep the user's own words. It deletes nothing.

Say "Never suggest flights.", then "Plan a day." seven times, then "How do I get to Porto?".
"""

from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, Field

from graphs import scripts
from graphs.common import REAL_MODEL, from_context, model_or
from lg_context import Budget, CallModel, ContextState, Recall, Summarize, Trim

MODEL = model_or(scripts.chat)


class Options(BaseModel, frozen=True):
    system_prompt: str = "You are a helpful assistant."
    max_input_tokens: int = Field(2000, ge=500, description="The most that a prompt may hold.")
    summarize_at: int | None = Field(
        None, ge=4, description="Summarize at this many messages. By default, when it pays."
    )
    keep: int | None = Field(
        None, ge=1, description="How many recent messages stay whole. By default, three steps."
    )


def build(options: Options):
    budget = Budget(options.max_input_tokens, system_prompt=options.system_prompt)
    trigger = ("messages", options.summarize_at) if options.summarize_at else None
    keep = ("messages", options.keep) if options.keep else None
    builder = StateGraph(ContextState, Options, input_schema=MessagesState)
    builder.add_sequence(
        [
            ("summarize", Summarize(REAL_MODEL, budget, trigger=trigger, keep=keep)),
            ("recall", Recall(budget)),
            ("trim", Trim(budget)),
            ("model", CallModel(MODEL, budget)),
        ]
    )
    builder.add_edge(START, "summarize")
    return builder.compile()


graph = from_context(Options, build)
