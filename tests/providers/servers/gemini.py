"""Gemini's generateContent and Interactions APIs."""

import itertools

from tests.providers.servers.base import Provider, Refusal, digest, require, sse


def _named(turn, kind):
    return [part[kind]["name"] for part in turn["parts"] if kind in part]


class Gemini(Provider):
    """Stricter than Gemini, which checks the signatures of the current turn alone."""

    checks_earlier_turns = True

    def __init__(self, model):
        super().__init__(model)
        self._signatures = set()

    def check(self, body):
        turns = body["contents"]
        require(turns[-1]["role"] == "user", "Requests ending with a model turn are not supported.")
        nothing = {"role": None, "parts": []}
        said = (
            at for at, t in enumerate(turns) if t["role"] == "user" and "text" in t["parts"][-1]
        )
        asked = max(said, default=0)
        for at, (before, turn) in enumerate(zip([nothing, *turns], turns, strict=False)):
            answered = _named(turn, "functionResponse") == _named(before, "functionCall")
            require(answered, "Function response parts must match the function call parts.")
            if calls := [part for part in turn["parts"] if "functionCall" in part]:
                require(before["role"] == "user", "A function call must follow a user turn.")
                signed = calls[0].get("thoughtSignature") in self._signatures
                exempt = at < asked and not self.checks_earlier_turns
                require(signed or exempt, "Function call is missing a thought_signature.")

    def too_long(self, tokens):
        return Refusal(
            f"The input token count ({tokens}) exceeds the maximum number of tokens allowed "
            f"({self.window})."
        )

    def error(self, refusal):
        return {"error": {"code": 400, "message": str(refusal), "status": "INVALID_ARGUMENT"}}

    def reply(self, say, call, stream):
        parts = [{"functionCall": {"name": say.tool, "args": a}} for a in say.arguments.values()]
        parts = parts or [{"text": say.text}]
        parts[0]["thoughtSignature"] = signature = digest(say.number)
        self._signatures.add(signature)
        content = {"role": "model", "parts": [{"text": say.thought, "thought": True}, *parts]}
        whole = {
            "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
            "modelVersion": self.model,
            "usageMetadata": {
                "promptTokenCount": call.tokens,
                "candidatesTokenCount": 40,
                "thoughtsTokenCount": 10,
                "totalTokenCount": call.tokens + 50,
            },
        }
        return sse([whole]) if stream else whole


class Interactions(Gemini):
    """It does not stream. Its `input` is filled in with the history that a request points to."""

    def __init__(self, model):
        super().__init__(model)
        self._stored = {None: []}

    def check(self, body):
        steps = body["input"] = self._stored[body.get("previous_interaction_id")] + body["input"]
        calls = [step["id"] for step in steps if step["type"] == "function_call"]
        results = [step["call_id"] for step in steps if step["type"] == "function_result"]
        require(calls == results, "Function results must match the function calls.")
        require(steps[-1]["type"] in ("user_input", "function_result"), "Ends on a model turn.")
        asked = max((at for at, s in enumerate(steps) if s["type"] == "user_input"), default=0)
        for before, step in itertools.pairwise(steps[0 if self.checks_earlier_turns else asked :]):
            if step["type"] == "function_call" and before["type"] != "function_call":
                signed = before.get("signature") in self._signatures
                require(signed, "Function call is missing a thought signature.")

    def reply(self, say, call, stream):
        self._signatures.add(signature := digest(say.number))
        summary = [{"type": "text", "text": say.thought}]
        steps = [{"type": "thought", "signature": signature, "summary": summary}]
        for id_, arguments in say.arguments.items():
            steps.append(
                {"type": "function_call", "id": id_, "name": say.tool, "arguments": arguments}
            )
        if say.text:
            steps.append({"type": "model_output", "content": [{"type": "text", "text": say.text}]})
        self._stored[id_ := f"v1_{say.number}"] = call.body["input"] + steps
        return {
            "id": id_,
            "model": self.model,
            "status": "requires_action" if say.calls else "completed",
            "steps": steps,
            "usage": {"total_input_tokens": call.tokens, "total_output_tokens": 40},
        }
