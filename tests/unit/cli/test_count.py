import base64
import codecs
import io
import json

import pytest
from PIL import Image

from tests.support.builders import MODEL, build_body, build_request
from tests.support.cli import (
    add_fixture,
    get_only_row,
)

TEXT = "Réponds en français.\n用中文回答。\n"
NEWER_MODEL = "claude-opus-4-8"


def build_image(format):
    file = io.BytesIO()
    Image.new("RGB", (56, 84)).save(file, format)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [TEXT.replace("\n", "\r\n"), TEXT.replace("\n", "\r"), f"\ufeff{TEXT}"],
    ids=["crlf", "cr", "bom"],
)
def test_newline_style_and_bom_do_not_change_key(count, content):
    key = add_fixture(TEXT, 21)
    row = get_only_row(count(content, name="My Prompt é.TXT"))
    assert (row["key"], row["tokens"]) == (key, 21)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.encode("utf-16"), "UTF-16"),
        ("Hello".encode("utf-16-le"), "UTF-16"),
        ("one\ncafé".encode("cp1252"), "not UTF-8 (byte 0xE9 in line 2)"),
        (codecs.BOM_UTF8 + b" \r\n", "empty"),
        (b"PK\3\4\0\0\0\0", "NUL bytes"),
        (b'{"messages": [{"role": "user", "content": "Hi"},]}', "not valid JSON"),
        (b'{"Model": "m", "Messages": []}', "not lower case"),
        (b'{"model": "m", "messages": "Hi"}', "$.messages"),
        (b'{"model": "m", "messages": []}', "at least one"),
        (json.dumps(build_body("Hi", betas=[1])), "$.betas[0]"),
        (json.dumps(build_body("Hi", extra_body=3)), "$.extra_body"),
        (json.dumps(build_body("Hi", top_p=float("nan"))), "nan"),
        (json.dumps(build_body([{"type": "image", "source": {"type": "url", "url": "x"}}])), "is a URL"),
        (b"%PDF-1.7\n", "FORCE_VCR=1"),
        (build_image("PNG")[:12], "not the base64 of a PNG"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_invalid_input_error_names_file_and_cause(count, content, cause):
    result = count(content)
    assert (result.code, result.json["counts"]) == (2, [])
    assert result.err.startswith("tokvcr: prompt.txt: ")
    assert cause in result.err


@pytest.mark.parametrize("depth", [201, 100_000])
def test_excessive_nesting_is_rejected(count, depth):
    result = count('{"messages": [{"role": "user", "content": ' + "[" * depth + "]" * depth + "}]}")
    assert result.code == 2
    assert "more than 200 deep" in result.err


def test_input_over_64_mb_is_rejected(cli):
    with open("large.txt", "wb") as file:
        file.truncate(65 * 2**20)
    assert "65.0 MB, over" in cli("count", "large.txt", "-m", MODEL).err
    assert "limit of 64 MB" in cli("count", "-", "-m", MODEL, stdin=bytes(64 * 2**20 + 1)).err


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP", "PDF"])
def test_media_type_is_detected_from_content(count, format):
    content, is_pdf = build_image(format), format == "PDF"
    media_type = "application/pdf" if is_pdf else f"image/{format.lower()}"
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(content).decode()}
    add_fixture([{"type": "document" if is_pdf else "image", "source": source}], 77)
    row = get_only_row(count(content, name="misnamed.txt"))
    assert (row["tokens"], row["kind"]) == (77, "pdf" if is_pdf else "image")


def test_request_file_is_prepared_and_supplies_model(cli):
    add_fixture("Hi", 8)
    request = json.dumps(build_request("Hi", max_tokens=5, temperature=0), indent=2)
    row = get_only_row(cli("count", "-", "--json", stdin=f"\ufeff{request}".replace("\n", "\r\n").encode()))
    assert (row["kind"], row["tokens"], row["source"]) == ("request", 8, "api")


@pytest.mark.parametrize("text", ['{"a": 1}', '{"messages": ["Saved"]}', '[{"messages": 1}]', "{name}, hi"])
def test_non_request_json_is_counted_as_text(count, text):
    add_fixture(text, 31)
    assert get_only_row(count(text, name="data.json"))["tokens"] == 31


def test_text_option_counts_a_request_as_text(count):
    text = json.dumps(build_body("Hi"))
    add_fixture(text, 31)
    assert get_only_row(count(text, "--text"))["tokens"] == 31


def test_change_column_compares_only_counts_with_same_source(cli):
    add_fixture("Hi", 100)
    add_fixture("Hi", 130, model=NEWER_MODEL, custom_endpoint=True)
    result = cli("count", "-", "-m", MODEL, "-m", NEWER_MODEL, "-m", "claude-haiku-4-5", stdin=b"Hi")
    _, first, second, third, footer = result.out.splitlines()
    assert first.split()[0] == "100"
    assert second.split()[:2] == ["130", "+30.0%"]
    assert "replayed [custom endpoint]" in second
    assert "estimate" in third
    assert not third.split()[1].startswith(("+", "-"))
    assert "not Claude's count" in footer


@pytest.mark.parametrize(
    ("budget", "code", "verdict"), [("2k", 0, "within"), ("1,999", 1, "over"), ("0.1%", 1, "over")]
)
def test_max(count, budget, code, verdict):
    add_fixture("Hi", 2000)
    result = count("Hi", "--max", budget)
    assert (result.code, get_only_row(result)["verdict"]) == (code, verdict)


def test_max_passes_on_estimate_only_with_allow_estimate(count):
    result = count("Hi", "--max", "1k")
    assert (result.code, get_only_row(result)["verdict"]) == (1, "unproven")
    assert count("Hi", "--max", "1k", "--allow-estimate").code == 0
    assert count("Hi", "--max", "1", "--allow-estimate").code == 1


def test_max_needs_a_budget_and_a_known_window(cli):
    assert "'lots' is not a budget" in cli("count", "-", "-m", MODEL, "--max", "lots").err
    result = cli("count", "-", "-m", "my-model", "--max", "10%", "--allow-estimate", stdin=b"Hi")
    assert result.code == 2
    assert "window of my-model is not known" in result.err


def test_model_defaults_to_setting_and_is_otherwise_required(cli, root):
    assert "Pass --model" in cli("count", "-", stdin=b"Hi").err
    (root / "pyproject.toml").write_text(f"[tool.tokvcr]\nmodel = '{NEWER_MODEL}'\n")
    assert get_only_row(cli("count", "-", "--json", stdin=b"Hi"))["model"] == NEWER_MODEL


def test_missing_file_does_not_stop_the_others(cli, root):
    (root / "a.txt").write_text("Hi")
    result = cli("count", "gone\x1b.txt", "a.txt", "-m", MODEL)
    assert result.code == 2
    assert result.err == "tokvcr: gone\\x1b.txt: No such file or directory.\n"
    assert "a.txt" in result.out
