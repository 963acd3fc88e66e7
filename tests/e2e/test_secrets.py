"""Every kind of credential and account id is inserted, and then searched for in all that tokvcr writes."""

import json

import pytest

from tests.support.fake_server.state import Account

# These match no pattern, so they can be redacted only as known values.
ACCOUNT = Account(
    api_key="plantedDirectCredential",
    foundry_key="plantedFoundryCredential",
    aws_api_key="plantedBedrockCredential",
    aws_access_key="PLANTEDACCESSIDENTITY",
    aws_secret_key="plantedSigningCredential",
    aws_account="424242424242",
    google_refresh_token="plantedRefreshCredential",
    google_access_token="plantedAccessCredential",
    google_project="planted-google-project",
    workspace="wrkspc_plantedWorkspace",
)
SESSION_TOKEN = "plantedSessionCredential"
# Concatenated, so that secret scanners do not flag this file.
PROMPT_SECRETS = [
    "sk-ant-" + "api03-planted0123456789abcdef",
    "AKIA" + "PLANTED012345678",
    "ya29." + "planted0123456789",
    "ghp_" + "planted0123456789planted0123456789",
]
SECRETS = {
    "prompt": " ".join(
        [
            *PROMPT_SECRETS,
            "password=planted0pass postgres://app:plantedDbPass@db/app",
            f"arn:aws:iam::{ACCOUNT.aws_account}:role/app {ACCOUNT.api_key} {ACCOUNT.aws_secret_key}",
        ]
    ),
    "header": "plantedGatewayCredential",
    "mcp": [
        {
            "type": "url",
            "name": "a",
            "url": "https://mcp.example/a",
            "authorization_token": "plantedMcpToken",
        },
        {"type": "url", "name": "b", "url": "https://mcp.example/b?token=plantedMcpQuery"},
    ],
}
ERROR_MESSAGE = (
    f"User arn:aws:sts::{ACCOUNT.aws_account}:assumed-role/plantedRole/planted@example.com may not use "
    f"projects/{ACCOUNT.google_project} in {ACCOUNT.workspace} with {PROMPT_SECRETS[0]}, {ACCOUNT.api_key}, "
    f"{ACCOUNT.foundry_key}, {ACCOUNT.aws_access_key} or {SESSION_TOKEN}."
)
CLIENT_COUNT = 8
SUITE = """
    import json, os
    from pathlib import Path

    import anthropic, boto3, httpx, pytest

    SECRETS = json.loads(Path(os.environ["SECRETS"]).read_text())
    MODEL = "claude-sonnet-4-6"

    def build_request(case, client_name):
        system = f"{case} {client_name} {SECRETS['prompt']}{os.environ.get('EDIT', '')}"
        return {"model": MODEL, "system": system, "messages": [{"role": "user", "content": "Hello."}]}

    def send_count(case, client_name, tokens):
        request = build_request(case, client_name)
        if client_name == "tokens":
            return tokens.count(**request, backend="vertex")
        if client_name == "http":
            url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages/count_tokens"
            headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
            return httpx.post(url, headers=headers, json=request).raise_for_status()
        if client_name == "boto3":
            body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 1, **request}
            arn = f"arn:aws:bedrock:us-east-1::foundation-model/anthropic.{body.pop('model')}"
            arguments = {"modelId": SECRETS["profile"] if case == "expected" else arn}
            client = boto3.client("bedrock-runtime")
            return client.count_tokens(**arguments, input={"invokeModel": {"body": json.dumps(body)}})
        headers = {"x-gateway": SECRETS["header"]}
        client = getattr(anthropic, client_name)(max_retries=0, default_headers=headers)
        model = f"anthropic.{MODEL}" if "Bedrock" in client_name else MODEL
        return client.beta.messages.count_tokens(**request | {"model": model}, mcp_servers=SECRETS["mcp"])

    parametrize_clients = pytest.mark.parametrize(
        "client_name",
        "Anthropic AnthropicBedrock AnthropicVertex AnthropicFoundry AnthropicAWS boto3 http tokens".split(),
    )

    @parametrize_clients
    @pytest.mark.tokvcr(errors=True)
    def test_expected(client_name, tokens):
        with pytest.raises(Exception):
            send_count("expected", client_name, tokens)

    @parametrize_clients
    def test_denied(client_name, tokens):
        send_count("denied", client_name, tokens)

    @parametrize_clients
    @pytest.mark.tokvcr(baseline=True)
    def test_counted(client_name, tokens):
        send_count("counted", client_name, tokens)

    @parametrize_clients
    def test_over_budget(client_name, tokens):
        send_count("counted", client_name, tokens)
        tokens.calls[0].assert_within(1)
"""
REPORT_OPTIONS = [f"--tokvcr-report=out/report.{kind}" for kind in ("md", "json", "html")]


def find_leaked_secrets(*texts):
    lines = (line for text in texts for line in text.splitlines())
    return [line[:300] for line in lines if "planted" in line.lower() or ACCOUNT.aws_account in line]


def read_all_output(project, result):
    output_files = project.read_files("fixtures") | project.read_files("out")
    assert {"report.md", "report.json", "report.html", "junit.xml"} <= output_files.keys()
    return [*result.outlines, *result.errlines, *(content.decode() for content in output_files.values())]


def test_no_secret_is_stored_or_shown(project, service):
    service.account, service.checks_bodies = ACCOUNT, False
    profile = service.add_profile("anthropic.claude-sonnet-4-6")
    project.write("test_it.py", SUITE)
    # Outside the test's source, which pytest quotes.
    secrets_file = project.write("inputs.json", json.dumps(SECRETS | {"profile": profile}))
    env, options = {"SECRETS": str(secrets_file)}, [*REPORT_OPTIONS, "--junitxml=out/junit.xml"]
    service.force(400, message=ERROR_MESSAGE, times=CLIENT_COUNT)
    service.force(403, message=ERROR_MESSAGE, times=CLIENT_COUNT)

    record_result = project.record(*options, env=env | {"AWS_SESSION_TOKEN": SESSION_TOKEN})
    record_result.assert_outcomes(passed=2 * CLIENT_COUNT, failed=2 * CLIENT_COUNT)
    assert all(SECRETS["prompt"] in call.body["system"] for call in service.counts)
    assert sum("may not use" in json.dumps(fixture) for fixture in project.read_fixtures()) == CLIENT_COUNT
    assert find_leaked_secrets(*read_all_output(project, record_result)) == []

    miss_result = project.run(
        *options, "-k", "counted", env=env | service.env() | {"EDIT": f" {PROMPT_SECRETS[1]} ok"}
    )
    miss_result.assert_outcomes(failed=CLIENT_COUNT)
    miss_result.stdout.fnmatch_lines(["Nearest fixture*"])
    assert find_leaked_secrets(*read_all_output(project, miss_result)) == []


@pytest.mark.parametrize("backend", ["direct", "bedrock"])
def test_store_requests_false_stores_no_prompt_text_and_miss_names_the_part(project, service, backend):
    project.write_settings(store_requests=False)
    project.write(
        "test_it.py",
        f"""
        import os, pytest

        TOOL = {{"name": "quince_tool", "description": "A quince.", "input_schema": {{"type": "object"}}}}
        REQUEST = dict(
            model="{"anthropic." * (backend == "bedrock")}claude-sonnet-4-6",
            backend="{backend}",
            system="Speak of the quince.",
            tools=[TOOL],
            messages=[{{"role": "user", "content": "A quince, please." + os.environ.get("EDIT", "")}}],
        )

        @pytest.mark.tokvcr(errors=True)
        def test_refused(tokens):
            with pytest.raises(Exception):
                tokens.count(**REQUEST | {{"messages": [{{"role": "user", "content": "No quince."}}]}})

        def test_it(tokens):
            count = tokens.count(**REQUEST)
            count.assert_baseline()
            count.breakdown()
        """,
    )
    service.force(400, message="messages.0.content: Unexpected value 'No quince.' for this field.")
    project.record().assert_outcomes(passed=2)
    assert len(project.read_fixtures()) > 2
    assert [name for name, content in project.read_files().items() if b"quince" in content] == []

    miss_result = project.replay(env={"EDIT": " And a pear."})
    miss_result.assert_outcomes(passed=1, failed=1)
    miss_result.stdout.fnmatch_lines(["*message:0*its text is not stored*"])
    miss_result.stdout.no_fnmatch_line("*system*its text is not stored*")
