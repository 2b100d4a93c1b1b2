"""The real LangChain clients, each paired with the stand-in for its provider."""

from functools import cache

from langchain_anthropic import ChatAnthropic
from langchain_aws import ChatBedrockConverse
from langchain_deepseek import ChatDeepSeek
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_mistralai import ChatMistralAI
from langchain_openai import ChatOpenAI

from tests.providers.servers.chat import ChatCompletions, DeepSeek, Mistral
from tests.providers.servers.claude import Anthropic, Bedrock
from tests.providers.servers.gemini import Gemini, Interactions
from tests.providers.servers.responses import Responses


class ReasoningDeepSeek(ChatDeepSeek):
    """`ChatDeepSeek` keeps `reasoning_content` on a reply, but does not send it back."""

    def _get_request_payload(self, input_, **kwargs):
        payload = super()._get_request_payload(input_, **kwargs)
        messages = self._convert_input(input_).to_messages()
        for message, sent in zip(messages, payload["messages"], strict=True):
            if thought := message.additional_kwargs.get("reasoning_content"):
                sent["reasoning_content"] = thought
        return payload


AWS = {"region_name": "us-east-1", "aws_access_key_id": "test", "aws_secret_access_key": "test"}
INTERACTIONS = {"use_interactions_api": True, "disable_streaming": True}

SETUPS = {
    "chat": (ChatCompletions, "gpt-5.6", ChatOpenAI, {"use_responses_api": False}),
    "old chat": (ChatCompletions, "gpt-4o", ChatOpenAI, {}),
    "responses": (Responses, "gpt-5.6", ChatOpenAI, {"use_responses_api": True}),
    "claude": (Anthropic, "claude-sonnet-5-5", ChatAnthropic, {"max_tokens": 1000}),
    "old claude": (Anthropic, "claude-haiku-4-5", ChatAnthropic, {"max_tokens": 1000}),
    "gemini": (Gemini, "gemini-3-flash-preview", ChatGoogleGenerativeAI, {}),
    "interactions": (Interactions, "gemini-3-flash-preview", ChatGoogleGenerativeAI, INTERACTIONS),
    "deepseek": (DeepSeek, "deepseek-v4-pro", ReasoningDeepSeek, {}),
    "mistral": (Mistral, "mistral-large-latest", ChatMistralAI, {}),
    "bedrock": (Bedrock, "us.anthropic.claude-sonnet-5-5", ChatBedrockConverse, AWS),
    "nova": (Bedrock, "us.amazon.nova-pro-v1:0", ChatBedrockConverse, AWS),
    "llama": (Bedrock, "us.meta.llama3-3-70b-instruct-v1:0", ChatBedrockConverse, AWS),
}
MAIN = ["chat", "responses", "claude", "old claude", "gemini", "deepseek", "mistral", "bedrock"]


@cache
def client(name, url):
    """Made once, since each one loads certificates."""
    _, model, kind, options = SETUPS[name]
    if kind is not ChatBedrockConverse:
        options = {**options, "api_key": "test", "max_retries": 1}
    if issubclass(kind, ChatDeepSeek):
        options = {**options, "api_base": url}
    return kind(model=model, base_url=url, **options)
