"""Chat Completions, as OpenAI, DeepSeek and Mistral serve it."""

import itertools
import json

from tests.providers.servers.base import Provider, Refusal, require, sse


class OpenAIBase(Provider):
    """From GPT-5.6 on, the cache is written at the end and at three breakpoints, and read at any
    earlier message."""

    lookback = 10_000

    def error(self, refusal):
        fields = {"message": str(refusal), "type": "invalid_request_error", "code": refusal.code}
        return {"error": fields}

    def blocks(self, body):
        items = body.get("messages") or body["input"]
        marked = ["prompt_cache_breakpoint" in json.dumps(item) for item in items[:-1]]
        return [(body.get("tools"), False), *zip(map(_bare, items), [*marked, True], strict=True)]

    def written(self, marks):
        return marks[-4:]

    def check_marks(self, body):
        text = json.dumps(body)
        require("cache_control" not in text, "Unknown parameter: 'cache_control'.")
        allowed = self.model.startswith("gpt-5.6") or "prompt_cache_breakpoint" not in text
        require(allowed, "prompt_cache_breakpoint is not supported on this model.")


def _bare(item):
    """A string and a single text block are the same prompt."""
    return {
        key: value[0]["text"] if key in ("content", "output") and _one_text(value) else value
        for key, value in item.items()
    }


def _one_text(value):
    return isinstance(value, list) and len(value) == 1 and "text" in value[0]


class ChatCompletions(OpenAIBase):
    reasons = False

    def check(self, body):
        self.check_marks(body)
        waiting = set()
        for message in body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "A result must follow its call.")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, "Each call must have a result.")
            for call in message.get("tool_calls", ()):
                waiting.add(call["id"])
        require(not waiting, "Each call must have a result.")

    def too_long(self, tokens):
        return Refusal(
            f"This model's maximum context length is {self.window} tokens. However, your messages "
            f"resulted in {tokens} tokens.",
            "context_length_exceeded",
        )

    def reply(self, say, call, stream):
        message = {"role": "assistant", "content": say.text}
        if self.reasons:
            message["reasoning_content"] = say.thought
        if say.calls:
            message["tool_calls"] = [
                {
                    "index": index,
                    "id": id_,
                    "type": "function",
                    "function": {"name": say.tool, "arguments": json.dumps(arguments)},
                }
                for index, (id_, arguments) in enumerate(say.arguments.items())
            ]
        choice = {"index": 0, "finish_reason": "tool_calls" if say.calls else "stop"}
        whole = {
            "id": f"chatcmpl-{say.number}",
            "model": self.model,
            "choices": [{**choice, "delta" if stream else "message": message}],
            "usage": {
                "prompt_tokens": call.tokens,
                "completion_tokens": 40,
                "total_tokens": call.tokens + 40,
                "prompt_tokens_details": {"cached_tokens": call.cached},
            },
        }
        if not stream:
            return whole
        kind, events = sse([whole])
        return kind, events + b"data: [DONE]\n\n"


class DeepSeek(ChatCompletions):
    reasons = True

    def check(self, body):
        super().check(body)
        turns = [message for message in body["messages"] if message["role"] != "system"]
        require(turns[0]["role"] == "user", "The first message must be a user message.")
        for message in turns:
            require(
                "tool_calls" not in message or message.get("reasoning_content"),
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )

    def too_long(self, tokens):
        return Refusal(
            f"This model's maximum context length is {self.window} tokens. However, you requested "
            f"{tokens} tokens.",
            "invalid_request_error",
        )


class Mistral(ChatCompletions):
    def check(self, body):
        super().check(body)
        roles = [message["role"] for message in body["messages"]]
        for before, after in itertools.pairwise(roles):
            allowed = (before, after) not in {
                ("tool", "user"),
                ("tool", "system"),
                ("assistant", "system"),
            }
            require(allowed, f"Unexpected role '{after}' after role '{before}'")
        require(roles[-1] in ("user", "tool"), "Expected last role User or Tool")

    def too_long(self, tokens):
        return Refusal(
            f"Prompt contains {tokens} tokens and 0 draft tokens, too large for model with "
            f"{self.window} maximum context length"
        )

    def error(self, refusal):
        return {"object": "error", "message": str(refusal), "type": "invalid_request_message_error"}
