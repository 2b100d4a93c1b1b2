"""The model of a notebook: a real one if it is named, and otherwise a script."""

from uuid import uuid4

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage

from lg_context.scripted import ScriptedModel


def chat_model(name, script, prompts=None):
    """If `prompts` is a list, each prompt that the model is sent is appended to it."""
    callbacks = None if prompts is None else [Recorder(prompts)]
    if name is None:
        return ScriptedModel(script=script, callbacks=callbacks)
    # The import is here because the scripts run without the langchain extra.
    from langchain.chat_models import init_chat_model

    return init_chat_model(name, callbacks=callbacks)


class Recorder(BaseCallbackHandler):
    def __init__(self, prompts):
        self.prompts = prompts

    def on_chat_model_start(self, serialized, messages, **kwargs):
        self.prompts.extend(messages)


def calling(name, /, **arguments):
    """A scripted reply that calls a tool."""
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": uuid4().hex}])
