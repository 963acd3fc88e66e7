"""What is known about each provider without importing it. Loaded at start-up, so it imports nothing."""


class ServerVariables:
    """The environment variables that direct a provider's clients to the replay server."""

    def __init__(
        self,
        *,
        base_urls: dict[str, str] | None = None,
        keys: tuple[tuple[str, ...], ...] = (),
        defaults: dict[str, str] | None = None,
        conflicts: tuple[str, ...] = (),
    ) -> None:
        # By variable: the name of the backend, followed by the path that its clients expect in a base URL.
        self.base_urls = base_urls or {}
        # The variables of each credential. They get a dummy value.
        self.keys = keys
        # Values that a client requires, for variables that are not set.
        self.defaults = defaults or {}
        # Variables that a client rejects together with a base URL.
        self.conflicts = conflicts


class ProviderManifest:
    def __init__(
        self,
        *,
        vendor: str,
        backends: tuple[str, ...],
        apis: tuple[str, ...],
        model_prefixes: tuple[str, ...],
        environment_prefixes: tuple[str, ...],
        url_markers: tuple[str, ...],
        grpc_markers: tuple[str, ...] = (),
        generation_markers: tuple[str, ...] = (),
        max_tokens_paths: tuple[tuple[str, ...], ...] = (),
        gateway_backends: tuple[str, ...] = (),
        internal_backends: dict[str, str] | None = None,
        price_sources: dict[str, str] | None = None,
        us_price_multipliers: dict[str, str] | None = None,
        patches: dict[str, str] | None = None,
        server_variables: ServerVariables | None = None,
    ) -> None:
        # The name of the provider's package, and of the vendor in genai-prices and in Bedrock ids.
        self.vendor = vendor
        self.module = f"tokvcr.providers.{vendor}.provider"
        # The name of each of its models starts with one of these.
        self.model_prefixes = model_prefixes
        # The names that users select, and the names that occur only in keys, each with its public name.
        self.backends = backends
        self.internal_backends = internal_backends or {}
        # Backends with the same URL path, which are indistinguishable behind a gateway.
        self.gateway_backends = gateway_backends
        # By backend: the price of `inference_geo="us"` as a decimal multiple of the standard price.
        self.us_price_multipliers = us_price_multipliers or {}
        # By backend: the genai-prices provider that lists its prices, if not the model's vendor.
        self.price_sources = price_sources or {}
        # The values of `CountRequest.api`.
        self.apis = apis
        self.environment_prefixes = environment_prefixes
        # Every count request has one of these in its URL or gRPC method name. Providers may share them.
        self.url_markers = url_markers
        self.grpc_markers = grpc_markers
        # Every generation request has one of these in its URL.
        self.generation_markers = generation_markers
        # The locations of the output limit in the body of a generation request.
        self.max_tokens_paths = max_tokens_paths
        # By third-party module: the function that patches it, relative to the `tokvcr` package.
        self.patches = patches or {}
        self.server_variables = server_variables or ServerVariables()


_ANTHROPIC_SDK = "providers.anthropic.sdk"
_ANTHROPIC = ProviderManifest(
    vendor="anthropic",
    model_prefixes=("claude",),
    backends=("direct", "bedrock", "vertex", "foundry"),
    internal_backends={"mantle": "bedrock"},
    gateway_backends=("direct", "foundry", "mantle"),
    # From Anthropic's pricing page. On Bedrock and Vertex, the endpoint or the model id selects the region.
    us_price_multipliers={"direct": "1.1", "foundry": "1.1"},
    price_sources={"bedrock": "aws", "mantle": "aws", "vertex": "google", "foundry": "azure"},
    apis=("messages", "converse", "generation", "profile", "malformed"),
    environment_prefixes=(
        *("ANTHROPIC_", "AWS_", "AZURE_"),
        *("GOOGLE_", "GCLOUD_", "CLOUD_ML_", "CLOUDSDK_", "GCE_"),
    ),
    url_markers=("/count_tokens", "/count-tokens"),
    grpc_markers=("/RawPredict",),
    generation_markers=("/v1/messages", "/converse", "/invoke", "/publishers/anthropic/"),
    max_tokens_paths=(("max_tokens",), ("inferenceConfig", "maxTokens")),
    server_variables=ServerVariables(
        base_urls={
            "ANTHROPIC_BASE_URL": "direct",
            "ANTHROPIC_AWS_BASE_URL": "direct",
            "ANTHROPIC_GOOGLE_CLOUD_BASE_URL": "direct",
            "ANTHROPIC_FOUNDRY_BASE_URL": "foundry",
            "ANTHROPIC_BEDROCK_BASE_URL": "bedrock",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "bedrock",
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "mantle",
            "ANTHROPIC_VERTEX_BASE_URL": "vertex/v1",
        },
        keys=(
            ("ANTHROPIC_API_KEY",),
            ("ANTHROPIC_FOUNDRY_API_KEY",),
            ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        ),
        defaults={
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "CLOUD_ML_REGION": "global",
            "ANTHROPIC_VERTEX_PROJECT_ID": "tokvcr-dummy-project",
        },
        conflicts=("ANTHROPIC_FOUNDRY_RESOURCE",),
    ),
    patches={
        "anthropic": f"{_ANTHROPIC_SDK}.anthropic_requests.patch",
        "botocore.client": f"{_ANTHROPIC_SDK}.botocore_requests.patch",
        "botocore.session": f"{_ANTHROPIC_SDK}.botocore_sessions.patch",
        "aiobotocore.client": f"{_ANTHROPIC_SDK}.botocore_requests.patch_async",
        "aiobotocore.session": f"{_ANTHROPIC_SDK}.botocore_sessions.patch_async",
        "google.cloud.aiplatform_v1.services.prediction_service": f"{_ANTHROPIC_SDK}.aiplatform.patch",
        "google.cloud.aiplatform_v1beta1.services.prediction_service": f"{_ANTHROPIC_SDK}.aiplatform.patch",
    },
)

_OPENAI = ProviderManifest(
    vendor="openai",
    model_prefixes=("gpt-", "chatgpt-", "o1", "o3", "o4", "codex-", "computer-use-"),
    backends=("openai",),
    # On Azure, `model` is the name of a deployment, and recording needs other variables.
    internal_backends={"azure-openai": "openai"},
    price_sources={"azure-openai": "azure"},
    apis=("responses", "chat"),
    environment_prefixes=("OPENAI_", "AZURE_"),
    url_markers=("/responses/input_tokens",),
    generation_markers=("/responses", "/chat/completions"),
    max_tokens_paths=(("max_output_tokens",), ("max_completion_tokens",)),
    server_variables=ServerVariables(
        base_urls={"OPENAI_BASE_URL": "openai/v1", "AZURE_OPENAI_ENDPOINT": "azure-openai"},
        keys=(("OPENAI_API_KEY",), ("AZURE_OPENAI_API_KEY",)),
    ),
    patches={
        "openai": "providers.openai.sdk.patches.patch",
        "openai.resources.responses.input_tokens": "providers.openai.sdk.transforms.patch",
        "openai.resources.beta.responses.input_tokens": "providers.openai.sdk.transforms.patch",
    },
)

_GEMINI_SDK = "providers.gemini.sdk"
_GEMINI = ProviderManifest(
    vendor="gemini",
    model_prefixes=("gemini",),
    backends=("gemini", "vertex-gemini"),
    price_sources={"gemini": "google", "vertex-gemini": "google"},
    apis=("gemini",),
    environment_prefixes=("GEMINI_", "GOOGLE_"),
    url_markers=(":countTokens", "%3AcountTokens"),
    grpc_markers=("/CountTokens",),
    generation_markers=(":generateContent", ":streamGenerateContent"),
    max_tokens_paths=(("generationConfig", "maxOutputTokens"),),
    server_variables=ServerVariables(
        base_urls={"GOOGLE_GEMINI_BASE_URL": "gemini", "GOOGLE_VERTEX_BASE_URL": "vertex-gemini"},
        keys=(("GEMINI_API_KEY", "GOOGLE_API_KEY"),),
    ),
    patches={
        "google.genai._api_client": f"{_GEMINI_SDK}.genai_requests.patch",
        "google.genai.models": f"{_GEMINI_SDK}.genai_shortcut.patch",
        "google.genai._transformers": f"{_GEMINI_SDK}.genai_requests.patch_transformers",
        "google.cloud.aiplatform_v1.services.llm_utility_service": f"{_GEMINI_SDK}.aiplatform.patch",
        "google.cloud.aiplatform_v1.services.prediction_service": f"{_GEMINI_SDK}.aiplatform.patch",
        "google.cloud.aiplatform_v1beta1.services.prediction_service": f"{_GEMINI_SDK}.aiplatform.patch",
        "vertexai.generative_models._generative_models": f"{_GEMINI_SDK}.aiplatform_vertexai.patch",
    },
)

MANIFESTS = (
    _ANTHROPIC,
    _OPENAI,
    _GEMINI,
)

VENDORS = tuple(manifest.vendor for manifest in MANIFESTS)
MODEL_PREFIXES = tuple(prefix for manifest in MANIFESTS for prefix in manifest.model_prefixes)
DEFAULT_BACKEND = MANIFESTS[0].backends[0]
BACKEND_NAMES = tuple(name for manifest in MANIFESTS for name in manifest.backends)
_INTERNAL_BACKENDS = {
    name: public_name for manifest in MANIFESTS for name, public_name in manifest.internal_backends.items()
}
STORED_BACKEND_NAMES = (*BACKEND_NAMES, *_INTERNAL_BACKENDS)
GATEWAY_BACKEND_NAMES = tuple(name for manifest in MANIFESTS for name in manifest.gateway_backends)
ENVIRONMENT_PREFIXES = tuple(prefix for manifest in MANIFESTS for prefix in manifest.environment_prefixes)
URL_MARKERS = tuple(marker for manifest in MANIFESTS for marker in manifest.url_markers)
GRPC_MARKERS = tuple(marker for manifest in MANIFESTS for marker in manifest.grpc_markers)
GENERATION_MARKERS = tuple(marker for manifest in MANIFESTS for marker in manifest.generation_markers)
MAX_TOKENS_PATHS = tuple(path for manifest in MANIFESTS for path in manifest.max_tokens_paths)
PATCHES = tuple(patch for manifest in MANIFESTS for patch in manifest.patches.items())

LEGACY_COMPLETION_REASON = "the request is a legacy text completion"
OTHER_VENDOR_REASON = "the model is another vendor's"
# Generation endpoints that no provider counts. By path suffix, first match first: the reason to report,
# and a pattern for a JSON key that the body must contain.
UNTRACKED_ENDPOINTS = {
    "/responses": ("/responses is not under a known base URL", "model"),
    "/completions": (LEGACY_COMPLETION_REASON, "prompt"),
    "/v1/complete": (LEGACY_COMPLETION_REASON, "prompt"),
    ":rawPredict": (OTHER_VENDOR_REASON, "messages"),
    ":streamRawPredict": (OTHER_VENDOR_REASON, "messages"),
    "/api/chat": ("/api/chat is not supported", "model"),
    "/api/generate": ("/api/generate is not supported", "model"),
    "/v2/chat": ("/v2/chat is not supported", "model"),
}


def get_public_backend_name(name: str) -> str:
    return _INTERNAL_BACKENDS.get(name, name)
