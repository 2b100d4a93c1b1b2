"""An agent that reads long logs within its budget. Ask "Which service is failing?"."""

import json
from typing import Literal

from pydantic import BaseModel, Field

from graphs import scripts
from graphs.common import REAL_MODEL, from_context, model_or
from lg_context import build_agent

MODEL = model_or(scripts.investigate)


def read_log(service: Literal["gateway", "accounts", "search", "orders", "payments"]) -> str:
    """Read a service's latest log."""
    # The logs differ in form and size, since those decide what is done to a result.
    if service == "gateway":
        rows = [{"time": f"09:{minute:02}", "level": "INFO", "status": 200} for minute in range(40)]
        return json.dumps(rows, indent=2)
    minutes = range(1000 if service == "payments" else 150)
    lines = [
        f"{n // 60:02}:{n % 60:02} INFO {service} served {n * 37 % 900} requests" for n in minutes
    ]
    if service == "payments":
        lines[300] = "05:00 ERROR payments cannot reach db-7.internal:5432"
    return "\n".join(lines)


class Options(BaseModel, frozen=True):
    system_prompt: str = "You are on call. Read the services' logs to answer questions."
    max_input_tokens: int = Field(16_000, ge=1500, description="The most that a prompt may hold.")
    prefer: Literal["cost", "fidelity"] = Field(
        "cost", description="Fidelity keeps more word for word, at a higher bill."
    )


def build(options: Options):
    return build_agent(
        MODEL,
        [read_log],
        options.system_prompt,
        options.max_input_tokens,
        summarizer=REAL_MODEL,
        context_schema=Options,
        budget={"prefer": options.prefer},
    )


graph = from_context(Options, build)
