"""The suites that every recorder replays."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks import prompts


class Workload(NamedTuple):
    title: str
    test_count: int
    build_request: Callable[[int], prompts.Request] = prompts.build_small_request
    calls_per_test: int = 1
    client: str = "direct"
    # The `[tool.tokvcr]` table. Workloads with equal settings share a project.
    settings: str = ""


_MAIN_WORKLOADS = {
    "small": Workload("One 200-byte request", 100),
    "many": Workload("200 small requests", 1, calls_per_test=200),
    "tools": Workload("A 40 kB request with 30 tools", 30, prompts.build_tool_request),
}
_MAIN_CLIENTS = (
    "direct",
    "async",
    "bedrock",
    "vertex",
    "foundry",
    "boto3",
    "openai",
    "gemini",
    "httpx",
    "tokens",
)
_TOOL_LOOP = Workload("A 20-turn tool loop, 100 values masked", 50, prompts.build_tool_loop)
# Matches 20 times in a tool loop.
_RULE = r"dehydrate = { page = '\bpage_\d+' }"

WORKLOADS = {
    **{
        f"{name}-{client}": workload._replace(client=client)
        for name, workload in _MAIN_WORKLOADS.items()
        for client in _MAIN_CLIENTS
    },
    "document": Workload("An 800 kB document", 10, prompts.build_document),
    "image": Workload("A 5 MB image", 3, prompts.build_image),
    "uuids": Workload("5,000 UUIDs", 10, prompts.build_uuid_list),
    "chinese": Workload("40 kB of Chinese", 50, prompts.build_chinese_text),
    "loop": _TOOL_LOOP,
    "objects": _TOOL_LOOP._replace(title="The tool loop, with SDK block objects", client="objects"),
    "rule": _TOOL_LOOP._replace(title="The tool loop, with a custom rule", settings=_RULE),
}
# On the Developer API, google-genai's `count_tokens` rejects tools.
WORKLOADS["tools-gemini"] = WORKLOADS["tools-gemini"]._replace(client="vertex-gemini")
