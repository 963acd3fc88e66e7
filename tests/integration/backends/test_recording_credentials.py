"""Which client and credentials `tokens.count` records with, and its errors."""

import asyncio

import anthropic
import boto3
import pytest
from aiobotocore.session import get_session

from tests.integration.backends.routes import (
    ANTHROPIC_ROUTES,
    AWS_MODEL,
    MODEL,
    AiplatformRoute,
    build_messages,
    parametrize_routes,
)
from tests.support.fake_server import compute_fake_count
from tokvcr import RequestError

HELLO = build_messages("Hello there")
TOKENS = compute_fake_count(model=MODEL, messages=HELLO)
NEWER = "claude-opus-4-8"
REQUESTS = [
    {"backend": backend, "model": AWS_MODEL if backend == "bedrock" else MODEL, "messages": HELLO}
    for backend in ("direct", "bedrock", "vertex", "foundry")
]
DATA = f"{REQUESTS = }\n{TOKENS = }\n"
NO_AWS_KEYS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


@parametrize_routes(ANTHROPIC_ROUTES)
def test_client_argument_selects_backend_and_sends(route, harness, service):
    with harness.recording() as tokens:
        client = route.build(default_headers={"x-mine": "yes", "anthropic-beta": "own"})
        assert tokens.count(client=client, model=route.model, messages=HELLO, max_tokens=9) == TOKENS
        tokens.count(client=client, model=route.model, messages=HELLO, betas=[])
    with harness.replaying() as tokens:
        assert tokens.count(client=route.build(), model=route.model, messages=HELLO, betas=["own"]) == TOKENS

    assert [(call.headers["x-mine"], call.betas) for call in service.counts] == [
        ("yes", ["own"]),
        ("yes", []),
    ]
    assert {fixture["backend"] for fixture in harness.read_fixtures()} == {route.backend}


@pytest.mark.parametrize("library", ["boto3", "aiobotocore"])
def test_aws_client_profile_and_endpoint_apply_to_all_requests(harness, service, tmp_path, library):
    account, profile = service.account, service.add_profile(f"anthropic.{NEWER}")
    (file := tmp_path / "credentials").write_text(
        f"[team]\naws_access_key_id={account.aws_access_key}\naws_secret_access_key={account.aws_secret_key}\n"
    )
    env = {**NO_AWS_KEYS, "AWS_SHARED_CREDENTIALS_FILE": str(file)}
    env |= {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": None, "ANTHROPIC_BEDROCK_BASE_URL": None}

    async def count_async(tokens):
        session = get_session()
        session.set_config_variable("profile", "team")
        async with session.create_client("bedrock-runtime", endpoint_url=service.url) as client:
            return tokens.count(client=client, model=profile, messages=HELLO)

    with harness.recording(env=env) as tokens:
        if library == "boto3":
            client = boto3.Session(profile_name="team").client("bedrock-runtime", endpoint_url=service.url)
            count = tokens.count(client=client, model=profile, messages=HELLO)
        else:
            count = asyncio.run(count_async(tokens))

    assert count == compute_fake_count(model=NEWER, messages=HELLO)
    assert [(call.backend, call.status) for call in service.requests] == [
        ("bedrock", 200),
        ("bedrock", 400),
        ("mantle", 200),
    ]


def test_bedrock_api_key_applies_to_mantle(harness, service):
    with harness.recording(env=NO_AWS_KEYS) as tokens:
        client = anthropic.AnthropicBedrock(api_key=service.account.aws_api_key)
        count = tokens.count(client=client, model=f"anthropic.{NEWER}", messages=HELLO)

    assert count == compute_fake_count(model=NEWER, messages=HELLO)


@parametrize_routes(
    [AiplatformRoute(transport=name) for name in ("grpc", "grpc_asyncio", "rest", "rest_asyncio")]
)
def test_derived_count_works_after_aiplatform_client_closes(route, harness, service):
    with harness.recording() as tokens:
        route.count(service, messages=HELLO)
        assert tokens.calls[0].on(NEWER) == compute_fake_count(model=NEWER, messages=HELLO)


def test_each_vertex_recording_fetches_new_token(harness, service):
    for token in ("first-token", "second-token"):
        service.account.google_access_token = token
        with harness.recording() as tokens:
            tokens.count(backend="vertex", model=MODEL, messages=build_messages(f"Run {len(service.counts)}"))

    assert [call.kind for call in service.requests] == ["token", "count"] * 2
    assert "-token" not in harness.dump_fixtures()


def test_client_for_other_backend_is_rejected(harness):
    with harness.replaying() as tokens, pytest.raises(RequestError, match="the client is for vertex"):
        tokens.count(backend="direct", client=anthropic.AnthropicVertex(), model=MODEL, messages=HELLO)


def test_autouse_dummy_key_affects_only_application_client(project):
    project.write("data.py", DATA)
    project.write(
        "test_suite.py",
        """
        import os
        import anthropic, pytest
        from data import REQUESTS, TOKENS

        @pytest.fixture(autouse=True)
        def dummies(monkeypatch):
            for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY", "AWS_ACCESS_KEY_ID",
                         "AWS_SESSION_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS"):
                monkeypatch.setenv(name, "dummy-value")

        def test_tokens(tokens):
            assert [tokens.count(**request) for request in REQUESTS] == [TOKENS] * 4
            assert os.environ["ANTHROPIC_API_KEY"] == os.environ["AWS_SESSION_TOKEN"] == "dummy-value"

        def test_own_client():
            messages = REQUESTS[0]["messages"]
            anthropic.Anthropic().messages.count_tokens(model="claude-haiku-4-5", messages=messages)
        """,
    )
    result = project.record()

    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*Could not record*401*", "*ANTHROPIC_API_KEY*dummy key*"])
    assert len(project.read_fixtures()) == 4


def test_error_names_network_blocker(project):
    project.write(
        "test_suite.py",
        f"""
        import anthropic

        def test_count(tokens):
            tokens.count(model="{MODEL}", messages={HELLO}, client=anthropic.Anthropic(max_retries=0))
        """,
    )
    result = project.record("-p", "recording", "--block-network")

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*network blocker*--block-network*"])


def test_offline_imports_no_sdk_and_recording_without_one_names_the_extra(project, harness):
    project.write("data.py", DATA)
    project.preloads_sdks = False
    project.write(
        "test_suite.py",
        """
        import sys
        import pytest
        from data import REQUESTS, TOKENS

        @pytest.mark.parametrize("fields", REQUESTS)
        def test_count(tokens, fields):
            assert tokens.count(**fields) == TOKENS
            assert not {"anthropic", "botocore", "google.auth", "httpx", "httpx2"} & set(sys.modules)
        """,
    )
    project.write("uninstalled.py", "import sys\nsys.modules.update(anthropic=None, boto3=None)\n")
    result = project.record("-p", "uninstalled")

    result.assert_outcomes(failed=4)
    for backend, extra in {
        "direct": "anthropic",
        "bedrock": "bedrock",
        "vertex": "vertex",
        "foundry": "anthropic",
    }.items():
        result.stdout.re_match_lines([rf".* on {backend}: .*tokvcr\[{extra}\]"])

    harness.directory = project.path / "fixtures"
    with harness.recording() as tokens:
        for request in REQUESTS:
            tokens.count(**request)
    project.replay().assert_outcomes(passed=4)
