"""Claude, through Anthropic's Messages API and through Bedrock's Converse API."""

import itertools
import json
import struct
import zlib

from tests.providers.servers.base import Provider, Refusal, digest, require, sse

STALE = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def _content(value):
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


def _bare(block):
    """Breakpoints are no part of the prompt, and a string is a text block."""
    bare = {key: value for key, value in block.items() if key != "cache_control"}
    return {**bare, "content": _content(bare["content"])} if "content" in bare else bare


class Anthropic(Provider):
    """A signature covers its thinking, the prompt before it, and the thinking before that."""

    lookback = 20

    def __init__(self, model):
        super().__init__(model)
        self.binds = "-5-5" in model
        self._thought_before = {}

    def blocks(self, body):
        turns = [("tools", body.get("tools", [])), ("system", body.get("system", []))]
        turns += [(message["role"], message["content"]) for message in body["messages"]]
        blocks = [
            ({"role": role, **_bare(block)}, block.get("cache_control"))
            for role, content in turns
            for block in _content(content)
        ]
        return [*blocks[:-1], (blocks[-1][0], blocks[-1][1] or body.get("cache_control"))]

    def check(self, body):
        blocks = self.blocks(body)
        lifetimes = [mark.get("ttl", "5m") for _, mark in blocks if mark]
        require(len(lifetimes) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        require(lifetimes == sorted(lifetimes), "A 1h cache_control must not follow a 5m one.")
        prompt = [block for block, _ in blocks]
        self._check_turns([block for block in prompt if block["role"] in ("user", "assistant")])
        self._check_thinking(prompt)

    def _check_turns(self, blocks):
        waiting = []
        for role, group in itertools.groupby(blocks, lambda block: block["role"]):
            turn = list(group)
            results = [block["tool_use_id"] for block in turn if block["type"] == "tool_result"]
            require(set(results) <= set(waiting), "unexpected `tool_use_id` in `tool_result`")
            first = sorted(block.get("tool_use_id", "") for block in turn[: len(waiting)])
            require(first == sorted(waiting), "`tool_use` ids without `tool_result` blocks first")
            require(all(b["text"].strip() for b in turn if "text" in b), "text must be non-empty")
            require(turn[-1]["type"] != "thinking", "The final block cannot be `thinking`.")
            waiting = [block["id"] for block in turn if block["type"] == "tool_use"]
            last = role
        require(last == "user", "The conversation must end with a user message.")

    def _sign(self, thought, before):
        earlier = [block["thinking"] for block in before if block.get("type") == "thinking"]
        prefix = [block for block in before if block.get("type") != "thinking"]
        return digest(thought), digest(prefix), digest(earlier[-1:])

    def _check_thinking(self, prompt):
        thinking = [at for at, block in enumerate(prompt) if block.get("type") == "thinking"]
        for at in thinking:
            own, prefix, previous = self._sign(prompt[at]["thinking"], prompt[:at])
            signed = prompt[at].get("signature", "").split(".")
            require(signed[0] == own, "`thinking` blocks cannot be modified.")
            # Thinking may be left out from the start, but not from the middle.
            chained = signed[2] == previous or at == thinking[0]
            require(not self.binds or (signed[1] == prefix and chained), STALE)
        calls = [block["id"] for block in prompt if block.get("type") == "tool_use"]
        if not self.binds and prompt[-1]["type"] == "tool_result":
            shown = [prompt[at]["thinking"] for at in thinking]
            thought = self._thought_before.get(calls[-1])
            require(not thought or thought in shown, "Expected `thinking`, but found `tool_use`.")

    def too_long(self, tokens):
        return Refusal(f"prompt is too long: {tokens} tokens > {self.window} maximum")

    def error(self, refusal):
        return {
            "type": "error",
            "error": {"type": "invalid_request_error", "message": str(refusal)},
        }

    def content(self, say, call):
        signature = ".".join(self._sign(say.thought, [b for b, _ in self.blocks(call.body)]))
        self._thought_before.update(dict.fromkeys(say.arguments, say.thought))
        return [
            {"type": "thinking", "thinking": say.thought, "signature": signature},
            *([{"type": "text", "text": say.text}] if say.text else []),
            *(
                {"type": "tool_use", "id": id_, "name": say.tool, "input": arguments}
                for id_, arguments in say.arguments.items()
            ),
        ]

    def reply(self, say, call, stream):
        whole = {
            "id": f"msg_{say.number}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": self.content(say, call),
            "stop_reason": "tool_use" if say.calls else "end_turn",
            "usage": {
                "input_tokens": call.tokens - call.cached,
                "cache_read_input_tokens": call.cached,
                "output_tokens": 40,
            },
        }
        return sse(_events(whole), named=True) if stream else whole


def _events(whole):
    yield {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}}
    for index, block in enumerate(whole["content"]):
        empty = {"thinking": "", "signature": "", "text": "", "input": {}}
        opened = {key: empty.get(key, value) for key, value in block.items()}
        yield {"type": "content_block_start", "index": index, "content_block": opened}
        for key in filter(block.__contains__, empty):
            delta = {"type": f"{key}_delta", key: block[key]}
            if key == "input":
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block[key])}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"]}
    yield {"type": "message_delta", "delta": stop, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def _from_converse(content):
    blocks = []
    for block in content:
        match block:
            case {"cachePoint": point}:
                blocks[-1]["cache_control"] = point
            case {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}:
                blocks.append({"type": "thinking", "thinking": text, "signature": signature})
            case {"toolUse": use}:
                blocks.append({"type": "tool_use", "id": use["toolUseId"], **use})
            case {"toolResult": result}:
                blocks.append({"type": "tool_result", "tool_use_id": result["toolUseId"], **result})
            case _:
                blocks.append({"type": next(iter(block)), **block})
    return blocks


def _to_converse(block):
    if block["type"] == "thinking":
        text = {"text": block["thinking"], "signature": block["signature"]}
        return {"reasoningContent": {"reasoningText": text}}
    if block["type"] == "tool_use":
        return {
            "toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}
        }
    return {"text": block["text"]}


class Bedrock(Anthropic):
    def blocks(self, body):
        messages = [{**m, "content": _from_converse(m["content"])} for m in body["messages"]]
        tools = _from_converse(body.get("toolConfig", {}).get("tools", []))
        system = _from_converse(body.get("system", []))
        return super().blocks({"tools": tools, "system": system, "messages": messages})

    def check(self, body):
        roles = [message["role"] for message in body["messages"]]
        require(roles[0] == "user", "A conversation must start with a user message.")
        alternates = all(a != b for a, b in itertools.pairwise(roles))
        require(alternates, "A conversation must alternate between user and assistant roles.")
        for message in body["messages"]:
            kinds = {kind for block in message["content"] for kind in block}
            require(not {"toolResult", "text"} <= kinds, "Text cannot share a turn with results.")
            if "cachePoint" in kinds:
                caches = "claude" in self.model or (
                    "nova" in self.model and "toolResult" not in kinds
                )
                require(caches, "Your request did not allow prompt caching.")
        super().check(body)

    def too_long(self, tokens):
        return Refusal("Input is too long for requested model.")

    def error(self, refusal):
        return {"__type": "ValidationException", "message": str(refusal)}

    def content(self, say, call):
        return super().content(say, call) if "claude" in self.model else self._plain(say, call)

    def _plain(self, say, call):
        content = super().content(say, call)[1:]
        self._thought_before.clear()
        return content

    def reply(self, say, call, stream):
        message = {"role": "assistant", "content": list(map(_to_converse, self.content(say, call)))}
        whole = {
            "output": {"message": message},
            "stopReason": "tool_use" if say.calls else "end_turn",
            "usage": {
                "inputTokens": call.tokens - call.cached,
                "cacheReadInputTokens": call.cached,
                "outputTokens": 40,
                "totalTokens": call.tokens + 40,
            },
            "metrics": {"latencyMs": 1},
        }
        if not stream:
            return whole
        frames = itertools.starmap(_frame, _converse_events(whole))
        return "application/vnd.amazon.eventstream", b"".join(frames)


def _converse_events(whole):
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(whole["output"]["message"]["content"]):
        at, deltas = {"contentBlockIndex": index}, [block]
        if use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            yield "contentBlockStart", {**at, "start": start}
            deltas = [{"toolUse": {"input": json.dumps(use["input"])}}]
        elif reasoning := block.get("reasoningContent"):
            deltas = [{"reasoningContent": dict([p])} for p in reasoning["reasoningText"].items()]
        for delta in deltas:
            yield "contentBlockDelta", {**at, "delta": delta}
        yield "contentBlockStop", at
    yield "messageStop", {"stopReason": whole["stopReason"]}
    yield "metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}


def _frame(kind, event):
    """One message of AWS's binary event stream."""
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
        for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
    )
    payload = json.dumps(event).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))
