"""Keys are stored data. A change here orphans users' fixtures, unless it comes with a migration."""

import json
from collections import defaultdict
from hashlib import sha1

import pytest
from msgspec.structs import replace

from tests.support.builders import MODEL
from tests.support.paths import RECORDINGS
from tests.unit.samples import LINUX, SETTINGS, build_request, build_settings, compute_format_1_key
from tokvcr.config.settings import ModelSetting
from tokvcr.core.request import CountRequest, normalize_betas
from tokvcr.errors import RequestError
from tokvcr.normalization.dehydration import dehydrate
from tokvcr.providers.anthropic.backends import bedrock

USAGE = RECORDINGS / "usage.jsonl"
ARN = "arn:aws:bedrock:{}:{}:application-inference-profile/x7k2"
VOLATILE = (
    "3f2b8c1e-9d4a-4e7b-a1c5-0b6d2e8f7a93 07c4a9d251be4f038e6ad93f1b7c2054 toolu_01AbC 2027-01-05 "
    "Tue Jan  5 17:25:15 2027 /home/ana/shop/a.txt /tmp/tmpk3_9zq0a -home-ana-shop"
)
GOLDEN = {
    "plain": (build_request(), "18d0586175223a4747bf7c1c0eb27427ae3f3223"),
    "escapes": (
        build_request('é中😀 "\\\n\t\f\b\x00\x7f\u2028/'),
        "17dd46ef2129f3ac6365088d54afdb681801dead",
    ),
    "surrogate": (build_request("\ud800"), "c35f5da8e44dbc93a4d07d1058e1edab5a20780d"),
    "numbers": (
        build_request(numbers=[0, -0.0, 1.0, 0.1, 1e16, 1e-7, 2**70, True, None]),
        "834e3c26275d6a6570bd1c6a1e9fa3cb6fa4f343",
    ),
    "volatile": (build_request(VOLATILE), "24fe278e045b12751f68f4740501ba56f5126e2f"),
    "masked key": (
        build_request(by_day={"2027-01-05": 2, "1999-12-31": 3, "2": 1}),
        "2e552211e9d048cd2b14a8b9d453d229adfac626",
    ),
    "media": (
        build_request([{"type": "image", "source": {"type": "base64", "data": "AAAA"}}]),
        "8fab584a007713232e005c6690b228a7f56ad63f",
    ),
    "betas": (
        replace(build_request(), betas=("a-2025-01-01", "b")),
        "8ebdfb46ace8ab792ec8556abe4cf0646e8f1c76",
    ),
    "converse": (
        CountRequest("bedrock", ARN.format("eu-west-1", 1), {"messages": []}, api="converse"),
        "6ff156f9b2880f507a4ab3e8e3d7f041c4e12f63",
    ),
}


@pytest.mark.parametrize("name", GOLDEN)
def test_golden_keys(name):
    request, expected = GOLDEN[name]
    assert compute_format_1_key(request) == expected


def test_the_key_is_the_sha1_that_the_docs_describe():
    canonical = (
        b'{"body":{"messages":[{"content":"Order \x01order\x02 of \x01date\x02","role":"user"}]},'
        b'"call":{"api":"messages","backend":"direct","betas":[],"maps_to":"claude-sonnet-4-6",'
        b'"model":"claude-sonnet-4-6"}}'
    )
    assert (
        compute_format_1_key("Order A-17 of 2027-01-05", settings=build_settings(order=r"A-\d+"))
        == sha1(canonical).hexdigest()
    )


def test_each_field_that_can_affect_the_response_changes_the_key():
    requests = [
        build_request(),
        build_request("Hello "),
        build_request(system=""),
        build_request(field_from_the_future=1),
        replace(build_request(), betas=("prompt-caching-2024-07-31",)),
        replace(build_request(), betas=("prompt-caching-2025-07-31",)),
        replace(build_request(), api="generation"),
        *(
            replace(build_request(), backend=backend)
            for backend in ("bedrock", "mantle", "vertex", "foundry")
        ),
        *(replace(build_request(), model=f"{prefix}anthropic.{MODEL}") for prefix in ("", "us.", "eu.")),
        *(replace(build_request(), model=f"gpt-4o-{date}") for date in ("2024-05-13", "2024-08-06")),
    ]
    assert len(set(map(compute_format_1_key, requests))) == len(requests)


def test_remapping_a_deployment_changes_the_key():
    def compute_deployment_key(model):
        return compute_format_1_key(
            replace(build_request(), model="prod"),
            settings=SETTINGS._replace(models={"prod": ModelSetting(model)}),
        )

    assert compute_deployment_key(MODEL) != compute_deployment_key("claude-sonnet-5-6")


def test_credentials_accounts_and_order_are_outside_the_key():
    def compute_arn_key(region, account):
        return compute_format_1_key(replace(build_request(), model=ARN.format(region, account)))

    assert compute_arn_key("us-east-1", "111122223333") == compute_arn_key("eu-west-1", "444455556666")
    assert compute_format_1_key(
        build_request(mcp_servers=[{"url": "u", "authorization_token": "t"}])
    ) == compute_format_1_key(build_request(mcp_servers=[{"url": "u"}]))
    assert compute_format_1_key(build_request(system="s", tools=[])) == compute_format_1_key(
        build_request(tools=(), system="s")
    )
    assert normalize_betas("b, token-counting-2024-11-01,a", ["a"]) == ("a", "b")


def test_only_a_max_tokens_that_bedrock_accepts_is_outside_the_key():
    def compute_invoke_key(**limit):
        return compute_format_1_key(
            bedrock.read_invoke(MODEL, {"thinking": {"budget_tokens": 1024}, **limit})
        )

    assert compute_invoke_key(max_tokens=1025) == compute_invoke_key(max_tokens=8192)
    assert (
        len({compute_invoke_key(max_tokens=1025), compute_invoke_key(max_tokens=1024), compute_invoke_key()})
        == 3
    )


def test_circular_request_is_rejected():
    content = []
    content.append({"content": content})
    with pytest.raises(RequestError, match="contains itself"):
        compute_format_1_key(build_request(content))


@pytest.mark.skipif(not USAGE.exists(), reason="needs the real recordings in ../shared")
def test_real_requests_share_a_key_only_through_a_masked_value():
    by_key = defaultdict(dict)
    for row in map(json.loads, USAGE.read_text(encoding="utf-8").splitlines()):
        request = CountRequest(row["backend"], row["model"], row["request"], normalize_betas(row["betas"]))
        dehydrated = dehydrate(request, SETTINGS, LINUX)
        by_key[dehydrated.key][json.dumps(row["request"], sort_keys=True)] = (
            dehydrated.summarize_masked_values()
        )

    assert len(by_key) > 300
    for requests in by_key.values():
        digests = {tuple(masked.digest for masked in values.values()) for values in requests.values()}
        assert len(digests) == len(requests)
