"""Applications of the kinds that people build, which do on each turn what a script tells them."""

import asyncio
import dataclasses
import hashlib
import itertools
import threading
from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    SummarizationMiddleware,
    before_model,
)
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base.id import uuid6
from langgraph.config import get_config
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES, _messages_delta_reducer
from langgraph.types import Overwrite, Send, interrupt
from pydantic import BaseModel, model_validator

from lg_context.scripted import ScriptedModel

WORDS = ["yes", "EUR", "high"]
"""These turn up as whole messages, in content blocks, and as values that are no message's."""


def marker(id_):
    """Found in the one message and its copies, and nowhere else."""
    return "m" + hashlib.sha256(id_.encode()).hexdigest()[:20] + "0"


@dataclasses.dataclass
class Turn:
    number: int
    word: str = "yes"
    route: str | None = None
    compact: bool = False
    drop: tuple | None = None
    meanwhile: Any = None


@dataclasses.dataclass
class Intent:
    """An update that removes messages. It counts once its graph stores a later checkpoint."""

    turn: int
    ns: str
    time: str
    removed: list
    summary: Any


class Script:
    def __init__(self):
        self.turns, self.intents, self.ids = {}, [], itertools.count()
        self.calls, self.paid = {}, []

    @property
    def turn(self):
        return self.turns[get_config()["configurable"]["__turn"]]

    def message(self, cls, word, id_=None, **fields):
        id_ = id_ or f"{cls.__name__[0]}{next(self.ids)}"
        thinking = {"type": "thinking", "thinking": "", "signature": f"sealed-{id_}"}
        image = {"type": "image_url", "image_url": {"url": f"{word}.png", "detail": word}}
        text = {"type": "text", "text": f"{word} {marker(id_)}"}
        forms = [word, word, text["text"], [thinking if cls is AIMessage else image, text]]
        content = forms[int(marker(id_)[1:3], 16) % len(forms)]
        return cls(content, id=id_, additional_kwargs={"note": marker(id_)}, **fields)

    def intend(self, turn, ns, before, after, summary=None):
        staying = {message.id for message in after}
        removed = [message.id for message in before if message.id not in staying]
        self.intents.append(Intent(turn, ns, str(uuid6()), removed, summary))

    def removal(self, messages, drop, turn, ns=""):
        way, index = drop
        real = [message for message in messages if not message.id.startswith("erased:")]
        if not real:
            return []
        rest = [message for message in messages if message is not real[index % len(real)]]
        self.intend(turn, ns, messages, rest)
        if way == "remove":
            return [RemoveMessage(real[index % len(real)].id)]
        return (
            Overwrite(rest) if way == "overwrite" else [RemoveMessage(REMOVE_ALL_MESSAGES), *rest]
        )

    def compaction(self, messages, ns=""):
        """The update of LangChain's own middleware."""
        id_ = f"S{next(self.ids)}"
        model = ScriptedModel(script=lambda prompt: marker(id_))
        middleware = SummarizationMiddleware(model, trigger=("messages", 4), keep=("messages", 2))
        update = (middleware.before_model({"messages": messages}, None) or {}).get("messages", [])
        if update:
            update[1].id = id_
            self.intend(self.turn.number, ns, messages, update, update[1].model_copy(deep=True))
        return update

    def edit(self, messages):
        """What this turn does to the chat before it answers. Each part happens once."""
        turn = self.turn
        drop, compact, meanwhile = turn.drop, turn.compact, turn.meanwhile
        turn.drop, turn.compact, turn.meanwhile = None, False, None
        if meanwhile:  # A thread of its own has none of this run's context.
            other = threading.Thread(target=meanwhile)
            other.start()
            other.join()
        if drop:
            return self.removal(messages, drop, turn.number)
        return self.compaction(messages) if compact else []

    def reply(self):
        return self.message(AIMessage, self.turn.word)

    def call(self, name, **args):
        message = self.reply()
        args["ref"] = marker(message.id)
        self.calls[args["ref"]] = message.id
        call = {"name": name, "args": args, "id": f"call-{message.id}", "type": "tool_call"}
        return message.model_copy(update={"tool_calls": [call]})


class Typed(MessagesState):
    priority: str


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=4)]
    priority: str


class Model(BaseModel):
    messages: Annotated[list[AnyMessage], add_messages] = []
    priority: str = "none"


@dataclasses.dataclass
class Data:
    messages: Annotated[list, add_messages] = dataclasses.field(default_factory=list)
    priority: str = "none"


class Job(BaseModel):
    messages: list[AnyMessage]
    priority: str
    saw_no_messages: bool = False

    @model_validator(mode="after")
    def look(self):
        self.saw_no_messages |= not self.messages
        return self


SCHEMAS = {"typed": Typed, "delta": Delta, "pydantic": Model, "dataclass": Data}


def own_graph(script, schema):
    def said(state):
        return state["messages"] if isinstance(state, dict) else state.messages

    def answer(state):
        return {"messages": [script.reply()]}

    def wait(state):
        word = script.turn.word
        return {"priority": interrupt({"currency": word, "about": said(state)[-1:]})}

    def route(state):
        where = script.turn.route
        if where == "send":
            job = Job(messages=said(state), priority=script.turn.word)
            return [Send("worker", state), Send("worker", job), Send("worker", script.turn.word)]
        return [where] if where else []

    inner = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
    builder = StateGraph(schema).add_edge(START, "edit")
    builder.add_node("edit", lambda state: {"messages": script.edit(said(state))})
    builder.add_node(answer).add_edge("edit", "answer").add_node(wait).add_node("sub", inner)
    builder.add_node("worker", answer)
    return builder.add_conditional_edges("answer", route, ["worker", "sub", "wait"]).compile


class Extended(AgentState):
    priority: NotRequired[str]


def agent(script):
    @tool
    def pay(currency: str, ref: str) -> str:
        """Pay."""
        script.paid.append(currency)
        return "paid"

    @tool
    def look(ref: str) -> str:
        """Look."""
        return script.turn.word

    @before_model
    def compact(state, runtime):
        ns = get_config()["configurable"]["checkpoint_ns"].rpartition("|")[0]
        return {"messages": script.compaction(state["messages"], ns)}

    def investigate(prompt):
        if prompt[0].id.startswith("S") and prompt[-1].name == "pay":
            return script.reply()
        if prompt[0].id.startswith("S"):
            return script.call("pay", currency=script.turn.word)
        return script.call("look") if script.turn.route == "sub" else script.reply()

    approval = HumanInTheLoopMiddleware({"pay": True})
    helper = create_agent(
        ScriptedModel(script=investigate), [look, pay], middleware=[compact, approval]
    )

    @tool
    def research(topic: str, ref: str) -> str:
        """Research."""
        script.paid.append(topic)
        helper.invoke({"messages": [HumanMessage(topic, id=f"H{next(script.ids)}")]})
        return topic

    class Edit(AgentMiddleware):
        def before_model(self, state, runtime):
            return {"messages": script.edit(state["messages"])}

        async def abefore_model(self, state, runtime):
            return await asyncio.to_thread(self.before_model, state, runtime)

    def decide(prompt):
        turn = script.turn
        if not turn.route or (prompt and prompt[-1].type == "tool"):
            return script.reply()
        if turn.route == "sub":
            return script.call("research", topic=turn.word)
        return (
            script.call("pay", currency=turn.word) if turn.route == "wait" else script.call("look")
        )

    return lambda checkpointer: create_agent(
        ScriptedModel(script=decide),
        [pay, look, research],
        middleware=[Edit(), approval],
        state_schema=Extended,
        checkpointer=checkpointer,
    )


def workflow(script):
    @task
    def edited(messages):
        update = script.edit(messages)
        return update.value if isinstance(update, Overwrite) else add_messages(messages, update)

    def chat(given, *, previous=None):
        if script.turn.route == "wait":
            interrupt({"currency": script.turn.word})
        messages = add_messages(edited(previous or []).result(), given["messages"])
        reply = task(lambda: script.reply(), name="reply")().result()
        return entrypoint.final(value=given["priority"], save=[*messages, reply])

    return lambda checkpointer: entrypoint(checkpointer=checkpointer)(chat)


def build(app, script):
    """A function that compiles the application with a checkpointer."""
    if app in SCHEMAS:
        return own_graph(script, SCHEMAS[app])
    return {"agent": agent, "functional": workflow}[app](script)


APPS = [*SCHEMAS, "agent", "functional"]
