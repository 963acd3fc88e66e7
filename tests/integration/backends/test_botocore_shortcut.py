"""A count that skips botocore's validator and serializer behaves like one that does not."""

import asyncio
import copy
import json
import random
from collections import OrderedDict
from decimal import Decimal
from unittest import mock

import aiobotocore.session
import boto3
import botocore.session
import pytest
from botocore.exceptions import ClientError, ParamValidationError
from botocore.history import HistoryRecorder
from botocore.serialize import create_serializer
from botocore.stub import Stubber
from botocore.validate import ParamValidator

from tests.integration.backends.routes import AWS_MODEL, BotoRoute, share_loader
from tokvcr.providers.anthropic import wire
from tokvcr.providers.anthropic.sdk.botocore_parameters import read_parameters

TEXTS = ("Hello", "a b/c%41", "订单 😀", "line\nbreak")
DOCUMENTS = (None, 1.0, {"b": [1, True, None, "é"], "a": {}}, {"anthropic_beta": ["y", "x"]})
BODIES = ('{"max_tokens": 5, "b": 1.0, "anthropic_beta": ["x"]}', '\ufeff{"a": "é"}', b'{"a": []}')
REPLACEMENTS = (
    *(None, True, -1, 0, 1.5, float("nan"), Decimal(1), "", "[]", "\ud800", b"", b"\xff", bytearray(b"{}")),
    *(
        [],
        (),
        ("a",),
        [("a",)],
        {},
        {1: "a"},
        {"unknown": 1},
        {"text": "a", "json": 1},
        OrderedDict(text="a"),
    ),
)
CONVERSE = {"converse": {"messages": [{"role": "user", "content": [{"text": "Hello there"}]}]}}
INVOKE_BODY = {
    "anthropic_version": "bedrock-2023-05-31",
    "max_tokens": 50,
    "messages": [{"role": "user", "content": "Hello there"}],
}
PARAMETERS = {"modelId": AWS_MODEL, "input": CONVERSE}


@pytest.fixture(scope="module")
def session():
    return boto3.Session("key", "secret", region_name="us-east-1")


@pytest.fixture
def validate():
    """Spies on botocore's validator, which only the general path calls."""
    with mock.patch.object(
        ParamValidator, "validate", autospec=True, side_effect=ParamValidator.validate
    ) as spy:
        yield spy


@pytest.fixture
def client(harness, session, validate, monkeypatch):
    """A replaying client whose counts take the shortcut."""
    with harness.recording():
        BotoRoute().call(**PARAMETERS)
    # `replaying` checks that the environment is unchanged, and pytest sets this variable for each phase.
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    with harness.replaying():
        client = session.client("bedrock-runtime")
        client.count_tokens(**PARAMETERS)
        validate.reset_mock()
        client.count_tokens(**PARAMETERS)
        validate.assert_not_called()
        yield client
        monkeypatch.delenv("PYTEST_CURRENT_TEST")


def generate_value(shape, generator):
    if getattr(shape, "is_document_type", False):
        return copy.deepcopy(generator.choice(DOCUMENTS))
    match shape.type_name:
        case "structure":
            names = generator.sample(list(shape.members), len(shape.members))
            if shape.is_tagged_union:
                names = names[:1]
            else:
                names = [name for name in names if name in shape.required_members or generator.random() < 0.7]
            return {name: generate_value(shape.members[name], generator) for name in names}
        case "list":
            return [generate_value(shape.member, generator) for _ in range(generator.randint(1, 2))]
    return generator.choice(
        {"string": TEXTS, "blob": BODIES, "integer": (0, 7), "boolean": (True, False)}[shape.type_name]
    )


def iter_entries(parent):
    for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
        yield parent, key
        if isinstance(value, dict | list):
            yield from iter_entries(value)


def mutate_parameters(parameters, generator):
    parent, key = generator.choice(list(iter_entries(parameters)))
    match generator.randrange(5):
        case 0:
            del parent[key]
        case 1 if isinstance(parent, dict):
            parent[generator.choice(("unknown", "text", "converse"))] = "a"
        case 2 if isinstance(parent[key], list):
            parent[key] = tuple(parent[key])
        case _:
            parent[key] = copy.deepcopy(generator.choice(REPLACEMENTS))


def test_parameters_are_read_as_botocore_serializes_them(session):
    operation = session.client("bedrock-runtime").meta.service_model.operation_model("CountTokens")
    serializer, generator, unsupported_count = create_serializer("rest-json"), random.Random(0), 0
    for index in range(3000):
        parameters = generate_value(operation.input_shape, generator)
        parameters["modelId"] = generator.choice((AWS_MODEL, "arn:aws:bedrock:::a/b~c%41"))
        if is_mutated := index % 4:
            mutate_parameters(parameters, generator)
        original = repr(parameters)
        request = read_parameters(parameters, operation.input_shape)
        assert repr(parameters) == original
        if request is None:
            assert is_mutated or parameters["input"] == {"invokeModel": {}}, parameters
            unsupported_count += 1
            continue
        sent = serializer.serialize_to_request(parameters, operation)
        # `repr` distinguishes key orders, and 1 from 1.0 and True.
        assert repr(request) == repr(wire.read_request("bedrock", sent["url_path"], {}, sent["body"]))
        assert wire.get_count_path(request) == sent["url_path"]
    assert unsupported_count > 1000


async def collect_outcomes(is_async, parameters, call_count):
    """Return the result or error of each call on one new client."""

    async def call_repeatedly(client):
        outcomes = []
        for _ in range(call_count):
            try:
                result = client.count_tokens(**parameters)
                outcomes.append(await result if is_async else result)
            except ClientError as error:
                outcomes.append((type(error).__name__, str(error), error.response))
        return outcomes

    if not is_async:
        return await call_repeatedly(share_loader(botocore.session).create_client("bedrock-runtime"))
    async with share_loader(aiobotocore.session).create_client("bedrock-runtime") as client:
        return await call_repeatedly(client)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("content", "outcome_type"),
    [
        (CONVERSE, dict),
        ({"invokeModel": {"body": json.dumps(INVOKE_BODY)}}, dict),
        ({"invokeModel": {"body": json.dumps(INVOKE_BODY | {"messages": []})}}, tuple),
    ],
)
def test_outcome_equals_that_of_the_general_path(harness, validate, is_async, content, outcome_type):
    parameters = {"modelId": AWS_MODEL, "input": content}
    with harness.recording(errors=True):
        asyncio.run(collect_outcomes(is_async, parameters, 1))
    validate.reset_mock()
    with harness.replaying(errors=True):
        general, shortcut = asyncio.run(collect_outcomes(is_async, parameters, 2))
    # A stored error always takes the general path.
    assert validate.call_count == (1 if outcome_type is dict else 2)
    assert type(general) is outcome_type
    assert repr(shortcut) == repr(general)


@pytest.mark.parametrize(
    "event",
    [
        "provide-client-params",
        "before-parameter-build.*.*",
        "before-endpoint-resolution",
        "before-call",
        "after-call.bedrock-runtime.CountTokens",
        "before-sign",
    ],
)
def test_handler_registered_later_runs_on_every_call(client, event):
    calls = []
    client.meta.events.register(event, lambda **_: calls.append(event))
    for _ in range(3):
        client.count_tokens(**PARAMETERS)
    assert len(calls) == 3


def test_history_includes_every_call(client, monkeypatch):
    history, handler = HistoryRecorder(), mock.Mock()
    history.add_handler(handler)
    history.enable()
    monkeypatch.setattr("botocore.client.history_recorder", history)
    client.count_tokens(**PARAMETERS)
    assert handler.emit.call_args.args[0] == "API_CALL"


def test_stubber_takes_precedence_until_it_is_deactivated(client):
    recorded = client.count_tokens(**PARAMETERS)
    with Stubber(client) as stubber:
        stubber.add_response("count_tokens", {"inputTokens": 999})
        assert client.count_tokens(**PARAMETERS) == {"inputTokens": 999}
    assert client.count_tokens(**PARAMETERS) == recorded


@pytest.mark.parametrize("target", ["client.BaseClient._make_request", "endpoint.Endpoint.make_request"])
def test_mock_takes_precedence(client, target):
    with mock.patch(f"botocore.{target}", return_value=(mock.Mock(status_code=200), {"inputTokens": 999})):
        assert client.count_tokens(**PARAMETERS) == {"inputTokens": 999}


def test_invalid_parameter_is_rejected_although_its_request_has_a_fixture(client):
    # This field is outside the key if it has no betas, but botocore accepts no tuple in a document.
    content = {"converse": CONVERSE["converse"] | {"additionalModelRequestFields": {"anthropic_beta": ()}}}
    with pytest.raises(ParamValidationError, match="anthropic_beta"):
        client.count_tokens(modelId=AWS_MODEL, input=content)


def test_mutated_parameters_get_their_own_count(harness, session):
    def count_growing_request(client):
        parameters, counts = copy.deepcopy(PARAMETERS), []
        for _ in range(3):
            counts.append(client.count_tokens(**parameters)["inputTokens"])
            parameters["input"]["converse"]["messages"][0]["content"][0]["text"] += " and again"
        return counts

    with harness.recording():
        recorded = count_growing_request(share_loader(botocore.session).create_client("bedrock-runtime"))
    with harness.replaying():
        assert count_growing_request(session.client("bedrock-runtime")) == recorded
    assert len(set(recorded)) == 3
