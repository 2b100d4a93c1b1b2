"""A chat that erases on request. Say "My key is sk-test-4471", and later "Forget my key"."""

from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, Field

from graphs import scripts
from graphs.common import REAL_MODEL, from_context, model_or
from lg_context import Budget, CallModel, ContextState, Forget, Summarize

MODEL = model_or(scripts.chat)


class Options(BaseModel, frozen=True):
    system_prompt: str = "You are a helpful assistant. What reads [redacted] has been erased."
    max_input_tokens: int = Field(2000, ge=500, description="The most that a prompt may hold.")


def build(options: Options):
    budget = Budget(options.max_input_tokens, system_prompt=options.system_prompt)
    builder = StateGraph(ContextState, Options, input_schema=MessagesState)
    builder.add_sequence(
        [
            ("forget", Forget()),
            ("summarize", Summarize(REAL_MODEL, budget)),
            ("model", CallModel(MODEL, budget)),
        ]
    )
    builder.add_edge(START, "forget")
    return builder.compile()


graph = from_context(Options, build)
