"""A support agent with a cache. Ask "How do returns work?" in two threads."""

from pydantic import BaseModel, Field

from graphs import scripts
from graphs.common import REAL_MODEL, from_context, model_or
from lg_context import ResponseCache, build_agent

MODEL = model_or(scripts.support)
# With LocalEmbeddings() as the second argument, it answers reworded questions too.
CACHE = ResponseCache(".langgraph_api/cache.sqlite")
POLICY = """\
You answer a shop's customers, briefly, from this policy.
Returns are free within 30 days of delivery.
Shipping takes two to four working days.
Refunds reach the original card within a week."""


def order_status(number: str) -> str:
    """Look up an order by its number."""
    return f"Order {number} left the warehouse today."


class Options(BaseModel, frozen=True):
    system_prompt: str = POLICY
    max_input_tokens: int = Field(4000, ge=1500, description="The most that a prompt may hold.")
    user_id: str = Field("guest", description="A cached reply goes only to the user who got it.")


def build(options: Options):
    return build_agent(
        MODEL,
        [order_status],
        options.system_prompt,
        options.max_input_tokens,
        summarizer=REAL_MODEL,
        cache=CACHE,
        context_schema=Options,
    )


graph = from_context(Options, build)
