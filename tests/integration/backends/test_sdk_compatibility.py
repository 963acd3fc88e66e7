"""An SDK that lacks a private name or an operation causes an error that includes its version."""

import re

import anthropic
import boto3
import botocore
import botocore.loaders
import pytest

from tests.integration.backends.routes import AWS_MODEL, MODEL, build_messages
from tokvcr.errors import RecordingError, TokvcrError, UnsupportedSdkError

MESSAGES = build_messages("Hello there")


@pytest.mark.parametrize("name", ["_custom_headers", "_middleware", "_client"])
def test_renamed_client_attribute_is_an_error(name, harness):
    with harness.recording():
        client = anthropic.Anthropic()
        client.messages.count_tokens(model=MODEL, messages=MESSAGES)
    vars(client)[f"{name}_renamed"] = vars(client).pop(name)

    pattern = re.escape(f"anthropic {anthropic.__version__}: it has no Anthropic.{name},")
    with pytest.raises(UnsupportedSdkError, match=pattern), harness.replaying():
        client.messages.count_tokens(model=MODEL, messages=MESSAGES)


def test_renamed_prepare_method_is_an_error(harness, monkeypatch):
    monkeypatch.delattr(anthropic._base_client.SyncAPIClient, "_copy_and_prepare")
    with (
        pytest.raises(UnsupportedSdkError, match=rf"{anthropic.__version__}.*_copy_and_prepare"),
        harness.replaying(),
    ):
        anthropic.Anthropic().messages.count_tokens(model=MODEL, messages=iter(MESSAGES))


def test_renamed_botocore_attribute_is_an_error(harness):
    def count():
        client = boto3.Session().client("bedrock-runtime")
        del client._endpoint
        client._make_request(client.meta.service_model.operation_model("CountTokens"), {}, {})

    with (
        pytest.raises(TokvcrError, match=rf"botocore {botocore.__version__}.*_endpoint"),
        harness.replaying(),
    ):
        count()


@pytest.fixture
def _without_count_tokens(monkeypatch):
    """Removes the operation from the service model, as in boto3 1.37."""
    load_service_model = botocore.loaders.Loader.load_service_model

    def load_without_count_tokens(self, *args, **kwargs):
        model = load_service_model(self, *args, **kwargs)
        model.get("operations", {}).pop("CountTokens", None)
        return model

    monkeypatch.setattr(botocore.loaders.Loader, "load_service_model", load_without_count_tokens)


@pytest.mark.usefixtures("_without_count_tokens")
def test_boto3_without_count_tokens_names_the_required_version(harness):
    pattern = rf"botocore {botocore.__version__} has no .*count_tokens.*boto3>=1\.40\.14"
    with pytest.raises(RecordingError, match=pattern), harness.recording() as tokens:
        tokens.count(backend="bedrock", model=AWS_MODEL, messages=MESSAGES)
    with harness.replaying(), pytest.raises(AttributeError, match=pattern):
        boto3.Session().client("bedrock-runtime").count_tokens(modelId=AWS_MODEL, input={})
