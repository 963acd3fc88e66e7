"""Which requests share a fixture, across libraries and backends."""

import json

import pytest

from tests.integration.backends.routes import (
    AWS_MODEL,
    MODEL,
    ROUTES,
    AiplatformRoute,
    AnthropicRoute,
    BotoRoute,
    build_messages,
)
from tests.support.fake_server import compute_fake_count
from tokvcr import FixtureMiss, TokvcrError

HELLO = build_messages("Hello there")
BETAS = ["context-1m-2025-08-07"]


def test_libraries_of_one_backend_share_a_fixture_and_backends_never_do(harness, service):
    def group(route):
        return route.backend, getattr(route, "form", "") == "converse"

    counts = {}
    with harness.recording():
        for route in ROUTES:
            service.drift += 1
            count = route.count(service, messages=HELLO, betas=BETAS)
            assert counts.setdefault(group(route), count) == count, route
    with harness.replaying() as tokens:
        for backend in ("direct", "vertex", "foundry", "bedrock"):
            model = AWS_MODEL if backend == "bedrock" else MODEL
            count = tokens.count(backend=backend, model=model, messages=HELLO, betas=BETAS, max_tokens=9)
            assert count == counts[backend, False]

    assert len(set(counts.values())) == len(counts) == len(service.counts) == 6


@pytest.mark.parametrize(
    ("recorder", "replay_route", "error"),
    [
        (AnthropicRoute("AnthropicBedrock"), BotoRoute(), "ValidationException"),
        (BotoRoute(), AnthropicRoute("AnthropicBedrock"), "BadRequestError"),
        (AnthropicRoute("AnthropicVertex"), AiplatformRoute(), "InvalidArgument"),
        (AiplatformRoute(), AiplatformRoute(transport="rest"), "BadRequest"),
        (AiplatformRoute(), AnthropicRoute("AnthropicVertex"), "BadRequestError"),
    ],
    ids=str,
)
def test_stored_error_replays_in_other_library(harness, service, recorder, replay_route, error):
    with harness.recording(errors=True), pytest.raises(recorder.error_type):
        recorder.count(service, messages=[])
    with (
        harness.replaying(errors=True),
        pytest.raises(replay_route.error_type, match="at least one") as raised,
    ):
        replay_route.count(None, messages=[])

    assert type(raised.value).__name__ == error


@pytest.mark.parametrize("route", [AnthropicRoute("AnthropicBedrock"), BotoRoute()], ids=str)
@pytest.mark.parametrize(
    "profile", [f"us.{AWS_MODEL}", f"arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.{AWS_MODEL}"]
)
def test_intercepted_profile_id_replays_bedrock_error(harness, service, route, profile):
    with harness.recording():
        route.count(service, messages=HELLO)
    with (
        pytest.raises(TokvcrError, match=r"Could not record.*400"),
        harness.recording(),
        pytest.raises(route.error_type, match="support counting"),
    ):
        route.count(service, messages=HELLO, model=profile)

    assert [call.model for call in service.counts] == [AWS_MODEL, profile]
    assert [fixture["model"] for fixture in harness.read_fixtures()] == [AWS_MODEL]


def test_key_excludes_arn_region_and_account(harness, service):
    arn = f"arn:aws:bedrock:{{}}:inference-profile/us.{AWS_MODEL}"
    route = BotoRoute()
    for run, place in (
        (harness.recording, "us-east-1:123456789012"),
        (harness.replaying, "us-west-2:210987654321"),
    ):
        with run(errors=True), pytest.raises(route.error_type, match="support counting"):
            route.count(service, messages=HELLO, model=arn.format(place))

    assert "123456789012" not in harness.dump_fixtures()


def test_uuid_in_base64_body_is_masked(harness, service):
    with harness.recording():
        count = AnthropicRoute("AnthropicBedrock").count(
            service, messages=build_messages("Order 0b9f6c1e-58c5-4b52-9d43-7f0e1a6c2d11")
        )
    with harness.replaying():
        assert (
            BotoRoute().count(None, messages=build_messages("Order 7d2e4a90-1f3b-4c6d-8e5a-b1c2d3e4f506"))
            == count
        )


@pytest.mark.parametrize(
    "change", [{"max_tokens": 0}, {"max_tokens": None}, {"anthropic_beta": BETAS[0]}, {"anthropic_beta": [7]}]
)
def test_invalid_bedrock_body_has_distinct_key(harness, service, change):
    body = {"anthropic_version": "bedrock-2023-05-31", "anthropic_beta": BETAS, "messages": HELLO}

    def count(**fields):
        return BotoRoute().call(modelId=AWS_MODEL, input={"invokeModel": {"body": json.dumps(body | fields)}})

    with harness.recording():
        count(max_tokens=1)
    with harness.replaying():
        assert count(max_tokens=4096) == compute_fake_count(model=MODEL, messages=HELLO)
    with pytest.raises(FixtureMiss), harness.replaying():
        count(**{"max_tokens": 1} | change)
