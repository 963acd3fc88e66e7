"""Adds a provider to a copy of the package, by one module and one entry in `MANIFESTS`."""

import json
import re
import shutil

import pytest

from tests.support.paths import ROOT

# It shares a URL marker and a patched module with the Anthropic provider.
MANIFEST = """ProviderManifest(
    vendor="toy", backends=("toy",), apis=("lines",), model_prefixes=("toy-",),
    environment_prefixes=("TOY_",), url_markers=("/count_tokens",), generation_markers=("/toy/generate",),
    patches={"botocore.session": "providers.toy.provider.patch"},
)"""
TESTS = """
    import os

    import httpx
    import pytest

    import tokvcr

    TEXT = "one two three " + os.environ.get("EXTRA_TEXT", "")

    def count(tokens, text=TEXT):
        return tokens.count(backend="toy", model="toy-1", messages=[{"role": "user", "content": text}])

    def post(path, lines, transport=None):
        body = {"model": "toy-1", "lines": lines}
        return httpx.Client(transport=transport).post(f"SERVICE_URL/toy/{path}", json=body)

    def generate(lines):
        post("generate", lines, httpx.MockTransport(lambda request: httpx.Response(200)))

    def test_baseline(tokens):
        assert count(tokens).assert_baseline().assert_fits() == len(TEXT.split())

    @pytest.mark.tokvcr(track=True)
    def test_tracking():
        generate([TEXT])
        generate([TEXT, "four"])

    def test_http_request_shares_the_fixture(tokens):
        assert count(tokens, "a b") == 2
        if "FORCE_VCR" not in os.environ:
            assert post("count_tokens", ["a b"]).json() == {"words": 2}

    def test_optional_capabilities(tokens):
        result = count(tokens, "a b")
        with tokens.watch() as watched:
            generate(["a b"])
        for check in (
            result.assert_cacheable,
            lambda: result.assert_same_prefix(result),
            lambda: watched.assert_cache_hit_rate("50%"),
        ):
            with pytest.raises(tokvcr.RequestError, match="format 'lines' has no cache breakpoints"):
                check()
        with pytest.raises(tokvcr.RequestError, match="format 'lines' has no breakdown"):
            result.breakdown()

    def test_both_providers_patch_one_module():
        import botocore.session

        assert botocore.session.is_patched_by_toy
        assert hasattr(botocore.session.Session.create_client, "__wrapped__")
"""


@pytest.fixture
def toy_project(project, service, tmp_path):
    package = shutil.copytree(ROOT / "tokvcr", tmp_path / "tokvcr")
    (package / "providers/toy").mkdir()
    (package / "providers/toy/__init__.py").touch()
    shutil.copy(ROOT / "tests/support/toy_provider.py", package / "providers/toy/provider.py")
    manifests = package / "manifests.py"
    manifests.write_text(
        re.sub(r"(?m)^MANIFESTS = [^)]*\)", rf"\g<0> + ({MANIFEST},)", manifests.read_text())
    )
    project.pythonpath.append(tmp_path)
    project.write("test_toy.py", TESTS.replace("SERVICE_URL", service.url))
    return project


def test_provider_records_replays_and_checks_baselines(toy_project):
    project, recording_env = toy_project, {"TOY_API_KEY": "dummy"}
    project.record("--tokvcr-accept", env=recording_env).assert_outcomes(passed=5)
    assert sorted(baseline["tokens"] for baseline in project.read_baselines()) == [3, 7]
    project.replay().assert_outcomes(passed=5)

    listed = json.loads(project.run_cli("list", "--json").stdout.str())["fixtures"]
    assert {row["preview"] for row in listed} == {"one two three", "four", "a b"}
    counted = project.run_cli("count", "-", "--backend=toy", "--model=toy-1", "--json", stdin="a b")
    (row,) = json.loads(counted.stdout.str())["counts"]
    assert (row["tokens"], row["source"], row["window"]) == (2, "api", 100)

    # A longer prompt fails with no fixture, and again once it is recorded.
    extra_text = {"EXTRA_TEXT": "word " * 50}
    project.replay(env=extra_text).assert_outcomes(passed=3, failed=2)
    result = project.record(env=recording_env | extra_text)
    # While recording, tracked requests are checked at teardown.
    result.assert_outcomes(passed=4, failed=1, errors=1)
    result.stdout.fnmatch_lines(["Tokens grew for tracked requests: 7 -> 107 *", "*Tokens grew: 3 -> 53 *"])
