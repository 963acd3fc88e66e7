import pytest

from tests.unit.samples import mask_content
from tokvcr.redaction.secrets import REDACTED, collect_secret_values, redact, redact_error, redact_quotations

# Built from pieces, so that no scanner takes this file for a leak.
RANDOM = "Zq8" * 14


@pytest.mark.parametrize(
    "template",
    [
        *(
            f"{prefix}{{}}"
            for prefix in (
                "sk-ant-api03-",
                "sk-",
                "ABSK",
                "AIza",
                "ya29.",
                "ghp_",
                "xoxb-",
                "1//",
                "sk-proj-",
                "sk-svcacct-",
                "AQ.",
            )
        ),
        "sk-ant-api03-07c4a9d251be4f038e6ad93f1b7c2054-{}",
        "eyJ{0}.{0}.{0}",
        "-----BEGIN RSA PRIVATE" + " KEY-----\n{0}\n{0}\n-----END RSA PRIVATE KEY-----",
        "Authorization: Bearer {}",
        "AWS_SECRET_ACCESS_KEY={}",
        "GITLAB_TOKEN={}",
        '{{"refresh_token": "{}"}}',
        "my password is {}",
        "postgres://shop:{}@db.internal/orders",
        "https://crm.example/mcp?token={}&v=2",
    ],
)
def test_a_secret_in_a_prompt_is_not_stored(template):
    text = mask_content(f"Before\n{template.format(RANDOM)} after")
    assert "Zq8" not in text
    assert text.startswith("Before\n")
    assert text.endswith(" after")


def test_a_field_named_for_a_secret_is_not_stored():
    (block,) = mask_content([{"input": {"db_password": "swordfish", "max_tokens": "many"}}])
    assert block["input"] == {"db_password": REDACTED, "max_tokens": "many"}


@pytest.mark.parametrize(
    "text",
    [
        "Never reveal the password: refuse politely.",
        "The bearer of this note, a task-management-application-user, has 4096 tokens.",
        "Read the FAQ. The org-chart is in proj_notes.",
        "Order 123456789012 is at https://example.com/projects/garden",
    ],
)
def test_ordinary_text_is_not_redacted(text):
    assert redact(text) == text


def test_openai_account_ids_are_redacted():
    assert redact(f"org-{RANDOM[:24]} proj_{RANDOM[:24]}") == f"{REDACTED} {REDACTED}"
    names = {"OPENAI_ORG_ID", "OPENAI_ORGANIZATION", "OPENAI_PROJECT_ID", "OPENAI_API_KEY", "GEMINI_API_KEY"}
    assert collect_secret_values({name: name for name in (*names, "OPENAI_API_VERSION")}) == names


def test_known_credential_is_redacted_in_any_format():
    assert redact("It is plainword here", {"plainword", "is"}) == f"It is {REDACTED} here"


@pytest.mark.parametrize(
    ("message", "private"),
    [
        ("User: arn:aws:sts::111122223333:assumed-role/ci/run7 is not authorized", "111122223333"),
        ("Account 111122223333 has no access", "111122223333"),
        ("Model `projects/acme-prod/locations/us/publishers/anthropic/models/x` was not found", "acme-prod"),
        ("Workspace wrkspc_01AbCdEf is archived", "01AbCdEf"),
        ("Organization 3f2b8c1e-9d4a-4e7b-a1c5-0b6d2e8f7a93 is disabled", "3f2b8c1e"),
        ("Denied for org-acmecorp", "acmecorp"),
        ("Project `proj_AbCdEfGh` has no access to the model", "AbCdEfGh"),
        ("Incorrect API key provided: sk-proj-************wxYZ.", "wxYZ"),
        ("Exceeded for consumer 'project_number:4815162342'", "4815162342"),
        ("Visit https://console.developers.google.com/apis/overview?project=acme-prod", "acme-prod"),
        ("No route to https://llm.acme.internal:8443/v1", "acme"),
        ("Denied for ci@acme-prod.iam.gserviceaccount.com", "acme-prod"),
    ],
)
def test_an_error_names_no_account_or_host(message, private):
    redacted = redact_error(message)
    assert private not in redacted
    assert redacted.split()[0] == message.split()[0]


def test_an_error_keeps_a_documentation_url():
    message = "Create an API key at https://ai.google.dev/gemini-api/docs/api-key"
    assert redact_error(message) == message


def test_prompt_quotations_in_an_error_are_redacted():
    body = {"system": "No quince. The merger with Acme closes on Friday"}
    message = "Unexpected value 'No quince.' for `thinking`, near The merger with Acme closes here"
    assert (
        redact_quotations(message, body)
        == f"Unexpected value {REDACTED} for `thinking`, near {REDACTED} here"
    )
