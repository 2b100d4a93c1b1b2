"""OpenAI's Responses API."""

import json

from tests.providers.servers.base import Refusal, require, sse
from tests.providers.servers.chat import OpenAIBase

CALLS = ("function_call", "custom_tool_call", "computer_call")
SCREEN = "data:image/png;base64,"


class Responses(OpenAIBase):
    def __init__(self, model):
        super().__init__(model)
        self._follower = {}
        """The item that each reasoning item was produced with."""

    def check(self, body):
        self.check_marks(body)
        items, waiting = body["input"], {}
        ids = [item.get("id") for item in items]
        for reasoning, follower in self._follower.items():
            if reasoning in ids:
                after = ids[ids.index(reasoning) + 1 :][:1]
                require(
                    follower and after == [follower],
                    f"Item '{reasoning}' was provided without its required following item.",
                )
            elif follower:
                require(follower not in ids, "Item was provided without its required reasoning.")
        for item in items:
            if item["type"] in CALLS:
                waiting[item["call_id"]] = item["type"] + "_output"
            elif item["type"].endswith("_output"):
                require(waiting.pop(item["call_id"], "") == item["type"], "No tool call found.")
            if item["type"] == "computer_call_output":
                require(item["output"]["image_url"].startswith(SCREEN), "Invalid image_url.")
                require(" " not in item["output"]["image_url"], "Invalid image_url.")
        require(not waiting, "No tool output found for a call.")

    def too_long(self, tokens):
        message = "Your input exceeds the context window of this model."
        return Refusal(message, "context_length_exceeded")

    def _output(self, say):
        summary = [{"type": "summary_text", "text": say.thought}]
        yield {"type": "reasoning", "id": f"rs_{say.number}", "summary": summary}
        for id_, arguments in say.arguments.items():
            call = {"id": f"fc_{id_}", "call_id": id_, "status": "completed"}
            if say.tool == "computer":
                action = {"action": {"type": "screenshot"}, "pending_safety_checks": []}
                yield {"type": "computer_call", **call, **action}
            elif say.tool == "shell":
                yield {
                    "type": "custom_tool_call",
                    **call,
                    "name": "shell",
                    "input": arguments["query"],
                }
            else:
                function = {"name": say.tool, "arguments": json.dumps(arguments)}
                yield {"type": "function_call", **call, **function}
        if say.text:
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            fields = {"role": "assistant", "status": "completed", "content": content}
            yield {"type": "message", "id": f"msg_{say.number}", **fields}

    def reply(self, say, call, stream):
        output = list(self._output(say))
        self._follower[output[0]["id"]] = output[1]["id"] if output[1:] else None
        whole = {
            "id": f"resp_{say.number}",
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "status": "completed",
            "output": output,
            "usage": {
                "input_tokens": call.tokens,
                "input_tokens_details": {"cached_tokens": call.cached},
                "output_tokens": 40,
                "output_tokens_details": {"reasoning_tokens": 10},
                "total_tokens": call.tokens + 40,
            },
        }
        return sse(_events(whole), named=True) if stream else whole


def _events(whole):
    yield {"type": "response.created", "response": {**whole, "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"summary": [], "content": [], "arguments": "", "input": ""}
        opened = {key: empty.get(key, value) for key, value in item.items()}
        yield {"type": "response.output_item.added", **at, "item": opened}
        if item["type"] == "reasoning":
            part = {"summary_index": 0, "part": {"type": "summary_text", "text": ""}}
            yield {"type": "response.reasoning_summary_part.added", **at, **part}
            text = {"summary_index": 0, "delta": item["summary"][0]["text"]}
            yield {"type": "response.reasoning_summary_text.delta", **at, **text}
        elif item["type"] == "message":
            text = item["content"][0]["text"]
            yield {"type": "response.output_text.delta", **at, "content_index": 0, "delta": text}
            yield {"type": "response.output_text.done", **at, "content_index": 0, "text": text}
        elif item["type"] == "function_call":
            delta = item["arguments"]
            yield {"type": "response.function_call_arguments.delta", **at, "delta": delta}
        yield {"type": "response.output_item.done", **at, "item": item}
    yield {"type": "response.completed", "response": whole}
