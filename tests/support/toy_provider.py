"""A provider that implements only the required interface. Its service counts one token for each word."""

import json
import os

from tokvcr.core.layout import BodyLayout, KeyFields
from tokvcr.core.models import ModelFamily, ModelSpec
from tokvcr.core.protocols import REQUEST_OVERHEAD, Backend, Provider, RequestFormat
from tokvcr.core.request import CountRequest, CountResponse, TokenUsage
from tokvcr.errors import RequestError


def count_words(body):
    return sum(len(line.split()) for line in body["lines"])


def patch(module):
    module.is_patched_by_toy = True


class ToyFormat(RequestFormat):
    layout = BodyLayout(dict.fromkeys((1, 2), KeyFields(("lines",), frozenset(), {})))

    def build_text_body(self, text):
        return {"lines": [text]}

    def get_messages(self, body):
        return body.get("lines", [])


class ToyBackend(Backend):
    name = "toy"
    credentials_hint = "TOY_API_KEY"

    def decode_request(self, url, headers, content):
        body = json.loads(content)
        if "model" not in body:
            raise RequestError("The request has no model.")
        return CountRequest(self.name, body.pop("model"), body, api="lines")

    def decode_response(self, url, status, headers, content):
        return CountResponse(json.loads(content)["words"])

    def encode_response(self, fixture):
        return 200, {}, json.dumps({"words": fixture.input_tokens}).encode()

    def replace_body(self, content, body):
        return json.dumps(json.loads(content) | body).encode()

    def is_custom_endpoint(self, url):
        return False

    # Optional: for tracking.

    def decode_generation(self, url, headers, content):
        return [self.decode_request(url, headers, content)]

    def decode_usage(self, request, content):
        return TokenUsage(json.loads(content)["words"])


class ToySender:
    def __init__(self, restore_environment):
        self._restore_environment = restore_environment

    def send(self, request, config):
        with self._restore_environment():
            assert os.environ["TOY_API_KEY"]
        return CountResponse(count_words(request.body))

    def close(self):
        pass


class ToyModels(ModelFamily):
    def load_specs(self):
        return {"toy-1": ModelSpec(window=100)}


class ToyProvider(Provider):
    model_family = "Toy"
    backends = {"toy": ToyBackend()}  # noqa: RUF012
    formats = {"lines": ToyFormat()}  # noqa: RUF012
    models = ToyModels()

    def match_request(self, url, headers):
        return self.backends["toy"] if url.endswith("/toy/count_tokens") else None

    def match_generation(self, url, headers):
        return self.backends["toy"] if url.endswith("/toy/generate") else None

    def parse_arguments(self, settings, backend, client, arguments):
        if arguments["messages"] is ...:
            raise RequestError("There is nothing to count. Pass messages.")
        body = {"lines": [message["content"] for message in arguments["messages"]]}
        return CountRequest(backend, arguments["model"] or settings.model, body, api="lines")

    def create_sender(self, restore_environment, pool_size):
        return ToySender(restore_environment)

    def collect_secrets(self, config):
        return set()

    def estimate_known_parts(self, model, body, *, use_tokenizer=True):
        tokens = {"lines": count_words(body), REQUEST_OVERHEAD: 0}
        return tokens, dict.fromkeys(tokens, 0)


PROVIDER = ToyProvider()
