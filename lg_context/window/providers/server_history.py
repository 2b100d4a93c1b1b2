"""Refusing a model whose provider keeps the conversation itself, where we cannot manage it."""

import re
from typing import Any

from lg_context.models import name_of, parameter, with_fallbacks

_SERVER_HISTORY = (
    "use_previous_response_id",
    "previous_response_id",
    "conversation",
    "previous_interaction_id",
)


def check_stateless(model: Any) -> None:
    for each in with_fallbacks(model):
        for name in _SERVER_HISTORY:
            if parameter(each, name):
                raise ValueError(
                    f"{name} makes the provider replay the old history, which undoes both "
                    "compaction and deletion. Create the model without it."
                )
        # OpenAI's computer-use model does not run without this setting.
        if parameter(each, "truncation") == "auto" and "computer-use" not in name_of(each):
            raise ValueError(
                'truncation="auto" makes the provider drop the start of a prompt in silence, where '
                "the summary and the user's words are. Create the model without it."
            )
        if re.search(r"'type': 'compact", str(parameter(each, "context_management"))):
            raise ValueError(
                "Compaction in context_management makes the provider replace the prompt with a "
                "summary of its own, which no deletion can reach. Create the model without it."
            )
