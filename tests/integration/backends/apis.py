"""The differences between the providers' count endpoints that the contract suite depends on."""

from tests.support.builders import MODEL


class ClaudeApi:
    model = MODEL
    messages_field = "messages"
    system_field = "system"
    count_field = "input_tokens"
    has_betas = True
    # Errors that depend on the account, although their status is that of an invalid request.
    account_errors = ((400, "You have reached your specified API usage limits."),)

    def encode_messages(self, messages):
        return messages

    def get_other_model(self, model):
        return f"us.{model}"

    def build_body(self, messages, extra_fields=None):
        return {self.messages_field: self.encode_messages(messages), **(extra_fields or {})}


class OpenAIApi(ClaudeApi):
    model = "gpt-5"
    messages_field = "input"
    system_field = "instructions"
    has_betas = False
    account_errors = ((400, "Billing hard limit has been reached."), (404, "Unknown request URL"))

    def get_other_model(self, model):
        return f"{model}-mini"


class GeminiApi(ClaudeApi):
    model = "gemini-2.5-flash"
    messages_field = "contents"
    count_field = "totalTokens"
    has_betas = False
    account_errors = (
        (400, "API key not valid. Please pass a valid API key."),
        (400, "API key expired. Please renew the API key."),
        (400, "User location is not supported for the API use."),
    )

    def encode_messages(self, messages):
        return [{"role": message["role"], "parts": [{"text": message["content"]}]} for message in messages]

    def get_other_model(self, model):
        return f"{model}-lite"


API_BY_BACKEND = {
    **dict.fromkeys(("direct", "bedrock", "mantle", "vertex", "foundry"), ClaudeApi()),
    **dict.fromkeys(("openai", "azure-openai"), OpenAIApi()),
    **dict.fromkeys(("gemini", "vertex-gemini"), GeminiApi()),
}
