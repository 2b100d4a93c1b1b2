"""What the stand-ins for providers share. Their replies are scripted; their checks are real."""

import hashlib
import itertools
import json
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import words

PRIVATE = ("lg_context", "private artifact")
_numbers = itertools.count(10_000)


class Refusal(Exception):
    def __init__(self, message, code=None):
        super().__init__(message)
        self.code = code


def require(condition, message, code=None):
    if not condition:
        raise Refusal(message, code)


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def count_words(value):
    if isinstance(value, str):
        return len(value.split())
    if isinstance(value, dict | list):
        return sum(map(count_words, value.values() if isinstance(value, dict) else value))
    return 0


def sse(events, named=False):
    lines = (
        (f"event: {event['type']}\n" if named else "") + f"data: {json.dumps(event)}\n\n"
        for event in events
    )
    return "text/event-stream", "".join(lines).encode()


@dataclass
class Say:
    """One scripted reply: so many parallel calls, or else text, after some thinking."""

    calls: int = 0
    tool: str = "search"
    size: int = 150
    """Words that each call asks its tool for."""
    cut_off: bool = False
    """Nothing follows the thinking."""
    number: int = field(default_factory=lambda: next(_numbers))

    def __post_init__(self):
        self.thought = f"thought{self.number} {words(8)}"
        self.text = "" if self.calls or self.cut_off else f"answer{self.number} {words(30)}"
        self.arguments = {
            f"c{self.number}{n:03}": {
                "query": f"argument{self.number} {words(25)}",
                "size": self.size,
            }
            for n in range(self.calls)
        }


@dataclass
class Call:
    body: dict
    tokens: int
    cached: int

    @property
    def text(self):
        return json.dumps(self.body)


class Provider:
    """A subclass has `check(body)`, `too_long(tokens)`, `error(refusal)` and `reply(...)`."""

    lookback = None
    """How many blocks back from a breakpoint the cache is searched."""

    def __init__(self, model):
        self.model, self.window, self.tokens_a_word = model, 1_000_000, 1
        self.script, self.calls, self.refusals = deque(), [], []
        self._cache = set()

    def handle(self, path, raw):
        body = json.loads(raw)
        try:
            require(not any(key.encode() in raw for key in PRIVATE), "Unknown private field")
            self.check(body)
            tokens = self.tokens(body)
            if tokens > self.window:
                raise self.too_long(tokens)
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            return 400, "application/json", json.dumps(self.error(refusal)).encode()
        self.calls.append(call := Call(body, tokens, self._read_cache(self.blocks(body))))
        stream = body.get("stream") or "stream" in path
        reply = self.reply(self.script.popleft() if self.script else Say(), call, stream)
        return 200, *(reply if stream else ("application/json", json.dumps(reply).encode()))

    def tokens(self, value):
        return int(self.tokens_a_word * count_words(value))

    def blocks(self, body):
        """The prompt in the order in which it is cached, as `(block, is a breakpoint)`."""
        return []

    def _read_cache(self, blocks):
        """Entries are written at breakpoints only, and read at or shortly before one."""
        keys = list(itertools.accumulate((b for b, _ in blocks), lambda *p: digest(p), initial=""))
        marks = [at for at, (_, marked) in enumerate(blocks, 1) if marked]
        reach = {at for mark in marks for at in range(mark, max(0, mark - self.lookback), -1)}
        hit = max((at for at in reach if keys[at] in self._cache), default=0)
        self._cache.update(keys[mark] for mark in self.written(marks))
        return self.tokens([block for block, _ in blocks[:hit]])

    def written(self, marks):
        return marks


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        status, kind, payload = self.server.provider.handle(self.path, raw)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    provider = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
