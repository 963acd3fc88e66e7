"""State shared by the fake server's backends: the account, options, and Messages request handling."""

import itertools
from collections import deque
from dataclasses import dataclass, field

from tests.support.fake_server import rules
from tests.support.fake_server.counting import count_body
from tests.support.fake_server.exchange import Call, Json
from tests.support.fake_server.generation import ScriptedReply, build_message
from tests.support.fake_server.models import Model


@dataclass
class Account:
    """The only credentials that the fake server accepts. Override one before calling `env()`."""

    api_key: str = "fakeserver-api-key"
    foundry_key: str = "fakeserver-foundry-key"
    aws_api_key: str = "fakeserver-aws-api-key"
    aws_access_key: str = "FAKESERVERACCESSKEY"
    aws_secret_key: str = "fakeserver-secret-key"
    aws_account: str = "123456789012"
    aws_region: str = "us-east-1"
    google_refresh_token: str = "fakeserver-refresh-token"
    google_access_token: str = "fakeserver-access-token"
    google_project: str = "fakeserver-project"
    google_region: str = "global"
    gemini_key: str = "fakeserver-gemini-key"
    openai_key: str = "fakeserver-openai-key"
    azure_openai_key: str = "fakeserver-azure-openai-key"
    workspace: str = "wrkspc_fakeserver"

    def is_aws_caller(self, call: Call, signing_name: str) -> bool:
        """Whether `call` has the API key, or the access key and `signing_name`. Ignores the signature."""
        signature = call.headers.get("authorization", "")
        is_signed = f"Credential={self.aws_access_key}/" in signature and f"/{signing_name}/" in signature
        return is_signed or has_credential(call, self.aws_api_key)


def has_credential(call: Call, secret: str) -> bool:
    headers = call.headers
    return headers.get("authorization") == f"Bearer {secret}" or secret in (
        headers.get("x-api-key"),
        headers.get("api-key"),
    )


@dataclass
class State:
    account: Account = field(default_factory=Account)
    deployments: dict[str, str] = field(default_factory=dict)
    profiles: dict[str, str] = field(default_factory=dict)
    drift: int = 0
    checks_bodies: bool = True
    checks_bedrock_version: bool = False
    counts_server_tools: bool = False
    counts_on_azure: bool = False
    requires_thinking_setting: bool = True
    binds_signatures: bool = False
    _signature_prefixes: dict[str, Json] = field(default_factory=dict, repr=False)
    _script: deque[ScriptedReply] = field(default_factory=deque, repr=False)
    _sequence_numbers: itertools.count = field(default_factory=lambda: itertools.count(1), repr=False)

    def count(self, model: Model, body: Json, betas: list[str]) -> int:
        if self.checks_bodies:
            self._check_request(model, body)
            rules.check_countable(body, betas, server_tools=self.counts_server_tools)
            if self.requires_thinking_setting:
                rules.check_thinking_is_set(body)
        return count_body(model, body) + self.drift

    def generate(self, model: Model, body: Json) -> Json:
        if self.checks_bodies:
            self._check_request(model, body)
            rules.check_generation(model, body)
        scripted = self._script.popleft() if self._script else "OK."
        return build_message(
            scripted, model.name, count_body(model, body) + self.drift, next(self._sequence_numbers)
        )

    def pop_scripted_text(self) -> str:
        """Return the next generated reply for OpenAI and Gemini, whose fake endpoints generate only text."""
        scripted = self._script.popleft() if self._script else "OK."
        assert isinstance(scripted, str), f"The scripted reply must be a string, got {scripted!r}."
        return scripted

    def _check_request(self, model: Model, body: Json) -> None:
        rules.check_request(model, body)
        if self.binds_signatures and model.version >= 5.5:
            rules.check_signatures(body, self._signature_prefixes)
