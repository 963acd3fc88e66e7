"""The real frameworks, each in a project of its own."""

import importlib.util
import json
import os
import textwrap

import pytest

FRAMEWORKS = {
    "langchain_anthropic": """
        from langchain_anthropic import ChatAnthropic
        from langchain_core.messages import HumanMessage

        def counting(text, **options):
            model = ChatAnthropic(model="claude-sonnet-4-6", **options)
            return model.get_num_tokens_from_messages([HumanMessage(text)])

        ROUTES = {"plain": counting, "beta": partial(counting, betas=["a-beta"])}
    """,
    "langchain_aws": """
        from langchain_aws import ChatBedrock, ChatBedrockConverse
        from langchain_core.messages import HumanMessage

        def counting(chat, model, text):
            # The tokenizer that it falls back to would be downloaded.
            model = chat(model=model, provider="anthropic", custom_get_token_ids=lambda text: [0])
            return model.get_num_tokens_from_messages([HumanMessage(text)])

        ROUTES = {
            "converse": partial(counting, ChatBedrockConverse, "us.anthropic.claude-sonnet-4-6"),
            "invoke": partial(counting, ChatBedrock, "us.anthropic.claude-sonnet-4-6"),
            "converse-profile": partial(counting, ChatBedrockConverse, os.environ["PROFILE"]),
            "invoke-profile": partial(counting, ChatBedrock, os.environ["PROFILE"]),
        }
    """,
    "pydantic_ai": """
        from anthropic import AsyncAnthropicBedrock
        from pydantic_ai.messages import ModelRequest
        from pydantic_ai.models import ModelRequestParameters
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.anthropic import AnthropicProvider
        from pydantic_ai.providers.bedrock import BedrockProvider

        def counting(model, text):
            messages = [ModelRequest.user_text_prompt(text)]
            return asyncio.run(model.count_tokens(messages, None, ModelRequestParameters())).input_tokens

        def direct(text):
            provider = AnthropicProvider(api_key=os.environ.get("ANTHROPIC_API_KEY", "dummy"))
            return counting(AnthropicModel("claude-sonnet-4-6", provider=provider), text)

        def converse(text):
            provider = BedrockProvider(region_name="us-east-1")
            return counting(BedrockConverseModel("us.anthropic.claude-sonnet-4-6", provider=provider), text)

        def bedrock_url(text):
            provider = AnthropicProvider(anthropic_client=AsyncAnthropicBedrock())
            return counting(AnthropicModel("anthropic.claude-sonnet-4-6", provider=provider), text)

        ROUTES = {"direct": direct, "converse": converse, "bedrock-url": bedrock_url}
    """,
    "llama_index": """
        from llama_index.llms.anthropic import Anthropic

        ROUTES = {"direct": lambda text: len(Anthropic(model="claude-sonnet-4-6").tokenizer.encode(text))}
    """,
    "strands": """
        from strands.models.anthropic import AnthropicModel
        from strands.models.bedrock import BedrockModel

        def counting(kind, model_id, text):
            model = kind(model_id=model_id, max_tokens=99, use_native_token_count=True)
            return asyncio.run(model.count_tokens([{"role": "user", "content": [{"text": text}]}]))

        ROUTES = {
            "direct": partial(counting, AnthropicModel, "claude-sonnet-4-6"),
            "bedrock": partial(counting, BedrockModel, "anthropic.claude-sonnet-4-6"),
        }
    """,
    "litellm": """
        import cassetter, litellm, vcr
        from litellm.llms.vertex_ai.vertex_llm_base import VertexBase

        RECORDING = "FORCE_VCR" in os.environ

        def counting(model, base, key, text):
            messages = [{"role": "user", "content": text}]
            base, key = (base, key) if RECORDING else ("http://127.0.0.1:9", "dummy")
            counted = litellm.acount_tokens(model, messages, api_key=key, api_base=base)
            return asyncio.run(counted).total_tokens

        def vertex(text):
            async def token(*_, **__):
                return "dummy", "dummy"

            with pytest.MonkeyPatch.context() as patch:
                if not RECORDING:
                    patch.setattr(VertexBase, "_ensure_access_token_async", token)
                return counting("vertex_ai/claude-sonnet-4-6", URL, None, text)

        def under(recorder, text):
            with recorder.use_cassette("cassette.yaml", record_mode="none"):
                return ROUTES["direct"](text)

        URL = os.environ.get("ANTHROPIC_BASE_URL")
        FOUNDRY = f"{URL}/foundry"
        ROUTES = {
            "direct": partial(counting, "anthropic/claude-sonnet-4-6", URL, "fakeserver-api-key"),
            "bedrock": partial(
                counting, "bedrock/anthropic.claude-sonnet-4-6", URL, "fakeserver-aws-api-key"
            ),
            "foundry": partial(counting, "azure_ai/claude-sonnet-4-6", FOUNDRY, "fakeserver-foundry-key"),
            "vertex": vertex,
            "under-vcrpy": partial(under, vcr),
            "under-cassetter": partial(under, cassetter),
        }
    """,
}
BACKENDS = {
    "langchain_anthropic": ["direct"] * 2,
    "langchain_aws": ["bedrock"] * 4,
    "pydantic_ai": ["direct", "bedrock", "bedrock"],
    "llama_index": ["direct"],
    "strands": ["direct", "bedrock"],
    "litellm": ["direct", "bedrock", "foundry", "vertex", "direct", "direct"],
}
IMPORTS = "import asyncio, os, pytest\nfrom functools import partial\n"
TESTS = """
        @pytest.mark.parametrize("route", ROUTES)
        def test_recorded(route, tokens):
            count = ROUTES[route](f"Counted through {route}.")
            assert tokens.calls == [count]

        @pytest.mark.parametrize("route", ROUTES)
        def test_unrecorded(route):
            try:
                ROUTES[route]("Nobody has counted this.")
            except BaseException:
                pass
"""
NO_DOWNLOADS = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "HF_HUB_OFFLINE": "1",
}


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_framework_records_replays_and_cannot_hide_miss(project, service, framework):
    if importlib.util.find_spec(framework) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{framework} is not installed")
    routes = len(BACKENDS[framework])
    project.write("test_it.py", IMPORTS + textwrap.dedent(FRAMEWORKS[framework] + TESTS))
    env = NO_DOWNLOADS | {"PROFILE": service.add_profile("anthropic.claude-sonnet-4-6")}

    project.record("-k", "test_recorded", env=env).assert_outcomes(passed=routes)
    assert [call.backend for call in service.counts] == BACKENDS[framework]
    assert service.account.aws_account not in json.dumps(project.read_fixtures())

    replayed = project.replay("-rf", env=env)
    replayed.assert_outcomes(passed=routes, failed=routes)
    replayed.stdout.fnmatch_lines(["*test_unrecorded*", "No fixture for this request*"] * routes)
    replayed.stdout.no_fnmatch_line("FAILED*test_recorded*")
