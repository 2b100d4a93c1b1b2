"""An agent that reads long logs within a small budget. Ask "Which service is failing?"."""

from typing import Literal

from pydantic import BaseModel, Field

from graphs import scripts
from graphs.common import REAL_MODEL, from_context, model_or
from lg_context import build_agent

MODEL = model_or(scripts.investigate)


def read_log(service: Literal["gateway", "accounts", "search", "orders", "payments"]) -> str:
    """Read the last hour of a service's log."""
    lines = [f"09:{minute:02} INFO {service} is healthy, queue empty" for minute in range(60)]
    if service == "payments":
        lines[-1] = "09:59 ERROR payments cannot reach db-7.internal:5432"
    return "\n".join(lines)


class Options(BaseModel, frozen=True):
    system_prompt: str = "You are on call. Read the services' logs to answer questions."
    max_input_tokens: int = Field(4000, ge=1500, description="The most that a prompt may hold.")
    clear_at: float = Field(0.6, gt=0, le=1, description="Clear at this share of the budget.")
    keep_results: int = Field(1, ge=0, description="How many of the latest results stay whole.")


def build(options: Options):
    return build_agent(
        MODEL,
        [read_log],
        options.system_prompt,
        options.max_input_tokens,
        summarizer=REAL_MODEL,
        context_schema=Options,
        clear={"trigger": ("fraction", options.clear_at), "keep": options.keep_results},
        select_tools=False,  # It pays when there are dozens of tools.
    )


graph = from_context(Options, build)
