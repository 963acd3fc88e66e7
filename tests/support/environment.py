"""Environment variables that could direct a client to a real service."""

from collections.abc import Mapping

# google-auth accepts only the lowercase value.
METADATA_OFF = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}

_PROVIDER_PREFIXES = (
    "ANTHROPIC_",
    "AWS_",
    "AZURE_",
    "BOTO_",
    "CLOUD_ML_",
    "CLOUDSDK_",
    "GCE_",
    "GCLOUD_",
    "GEMINI_",
    "GOOGLE_",
    "OPENAI_",
    "VERTEX",
)


def remove_provider_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` without provider settings, credentials and proxies."""
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith(_PROVIDER_PREFIXES) and not name.lower().endswith("_proxy")
    }
