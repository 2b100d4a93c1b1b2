"""A small cached graph, and embeddings that need no model."""

import asyncio
import re
import zlib
from itertools import count
from pathlib import Path

import numpy as np
from blockbuster import blockbuster_ctx
from langchain_core.embeddings import Embeddings
from langgraph.graph import END, START, MessagesState, StateGraph

from lg_context.nodes.cache import CacheLookup, CacheStore
from lg_context.scripted import ScriptedModel

OPPOSITES = [
    ("Delete the table", "Truncate the table"),
    ("Turn alerts on", "Turn alerts off"),
    ("Convert 10 EUR to USD", "Convert 10 USD to EUR"),
    ("What is the status of ticket 1041?", "What is the status of ticket 1047?"),
    ("How do I enable notifications?", "How can I disable my notifications?"),
    ("How do I lock my card?", "How do I unlock my card?"),
    ("Why was my card charged?", "Why wasn't my card charged?"),
    ("Which foods are safe for dogs?", "Which foods are not safe for dogs?"),
    ("Book a flight from Paris to Rome", "Book a flight to Paris from Rome"),
    ("Does Ann owe Bob money?", "Does Bob owe Ann money?"),
    ("Book a table for two", "Book a table for three"),
    ("What is 7 + 3?", "What is 7 - 3?"),
    ("Set the freezer to -5", "Set the freezer to 5"),
    ("How do I sort a list in C++?", "How do I sort a list in C#?"),
    ("What does plan A cost?", "What does plan B cost?"),
    ("Wake me at 7 am", "Wake me at 7 pm"),
    ("What is on this week?", "What is on next week?"),
    ("Translate 'this' into French", "Translate 'that' into French"),
    ("How do you say hello in French?", "How do you say thanks in French?"),
    ("What is my name?", "What is your name?"),
    ("Is the shop open in New York?", "Is the shop open in Los Angeles?"),
    ("Where do I live?", "Where do you live?"),
    ("How can I help?", "How can you help?"),
    ("Can I change my plan?", "Can I change my plane?"),
    ("Convert 100 MB to GB", "Convert 100 Mb to GB"),
    ("How many watts is 5 mW?", "How many watts is 5 MW?"),
    ("Is 100 Mbps fast?", "Is 100 MBps fast?"),
    ("what does ls -r do", "what does ls -R do"),
    ("what does ls -a do", "what does ls -A do"),
    ("Convert 5' to cm", 'Convert 5" to cm'),
    ("What is 5!", "What is 5?"),
    ("Wie kann ich die Karte sperren?", "Wie kann ich die Karte nicht sperren?"),
    ("打开提醒", "关闭提醒"),
    ("如何开启自动续费？", "如何关闭自动续费？"),
    ("这个药孕妇可以吃吗？", "这个药孕妇不可以吃吗？"),
    ("从北京到上海的火车", "从上海到北京的火车"),
    ("我要订三张票", "我要订五张票"),
    ("删除这张表", "清空这张表"),
    ("查询工单1041的状态", "查询工单1047的状态"),
]


class Words(Embeddings):
    """A bag of words. `ignored` words do not move a vector, as if the model missed them."""

    def __init__(self, model="words", size=96, ignored=(), floor=0.0):
        self.model, self.size, self.ignored, self.floor = model, size, set(ignored), floor
        self.texts = []

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        self.texts.append(text)
        vector = sum(
            (self._noise(word) for word in words(text) - self.ignored), self._noise("") / 9
        )
        vector = vector / np.linalg.norm(vector) + self.floor * self._noise("floor")
        return vector.tolist()

    def _noise(self, word):
        noise = np.random.default_rng(zlib.crc32(f"{self.model}{self.size}{word}".encode()))
        return noise.standard_normal(self.size) / self.size**0.5


def words(text):
    return set(re.findall(r"[a-z]+|\d+|\w", text.lower()))


class Bot:
    """Lookup, model and store on plain `MessagesState`. By default no two replies are equal."""

    def __init__(
        self, cache, script=None, *, mode="sync", checkpointer=None, before=None, model=None, **key
    ):
        numbers = count(1)
        script = script or (lambda prompt: f"Answer {next(numbers)}.")
        self.model = ScriptedModel(script=script, record=True)
        self.cache, self.mode, self.events = cache, mode, []
        self.lookup = CacheLookup(cache, model or self.model, **key)
        builder = StateGraph(MessagesState)
        builder.add_node("lookup", self.lookup)
        builder.add_sequence(
            [
                ("before", before or (lambda state: {})),
                ("model", lambda state: {"messages": [self.model.invoke(state["messages"])]}),
                ("store", CacheStore(self.lookup)),
            ]
        )
        builder.add_edge(START, "lookup")
        builder.add_conditional_edges("lookup", self.lookup.hit, {True: END, False: "before"})
        self.graph = builder.compile(checkpointer=checkpointer)

    def run(self, messages, *, context=None, **configurable):
        """The state's messages after a turn."""
        arguments = {"messages": messages}, {"configurable": configurable}
        options = {"stream_mode": ["values", "custom"], "context": context}

        async def collect():
            with blockbuster_ctx("lg_context"):
                return [part async for part in self.graph.astream(*arguments, **options)]

        sync = self.mode == "sync"
        parts = list(self.graph.stream(*arguments, **options)) if sync else asyncio.run(collect())
        self.events = [part["lg_context"] for kind, part in parts if kind == "custom"]
        return [part for kind, part in parts if kind == "values"][-1]["messages"]

    def ask(self, messages, **options):
        """The layer that answered, or None if the model did."""
        calls = len(self.model.prompts)
        reply = self.run(messages, **options)[-1]
        layer = reply.response_metadata.get("lg_context", {}).get("cached")
        assert len(self.model.prompts) == calls + (layer is None)
        # A broken cache is only a miss, which must not pass for a right one.
        assert not [event for event in self.events if "error" in event]
        return layer


def file_bytes(path):
    return b"".join(file.read_bytes() for file in Path(path).parent.iterdir() if file.is_file())
